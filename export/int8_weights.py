"""Round a matrix to int8.

Without VNNI, x86 adds u8 x s8 products in pairs in 16 bits, and saturates. So each pair's codes sum to at
most 128, and 255 * 128 < 2**15.
"""

from dataclasses import dataclass

import numpy as np
import torch

from fewclip.base.arrays import Array

MIDDLE = np.array(128, np.uint8)  # the code of zero, in an input that has both signs
_DAMPING = 0.03  # how far the probes' statistics are distrusted
_BLOCK = 64


@dataclass(frozen=True)
class Quantised:
    codes: Array  # int8 (inputs, outputs)
    scales: Array  # (outputs,)


def _scales(weight: Array) -> Array:
    pairs = np.abs(weight[:-1:2] + weight[1::2]).max(axis=0, initial=0)
    return np.asarray(np.maximum(np.maximum(np.abs(weight).max(axis=0), pairs) / 127, 1e-12), np.float32)


def round_to_nearest(weight: Array) -> Quantised:
    """For where nothing is known of the inputs."""
    codes = np.round(weight / _scales(weight))
    fitted = (codes * weight).sum(axis=0) / np.square(codes).sum(axis=0).clip(1)  # exact for an average pool
    return Quantised(np.ascontiguousarray(codes, np.int8), fitted.clip(1e-12).astype(np.float32))


def round_by_gptq(weight: Array, moments: torch.Tensor) -> Quantised:
    """Row by row, and later rows make up for each error (Frantar et al., ICLR 2023).

    `moments` is the mean outer product of the layer's inputs.
    """
    damped = moments + (_DAMPING * moments.diag().mean() + 1e-12) * torch.eye(len(moments))
    factor = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(damped)))
    carry = (factor / factor.diag()).contiguous()  # carry[j, i]: the share of row i's error that row j takes
    wanted = torch.from_numpy(weight / (scales := _scales(weight)))
    codes, errors = torch.zeros_like(wanted), torch.zeros_like(wanted)
    for start in range(0, len(wanted), _BLOCK):
        wanted[start : start + _BLOCK] -= carry[start : start + _BLOCK, :start] @ errors[:start]
        for i in range(start, min(start + _BLOCK, len(wanted))):
            row = wanted[i] - carry[i, start:i] @ errors[start:i]
            codes[i] = row.round().clamp(-127, 127)
            if i % 2:
                codes[i].clamp_(-128 - codes[i - 1], 128 - codes[i - 1])
            errors[i] = row - codes[i]
    return Quantised(codes.to(torch.int8).numpy(), scales)
