"""Interval arithmetic on arrays of starts and ends."""

import numpy as np

from profadvisor.support.table import Floats, Ints

_PIECE = 1 << 16  # so that the arrays in between stay in the cache


def reached(ends: Floats) -> Floats:
    """For intervals in order of start: the latest end among those before each."""
    latest = ends if (ends[1:] >= ends[:-1]).all() else np.maximum.accumulate(ends)
    return np.concatenate(([-np.inf], latest[:-1]))[: len(ends)]


def covered(starts: Floats, ends: Floats, lows: Floats, highs: Floats) -> Floats:
    """How much of each window from `lows` to `highs` lies in the union of the intervals."""
    if not len(starts):
        return np.zeros(len(lows))
    if (starts[1:] < starts[:-1]).any():
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], ends[order]
    starts = np.maximum(starts, reached(ends))
    lengths = np.maximum(0, ends - starts)
    before = np.cumsum(lengths) - lengths

    def up_to(times: Floats) -> Floats:
        last = np.maximum(0, np.searchsorted(starts, times, side="right") - 1)
        return np.asarray(before[last] + np.clip(times - starts[last], 0, lengths[last]))

    pieces = (slice(at, at + _PIECE) for at in range(0, len(lows) + 1, _PIECE))
    return np.concatenate([np.maximum(0, up_to(highs[piece]) - up_to(lows[piece])) for piece in pieces])


def outermost(starts: Floats, ends: Floats, times: Floats) -> Ints:
    """For each time, the index of the outermost interval that holds it, or -1."""
    if not len(starts):
        return np.full(len(times), -1)
    order = np.lexsort((-ends, starts))
    outer = order[ends[order] > reached(ends[order])]
    last = outer[np.maximum(0, np.searchsorted(starts[outer], times, side="right") - 1)]
    return np.where((times >= starts[last]) & (times <= ends[last]), last, -1)
