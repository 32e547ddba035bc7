"""What a kernel's warps wait for, and how many of their lanes work."""

import numpy as np

from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.values import (
    Flag,
    Floats,
    above,
    first,
    known_sum,
)

_FENCES_MATTER = 40  # % of the warps' time, as in the rule low-issue-rate
_WARPS_TO_SPARE = 1.5  # ready warps for each scheduler, which issues one in a cycle

FULL_WARP = 30.5  # working threads in code that does not diverge, where a few instructions are predicated


def stall_share(k: KernelScope, *reasons: str) -> Floats:
    """In percent of the warps' time. A details page gives only the reasons above 30%, so a sum may fall short."""
    cycles = known_sum(*(k.counter(f"stall_{reason}") for reason in reasons))
    stated_pct = known_sum(*(k.counter(f"stall_{reason}_pct") for reason in reasons))
    return np.minimum(100, first(100 * cycles / k.counter("warp_cycles_per_issue"), stated_pct))


@KERNEL.number("%", "warps spend {} of their time at a barrier")
def barrier_stalls(k: KernelScope) -> Floats:
    return stall_share(k, "barrier")


@KERNEL.number("%", "warps spend {} of their time at memory fences")
def fence_stalls(k: KernelScope) -> Floats:
    return stall_share(k, "membar")


@KERNEL.flag("its warps mostly wait at memory fences", "its warps seldom wait at memory fences")
def waits_at_fences(k: KernelScope) -> Flag:
    return above(fence_stalls(k), _FENCES_MATTER)


@KERNEL.number("%", "warps spend {} of their time waiting for global loads")
def latency_stalls(k: KernelScope) -> Floats:
    return stall_share(k, "long_scoreboard")


@KERNEL.number("%", "warps spend {} of their time at a full memory queue")
def throttle_stalls(k: KernelScope) -> Floats:
    return stall_share(k, "lg_throttle", "mio_throttle", "tex_throttle")


@KERNEL.number("%", "warps spend {} of their time on memory")
def memory_stalls(k: KernelScope) -> Floats:
    return stall_share(k, "long_scoreboard", "lg_throttle", "mio_throttle", "tex_throttle", "drain", "membar")


@KERNEL.number("%", "warps spend {} of their time waiting for the instruction before")
def execution_stalls(k: KernelScope) -> Floats:
    """Fixed-latency arithmetic, and results from shared memory or the special-function unit."""
    return stall_share(k, "wait", "short_scoreboard")


@KERNEL.number("cycles", "a warp issues once in {} cycles")
def cycles_per_issue(k: KernelScope) -> Floats:
    return k.counter("warp_cycles_per_issue")


@KERNEL.number("threads", "{} of a warp's 32 threads do the work of an average instruction")
def working_threads(k: KernelScope) -> Floats:
    """Threads that are neither on another branch nor predicated off."""
    return first(k.counter("working_lanes"), k.counter("active_lanes"))


@KERNEL.flag("its schedulers have more ready warps than they can issue", "its schedulers have no ready warps to spare")
def warps_to_spare(k: KernelScope) -> Flag:
    return above(k.counter("eligible_warps"), _WARPS_TO_SPARE)
