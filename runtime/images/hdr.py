"""Show a picture in HDR or in wide colours, as ITU-T H.273's code points describe it, on an sRGB screen."""

import numpy as np

from fewclip.base.arrays import Array

_PQ, _HLG = 16, 18
_WHITE_NITS = 203  # diffuse white in HDR, by ITU-R BT.2408
_STEPS = 4095  # of linear light, in the table that encodes it
# From each set of primaries to BT.709's, in linear light: BT.2020, and Display P3.
_TO_709 = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}


def is_hdr(transfer: int) -> bool:
    return transfer in (_PQ, _HLG)


def differs_from_srgb(primaries: int, transfer: int) -> bool:
    return is_hdr(transfer) or primaries in _TO_709


def to_screen(codes: Array, primaries: int, transfer: int) -> Array:
    """uint8 or uint16 (height, width, 3) to sRGB uint8. Diffuse white is 255, and highlights are clipped."""
    signal = np.linspace(0, 1, np.iinfo(codes.dtype).max + 1)
    light_of = _light(signal, transfer).astype(np.float32)
    mixing = np.array(_TO_709.get(primaries, np.eye(3)), np.float32).T
    linear = np.linspace(0, 1, _STEPS + 1)
    srgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    code_of = (255 * srgb).round().astype(np.uint8)
    shown = np.empty(codes.shape, np.uint8)
    for top in range(0, len(codes), 64):  # in bands, so that no float copy of the frame is made
        light = light_of[codes[top : top + 64]]
        if transfer == _HLG:  # A 1000-nit screen's gamma acts on the luminance (ITU-R BT.2100).
            luminance = light @ np.array([0.2627, 0.678, 0.0593], np.float32)
            light *= (1000 / _WHITE_NITS * luminance**0.2)[..., None]
        shown[top : top + 64] = code_of[((light @ mixing).clip(0, 1) * _STEPS + 0.5).astype(np.uint16)]
    return shown


def _light(signal: Array, transfer: int) -> Array:
    """Linear light, with 1 for white. For HLG it is the scene's, with 1 for its peak."""
    if transfer == _PQ:
        power = signal ** (32 / 2523)
        ratio = (power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)
        return 10000 / _WHITE_NITS * ratio ** (8192 / 1305)  # type: ignore[no-any-return]
    if transfer == _HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright)
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
