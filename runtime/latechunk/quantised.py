"""The int8 form of a linear layer, which export writes and the CPU back ends read.

With H a block-diagonal Hadamard matrix of ±1, and f a factor for each input channel,

    x·Wᵀ = ((x∘f)·H) · ((W/f)·H / block size)ᵀ

The factors move outlying channels into the weights, and the rotation spreads what is left. Each side is
then rounded to ±127: the weights with a scale for each output, and x with a scale for each token, so
that no token depends on another. Layers that read the same x share f.

The int16 form is made from the fp32 weights and the same f when it is needed. Each row of both sides is
scaled to one length, so that no product overflows 32 bits; such rounding gains nothing from a rotation.
"""

import math

import numpy as np

from latechunk.weights import Array

# Suffixes of a weight's name in the int8 file.
VALUES, SCALES, FACTORS = ":int8", ":scales", ":factors"
INT16_LENGTH = 32_700


def rotation_size(width: int) -> int:
    return math.gcd(width, 64)


def hadamard(size: int) -> Array:
    overlaps = np.bitwise_count(np.arange(size)[:, None] & np.arange(size))
    return np.where(overlaps % 2, -1, 1).astype(np.float32)


def int16_rows(rows: Array) -> tuple[Array, Array]:
    """The values, and a scale for each row."""
    scales = np.maximum(np.linalg.norm(rows, axis=1), 1e-15) / INT16_LENGTH
    return np.rint(rows / scales[:, None]).astype(np.int16), scales
