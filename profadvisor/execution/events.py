"""One table of everything that a GPU did, in order, with the API call that asked for each."""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from profadvisor.execution.intervals import covered, outermost, reached
from profadvisor.execution.table import COPY, GRAPH, KERNEL
from profadvisor.readers.profile import NO_ID, Profile
from profadvisor.readers.records import call_keys
from profadvisor.support.arrays import Array, coded, frame, narrow
from profadvisor.support.table import Floats, Ints
from profadvisor.support.threads import meanwhile

_SHARED = ("start_ns", "duration_ns", "calls", "device", "stream", "process", "correlation")


def build(profile: Profile, communicates: NDArray[np.bool_]) -> pd.DataFrame:
    """`row` points into the profile's launches, copies or graphs, by `type`; `name` is a launch's category code.

    The events of a device lie together, and those without a start come last among them.
    """
    tables = (profile.launches, profile.copies, profile.graphs)
    sizes = [len(table) for table in tables]

    def stacked(name: str) -> Array:
        if not any(sizes[1:]):
            return np.asarray(profile.launches[name].to_numpy())
        return np.concatenate([table[name].to_numpy() for table in tables if len(table)])

    order = _moves(np.lexsort((stacked("start_ns"), stacked("device"))))
    columns = {name: stacked(name)[order] for name in _SHARED}
    columns["type"] = np.repeat(np.array([KERNEL, COPY, GRAPH], dtype=np.int8), sizes)[order]
    columns["row"] = narrow(np.concatenate([np.arange(size) for size in sizes]))[order]
    columns["name"] = np.pad(coded(profile.launches, "name").codes, (0, sum(sizes[1:])), constant_values=-1)[order]
    if not profile.is_timeline:
        return frame(columns | {"exclusive_ns": columns["duration_ns"]})
    shares = meanwhile(lambda: _shares(columns, communicates), sum(sizes))
    calls = _call_columns(frame(columns), profile.api_calls)
    events = frame(columns | shares() | calls)
    if profile.operators_borrowed:
        place_in_graph = np.pad(profile.launches["place_in_graph"].to_numpy(), (0, sum(sizes[1:])))[order]
        events["issued_ns"] = events["issued_ns"].to_numpy() + place_in_graph
    return events


def _moves(order: Array) -> Array | slice:
    """Columns that are in order already are shared with the profile."""
    return order if (order[1:] < order[:-1]).any() else slice(None)


def timed_by_device(devices: Array, starts: Floats) -> list[slice]:
    """Where each device's events that have a start lie."""
    edges = [0, *(np.flatnonzero(devices[1:] != devices[:-1]) + 1).tolist(), len(devices)]
    return [slice(low, low + int(np.count_nonzero(~np.isnan(starts[low:high])))) for low, high in pairwise(edges)]


def _shares(columns: dict[str, Array], communicates: NDArray[np.bool_]) -> dict[str, Floats]:
    # Computation hides copies, and both hide communication: each tier gets only what those before it leave.
    tiers = 2 * np.append(communicates, False).astype(np.int8)[columns["name"]]
    tiers[columns["type"] == COPY] = 1
    exclusive, gaps = np.zeros(len(tiers)), np.zeros(len(tiers))
    for here in timed_by_device(columns["device"], columns["start_ns"]):
        starts, tier = columns["start_ns"][here], tiers[here]
        ends = starts + columns["duration_ns"][here]
        gaps[here][1:] = np.maximum(0, starts - reached(ends))[1:]
        for level in range(3):
            own, above = tier == level, tier < level
            if own.any():
                highs = ends[own]
                lows = np.clip(reached(highs), starts[own], highs)
                exclusive[here][own] = highs - lows - covered(starts[above], ends[above], lows, highs)
    return {"exclusive_ns": exclusive, "gap_ns": gaps}


def _call_columns(events: pd.DataFrame, calls: pd.DataFrame) -> dict[str, Array]:
    at, found = _calls_of(events, calls)
    starts = events["start_ns"].to_numpy()
    if not found.any():
        return {
            "issued_ns": starts,
            "returned_ns": np.full(len(at), np.nan),
            "thread": np.full(len(at), NO_ID, np.int8),
        }
    issued = np.where(found, calls["start_ns"].to_numpy()[at], starts)
    return {
        "issued_ns": issued,
        "returned_ns": np.where(found, issued + calls["duration_ns"].to_numpy()[at], np.nan),
        "thread": np.where(found, calls["thread"].to_numpy()[at], NO_ID),
    }


def _calls_of(events: pd.DataFrame, calls: pd.DataFrame) -> tuple[Ints, NDArray[np.bool_]]:
    """For each event the position of its call, and whether it has one."""
    keys, starts = call_keys(calls), calls["start_ns"].to_numpy()
    order = np.lexsort((starts, keys))  # of two calls with one id, the outer comes first
    order = order[((calls["correlation"].to_numpy() != NO_ID) & ~np.isnan(starts))[order]]
    if not len(order):
        return np.zeros(len(events), dtype=np.int64), np.zeros(len(events), dtype=bool)
    keys, wanted = keys[order], call_keys(events)
    at = np.minimum(len(order) - 1, np.searchsorted(keys, wanted))
    return order[at], keys[at] == wanted


def bounds(spans: pd.DataFrame) -> tuple[Floats, Floats]:
    starts = spans["start_ns"].to_numpy()
    return starts, starts + spans["duration_ns"].to_numpy()


def inside(events: pd.DataFrame, spans: pd.DataFrame, by_thread: bool = False) -> Array:
    """For each event, the position in `spans` of the host range in which it was issued, or -1.

    A range takes in its whole process unless `by_thread`, since autograd launches from a thread of its own.
    """
    found = np.full(len(events), -1, dtype=np.int32)
    if not len(spans):
        return found
    owner = "thread" if by_thread else "process"
    owners, issuers, times = spans[owner].to_numpy(), events[owner].to_numpy(), events["issued_ns"].to_numpy()
    starts, ends = bounds(spans)
    for each in pd.unique(owners):
        rows, mine = np.flatnonzero((owners == each) & ~np.isnan(starts)), issuers == each
        found[mine] = np.append(rows, -1)[outermost(starts[rows], ends[rows], times[mine])]
    return found
