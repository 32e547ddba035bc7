"""Signals of one phase on one device. Shares are of the phase as it was traced."""

import numpy as np

from profadvisor.execution import program
from profadvisor.execution.table import PhaseName
from profadvisor.floors import attainable
from profadvisor.scopes.timeline.host_work import in_long_gaps
from profadvisor.scopes.timeline.scope import TIMELINE, TimelineScope
from profadvisor.scopes.values import (
    Flag,
    Floats,
    Texts,
    above,
    below,
    certain,
    false_where,
    share,
)

_HARDLY_A_GAP = 4  # % of the time; with more, closing the gaps is the easier fix
_MANY_LAUNCHES = 20
_STARTING_UP = 0.1  # of a capture with no steps goes to loading modules


def _unknown(t: TimelineScope) -> Flag:
    return false_where(np.zeros(t.size, dtype=bool))


@TIMELINE.flag("it is steady work")
def steady(t: TimelineScope) -> Flag:
    """Neither warm-up nor an edge of the capture."""
    return certain(t.phases.steady)


@TIMELINE.flag("it repeats")
def repeats(t: TimelineScope) -> Flag:
    """It has two steps or twenty launches, so that its gaps are more than a one-off, and it is no start-up."""
    starts_up = (t.phases.name == PhaseName.CAPTURE) & (t.phases.idle.loading > _STARTING_UP * t.phases.wall_ns)
    return certain(t.phases.steady & ~starts_up & ((t.phases.steps > 1) | (t.phases.launches >= _MANY_LAUNCHES)))


@TIMELINE.number("%", "the GPU is busy for {} of the traced time")
def busy_share(t: TimelineScope) -> Floats:
    return share(t.phases.busy_ns, t.phases.wall_ns)


@TIMELINE.number("%", "for {} of the traced time the GPU waits for the next launch")
def launch_idle(t: TimelineScope) -> Floats:
    return share(t.table.idle.launch, t.phases.wall_ns)


@TIMELINE.number("%", "for {} of the traced time the GPU is idle because the host waited for it")
def sync_idle(t: TimelineScope) -> Floats:
    return share(t.table.idle.sync, t.phases.wall_ns)


@TIMELINE.number("%", "for {} of the traced time the GPU waits through long stretches of host work")
def host_idle(t: TimelineScope) -> Floats:
    return share(t.table.usual_host_ns, t.phases.wall_ns)


@TIMELINE.number("%", "for {} of the traced time the GPU waits for memory to be allocated or freed")
def allocation_idle(t: TimelineScope) -> Floats:
    return share(t.table.idle.allocation, t.phases.wall_ns)


@TIMELINE.number("launches", "a step has {} launches")
def launches_per_step(t: TimelineScope) -> Floats:
    return t.phases.launches / t.phases.steps


@TIMELINE.number("us", "a kernel takes {} on average")
def mean_kernel_us(t: TimelineScope) -> Floats:
    return t.table.kernel_ns / t.phases.launches / 1e3


@TIMELINE.number("calls", "the host's waits for the GPU come to {} a step")
def syncs_per_step(t: TimelineScope) -> Floats:
    return t.table.syncs / t.phases.steps


@TIMELINE.number("calls", "a step allocates or frees {} times")
def allocations_per_step(t: TimelineScope) -> Floats:
    return t.table.allocations / t.phases.steps


@TIMELINE.flag("the KV cache is regrown in each step")
def growing_kv_cache(t: TimelineScope) -> Flag:
    return certain(t.table.regrows_cache) if t.execution.profile.in_order else _unknown(t)


@TIMELINE.flag("launch shapes change from step to step")
def changing_shapes(t: TimelineScope) -> Flag:
    """Other than through a growing KV cache."""
    return certain(t.table.shapes_change & ~t.table.regrows_cache) if t.execution.profile.in_order else _unknown(t)


@TIMELINE.flag("most of its kernels come from CUDA graphs", "most of its kernels are launched one by one")
def graphed(t: TimelineScope) -> Flag:
    return above(t.table.graph_ns, t.phases.busy_ns / 2)


@TIMELINE.number("%", "copies from or to pageable memory take {} of the traced time")
def pageable_share(t: TimelineScope) -> Floats:
    return share(t.table.pageable_ns, t.phases.wall_ns)


@TIMELINE.number("GB/s", "they run at {} GB/s")
def pageable_gbps(t: TimelineScope) -> Floats:
    """The rate of the pageable copies."""
    return t.table.pageable_bytes / t.table.pageable_total_ns


@TIMELINE.number("bytes", "a copy moves {} bytes on average")
def pageable_copy_bytes(t: TimelineScope) -> Floats:
    return np.where(t.table.pageable_copies == 0, 0, t.table.pageable_bytes / t.table.pageable_copies)


@TIMELINE.number("%", "communication with nothing computed beside it takes {} of the traced time")
def exposed_communication(t: TimelineScope) -> Floats:
    return share(t.table.communication_ns, t.phases.wall_ns)


@TIMELINE.number("%", "warm-up takes {} of the capture")
def warm_up_share(t: TimelineScope) -> Floats:
    return share(t.phases.wall_ns * (t.phases.name == PhaseName.WARM_UP), t.table.device_wall_ns)


@TIMELINE.number("us", "it lasts {}")
def wall_us(t: TimelineScope) -> Floats:
    return t.phases.wall_ns / 1e3


@TIMELINE.number("us", "loading or compiling modules takes {} of it")
def loading_us(t: TimelineScope) -> Floats:
    return t.table.idle.loading / 1e3


@TIMELINE.number("%", "the launch calls take {} of the kernels' own time")
def launch_call_share(t: TimelineScope) -> Floats:
    """From an API summary, where there is no timeline to show the gaps."""
    return share(t.table.launch_call_ns, t.table.kernel_ns)


@TIMELINE.flag("it has several steps")
def recurs(t: TimelineScope) -> Flag:
    return certain(t.phases.steady & (t.phases.steps > 1))


@TIMELINE.flag("no second step was captured")
def one_step(t: TimelineScope) -> Flag:
    return certain(t.phases.steady & (t.phases.steps == 1))


@TIMELINE.number("%", "copies between host and GPU take {} of the traced time")
def link_copy_share(t: TimelineScope) -> Floats:
    """The part that no kernel runs beside; in a summary, all of it."""
    return share(t.table.link_copy_ns, t.phases.wall_ns)


@TIMELINE.number("%", "for {} of the traced time the GPU waits for kernels to be compiled or loaded")
def loading_idle(t: TimelineScope) -> Floats:
    return share(t.table.idle.loading, t.phases.wall_ns)


@TIMELINE.number("%", "that happens in {} of the steps")
def loading_step_share(t: TimelineScope) -> Floats:
    """The share of steps in which the GPU waits for a module."""
    return share(t.table.loading_steps, t.phases.steps.astype(float))


@TIMELINE.text("the longest wait is for {}")
def kernel_after_loading(t: TimelineScope) -> Texts:
    """The kernel that follows the longest wait for a module."""
    return t.table.longest_loading


@TIMELINE.number("%", "for {} of the traced time the GPU is between two kernels that were both queued")
def boundary_idle(t: TimelineScope) -> Floats:
    return share(t.table.idle.queued, t.phases.wall_ns)


@TIMELINE.flag("its kernels follow each other with hardly a gap", "there are gaps between its kernels")
def back_to_back(t: TimelineScope) -> Flag:
    return below(boundary_idle(t), _HARDLY_A_GAP)


@TIMELINE.number("%", "starting and draining kernels takes about {} of the traced time")
def start_share(t: TimelineScope) -> Floats:
    """Modelled from the number of launches: it lies inside the kernels' own times, where a trace cannot show it."""
    return share(attainable.launch_ns(t.gpu) * t.phases.launches, t.phases.wall_ns)


@TIMELINE.flag("torch.compile has fused its short kernels", "it is an engine, or is not compiled")
def compiled_pytorch(t: TimelineScope) -> Flag:
    """Outside a serving engine, whose own kernels often start early."""
    return certain(np.full(t.size, {"pytorch", "compiled"} <= program.facts(t.execution)))


@TIMELINE.number("%", "kernels wait for managed memory to migrate for {} of the traced time")
def faulting_share(t: TimelineScope) -> Floats:
    """While the GPU has page faults; where those were not recorded, while pages migrate to it."""
    return share(t.table.faulting_ns, t.phases.wall_ns)


@TIMELINE.text("in the longest gaps the host is in {}")
def host_work(t: TimelineScope) -> Texts:
    """The Python function, range or operator that the host is in while the GPU stands still for long."""
    return in_long_gaps(t.execution)
