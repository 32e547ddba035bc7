"""Which findings concern each kernel at each launch shape, and how much of its distance from the floor they explain."""

from dataclasses import dataclass

import numpy as np

from profadvisor.engine.hits import Hit
from profadvisor.scopes.case import Case
from profadvisor.scopes.kernel.floor import floor_us, over_all_launches
from profadvisor.support.table import Floats


@dataclass(frozen=True)
class KernelFindings:
    """Each has an entry for every row of the kernel scope."""

    places: list[list[int]]  # among the hits, and so among the report's findings
    explained_us: Floats  # NaN where the floor or a flaw's gain is unknown


def link(case: Case, hits: list[Hit]) -> KernelFindings:
    k = case.kernel
    places: list[list[int]] = [[] for _ in range(k.size)]
    if not k.size:
        return KernelFindings(places, np.zeros(0))
    for place, hit in enumerate(hits):
        for row in _kernel_rows(case, hit):
            places[row].append(place)
    time_us = k.table.total_ns / 1e3
    above_us = time_us - over_all_launches(k, floor_us(k))
    return KernelFindings(places, np.minimum(above_us, time_us * (1 - 1 / _best_gain(case, hits))))


def _kernel_rows(case: Case, hit: Hit) -> list[int]:
    if hit.scope is case.kernel:
        return sorted(set(hit.rows))
    if hit.scope is case.run:
        return [int(row) for row in np.unique(case.execution.launches.kernel[case.runs.launches_in(hit.rows)])]
    # The compiler's output knows a kernel by its name alone, and what it says holds for every launch shape.
    names = set(hit.scope.kernel_names(hit.rows))
    return [row for row, name in enumerate(case.kernel.table.name) if name in names] if names else []


def _best_gain(case: Case, hits: list[Hit]) -> Floats:
    """Of each kernel's largest flaw. It is infinite where the fix replaces the kernel, which explains everything."""
    best, replaced = np.ones(case.kernel.size), set[int]()
    for hit in (each for each in hits if each.kind == "flaw"):
        if hit.scope is case.kernel:
            best[hit.rows] = np.maximum(best[hit.rows], [each.gain.expected for each in hit.members])
        else:
            replaced |= hit.scope.replaced_kernels(hit.rows)
    best[list(replaced)] = np.inf
    return best
