"""What a comparison needs of each kernel's steady launches, and one typical step to draw."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from profadvisor.execution import idle
from profadvisor.execution.roles import BLOCKS
from profadvisor.execution.table import COPY, KERNEL, Events, PhaseName
from profadvisor.schema.report import Idle, Strip, StripEvent, Timing
from profadvisor.scopes.case import Case
from profadvisor.support.arrays import Array, coded

_STRIP_EVENTS = 2500
_STRIPS = 4


def typical(samples: Array) -> tuple[float, float]:
    """A mean that one stray sample cannot move, and in percent of it the spread that gives its standard error."""
    ordered, size = np.sort(samples), len(samples)
    cut = max(1, size // 10) if size > 2 else 0
    middle = float(ordered[cut : size - cut].mean())
    if size < 2 or not middle:
        return middle, np.nan
    # Tukey and McLaughlin: the samples that are cut off count as the nearest one that is kept.
    deviation = float(ordered.clip(ordered[cut], ordered[size - cut - 1]).std(ddof=1)) / (1 - 2 * cut / size)
    return middle, 100 * deviation / middle


def timings(case: Case) -> dict[int, Timing]:
    """A kernel that runs in several steps is sampled by step, since its launches within one may differ in size."""
    execution = case.execution
    launches = execution.launches
    keep = launches.steady & (launches.duration_ns > 0)
    kernel, step, phase = launches.kernel[keep], launches.step[keep], launches.phase[keep]
    calls, time = launches.calls[keep], launches.duration_ns[keep]
    steps = execution.phases.steps if execution.is_timeline else np.ones(len(execution.phases))
    devices = len(set(execution.phases.device)) if execution.is_timeline else 1
    per_step = np.bincount(kernel, calls / steps[phase] / devices, case.kernel.size)
    found = {}
    order, sizes = np.argsort(kernel, kind="stable"), np.bincount(kernel)
    for row, places in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
        if not len(places):
            continue
        opens = np.flatnonzero(np.diff(step[places], prepend=-2))
        by_step = np.add.reduceat(time[places], opens) / np.add.reduceat(calls[places], opens, dtype=float)
        samples = by_step if len(by_step) > 2 else time[places] / calls[places]
        middle, spread = typical(samples)
        found[row] = Timing(
            launch_us=middle / 1e3, spread_pct=spread, samples=len(samples), launches_per_step=per_step[row]
        )
    return found


def typical_idle_us(case: Case) -> Array:
    """For each phase, the median over its steps."""
    steps = case.execution.steps
    return np.asarray(pd.Series(steps.gap_ns - steps.idle.profiler).groupby(steps.phase).median() / 1e3)


def strips(case: Case) -> list[Strip]:
    """The step of median length in each of the longest phases."""
    execution = case.execution
    if not execution.is_timeline:
        return []
    phases, steps = execution.phases, execution.steps
    longest = [phase for phase in np.argsort(-phases.wall_ns, kind="stable") if phases.steady[phase]][:_STRIPS]
    found = []
    for phase in longest:
        own = np.flatnonzero(steps.phase == phase)
        found.append(_strip(case, int(own[np.argsort(steps.wall_ns[own], kind="stable")[len(own) // 2]])))
    return found


def _strip(case: Case, step: int) -> Strip:
    execution = case.execution
    low, high = np.append(execution.steps.first, len(execution.events))[step : step + 2]
    events = execution.events[low : min(high, low + _STRIP_EVENTS)]
    starts_us = ((events.start_ns - (events.start_ns[0] - events.gap_ns[0])) / 1e3).tolist()
    lengths_us, gaps_us = (events.duration_ns / 1e3).tolist(), (events.gap_ns / 1e3).tolist()
    causes = np.argmax(list(events.idle.columns().values()), axis=0).tolist()
    labels = _labels(case, events, first_launch=int(np.count_nonzero(execution.events.type[:low] == KERNEL)))
    spans = zip(labels, events.stream.tolist(), starts_us, lengths_us, strict=True)
    drawn = [
        StripEvent(name=name, family=family, block=block, layer=layer, stream=stream, start_us=at, duration_us=length)
        for (name, family, block, layer), stream, at, length in spans
    ]
    gaps = [
        Idle(cause=idle.CAUSES[cause], start_us=start - gap, duration_us=gap)
        for cause, start, gap in zip(causes, starts_us, gaps_us, strict=True)
        if gap
    ]
    return Strip(
        device=events.device[0],
        phase=str(PhaseName(execution.phases.name[events.phase[0]])),
        events=drawn,
        idle=gaps,
        left_out=high - low - len(events),
    )


def _labels(case: Case, events: Events, first_launch: int) -> Iterator[tuple[str, str, str | None, int | None]]:
    """The name, family, block and layer of each event."""
    kernels, copy_kinds = case.kernel.table, coded(case.execution.profile.copies, "kind")
    launches = case.execution.launches[first_launch : first_launch + len(events)]
    following = zip(launches.kernel.tolist(), launches.place.block.tolist(), launches.place.layer.tolist(), strict=True)
    for kind, row in zip(events.type.tolist(), events.row.tolist(), strict=True):
        if kind == KERNEL:
            kernel, block, layer = next(following)
            yield kernels.short_name[kernel], kernels.family[kernel], BLOCKS[block], layer if layer >= 0 else None
        elif kind == COPY:
            yield f"{copy_kinds[row]} copy", "copy", None, None
        else:
            yield "CUDA graph", "graph", None, None
