"""The loads of kernels that are shorter than a sample.

A sample is the mean over all that ran in its period. Samples fall on a repeating step at ever different places, so they
hold its kernels in ever different shares, and least squares can tell the kernels' own loads apart.
"""

from typing import NamedTuple

import numpy as np

from profadvisor.support.table import Floats

_SWEEPS = 300  # over all kernels, of the fit that keeps each load between 0 and 100%
_SETTLED = 0.01  # points: the fit ends once no load moves by more
_SAMPLES_FOR_EACH = 10  # at least, for each load that is fitted
_LEAST_NOISE = 1.0  # points: nsys writes whole percents
_TINY = 1e-9  # makes the error of kernels that always come together huge, and not undefined


class Fit(NamedTuple):
    loads: Floats  # a row for each kernel and a column for each metric, in %
    error: Floats  # the standard error of each, in points


def share_of_periods(starts: Floats, ends: Floats, opens: Floats, closes: Floats) -> Floats:
    """For each period from `opens` to `closes`, how much of it these launches cover."""

    def time_since(edges: Floats, times: Floats) -> Floats:
        edges = np.sort(edges)
        passed = np.searchsorted(edges, times)
        return np.asarray(passed * times - np.append(0, np.cumsum(edges))[passed])

    before, after = (time_since(starts, times) - time_since(ends, times) for times in (opens, closes))
    return np.asarray((after - before) / (closes - opens))


def fit(shares: Floats, sampled: Floats) -> Fit | None:
    """Both have a row for each sample. `shares` has a column for each kernel, and `sampled` one for each metric."""
    count, kernels = shares.shape
    if count < _SAMPLES_FOR_EACH * kernels:
        return None
    together, seen = shares.T @ shares + _TINY * np.eye(kernels), shares.T @ sampled
    inverse = np.linalg.inv(together)
    loads = np.clip(inverse @ seen, 0, 100)
    for _ in range(_SWEEPS):
        before = loads.copy()
        for at in range(kernels):
            moved = loads[at] + (seen[at] - together[at] @ loads) / together[at, at]
            loads[at] = np.minimum(np.maximum(moved, 0), 100)  # np.clip is slow on so few values
        if np.abs(loads - before).max() < _SETTLED:
            break
    noise = np.maximum(_LEAST_NOISE, np.sqrt(np.mean((sampled - shares @ loads) ** 2, axis=0)))
    return Fit(loads, np.outer(np.sqrt(np.abs(np.diag(inverse))), noise))
