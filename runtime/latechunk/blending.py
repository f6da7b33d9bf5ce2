"""`context="blend"`: a chunk's own meaning, with enough of its surroundings to say what it is about.

With unit vectors a (the chunk alone) and l (the chunk read in its window), chunk i becomes

    c[i] = 0.8·l[i] + 0.2·(a[i-1] + a[i+1]) + 0.1·(a[i-2] + a[i+2])
    v[i] = r[i]·a[i] + c[i] - 0.2·mean(c)

where r is the chunk's length over the mean length in its document, held between 0.5 and 1.5: a short chunk says
less alone. Removing part of what all chunks share keeps them apart. `docs/settings.md` has the figures.
"""

from collections.abc import Sequence

import numpy as np

from latechunk.documents import Span
from latechunk.text.plans import Plan
from latechunk.vectors import unit_rows
from latechunk.weights import Array

_IN_WINDOW = 0.8
_NEIGHBOURS = (0.2, 0.1)
_SHARED = 0.2
_OWN_RANGE = (0.5, 1.5)


def plan_means(plan: Plan, rows: Array) -> Array:
    """A mean for each of a plan's chunks, from those of its rows."""
    return blend(rows[: len(plan.spans)], rows[len(plan.spans) :], plan.spans) if plan.blended else rows


def blend(late: Array, alone: Array, spans: Sequence[Span]) -> Array:
    """One document's `[chunks, hidden]` means, before the head. A chunk with no tokens stays zero."""
    blended = np.zeros_like(late)
    filled = np.flatnonzero(late.any(axis=1) | alone.any(axis=1))
    if not len(filled):
        return blended
    # Neighbours are those in the text, whatever order the caller's spans are in, and a repeated span counts once.
    places, firsts, inverse = np.unique(np.array(spans)[filled], axis=0, return_index=True, return_inverse=True)
    late, alone = late[filled[firsts]], alone[filled[firsts]]
    own, context = unit_rows(alone), _IN_WINDOW * unit_rows(late)
    for distance, weight in enumerate(_NEIGHBOURS, 1):
        context[distance:] += weight * own[:-distance]
        context[:-distance] += weight * own[distance:]
    lengths = np.diff(places).astype(np.float32)
    context += np.clip(lengths / lengths.mean(), *_OWN_RANGE) * own - _SHARED * context.mean(axis=0)
    # A head with a bias or a tanh expects means of the usual size.
    sizes = np.linalg.norm(np.where(alone.any(axis=1, keepdims=True), alone, late), axis=1, keepdims=True)
    blended[filled] = (unit_rows(context) * sizes)[inverse.ravel()]
    return blended
