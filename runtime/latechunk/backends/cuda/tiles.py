"""Tile sizes and pipeline depths: measured on sm_90, and elsewhere sized for the 99 kB of shared memory of sm_89."""

from typing import NamedTuple

from latechunk import operations as ops


class AttentionTiles(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int


def attention_tiles(op: ops.Attention, capability: int) -> AttentionTiles:
    if op.window is not None or op.relative:
        return AttentionTiles(64, 64 if op.head_size <= 128 else 32, 4, 2)
    if op.head_size <= 128:
        return AttentionTiles(128, 64, 8, 3 if capability == 90 else 2)
    return AttentionTiles(128, 64, 8, 2) if capability == 90 else AttentionTiles(64, 32, 8, 2)


def carry_stages(capability: int) -> int:
    return 2 if capability == 90 else 1
