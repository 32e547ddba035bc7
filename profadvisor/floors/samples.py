"""What nsys's sampled GPU metrics say of each site."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from profadvisor.execution.table import KERNEL, Execution
from profadvisor.floors import unmixing
from profadvisor.support.arrays import sums
from profadvisor.support.table import Floats, Ints, Mask, Table

_METRICS = ("dram_pct", "tensor_pct", "issue_pct")
_MOST_SITES, _MOST_SAMPLES = 100, 10_000  # that are fitted; further sites count as one
_SURE = 5  # points of standard error
_SHORTEST_NS = 5_000  # samples and kernels are aligned only to about 1 us, which is much of a shorter launch


@dataclass(frozen=True)
class Sampled(Table):
    """Means over the time in which a site's launches ran, in percent of each peak."""

    dram_pct: Floats
    tensor_pct: Floats
    issue_pct: Floats
    resolved: Mask  # its launches last a sampling period or more, or a fit tells its loads from its neighbours'


def of_sites(execution: Execution, site: Ints, size: int) -> Sampled | None:
    samples, launches = execution.profile.samples, execution.launches
    if len(samples) < 2:
        return None
    starts = execution.events.start_ns[execution.events.type == KERNEL]
    integrals, covered = {name: np.zeros(len(launches)) for name in _METRICS}, np.zeros(len(launches))
    period = np.inf
    for device, own in samples.groupby("device"):
        # A sample is stamped at the start of its period: read so, the loads coincide best with the kernels.
        times = own["start_ns"].to_numpy()
        rows = np.flatnonzero(
            (launches.device == device) & (starts >= times[0]) & (starts + launches.duration_ns <= times[-1])
        )
        if len(times) < 2:
            continue
        period = min(period, float(np.median(np.diff(times))))
        covered[rows] = launches.duration_ns[rows]
        for name in _METRICS:
            running = np.append(0, np.cumsum(own[name].to_numpy()[:-1] * np.diff(times)))
            low, high = (np.interp(at, times, running) for at in (starts[rows], starts[rows] + covered[rows]))
            integrals[name][rows] = high - low
    time, count = sums(site, covered, size), sums(site, covered > 0, size)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = {name: np.bincount(site, values, size) / time for name, values in integrals.items()}
        launch_ns = time / count
    resolved = launch_ns >= period
    if samples["device"].nunique() == 1 and (found := _unmixed(execution, site, time, samples)):
        sites, fit = found
        for name, loads, error in zip(_METRICS, fit.loads.T, fit.error.T, strict=True):
            # Even a rough fit is nearer than the mean for a short site, which is mostly its neighbours'.
            better = ((error <= _SURE) | ~resolved[sites]) & ~np.isnan(means[name][sites])
            means[name][sites[better]] = loads[better]
        resolved[sites] |= (fit.error.max(axis=1) <= _SURE) & (launch_ns[sites] >= _SHORTEST_NS)
    return Sampled(**means, resolved=resolved)


def _unmixed(
    execution: Execution, site: Ints, time_ns: Floats, samples: pd.DataFrame
) -> tuple[Ints, unmixing.Fit] | None:
    """The costliest sites, and their loads. Copies and all other sites are fitted too, as one."""
    events, times = execution.events, samples["start_ns"].to_numpy(dtype=float)
    sites = np.argsort(-time_ns, kind="stable")[: min(_MOST_SITES, np.count_nonzero(time_ns))]
    place = np.full(len(time_ns), len(sites))
    place[sites] = np.arange(len(sites))
    column = np.full(len(events), len(sites))
    column[events.type == KERNEL] = place[site]
    on_device = (events.device == samples["device"].iat[0]) & np.isfinite(events.start_ns + events.duration_ns)
    if not len(sites) or not on_device.any():
        return None
    starts = events.start_ns[on_device] - times[0]
    ends, column, times = starts + events.duration_ns[on_device], column[on_device], times - times[0]

    inside = np.flatnonzero((times[:-1] >= starts.min()) & (times[1:] <= ends.max()) & (np.diff(times) > 0))
    if len(inside) > _MOST_SAMPLES:  # not every n-th, which could keep time with the step
        inside = np.sort(np.random.default_rng(0).choice(inside, _MOST_SAMPLES, replace=False))
    periods = times[inside], times[inside + 1]
    shares = [
        unmixing.share_of_periods(starts[column == at], ends[column == at], *periods) for at in range(len(sites) + 1)
    ]
    fit = unmixing.fit(np.stack(shares, axis=1), np.nan_to_num(samples[list(_METRICS)].to_numpy(dtype=float)[inside]))
    return (sites, unmixing.Fit(fit.loads[:-1], fit.error[:-1])) if fit else None
