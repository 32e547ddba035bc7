"""From a profile to its Execution."""

from dataclasses import fields

import numpy as np
import pandas as pd

from profadvisor.errors import InputError
from profadvisor.execution import events as event_table
from profadvisor.execution import idle, marks, phases, places, untraced
from profadvisor.execution.intervals import covered
from profadvisor.execution.patterns import fusable, letters, moe
from profadvisor.execution.patterns.fusable import Runs
from profadvisor.execution.table import (
    COPY,
    KERNEL,
    NONE,
    STEADY,
    Events,
    Execution,
    Idle,
    Launches,
    PhaseName,
    Phases,
    Places,
    Steps,
    Sums,
)
from profadvisor.naming.families import Classifier
from profadvisor.readers.profile import BLOCK, GRID, NO_ID, Profile
from profadvisor.support import progress
from profadvisor.support.arrays import Array, narrow, numbered, picked
from profadvisor.support.table import Floats, Ints, filled
from profadvisor.support.threads import meanwhile
from profadvisor.support.wording import clipped

_NAMED_RANGES = 12  # in the message for a range that is not there


def build(
    profile: Profile, classify: Classifier, range_name: str | None = None, launch_ns: float = 0
) -> tuple[Execution, Runs]:
    """`launch_ns` is the least that a launch costs this host, if that was measured."""
    kinds = [classify(name) for name in profile.launches["name"].cat.categories]
    draft = event_table.build(profile, np.array([kind.family == "communication" for kind in kinds], dtype=bool))
    if profile.is_timeline:
        draft = idle.split(draft, profile)
    given = None
    if range_name is not None:
        draft, given = _within(draft, profile, range_name)
    draft, markers = phases.label(draft, kinds, profile, given)

    events = _events(draft)
    steps = _steps(events, draft, profile)
    table = _phases(steps, draft["phase"].to_numpy()[steps.first], profile, launch_ns)
    unplaced = Execution(profile, tuple(kinds), events, _launches(events, table, profile), steps, table, markers)
    progress.reached("Finding layers and patterns", 0.3)
    spelling = meanwhile(lambda: letters.spell(unplaced, steps=True), len(events))
    experts = moe.find(unplaced)
    execution = places.placed(unplaced, experts)
    return execution, fusable.find(execution, experts, spelling())


def _column(draft: pd.DataFrame, name: str, without_timeline: object) -> Array:
    return draft[name].to_numpy() if name in draft else filled(without_timeline, len(draft))


def _events(draft: pd.DataFrame) -> Events:
    keys = draft["device"].to_numpy().astype(np.int64) * len(PhaseName) + draft["phase"].to_numpy()
    always = ("type", "row", "name", "calls", "start_ns", "duration_ns", "exclusive_ns", "device", "stream", "process")
    return Events(
        **{name: draft[name].to_numpy() for name in always},
        thread=_column(draft, "thread", np.int8(NO_ID)),
        issued_ns=_column(draft, "issued_ns", np.nan),
        from_graph=_column(draft, "from_graph", False),
        gap_ns=_column(draft, "gap_ns", 0.0),
        idle=Idle(**{cause: _column(draft, f"idle_{cause}_ns", 0.0) for cause in idle.CAUSES}),
        syncs=_column(draft, "syncs", np.int8(0)),
        blocked_ns=_column(draft, "blocked_ns", 0.0),
        freeing_ns=_column(draft, "freeing_ns", 0.0),
        step=draft["step"].to_numpy(),
        phase=narrow(pd.factorize(keys, sort=True)[0]),
    )


def _steps(events: Events, draft: pd.DataFrame, profile: Profile) -> Steps:
    changes = (events.step[1:] != events.step[:-1]) | (events.phase[1:] != events.phase[:-1])
    first = np.flatnonzero(np.append(True, changes))

    def total(values: Array) -> Floats:
        return np.asarray(np.add.reduceat(values, first, dtype=float))

    busy = np.nan_to_num(events.exclusive_ns)
    return Steps(
        device=events.device[first].astype(np.int64),
        launches=total(events.calls * (events.type == KERNEL)),
        graph_nodes=total(events.from_graph),
        busy_ns=total(busy),
        copy_ns=total(busy * (events.type == COPY)),
        gap_ns=total(events.gap_ns),
        idle=Idle(**{cause: total(lengths) for cause, lengths in events.idle.columns().items()}),
        syncs=total(events.syncs),
        blocked_ns=total(events.blocked_ns),
        allocations=total(_column(draft, "allocations", np.int8(0))),
        tokens=marks.announced(draft, (first + np.append(first[1:], len(events))) // 2, profile.ranges),
        layers=filled(NONE, len(first)),
        first=first,
        phase=events.phase[first].astype(np.int64),
    )


def _phases(steps: Steps, names: Ints, profile: Profile, launch_ns: float) -> Phases:
    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(steps.phase, values), dtype=float)

    leads = np.unique(steps.phase, return_index=True)[1]
    sums = Sums(
        device=steps.device[leads],
        launches=total(steps.launches),
        graph_nodes=total(steps.graph_nodes),
        busy_ns=total(steps.busy_ns),
        copy_ns=total(steps.copy_ns),
        gap_ns=total(steps.gap_ns),
        idle=Idle(**{cause: total(lengths) for cause, lengths in steps.idle.columns().items()}),
        syncs=total(steps.syncs),
        blocked_ns=total(steps.blocked_ns),
        allocations=total(steps.allocations),
    )
    return Phases(
        **sums.columns(),
        name=names[leads],
        kind=filled("", len(leads)),
        layers=filled(NONE, len(leads)),
        steady=np.isin(names[leads], STEADY),
        steps=np.bincount(steps.phase),
        untraced=untraced.model(sums, steps, profile, launch_ns),
    )


def _launches(events: Events, table: Phases, profile: Profile) -> Launches:
    is_kernel = events.type == KERNEL
    rows = slice(None) if is_kernel.all() else is_kernel  # a slice shares the columns
    same = ("row", "name", "calls", "duration_ns", "exclusive_ns", "device", "stream", "process", "thread")
    columns = {name: getattr(events, name)[rows] for name in (*same, "issued_ns", "from_graph", "step", "phase")}
    shapes = (profile.launches[name].to_numpy()[columns["row"]] for name in GRID + BLOCK)
    nowhere = Places(*[filled(np.int8(NONE), len(columns["row"]))] * len(fields(Places)))
    return Launches(
        **columns, kernel=numbered(columns["name"], *shapes), steady=table.steady[columns["phase"]], place=nowhere
    )


def _within(events: pd.DataFrame, profile: Profile, name: str) -> tuple[pd.DataFrame, Ints]:
    """The events issued inside the ranges called `name`, or else inside those whose name holds it."""
    ranges = profile.ranges
    known = [str(each) for each in ranges["name"].value_counts().index]
    chosen = [name] if name in known else [each for each in known if name in each]
    operators = profile.operators["name"].cat.categories.tolist()
    if name not in known and (name in operators or not chosen):  # under emit_nvtx, operators are NVTX ranges too
        ranges = profile.operators
        chosen = [name] if name in operators else [each for each in operators if name in each]
    if not chosen or not profile.is_timeline:
        have = (
            "It has: " + ", ".join(repr(clipped(each, 40)) for each in known[:_NAMED_RANGES])
            if known
            else "It has no NVTX ranges; drop --range"
        )
        raise InputError(f"{profile.source}: no range is named {name!r}. {have}.")
    ranges = ranges[ranges["name"].isin(chosen)]
    instance = event_table.inside(events, ranges)
    if not (instance >= 0).any():
        raise InputError(f"{profile.source}: nothing was launched inside the range {name!r}. Choose another range.")
    # Of the wait for a launch, only the part during which such a range was open is its own.
    ends = events["start_ns"].fillna(0).to_numpy()
    open_for = covered(*event_table.bounds(ranges.dropna()), ends - events["gap_ns"].to_numpy(), ends)
    own = (open_for / events["gap_ns"]).fillna(0).to_numpy()
    for column in ("gap_ns", *(f"idle_{cause}_ns" for cause in idle.CAUSES)):
        events[column] = (events[column] * own).astype(events[column].dtype)
    return picked(events, instance >= 0, *events.columns), instance[instance >= 0]
