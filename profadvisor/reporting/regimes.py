"""Time sorted into memory, compute and overhead. On a timeline it is the time without the tracer."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from profadvisor.execution.table import COPY, GRAPH
from profadvisor.readers.records import is_kind
from profadvisor.schema.steps import Basis, Regime
from profadvisor.scopes.case import Case

# The limiter that each cause of idle time counts as.
_IDLE = {
    "launch": "launch",
    "sync": "sync",
    "host": "host",
    "allocation": "host",
    "loading": "loading",
    "queued": "queue",
}


class Limit(NamedTuple):
    regime: Regime
    limiter: str
    basis: Basis | None


def times(case: Case, phases: Sequence[int]) -> dict[Limit, float]:
    """Nanoseconds in these rows of the phases, the longest first. A file with no times has shares of the kernels."""
    execution, sites, limits = case.execution, case.work.sites, case.limits
    found: dict[Limit, float] = defaultdict(float)
    weights = sites.time_ns
    if not execution.analysed_ns:
        weights = case.kernel.shares[sites.kernel] * sites.launches / case.kernel.table.launches[sites.kernel]
    for row in np.flatnonzero(np.isin(sites.phase, phases)).tolist():
        found[Limit(limits.regime[row], limits.limiter[row], limits.basis[row])] += weights[row]
    events = execution.events
    own = np.isin(np.arange(len(execution.phases)), phases)[events.phase]
    copies = own & (events.type == COPY)
    over_link = is_kind(execution.profile.copies, "htod", "dtoh")[events.row[copies]]
    found[Limit("memory", "pcie", "measured")] += np.nansum(events.exclusive_ns[copies][over_link])
    found[Limit("memory", "copies", "measured")] += np.nansum(events.exclusive_ns[copies][~over_link])
    found[Limit("unknown", "", None)] += np.nansum(events.exclusive_ns[own & (events.type == GRAPH)])
    idle = execution.untraced_idle().columns()
    for cause, limiter in _IDLE.items():
        found[Limit("overhead", limiter, "measured")] += idle[cause][list(phases)].sum()
    return {limit: time for limit, time in sorted(found.items(), key=lambda item: -item[1]) if time > 0}


def by_regime(found: dict[Limit, float]) -> dict[Regime, float]:
    return {regime: sum(time for limit, time in found.items() if limit.regime == regime) for regime in get_args(Regime)}


def main(found: dict[Limit, float]) -> Limit:
    """The regime with most of the time, with its costliest limiter and the basis of that."""
    totals = by_regime(found)
    regime = max(totals, key=lambda name: totals[name])
    if not found or regime == "unknown":
        return Limit("unknown", "", None)
    return next(limit for limit in found if limit.regime == regime)
