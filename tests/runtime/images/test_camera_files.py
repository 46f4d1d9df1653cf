"""What cameras, microscopes and their software write."""

import io
import warnings

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image
from sklearn.datasets import load_sample_image

from fewclip.base.errors import FewclipError, FewclipWarning
from fewclip.runtime.images.image import open_image, pixel_count
from tests.runtime.images.test_images import (
    GREY,
    RGB,
    STORED,
    assert_shows,
    encode,
    png16,
    png_chunk,
)
from tests.runtime.images.test_levels import tiff

pytestmark = pytest.mark.filterwarnings("error::fewclip.base.errors.FewclipWarning")
PHOTO = load_sample_image("china.jpg")[:240, :320]
TYPES = {"u1": 1, "u2": 257, "u4": 0x01010101, "i4": 257, "f2": 1 / 255, "f4": 1 / 255, "f8": 1 / 255}


def as_type(picture, kind):
    return (picture.astype(float) * TYPES[kind]).astype(kind)


def planar(samples, **options):
    return tiff(np.moveaxis(samples, -1, 0), photometric="rgb", planarconfig="separate", **options)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "rowsperstrip": 5},
        {"bigtiff": True, "tile": (48, 64)},
        {"compression": "zlib", "predictor": True, "byteorder": ">"},
        {"compression": "lzw"},
        {"compression": "packbits"},
        {"compression": "zstd"},
    ],
    ids=str,
)
def test_every_layout_of_a_tiff_gives_its_picture(kind, options):
    assert_shows(tiff(as_type(GREY, kind), **options), GREY)
    assert_shows(tiff(as_type(RGB, kind), photometric="rgb", **options), RGB)
    assert_shows(planar(as_type(RGB, kind), **options), RGB)


@pytest.mark.parametrize("turn", STORED)
def test_a_deep_planar_tiff_comes_upright(turn):
    assert_shows(planar(as_type(STORED[turn], "u2"), extratags=[(274, 3, 1, turn)]), RGB)


@pytest.mark.parametrize("bits", [4, 10, 12, 14])
def test_packed_samples_state_their_depth(bits):
    samples = np.round(GREY // 3 / 255 * (2**bits - 1)).astype("u1" if bits < 8 else "u2")
    assert_shows(tiff(samples, bitspersample=bits), GREY // 3, 5 if bits < 8 else 0)


def test_what_the_tags_say_of_the_samples():
    wide, zeros = as_type(RGB, "u2"), np.zeros(GREY.shape, np.uint16)
    table = np.stack([np.arange(256), np.zeros(256), 255 - np.arange(256)]).astype(np.uint16) * 257
    assert_shows(tiff(GREY, colormap=table), np.dstack([GREY, 0 * GREY, 255 - GREY]))
    assert_shows(tiff(GREY > 99, photometric="miniswhite"), (GREY <= 99) * 255)
    assert_shows(tiff(np.dstack([65535 - wide, zeros]), photometric="separated"), RGB)
    assert_shows(tiff(np.dstack([wide, zeros]), photometric="rgb", extrasamples=["unspecified"]), RGB)
    assert_shows(tiff(wide, photometric="minisblack", planarconfig="contig"), RGB)
    half = np.dstack([wide // 2, zeros + 32768])
    assert_shows(tiff(half, photometric="rgb", extrasamples=["assocalpha"]), RGB // 2 + 127, 1)
    for options in ({}, {"tile": (32, 32)}):
        assert_shows(tiff(RGB, compression="jpeg", **options), RGB, 3)
    for mode in ("YCbCr", "LAB"):
        assert_shows(encode(Image.fromarray(RGB).convert(mode), "TIFF", compression="tiff_lzw"), RGB, 3)
    assert_shows(encode(GREY > 99, "TIFF", compression="group4"), (GREY > 99) * 255)


def test_stacks_and_pyramids():
    wide = as_type(RGB, "u2")
    channels = np.moveaxis(wide, -1, 0)
    assert_shows(tiff(channels, imagej=True, metadata={"axes": "CYX", "mode": "composite"}), RGB)
    assert_shows(tiff(channels, imagej=True, metadata={"axes": "ZYX"}), RGB[..., 0])
    assert_shows(tiff(channels, ome=True, photometric="minisblack"), RGB[..., 0])
    for subifds in (None, 1):
        with tifffile.TiffWriter(file := io.BytesIO()) as writer:
            writer.write(RGB[::4, ::4], subfiletype=1, subifds=subifds)
            writer.write(wide)
        assert_shows(file.getvalue(), RGB)


@pytest.mark.parametrize(
    ("tags", "sensor"), [([(50706, 1, 4, (1, 4, 0, 0))], "minisblack"), ([], "cfa")], ids=["DNG", "NEF"]
)
@pytest.mark.parametrize("reduced", [0, 1])
def test_a_raw_file_is_not_read_from_its_preview(tags, sensor, reduced):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(RGB, subfiletype=reduced, subifds=1, extratags=tags)
        writer.write(as_type(GREY, "u2"), photometric=sensor)
    for source in (file.getvalue(), Image.open(file), b"II*\0\x10\0\0\0CR\x02\0", b"FUJIFILMCCD-RAW 0201"):
        with pytest.raises(FewclipError, match="camera raw file; convert it first"):
            open_image(source)


@pytest.mark.slow
def test_each_compression_of_deep_and_planar_colour():
    common = [
        *(tiff(as_type(GREY, kind), compression="lzw", predictor=True) for kind in ("u1", "u2", "u4", "f4")),
        tiff(as_type(GREY, "u2"), compression="lzw", byteorder=">"),
        tiff(as_type(255 - GREY, "u2"), compression="lzw", photometric="miniswhite"),
        tiff(np.round(GREY / 255 * 4095).astype("u2"), bitspersample=12),
        tiff(as_type(GREY, "f8"), compression="zlib"),
        tiff(as_type(np.rot90(GREY), "u2"), compression="lzw", extratags=[(274, 3, 1, 6)]),
    ]
    colour = np.dstack([GREY] * 3)
    common += [
        tiff(colour, compression="jpeg"),
        planar(colour, compression="lzw"),
        png16(as_type(colour, "u2")),
    ]
    common += [
        tiff(as_type(colour, "u2"), compression="lzw"),
        planar(as_type(colour, "u2"), compression="zlib"),
    ]
    common += [planar(as_type(colour, "u2"), compression="lzw"), tiff(colour, compression="jpegxl")]
    for number, data in enumerate(common):
        assert np.abs(np.asarray(open_image(data), int) - colour).mean() < 1, number


def test_a_float_map_and_12_bit_jpeg_2000():
    import imagecodecs

    assert_shows(b"PF\n96 64\n-1.0\n" + as_type(RGB[::-1], "f4").astype("<f4").tobytes(), RGB)
    assert_shows(encode(as_type(GREY, "f4"), "PPM"), GREY)
    samples = np.round(GREY // 5 / 255 * 4095).astype(np.uint16)
    assert_shows(imagecodecs.jpeg2k_encode(samples, bitspersample=12, reversible=True), GREY // 5)


def bmp32(pixels, header_length):
    """As OpenCV writes four channels: with masks, one of them for alpha."""
    import struct

    masks = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000) * (header_length > 40)
    header = struct.pack("<IiiHHI20x", header_length, 96, 64, 1, 32, 3 * bool(masks)) + masks
    start = struct.pack("<2s8xI", b"BM", 14 + header_length) + header.ljust(header_length, b"\0")
    return start + pixels[::-1, :, [2, 1, 0, 3]].tobytes()


@pytest.mark.parametrize("header_length", [40, 56, 108, 124])
def test_a_bmp_whose_fourth_byte_is_padding_gives_the_photo(header_length):
    data = bmp32(np.dstack([RGB, 0 * GREY]), header_length)
    assert_shows(data, RGB)
    assert_shows(Image.open(io.BytesIO(data)), RGB)


def test_real_transparency_stays_and_a_hidden_photo_gets_a_warning():
    alpha = (GREY > 99).astype(np.uint8) * 255
    assert_shows(bmp32(np.dstack([RGB, alpha]), 124), np.where(alpha[..., None], RGB, 255))
    with pytest.warns(FewclipWarning, match="transparent all over"):
        assert_shows(encode(np.dstack([RGB, 0 * GREY]), "PNG"), RGB * 0 + 255)


def in_hdr(picture, transfer):
    """sRGB as BT.2100 codes from 0 to 1, with its white at 203 nits."""
    signal = picture / 255
    linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * linear @ np.transpose(to_2020)
    if transfer == 16:
        y = (nits / 10000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * y) / (1 + 18.6875 * y)) ** 78.84375
    scene = nits / 1000 * ((nits / 1000 @ [0.2627, 0.678, 0.0593]) ** (-1 / 6))[..., None]
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
@pytest.mark.parametrize("kind", ["AVIF", "HEIC", "PNG"])
def test_hdr_comes_as_bright_as_on_a_screen(kind, transfer):
    import imagecodecs

    picture = RGB // 2 + 100
    picture[:16] = 255
    codes = in_hdr(picture, transfer)
    if kind == "AVIF":
        ten_bits = np.round(codes * 1023).astype(np.uint16)
        data = imagecodecs.avif_encode(
            ten_bits, 95, bitspersample=10, primaries=9, transfer=transfer, matrix=9
        )
    elif kind == "HEIC":
        heif = pillow_heif.from_bytes("RGB;16", (96, 64), np.round(codes * 65535).astype("<u2").tobytes())
        space = {"color_primaries": 9, "transfer_characteristics": transfer, "matrix_coefficients": 9}
        heif.save(file := io.BytesIO(), quality=95, chroma=444, **space)
        data = file.getvalue()
    else:
        data = png16(np.round(codes * 65535))
        data = data[:33] + png_chunk(b"cICP", bytes([9, transfer, 0, 1])) + data[33:]
    assert_shows(data, picture, 3)
    assert np.asarray(open_image(data))[:8].min() >= 250


JPEGS = [{}, {"optimize": True, "quality": 95}, {"restart_marker_rows": 1}, {"progressive": True}]


def is_noticed(data):
    with warnings.catch_warnings():
        warnings.simplefilter("error", FewclipWarning)
        try:
            open_image(data)
        except (FewclipError, FewclipWarning):
            return True
    return False


@pytest.mark.parametrize("options", JPEGS, ids=str)
def test_a_jpeg_that_is_partly_blank_is_noticed(options):
    for shift in range(10):
        data = encode(PHOTO[shift:, 3 * shift :], "JPEG", **options)
        half, rest = data[: len(data) // 2], len(data) - len(data) // 2
        assert is_noticed(half + bytes(rest))
        assert is_noticed(half + b"\xff" * rest)
        assert is_noticed(half + bytes(rest - 2) + b"\xff\xd9")
        assert is_noticed(half + bytes(8192) + data[len(half) + 8192 :])
        assert is_noticed(half + b"\xff\xd9") or options.get("progressive")


@pytest.mark.parametrize("options", JPEGS, ids=str)
@pytest.mark.parametrize("shade", [0, 128, 255])
def test_a_sound_jpeg_with_flat_areas_or_padding_is_not(options, shade):
    for top in (0, 500, 960):
        flat = np.full((1200, 640, 3), shade, np.uint8)
        flat[top : top + 240, :320] = PHOTO
        data = encode(flat, "JPEG", **options)
        assert not is_noticed(data) and not is_noticed(data + bytes(9000))
    data = encode(PHOTO, "JPEG", **options)
    assert options.get("progressive") or not is_noticed(data[:-2] + bytes(2000) + data[-2:])


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "AVIF", "GIF", "JPEG2000"])
def test_other_formats_that_end_in_zeros_are_noticed(kind):
    data = encode(PHOTO, kind)
    assert not is_noticed(data) and is_noticed(data[: len(data) // 2].ljust(len(data), b"\0"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "AVIF", "WEBP", "TIFF", "BMP", "GIF", "JPEG2000", "PPM"])
def test_pixels_are_counted_from_the_header(kind):
    assert pixel_count(encode(RGB, kind)) == RGB.shape[0] * RGB.shape[1]
    assert pixel_count(encode(RGB, kind)[:10]) == 0
