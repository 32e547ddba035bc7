"""Fixes to a whole phase. Each edits the step's script, and gains what the step then takes less."""

from dataclasses import replace

import numpy as np

from profadvisor.execution.roles import Role
from profadvisor.execution.table import COPY, KERNEL
from profadvisor.floors import attainable
from profadvisor.hardware import priors
from profadvisor.replay.script import Script
from profadvisor.scopes.gain import Edit, Gain, gain
from profadvisor.scopes.timeline.scope import TIMELINE, TimelineScope
from profadvisor.scopes.timeline.signals import launch_call_share, pageable_gbps
from profadvisor.scopes.values import Floats, Mask, first

_PINNED_SHARE_OF_LINK = 0.75  # 46 of 63 GB/s in input-copy
_PINNED_GAIN = 2.5  # where the link is unknown
_MOVABLE_HOST_WORK = 0.95
_USUAL_LINK_GBPS = 24  # what PCIe 4 attains, for a GPU that is not known


def _played(t: TimelineScope, edit: Edit, modelled: bool = True, wide: bool = False) -> Gain:
    found = gain(t.script.times(t.size) / edit(t.script).times(t.size), modelled, wide=wide)
    return replace(found, edit=edit)


def _copies_that(t: TimelineScope, script: Script, chosen: Mask) -> Mask:
    events = t.execution.events
    return np.asarray(
        np.append(chosen, False)[np.where(events.type[script.event] == COPY, events.row[script.event], -1)]
    )


def _less(script: Script, chosen: Mask, saved_ns: Floats, phases: int) -> Script:
    """The chosen events of each phase together take this much less."""
    kept = 1 - np.clip(np.nan_to_num(saved_ns / script.total(script.traced_ns * chosen, phases)), 0, 1)
    return script.shortened(chosen, kept[script.phase])


@TIMELINE.forecast
def capture_graph(t: TimelineScope) -> Gain:
    """A CUDA graph keeps the GPU's busy time, and a little between its nodes."""

    def edit(script: Script) -> Script:
        nodes = script.launches * 1e3 * priors.value("graph_node_us")
        return replace(script, dispatch_ns=0 * nodes, gap_ns=nodes, rest_ns=np.minimum(0, script.rest_ns))

    return _played(t, edit, wide=True)


@TIMELINE.forecast
def outrun_launch_calls(t: TimelineScope) -> Gain:
    """The run lasts at least as long as its launch calls, and a graph keeps only the kernels."""
    return gain(launch_call_share(t) / 100, False)


@TIMELINE.forecast
def stop_waiting(t: TimelineScope) -> Gain:
    """The host runs ahead, so the gaps after its waits close."""
    return _played(t, lambda script: replace(script, waits=np.zeros(len(script), dtype=bool)))


@TIMELINE.forecast
def pin_memory(t: TimelineScope) -> Gain:
    """The copies run at the link's rate, and the host no longer stands in them."""
    faster = np.fmax(1, first(_PINNED_SHARE_OF_LINK * t.gpu.pcie_gbps / pageable_gbps(t), _PINNED_GAIN))

    def edit(script: Script) -> Script:
        pageable = _copies_that(t, script, t.execution.profile.copies["pageable"].to_numpy())
        # The host stages a copy before it starts, and stands in it until the next launch.
        held = pageable | np.roll(pageable, 1)
        freed = {name: np.where(held, 0, getattr(script, name)) for name in ("dispatch_ns", "work_ns")}
        return replace(script.shortened(pageable, 1 / faster[script.phase]), waits=script.waits & ~held, **freed)

    return _played(t, edit, not np.isnan(t.gpu.pcie_gbps))


@TIMELINE.forecast
def overlap_host_work(t: TimelineScope) -> Gain:
    """Most of the host's work moves off the thread that launches."""
    return _played(t, lambda script: replace(script, work_ns=(1 - _MOVABLE_HOST_WORK) * script.work_ns), wide=True)


@TIMELINE.forecast
def reuse_buffers(t: TimelineScope) -> Gain:
    """The allocator's own time goes, and so does its wait for the GPU."""

    def edit(script: Script) -> Script:
        return replace(script, allocation_ns=0 * script.allocation_ns, frees=np.zeros(len(script), dtype=bool))

    return _played(t, edit, wide=True)


@TIMELINE.forecast
def overlap_communication(t: TimelineScope) -> Gain:
    """Part of the communication hides behind computation, as far as there is any."""
    hidden = np.minimum(t.table.communication_ns, t.phases.busy_ns - t.table.communication_ns)
    saved = priors.value("overlapped_share_of_communication") * hidden

    def edit(script: Script) -> Script:
        return _less(script, script.of_launches(t.execution.launches.place.role) == Role.COLLECTIVE, saved, t.size)

    return _played(t, edit, False)


@TIMELINE.forecast
def shrink_copies(t: TimelineScope) -> Gain:
    """Half the bytes cross the link, or the copies hide behind the kernels, whichever saves more."""
    copying, over_link = t.table.link_copy_ns, t.execution.profile.copies["kind"].isin(("htod", "dtoh")).to_numpy()
    saved = np.maximum(copying / 2, np.minimum(copying, t.phases.busy_ns - copying))
    return _played(t, lambda script: _less(script, _copies_that(t, script, over_link), saved, t.size))


@TIMELINE.forecast
def compile_once(t: TimelineScope) -> Gain:
    """The waits for the compiler go."""
    return _played(t, lambda script: replace(script, loading_ns=0 * script.loading_ns), wide=True)


@TIMELINE.forecast
def overlap_boundaries(t: TimelineScope) -> Gain:
    """Each kernel starts while the one before it drains, so the gaps between them close."""
    return _played(t, lambda script: replace(script, gap_ns=0 * script.gap_ns), wide=True)


@TIMELINE.forecast
def merge_kernels(t: TimelineScope) -> Gain:
    """One persistent kernel has no gaps, and starts and drains once. No part of it goes below its floor."""

    def edit(script: Script) -> Script:
        starting = attainable.launch_ns(t.gpu) * script.launches * (script.launch >= 0)
        least = np.minimum(script.floor_ns, script.gpu_ns)
        return replace(script, gap_ns=0 * script.gap_ns, gpu_ns=np.maximum(least, script.gpu_ns - starting))

    return _played(t, edit, wide=True)


@TIMELINE.forecast
def prefetch_pages(t: TimelineScope) -> Gain:
    """Kernels no longer stand still at page faults, and the same bytes come over the link in large pieces."""
    rate = first(t.constant(_PINNED_SHARE_OF_LINK * t.gpu.pcie_gbps), _USUAL_LINK_GBPS)
    saved = t.table.faulting_ns - t.table.migrated_in_bytes / rate

    def edit(script: Script) -> Script:
        return _less(script, t.execution.events.type[script.event] == KERNEL, saved, t.size)

    return _played(t, edit, wide=True)
