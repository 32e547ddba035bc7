"""From an Execution to its script, with the host as fast as it is without the tracer."""

from dataclasses import replace

import numpy as np

from profadvisor.execution import untraced
from profadvisor.execution.table import KERNEL, Execution
from profadvisor.floors.work import Work
from profadvisor.replay.script import Script
from profadvisor.support.arrays import spanned
from profadvisor.support.table import Floats, Ints

_EVENTS = 20_000  # of each phase, in whole steps that are spread over it
_FULL_QUEUE = 256  # events: with so many waiting, a launch call may stand still until the GPU makes room
_USUAL_DISPATCH = 25  # the percentile of the host's intervals that no full queue has lengthened
_LONGEST_DISPATCH_NS = 400_000  # under the tracer; what lies beyond is other work
_REAL_FREE_NS = 10_000  # freeing a null pointer returns at once, and waits for nothing
_HALVINGS = 12


def record(execution: Execution, work: Work) -> Script:
    rows = _chosen_events(execution)
    events, phases = execution.events[rows], execution.phases
    is_kernel = execution.events.type == KERNEL
    launch = np.where(events.type == KERNEL, np.cumsum(is_kernel, dtype=np.int32)[rows] - 1, -1)
    gpu = np.nan_to_num(events.exclusive_ns)

    def share(part: Floats, whole: Floats) -> Floats:
        """Of each event's phase."""
        return np.asarray(np.divide(part, whole, out=np.ones(len(phases)), where=whole > 0)[events.phase])

    def in_script(values: Floats) -> Floats:
        return np.bincount(events.phase, values, len(phases)).astype(float)

    stands_for = share(phases.busy_ns, in_script(gpu))

    def as_in_phase(values: Floats, total: Floats) -> Floats:
        """These steps stand for all, so their gaps are scaled to those of the whole phase."""
        return values * share(total, in_script(values * stands_for))

    idle, nothing = execution.untraced_idle(), np.zeros(len(rows))
    dispatch, hidden_work = _host_times(execution, rows) if execution.is_timeline else (nothing, nothing)
    script = Script(
        event=rows,
        launch=launch,
        phase=events.phase,
        stands_for=stands_for,
        launches=np.ones(len(rows)),
        traced_ns=gpu,
        gpu_ns=gpu,
        floor_ns=gpu * _floor_shares(work, launch),
        gap_ns=as_in_phase(events.idle.queued, idle.queued),
        dispatch_ns=dispatch,
        work_ns=as_in_phase(events.idle.host, idle.host) + hidden_work,
        loading_ns=as_in_phase(events.idle.loading, idle.loading),
        allocation_ns=as_in_phase(events.idle.allocation, idle.allocation),
        waits=events.syncs > 0,
        frees=events.freeing_ns > _REAL_FREE_NS,
        rest_ns=nothing,
    )
    return _fitted(script, phases.untraced.wall_ns) if execution.is_timeline else script


def _chosen_events(execution: Execution) -> Ints:
    steps, ends = execution.steps, np.append(execution.steps.first[1:], len(execution.events))
    chosen = []
    for phase in np.flatnonzero(execution.phases.steady):
        own = np.flatnonzero(steps.phase == phase)
        count = int(np.clip(_EVENTS // np.mean(ends[own] - steps.first[own]), 1, len(own)))
        chosen.append(own[((np.arange(count) + 0.5) * len(own) / count).astype(int)])
    taken = np.concatenate([np.zeros(0, dtype=int), *chosen])
    return spanned(steps.first[taken], ends[taken])


def _floor_shares(work: Work, launch: Ints) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = np.append(np.nan_to_num(work.of_sites.floor_ns / work.sites.time_ns), 0)
    return np.asarray(shares[np.append(work.site_of_launch, -1)[launch]])


def _host_times(execution: Execution, rows: Ints) -> tuple[Floats, Floats]:
    """For each event, the time to dispatch it without the tracer, and the host's other work that the GPU's hid."""
    everything, events = execution.events, execution.events[rows]
    interval, queued = np.zeros((2, len(rows)))
    for device in np.unique(events.device):
        own, here = (
            np.flatnonzero((everything.device == device) & ~np.isnan(everything.start_ns)),
            events.device == device,
        )
        at = np.clip(rows[here] - own[0], 0, len(own) - 1)
        issued = np.maximum.accumulate(everything.issued_ns[own])
        interval[here] = issued[at] - issued[np.maximum(0, at - 1)]
        queued[here] = at - np.searchsorted(everything.start_ns[own], issued[at])
    # The wait for the first step of a phase belongs to what went before.
    interval[everything.phase[np.maximum(0, rows - 1)] != events.phase] = 0
    idle = events.idle
    in_allocator = np.maximum(idle.allocation, events.freeing_ns)
    interval = np.maximum(0, interval - events.blocked_ns - idle.host - idle.loading - in_allocator - idle.profiler)
    usual = np.percentile(interval[interval > 0], _USUAL_DISPATCH) if interval.any() else 0
    interval = np.where(queued > _FULL_QUEUE, np.minimum(interval, usual), interval)
    dispatch = np.minimum(interval, _LONGEST_DISPATCH_NS)
    return dispatch * untraced.host_share(execution.profile), interval - dispatch


def _fitted(script: Script, wall_ns: Floats) -> Script:
    """The script with a host just so fast that each phase takes its untraced time, or the rest added to it."""

    def with_host(speed: Floats) -> Script:
        return script.with_host_scaled(speed[script.phase])

    size = len(wall_ns)
    low, high = np.where(script.times(size) > wall_ns, 0.0, 1.0), np.ones(size)
    for _ in range(_HALVINGS if (low < 1).any() else 0):
        middle = (low + high) / 2
        too_slow = with_host(middle).times(size) > wall_ns
        low, high = np.where(too_slow, low, middle), np.where(too_slow, middle, high)
    script = with_host(low)
    count = script.total(np.ones(len(script)), size)
    rest = np.divide(wall_ns - script.times(size), count, out=np.zeros(size), where=count > 0)
    return replace(script, rest_ns=rest[script.phase])
