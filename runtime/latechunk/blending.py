"""`context="blend"`: a chunk's own meaning, with enough of its surroundings to say what it is about.

With unit vectors a (the chunk alone) and l (the chunk read in its window), chunk i becomes

    r[i]·a[i] + l[i] - 0.4·mean(l) + 0.2·(a[i-1] + a[i+1]) + 0.1·(a[i-2] + a[i+2])

where r is the chunk's length over the mean length in its document, held between 0.5 and 1.5: a short chunk says
less alone. Removing part of what all chunks share keeps them apart. A neighbour's weight is halved for each chunk
boundary on the way to it that is also a paragraph break.

A sum of unlike vectors lies near the mean, and so scores well for any query. Each sum is therefore turned until its
angle with mean(a) is halfway back to that of its chunk alone. `docs/settings.md` has the figures.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from latechunk.documents import Span
from latechunk.text.plans import Plan
from latechunk.text.splitting import paragraph_ends_between
from latechunk.vectors import unit_rows
from latechunk.weights import Array

_NEIGHBOURS = (0.2, 0.1)
_ACROSS_PARAGRAPHS = 0.5
_SHARED = 0.4
_OWN_RANGE = (0.5, 1.5)


def plan_means(plan: Plan, rows: Array) -> Array:
    """A mean for each of a plan's chunks, from those of its rows."""
    return _blend(rows[: len(plan.spans)], rows[len(plan.spans) :], plan.text, plan.spans) if plan.blended else rows


def _blend(late: Array, alone: Array, text: str, spans: Sequence[Span]) -> Array:
    """One document's `[chunks, hidden]` means, before the head. A chunk with no tokens stays zero."""
    blended = np.zeros_like(late)
    filled = np.flatnonzero(late.any(axis=1) | alone.any(axis=1))
    if not len(filled):
        return blended
    # Neighbours are those in the text, whatever order the caller's spans are in, and a repeated span counts once.
    places, firsts, inverse = np.unique(np.array(spans)[filled], axis=0, return_index=True, return_inverse=True)
    late, alone = late[filled[firsts]], alone[filled[firsts]]
    own, context = unit_rows(alone), unit_rows(late)
    lengths = np.diff(places).astype(np.float32)
    context += np.clip(lengths / lengths.mean(), *_OWN_RANGE) * own - _SHARED * context.mean(axis=0)
    paragraphs = np.cumsum([0, *(paragraph_ends_between(text, *pair) for pair in pairwise(places.tolist()))])
    for distance, weight in enumerate(_NEIGHBOURS, 1):
        breaks = (paragraphs[distance:] - paragraphs[:-distance]).astype(np.float32)
        weights = weight * _ACROSS_PARAGRAPHS ** breaks[:, None]
        context[distance:] += weights * own[:-distance]
        context[:-distance] += weights * own[distance:]
    turned = _halfway_back(unit_rows(context), own)
    # A head with a bias or a tanh expects means of the usual size.
    sizes = np.linalg.norm(np.where(alone.any(axis=1, keepdims=True), alone, late), axis=1, keepdims=True)
    blended[filled] = (turned * sizes)[inverse.ravel()]
    return blended


def _halfway_back(sums: Array, own: Array) -> Array:
    """Adding two angles' cosines, and their sines, points along the angle between them."""
    centre = unit_rows(own.mean(axis=0, keepdims=True))
    sums_along, own_along = (rows @ centre.T * centre for rows in (sums, own))
    own_sines = np.linalg.norm(own - own_along, axis=1, keepdims=True)
    return unit_rows(sums + own_along + own_sines * unit_rows(sums - sums_along))
