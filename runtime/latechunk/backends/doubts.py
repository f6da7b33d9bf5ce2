"""Which spans could be spoilt by tokens that are close to becoming attention sinks (see `switches.py`).

A token that lands on the wrong side of a switch costs a span of n tokens about 1.5/n² of cosine. It also disturbs
the tokens that attend to it, and the more so, the fewer other sinks they have. So a span can bear (n/40)² undecided
tokens within 64 of its own, and never more than its sequence has sure sinks.
"""

from typing import NamedTuple

import numpy as np

from latechunk.batching import Batch
from latechunk.weights import Array

_TOKENS_TO_BEAR_ONE, _REACH = 40, 64
# These two decide only the speed. The share of undecided tokens is ModernBERT's on English prose.
_USUALLY_UNDECIDED = 1 / 160
_WORTH_A_TRY = 0.6  # a reduced run takes this share of a precise one's time, so it must succeed as often


class Sinks(NamedTuple):
    """For each token."""

    sure: Array
    undecided: Array


def in_doubt(batch: Batch, sinks: Sinks) -> Array:
    """Whether each span could miss the gate if the undecided tokens fell the wrong way."""

    def count(tokens: Array, ranges: Array) -> Array:
        return np.diff(np.concatenate([[0], tokens.cumsum()])[ranges])[:, 0]

    inner, near, bearable = _surroundings(batch)
    return count(sinks.undecided, near) > np.minimum(bearable, count(sinks.sure, inner))


def likely_in_doubt(batch: Batch) -> Array:
    """Whether each sequence is better run precisely at once, taking undecided tokens as a Poisson process."""
    _, near, bearable = _surroundings(batch)
    expected, counts = np.diff(near) * _USUALLY_UNDECIDED, np.arange(1, 8)
    ratios = np.cumprod(expected / counts, axis=1) * (counts <= bearable[:, None])  # P(count) / P(0)
    log_chances = np.where(bearable > counts[-1], 0, np.log1p(ratios.sum(axis=1)) - expected[:, 0])
    return np.bincount(batch.owners, log_chances, len(batch.lengths)) < np.log(_WORTH_A_TRY)


def _surroundings(batch: Batch) -> tuple[Array, Array, Array]:
    """For each span: its sequence, the tokens in its reach, and how many of those may be undecided.

    A sequence's ends are left out: they are sinks by position, and so never in doubt.
    """
    last = batch.lengths.cumsum() - 1
    inner = np.column_stack([np.minimum(last - batch.lengths + 2, last), last])[batch.owners]
    near = np.clip(batch.spans + np.array([-_REACH, _REACH]), inner[:, :1], inner[:, 1:])
    return inner, near, (np.diff(batch.spans)[:, 0] / _TOKENS_TO_BEAR_ONE) ** 2
