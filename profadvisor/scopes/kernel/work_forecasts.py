"""What a fix gains that makes each instruction, or each pass over the data, do more."""

import numpy as np

from profadvisor.scopes.gain import Gain, gain
from profadvisor.scopes.kernel.arithmetic import fp32_share_of_peak
from profadvisor.scopes.kernel.floor import distance_at_same_traffic, floor_distance
from profadvisor.scopes.kernel.headroom import ARITHMETIC, scaled, up_to, without_waste
from profadvisor.scopes.kernel.loads import RESOURCES, fp32_load, issue_load, peak_load
from profadvisor.scopes.kernel.memory import lsu_rate
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.kernel.stalls import fence_stalls
from profadvisor.scopes.kernel.traffic import rereads_rows
from profadvisor.scopes.kernel.work import access_bytes, floating_point_share, l1_cycles_per_access, lsu_load_or_maximum
from profadvisor.scopes.values import Floats, Mask, first, known

_WIDEST_ACCESS = 16  # bytes for each thread
_USUAL_NARROW_ACCESS = 3  # between 16-bit and 32-bit values, where the page does not say
_GAIN_OF_WIDTH = 0.5  # as a power: 8 times the width gave 1.6x to 2.7x in llm.c's kernels, and 4 times gave 1.3x
_MENDED_DISTANCE = 1.1  # from its floor, at which a mended streaming kernel ends
_ELEMENTS_GAIN = 2  # from several elements for each thread
_MOST_WAITING = 0.95  # of the time: stall shares are too rough to tell more
_LEAST_INSTRUCTIONS_KEPT = 0.4
_INSTRUCTIONS_PER_OPERATION = 2  # a floating-point instruction keeps about one other
_DEBUG_GAIN = 6  # -G costs 2x to 20x, with how much the optimiser would have removed
_PASS_GAIN = {
    "from DRAM": 1.7,
    "from the caches": 1.2,
}  # llm.c: 1.6x to 2x from DRAM; the other is assumed
_LOADS_KEPT = 0.25  # when each side of a thread's tile grows fourfold
_ISSUE_PER_MULTIPLY_ADD = 1.3  # in a loop over a register tile
_WIDE_SHARED_GAIN = 1.25  # siboehm/SGEMM_CUDA gains 1.22x from float4 at a tile of 8x8
_DOUBLE_BUFFER_GAIN = 1.18  # its last versions lack only this, and are 1.35x to 1.4x from cuBLAS; half of that
_ISSUE_PER_LSU_POINT = 0.25  # an SM issues four instructions a cycle
_STRIDED_GAIN = 0.6  # as a power of L1's cycles for each access, since the load/store pipe fills next


def toward_floor(k: KernelScope, most: Floats | float, *, modelled: Mask | bool = True) -> Gain:
    """The kernel gains `most`, or ends a little above its floor."""
    reach = distance_at_same_traffic(k) / _MENDED_DISTANCE
    held_by = np.full(k.size, RESOURCES["dram"], dtype=object)
    return gain(np.fmin(most, reach), known(reach) & modelled, wide=True, held_by=held_by)


@KERNEL.forecast
def widen_accesses(k: KernelScope) -> Gain:
    """Wider accesses put more bytes in flight with fewer instructions, until DRAM is full."""
    width = first(access_bytes(k), _USUAL_NARROW_ACCESS)
    return toward_floor(k, (_WIDEST_ACCESS / width) ** _GAIN_OF_WIDTH)


@KERNEL.forecast
def widen_shared_accesses(k: KernelScope) -> Gain:
    """A quarter of the loads from shared memory are left, though they move the same bytes."""
    return gain(k.constant(_WIDE_SHARED_GAIN), False)


@KERNEL.forecast
def double_buffer(k: KernelScope) -> Gain:
    """Other blocks hide most of a tile's latency already, so this is the last step to a library's rate."""
    return gain(k.constant(_DOUBLE_BUFFER_GAIN), False)


@KERNEL.forecast
def lengthen_threads(k: KernelScope) -> Gain:
    """Set-up is paid once for several elements, whose loads are in flight together."""
    return toward_floor(k, _ELEMENTS_GAIN, modelled=False)


@KERNEL.forecast
def remove_fences(k: KernelScope) -> Gain:
    """A fence waits until earlier stores have arrived. Without it that wait goes, until DRAM is full."""
    return toward_floor(k, 1 / (1 - np.minimum(fence_stalls(k) / 100, _MOST_WAITING)))


@KERNEL.forecast
def trim_instructions(k: KernelScope) -> Gain:
    """Most instructions other than floating-point ones go, until another resource is full."""
    kept = np.maximum(_LEAST_INSTRUCTIONS_KEPT, _INSTRUCTIONS_PER_OPERATION * floating_point_share(k) / 100)
    return without_waste(k, scaled(k, kept, *ARITHMETIC), wide=True)


@KERNEL.forecast
def optimise_build(k: KernelScope) -> Gain:
    """Most instructions go, and the load that such a build puts on the caches, until DRAM is full."""
    found = up_to(k, k.constant(_DEBUG_GAIN), dict.fromkeys((*ARITHMETIC, "l1", "l2", "caches"), k.constant(0)))
    return gain(found.expected, False, held_by=found.held_by)


@KERNEL.forecast
def pass_once(k: KernelScope) -> Gain:
    """One pass finds the maximum and the sum, and the row is written once."""
    most = np.where(rereads_rows(k).true, _PASS_GAIN["from DRAM"], _PASS_GAIN["from the caches"])
    return gain(np.fmin(most, floor_distance(k)), False)


@KERNEL.forecast
def tile_in_registers(k: KernelScope) -> Gain:
    """Each thread computes more outputs from the values that it loads, so three loads in four go."""
    multiply_adds = first(fp32_share_of_peak(k), fp32_load(k))
    loads_gone = (1 - _LOADS_KEPT) * lsu_load_or_maximum(k) * lsu_rate(k) * _ISSUE_PER_LSU_POINT
    after = scaled(k, k.constant(_LOADS_KEPT), "l1", "lsu", "caches", "sm", "integer")
    after |= scaled(k, k.constant(_LOADS_KEPT), "l2", "dram")  # the block's tile grows with the thread's
    after["issue"] = np.fmax(issue_load(k) - loads_gone, _ISSUE_PER_MULTIPLY_ADD * multiply_adds)
    return without_waste(k, after, wide=True)


@KERNEL.forecast
def gather_lines(k: KernelScope) -> Gain:
    """L1 serves a warp's access in a cycle or two. Without the count of sectors, this is a prior."""
    return gain(np.where(known(peak_load(k)), l1_cycles_per_access(k) ** _STRIDED_GAIN, np.nan), False)
