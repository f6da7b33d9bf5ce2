"""Matrix products: the register tile, the linear layer, and the weight layout that it reads."""

from collections.abc import Callable

import numpy as np

from latechunk.backends.arena import round_up
from latechunk.backends.cpu.compiler import Kernel
from latechunk.backends.cpu.language import F32, I8, I32, Index, Pointer, Value, Variable
from latechunk.backends.cpu.processor import TILE_VECTORS, VALUE_BYTES, Format, Processor
from latechunk.backends.cpu.rows import SCALE_BYTES
from latechunk.weights import Array

_DEEPEST = 1152  # words of depth at a time, so that a panel and the rows stay in the second-level cache


def multiply_tile(
    k: Kernel,
    form: Format,
    sums: list[list[Value]],
    left: Callable[[int, Value], Value],
    right: Pointer,
    right_stride: int,
    depth: Index,
    each_step: Callable[[Value], None] = lambda step: None,
) -> list[list[Value]]:
    """sums[row][vector] += Σ_step left(row, step) · right[step, vector], all in 32-bit words."""
    tile = [[Variable(value) for value in row] for row in sums]
    few_registers = k.lanes == 8  # the tile takes all 16, so a load that LLVM moved earlier would spill a sum
    for step in k.range(depth):
        each_step(step)
        words = right.of(I32) + step * right_stride
        columns = [words.load(n * k.lanes, k.lanes) for n in range(len(tile[0]))]
        for number, row in enumerate(tile):
            word = left(number, step).broadcast(k.lanes)
            if few_registers and form == "int16" and not k.processor.vnni:
                # Each product needs a register before it is added, so the last column stays in memory.
                columns[-1] = words.load((len(row) - 1) * k.lanes, k.lanes)
            for cell, column in zip(row, columns, strict=True):
                total = k.processor.dot(form, cell.value, word, column)
                cell.value = total.pinned() if few_registers else total
    return [[cell.value for cell in row] for row in tile]


def aligned(size: int) -> Array:
    """Uninitialised bytes that start on a cache line."""
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]


def pack_weight(weight: Array, processor: Processor) -> Array:
    """[out, in] as [panels, words, panel width]: the order in which `linear` reads it."""
    words, width = weight.view(np.int32), TILE_VECTORS * processor.lanes
    packed = aligned(round_up(len(words), width) * words.shape[1] * 4).view(np.int32).reshape(-1, words.shape[1], width)
    whole, rest = divmod(len(words), width)
    packed[:whole] = words[: whole * width].reshape(whole, width, words.shape[1]).transpose(0, 2, 1)
    packed[whole:] = 0
    packed[whole:, :, :rest] = words[whole * width :].T
    return packed


def linear(k: Kernel, form: Format, inputs: int, outputs: int, biased: bool) -> None:
    """out, x, packed weight, bias, for integers the weight's scales, and for int8 its sums times -128.

    A task's part is a range of panels. Rows are done in whole tiles, so buffers have spare rows.
    """
    lanes, tile_rows, integer = k.lanes, k.processor.tile_rows, form != "fp32"
    panel_width = TILE_VECTORS * lanes
    words = inputs * VALUE_BYTES[form] // 4
    x_stride = words + integer * SCALE_BYTES // 4
    outs, xs, weight, bias, scales = k.operand(0), k.operand(1, I32), k.operand(2, I32), k.operand(3), k.operand(4)
    panels, tiles = -(-outputs // panel_width), (k.rows + (tile_rows - 1)) / tile_rows
    first, stop = (part * panels / k.parts for part in (k.part, k.part + 1))
    # The tiles of one panel share the job of fetching the next from memory.
    fetch_stride = (tiles + (4 * panel_width - 1)) / tiles

    def multiply_panel(panel: Value, width: int, start: int, depth: int) -> None:
        columns = [(panel * panel_width + offset, min(lanes, width - offset)) for offset in range(0, width, lanes)]
        right = weight + (panel * words + start) * panel_width
        for tile in k.range(tiles):
            x, out = xs + tile * (tile_rows * x_stride), outs + tile * (tile_rows * outputs)
            ahead = (right + words * panel_width).of(I8) + tile * fetch_stride * depth

            def fetch(step: Value, ahead: Pointer = ahead) -> None:
                for line in (0, 64)[: 1 + (lanes == 16)]:
                    (ahead + (step * fetch_stride + line)).prefetch()

            def left(row: int, step: Value, x: Pointer = x) -> Value:
                return x[step + (row * x_stride + start)]

            zeros = [k.constant(0, I32 if integer else F32, lanes)] * len(columns)
            if form == "int8":
                zeros = [k.operand(5, I32).load(column, lanes) for column, _ in columns]
            sums = multiply_tile(k, form, [zeros] * tile_rows, left, right, panel_width, depth, fetch)
            for row, values in enumerate(sums):
                for (column, count), value in zip(columns, values, strict=True):
                    y = value.shuffle(range(count))
                    if integer:
                        y = y.to(F32) * scales.load(column, count) * x.of(F32)[row * x_stride + words]
                    if start or biased:
                        y += out.load(column + row * outputs, count) if start else bias.load(column, count)
                    out[column + row * outputs] = y

    depth = words if integer else -(-words // -(-words // _DEEPEST))
    for start in range(0, words, depth):
        for panel in k.range(stop.at_most(outputs // panel_width), first):
            multiply_panel(panel, panel_width, start, min(depth, words - start))
        if outputs % panel_width:
            with k.when(stop > panels - 1):
                multiply_panel(k.index(panels - 1), outputs % panel_width, start, min(depth, words - start))
