"""Which spans could be spoilt by tokens that are close to becoming attention sinks (see `switches.py`).

A token that lands on the wrong side of a switch does two kinds of harm.

- It and its neighbours cost a span of n tokens about 1.5/n² of cosine. So a span can bear (n/40)² undecided tokens
  in it or beside it.
- It moves every token that has no other sink in its window of local attention. Few of a span's may be so exposed.
"""

from typing import NamedTuple

import numpy as np

from latechunk.batching import Batch
from latechunk.weights import Array

_TOKENS_TO_BEAR_ONE, _BESIDE = 40, 32
_LOCAL_WINDOW, _MOST_EXPOSED = 64, 0.1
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

    windows = _widened(batch.by_token(), _LOCAL_WINDOW)
    exposed = (count(sinks.undecided, windows) > 0) & (count(sinks.sure, windows) == 0)
    too_many = count(sinks.undecided, _widened(batch, _BESIDE)) > _bearable(batch)
    return too_many | (count(exposed, batch.spans) > _MOST_EXPOSED * np.diff(batch.spans)[:, 0])


def likely_in_doubt(batch: Batch) -> Array:
    """Whether each sequence is better run precisely at once, taking undecided tokens as a Poisson process."""
    expected = np.diff(_widened(batch, _BESIDE)) * _USUALLY_UNDECIDED
    bearable, counts = _bearable(batch), np.arange(1, 8)
    ratios = np.cumprod(expected / counts, axis=1) * (counts <= bearable[:, None])  # P(count) / P(0)
    log_chances = np.where(bearable > counts[-1], 0, np.log1p(ratios.sum(axis=1)) - expected[:, 0])
    return np.bincount(batch.owners, log_chances, len(batch.lengths)) < np.log(_WORTH_A_TRY)


def _bearable(batch: Batch) -> Array:
    return (np.diff(batch.spans)[:, 0] / _TOKENS_TO_BEAR_ONE) ** 2


def _widened(batch: Batch, reach: int) -> Array:
    """The spans with `reach` more tokens each side, short of their sequence's ends, which are sinks by position."""
    last, owners = batch.lengths.cumsum() - 1, batch.owners[:, None]
    second = np.minimum(last - batch.lengths + 2, last)
    return np.clip(batch.spans + np.array([-reach, reach]), second[owners], last[owners])
