"""Flash attention with a tile's queries along the vector lanes, so that softmax needs no lane sums.

A task is one tile of queries and one head. Tiles and key blocks are counted from each sequence's own
start, so a sequence gives the same bits in any batch.
"""

import numpy as np

from latechunk.backends.cpu.compiler import Kernel
from latechunk.backends.cpu.functions import LOG2_E, exp2
from latechunk.backends.cpu.language import F32, I32, I64, Pointer, Value, Variable
from latechunk.backends.cpu.processor import TILE_VECTORS, Format, Processor
from latechunk.backends.cpu.products import multiply_tile
from latechunk.batching import tile_table
from latechunk.weights import Array

KEY_ALIGNMENT = 8  # each sequence's packed keys start at a multiple of this
_KEY_BLOCK = 96
_HIDDEN = -1e30


def tile_size(processor: Processor) -> int:
    return TILE_VECTORS * processor.lanes


def work_bytes(processor: Processor, head_size: int) -> int:
    return 4 * tile_size(processor) * (2 * head_size + _KEY_BLOCK)


def tiles_with_slots(lengths: Array, size: int) -> Array:
    """`tile_table`, with each sequence's first key slot as the third column."""
    slots = -(-lengths // KEY_ALIGNMENT) * KEY_ALIGNMENT
    return np.insert(tile_table(lengths, size), 2, np.repeat(slots.cumsum() - slots, -(-lengths // size)), axis=1)


def relative_table(relative: Array, processor: Processor) -> Array:
    """The bias by falling distance, extended at both ends, so that a vector of queries is one load."""
    return np.pad(relative[:, ::-1] * np.float32(LOG2_E), [(0, 0), (processor.lanes,) * 2], "edge")


def _task(k: Kernel, tiles: Pointer, heads: int) -> tuple[Value, ...]:
    count = k.parts / heads  # a head's tiles are neighbours, and so share its keys in the cache
    return k.part / count, *(tiles[k.part % count * 4 + column] for column in range(4))


def _bf16_pair(low: Value, high: Value) -> Value:
    return ((low.bits(I32) + 0x8000) >> 16) | ((high.bits(I32) + 0x8000) & -0x10000)


def _row_words(source: Pointer, start: Value, lanes: int, form: Format, scale: float = 1) -> Value:
    if form == "fp32":
        return (source.load(start, lanes) * scale).bits(I32)
    values = source.load(start * 2, 2 * lanes) * scale
    return _bf16_pair(values.shuffle(range(0, 2 * lanes, 2)), values.shuffle(range(1, 2 * lanes, 2)))


def pack_keys(k: Kernel, form: Format, key_heads: int, size: int) -> None:
    """packed k, packed v, k, v, tiles, slot count. Each head's keys become contiguous, and zero-padded.

    In bf16 a word of k holds two channels, and a word of v one channel of two tokens.
    """
    head, first_token, length, first_slot, first = _task(k, k.operand(4, I64), key_heads)
    per_word, width = 1 + (form == "bf16"), key_heads * size
    words = size // per_word
    stop = ((length + (KEY_ALIGNMENT - 1)) & -KEY_ALIGNMENT).at_most(first + tile_size(k.processor))
    for token in k.range(stop, first, per_word):
        slot = (head * k.number(5) + first_slot + token) * words
        rows = [(first_token + (token + n).at_most(length - 1)) * width + head * size for n in range(per_word)]
        for n, row in enumerate(rows):
            for start, lanes in k.runs(words, k.lanes):
                k.operand(0, I32)[slot + n * words + start] = _row_words(k.operand(2) + row, start, lanes, form)
        for start, lanes in k.runs(size, k.lanes):
            values = [k.operand(3).load(row + start, lanes).where(token + n < length, 0) for n, row in enumerate(rows)]
            k.operand(1)[slot + start] = _bf16_pair(*values) if form == "bf16" else values[0]


def attend(
    k: Kernel, form: Format, heads: int, key_heads: int, size: int, window: int | None, alibi: bool, reach: int | None
) -> None:
    """out, q, packed k, packed v, tiles, slot count, and the slopes or the relative table."""
    head, first_token, length, first_slot, first = _task(k, k.operand(4, I64), heads)
    lanes, tile, tile_rows, width = k.lanes, tile_size(k.processor), k.processor.tile_rows, heads * size
    per_word = 1 + (form == "bf16")
    words, count = size // per_word, (length - first).at_most(tile)
    slot = (head / (heads // key_heads) * k.number(5) + first_slot) * words
    keys, values, bias = k.operand(2, I32) + slot, k.operand(3, I32) + slot, k.operand(6)
    queries, outputs, scores = k.work, k.work + size * tile, k.work + 2 * size * tile  # each [·, tile]
    place = (first_token + first) * width + head * size

    for start in k.range(2 * size * tile, step=lanes):
        k.work[start] = k.constant(0, F32, lanes)
    for query in k.range(count):
        for start, run in k.runs(words, lanes):
            row = _row_words(k.operand(1) + (place + query * width), start, run, form, LOG2_E * size**-0.5)
            for lane in range(run):
                queries[(start + lane) * tile + query] = row.shuffle([lane])

    def adjusted(score: Value, key: Value, offset: int) -> Value:
        """Scores are in base 2."""
        leading = key - first - offset  # the distance from the vector's first query
        distance = abs(leading.to(F32) - k.constant([float(lane) for lane in range(lanes)]))
        if window is not None:
            score = score.where(distance < window + 0.5, _HIDDEN)
        if alibi:
            score = distance.fma(bias[head] * -LOG2_E, score)
        if reach is not None:
            column = ((reach + lanes) - leading).at_least(0).at_most(2 * reach + lanes + 1)
            score += bias.load(head * (2 * (reach + lanes) + 1) + column, lanes)
        return score

    def attend_tile(offsets: range) -> None:
        highest = [Variable(k.constant(_HIDDEN, F32, lanes)) for _ in offsets]
        totals = [Variable(k.constant(0, F32, lanes)) for _ in offsets]
        start = k.index(0) if window is None else (first - window).at_least(0) & -KEY_ALIGNMENT
        stop = length if window is None else (first + count + window).at_most(length)
        for block in k.range(stop, start, _KEY_BLOCK):
            real = (stop - block).at_most(_KEY_BLOCK)
            before = [each.value for each in highest]
            score_block(block, real, offsets, highest)
            steps = (real + (per_word - 1)) / per_word
            kept = [exp2(old - new.value) for old, new in zip(before, highest, strict=True)]
            exponentiate(steps, offsets, highest, totals, kept)
            add_values(values + block * words, steps, offsets, kept)
        for offset, each in zip(offsets, totals, strict=True):
            inverse = 1 / each.value
            for channel in k.range(size):
                outputs[channel * tile + offset] = outputs.load(channel * tile + offset, lanes) * inverse

    def score_block(block: Value, real: Value, offsets: range, highest: list[Variable]) -> None:
        for key in k.range(real, step=tile_rows):
            left = keys + (block + key) * words
            zeros = [[k.constant(0, F32, lanes)] * len(offsets)] * tile_rows
            sums = multiply_tile(k, form, zeros, lambda row, step: left[step + row * words], queries, tile, words)  # noqa: B023
            for row, row_sums in enumerate(sums):
                for offset, score, best in zip(offsets, row_sums, highest, strict=True):
                    score = adjusted(score, block + key + row, offset).where(key + row < real, _HIDDEN)
                    scores[(key + row) * tile + offset] = score
                    best.value = best.value.at_least(score)

    def exponentiate(
        steps: Value, offsets: range, highest: list[Variable], totals: list[Variable], kept: list[Value]
    ) -> None:
        for each, share in zip(totals, kept, strict=True):
            each.value *= share
        for step in k.range(steps):
            for offset, best, each in zip(offsets, highest, totals, strict=True):
                rows = (scores.load((step * per_word + n) * tile + offset, lanes) for n in range(per_word))
                shares = [exp2(row - best.value, 3 if form == "bf16" else 6) for row in rows]
                each.value += sum(shares[1:], shares[0])
                scores[step * tile + offset] = _bf16_pair(*shares) if form == "bf16" else shares[0]

    def add_values(block_values: Pointer, steps: Value, offsets: range, kept: list[Value]) -> None:
        for channel, rows in k.runs(size, tile_rows):
            left, cells = block_values + channel, outputs + channel * tile
            old = [
                [cells.load(row * tile + o, lanes) * share for o, share in zip(offsets, kept, strict=True)]
                for row in range(rows)
            ]
            sums = multiply_tile(k, form, old, lambda row, step: left[step * size + row], scores, tile, steps)  # noqa: B023
            for row, row_sums in enumerate(sums):
                for offset, value in zip(offsets, row_sums, strict=True):
                    cells[row * tile + offset] = value

    for vectors in range(1, TILE_VECTORS + 1):  # a short last tile takes fewer vectors
        with k.when((count > (vectors - 1) * lanes) & (count < vectors * lanes + 1)):
            attend_tile(range(0, vectors * lanes, lanes))

    out = k.operand(0) + place
    for query in k.range(count):
        for start, run in k.runs(size, lanes):
            for lane in range(run):
                out[query * width + start + lane] = outputs[(start + lane) * tile + query]
