"""The int8 form of a linear layer, which export writes and the CPU back ends read.

With H a block-diagonal Hadamard matrix of ±1, and f a factor for each input channel,

    x·Wᵀ = ((x∘f)·H) · ((W/f)·H / block size)ᵀ

The factors move outlying channels into the weights, and the rotation spreads what is left. Each side is
then rounded to ±127: the weights with a scale for each output, and x with a scale for each token, so
that no token depends on another. Layers that read the same x share f.
"""

import math

import numpy as np

from latechunk.weights import Array

# Suffixes of a weight's name in the int8 file.
VALUES, SCALES, FACTORS = ":int8", ":scales", ":factors"


def rotation_size(width: int) -> int:
    return math.gcd(width, 64)


def hadamard(size: int) -> Array:
    overlaps = np.bitwise_count(np.arange(size)[:, None] & np.arange(size))
    return np.where(overlaps % 2, -1, 1).astype(np.float32)
