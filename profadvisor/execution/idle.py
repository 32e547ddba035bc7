"""Why the GPU stood still before each event."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from profadvisor.execution.events import bounds
from profadvisor.execution.intervals import covered
from profadvisor.readers.profile import Profile
from profadvisor.readers.records import call_keys, is_kind, is_named, named
from profadvisor.support.arrays import Array, extended, narrow
from profadvisor.support.table import Floats
from profadvisor.support.threads import meanwhile

CAUSES = ("launch", "sync", "host", "allocation", "loading", "queued", "profiler")

_SYNC = (
    r"cu(?:da)?(?:Device|Stream|Event|Ctx|Thread)Synchronize|cudaMemcpy(?:2D|3D)?(?:_|$)|cuMemcpy(?:DtoH|HtoD)?(?:_|$)"
)
_ALLOCATION = (
    r"cuda(?:Malloc|Free|HostAlloc|HostRegister)(?!\w*Async)|cuMem(?:Alloc|Free|HostAlloc|Create|Map|Unmap|Release|"
    r"SetAccess)(?!\w*Async)"
)
_FREEING = r"cu(?:da|Mem)Free(?!\w*Async)"
_LOADING = r"cu(?:da)?(?:ModuleLoad|LibraryLoad|Link|GraphInstantiate)|cuInit|cuDevicePrimaryCtxRetain|cuCtxCreate"
_COMPILED = "Torch-Compiled Region|CompiledFunction"
_TRACED_CALL_NS = 10_000  # at most; a recorded call takes 4 to 5 us in the long functions that torch.compile writes
_LAUNCH_LATENCY_NS = 5_000  # from the return of a launch call to the start of its kernel
_READBACK_NS = 15_000  # what reading a value costs the host, besides the wait
_DEVICE_GAP_NS = 2_500  # between two kernels that were both queued
# A framework's dispatch takes tens of microseconds under a tracer; a gap well beyond the usual one is other work.
_DISPATCH_NS = (200_000, 400_000)
_TRACER_DRAG = {"nsys": 1, "torch": 2}  # the PyTorch profiler also records every operator


def split(events: pd.DataFrame, profile: Profile) -> pd.DataFrame:
    """Adds `idle_CAUSE_ns`, which sum to `gap_ns`, and what the host did since it issued the event before.

    These lengths are in single precision, which is exact up to 16 ms. Sum them in double precision.
    """
    calls, overheads = profile.api_calls, profile.overheads.dropna()
    timed = calls["start_ns"].notna().to_numpy()
    ends, gap = events["start_ns"].fillna(0).to_numpy(), events["gap_ns"].to_numpy()
    starts, rest = ends - gap, gap.copy()
    parts = {cause: np.zeros(len(gap), dtype=np.float32) for cause in CAUSES}

    def charge(cause: str, lengths: Floats) -> None:
        parts[cause] += lengths
        np.subtract(rest, lengths, out=rest)

    returned = events.pop("returned_ns").to_numpy()
    waits = meanwhile(lambda: _since_last(events, calls[timed & _blocks(calls, profile.copies)]), len(events))
    later_node, from_graph = _graph_nodes(events)
    waited = np.where(np.isnan(returned), gap < _DEVICE_GAP_NS, returned + _LAUNCH_LATENCY_NS < starts)
    del returned
    charge("queued", gap * (later_node | waited))

    allocations = calls[timed & is_named(calls, _ALLOCATION)]
    for cause, tables in (
        ("profiler", [overheads[is_kind(overheads, "profiler")]]),
        ("loading", [calls[timed & is_named(calls, _LOADING)], overheads[is_kind(overheads, "loading")]]),
        ("allocation", [allocations]),
    ):
        lows, highs = map(np.concatenate, zip(*map(bounds, tables), strict=True))
        if len(lows):
            charge(cause, np.minimum(rest, covered(lows, highs, starts, ends)))
    del starts

    usual = float(np.median(rest[rest > 0], overwrite_input=True)) if rest.any() else 0
    long = rest > np.clip(8 * usual, *_DISPATCH_NS) * _TRACER_DRAG[profile.tool]
    # Compiling is the host's own work, and shows only by the module that is loaded at its end.
    charge("loading", rest * (long & (parts["loading"] > 0)))
    charge("host", rest * (long & ~_is_traced_dispatch(profile, ends - gap, ends)))

    syncs, blocked = waits()
    charge("sync", _after_syncs(rest, syncs, blocked))
    charge("launch", rest)
    return extended(
        events,
        **{f"idle_{cause}_ns": lengths for cause, lengths in parts.items()},
        syncs=syncs,
        blocked_ns=blocked,
        allocations=_since_last(events, allocations)[0],
        freeing_ns=_since_last(events, allocations[is_named(allocations, _FREEING)])[1],
        from_graph=from_graph,
    )


def _is_traced_dispatch(profile: Profile, starts: Floats, ends: Floats) -> NDArray[np.bool_]:
    """Gaps in which the host runs the Python that torch.compile wrote, which recording its stacks slows most of all."""
    calls = profile.python_calls
    if not len(calls) or not len(regions := named(profile.operators, _COMPILED)):
        return np.zeros(len(starts), dtype=bool)
    recorded = np.searchsorted(calls, ends) - np.searchsorted(calls, starts)
    return np.asarray((covered(*bounds(regions), starts, ends) > 0) & (recorded * _TRACED_CALL_NS > ends - starts))


def _graph_nodes(events: pd.DataFrame) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The events that share their call with an earlier one, and those that share it with any."""
    keys, called = call_keys(events), events["correlation"].to_numpy() > 0
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    same = keys[1:] == keys[:-1]
    later, earlier = np.zeros((2, len(keys)), dtype=bool)
    later[order[1:]], earlier[order[:-1]] = same, same
    return later & called, (later | earlier) & called


def _after_syncs(gaps: Floats, syncs: Array, blocked: Array) -> Floats:
    """Had the host not waited, it could have queued work for as long as it did wait. Later gaps are dispatch."""
    rows = np.flatnonzero(syncs)
    spent = np.cumsum(gaps) - gaps
    allowed = np.append(0, spent[rows] + blocked[rows] + _READBACK_NS * syncs[rows].astype(float))
    return np.asarray(np.clip(np.repeat(allowed, np.diff(rows, prepend=0, append=len(gaps))) - spent, 0, gaps))


def _blocks(calls: pd.DataFrame, copies: pd.DataFrame) -> NDArray[np.bool_]:
    """A copy to pageable memory returns only when it is done, even through cudaMemcpyAsync."""
    readbacks = call_keys(copies)[copies["pageable"].to_numpy() & is_kind(copies, "dtoh")]
    blocks = is_named(calls, _SYNC)
    return blocks | pd.Index(call_keys(calls), copy=False).isin(readbacks) if len(readbacks) else blocks


def _since_last(events: pd.DataFrame, calls: pd.DataFrame) -> tuple[Array, Array]:
    """How many of `calls` returned between the issue of the previous event and of each, and how long they took."""
    counts, lengths = np.zeros(len(events), dtype=np.int32), np.zeros(len(events), dtype=np.float32)
    if not len(calls):
        return narrow(counts), lengths
    issued, processes, devices = (events[name].to_numpy() for name in ("issued_ns", "process", "device"))
    issued = np.nan_to_num(issued)
    for process, own in calls.groupby("process"):
        ends = bounds(own)[1]
        order = np.argsort(ends)
        total = np.append(0, np.cumsum(own["duration_ns"].to_numpy()[order]))
        for device in pd.unique(devices):
            rows = (processes == process) & (devices == device)
            if rows.any():
                done = np.searchsorted(ends[order], np.maximum.accumulate(issued[rows]), side="right")
                counts[rows] = np.diff(done, prepend=done[0])
                lengths[rows] = np.diff(total[done], prepend=total[done[0]])
    return narrow(counts), lengths
