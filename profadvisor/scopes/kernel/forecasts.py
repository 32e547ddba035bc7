"""What a fix to a kernel's use of memory and of its SMs gains."""

from dataclasses import replace

import numpy as np

from profadvisor.scopes.gain import Gain, gain
from profadvisor.scopes.kernel.arithmetic import fp32_share_of_peak
from profadvisor.scopes.kernel.headroom import ARITHMETIC, on_active_sms, scaled, up_to, without_waste
from profadvisor.scopes.kernel.launch import (
    FEWEST_REGISTERS,
    RAMP_NS,
    achieved_occupancy,
    family,
    grid_fill,
    occupancy_limiter,
    registers,
    running_ns,
    sm_active,
    sms,
    theoretical_occupancy,
)
from profadvisor.scopes.kernel.loads import (
    L2_PER_DRAM,
    MATRIX_FAMILIES,
    SECTOR_BYTES,
    attainable,
    dram_bytes,
    dram_load,
    fp64_load,
    issue_load,
    l1_load,
    l2_load,
    l2_own_load,
    lsu_load,
    modelled_dram_load,
    peak_load,
    shared_load,
    special_function_load,
)
from profadvisor.scopes.kernel.matrix import tensor_work
from profadvisor.scopes.kernel.memory import (
    SECTORS_PER_LINE,
    dram_overfetch,
    global_instruction_share,
    global_sector_waste,
    l1_hit_rate,
    local_instruction_share,
    local_traffic_share,
    memory_instruction_share,
    reload_factor,
    requested_bytes,
    shared_wavefront_waste,
    uncounted_local_memory,
)
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.kernel.stalls import FULL_WARP, barrier_stalls, latency_stalls, working_threads
from profadvisor.scopes.values import (
    Floats,
    first,
    known,
    where,
)

_BALANCED = 0.95  # the share of time that SMs have work in a well-divided launch

# Where tag requests were not counted, L1's lines are taken to fall somewhat faster than its sectors do.
_LINES_FOLLOW_SECTORS = 1.3
_SCATTERED_STORE_BYTES = 24  # of a sector's 32: with fewer, the stores are part of the waste
_MOSTLY_LOCAL = 0.9  # of the loads and stores, where a page shows local memory but does not count it
_REGISTERS_HALVE = 2  # seldom does a kernel go below half of them without spills
_CAP_COSTS = 0.75  # as a power: a cap adds instructions and a few spills
_MOST_MORE_WARPS = 16
_WAITS_FOR_LOADS = 50  # % of the warps' time
_USUAL_OF_THEORETICAL = 0.9  # the occupancy that an even launch reaches

_SPECIAL_FUNCTION_CYCLES = 8  # that a scheduler's special-function unit takes for a warp
_DOUBLES_PER_SEED = 6  # FP64 instructions that refine one special-function seed into a root or a quotient
_SEQUENCE_SHARE = 0.7  # of the FP64 instructions, where the special-function pipe was not measured
_DATA_CENTRE_FP64 = 0.5  # the FP64 rate over the FP32 rate, where the GPU is unknown
_FEW_FP64_LANES = 1 / 8  # a chip with less than this of the FP32 rate reaches FP64 through the texture path

_REGISTER_TILE = 4  # outputs on each side of a thread's tile, and so the reuse of each value loaded
_INSTRUCTIONS_PER_LOAD = 1.5  # with its address arithmetic
_INSTRUCTIONS_PER_FMA = 1.3  # in a loop over a register tile
_MOST_FROM_STALLS = 4  # the gain at the limit; with no cause in sight, its square root is promised
_NARROWER_TRAFFIC = 0.55  # half the bytes, and their scales
_NARROWER_GAIN = 1.7  # decode-gemv, where no counter shows the loads
_HALF_THE_BYTES = 2
# 8-bit values that an SM widens in a cycle. On an H100, decode-gemv and decode-linear do 8.1, and kv-cache-int8 and
# moe-int8-weights 9.9.
_WIDENED_PER_CYCLE = 9
_SLOWEST_WIDENING = 0.85  # of that rate
_MOST_L1_REUSE = 4


@KERNEL.forecast
def coalesce(k: KernelScope) -> Gain:
    """Sectors fall to the ideal in L1 and L2. DRAM gains only what exceeds the bytes asked for."""
    kept = 1 - global_sector_waste(k) / 100
    # L1 spends a cycle on each 128-byte line, so wide strides cost it up to four times their share of sectors.
    lines = np.maximum(
        k.counter("global_load_requests") + k.counter("global_store_requests"),
        k.counter("global_sectors_ideal") / SECTORS_PER_LINE,
    ) / k.counter("global_tag_requests")
    lines = first(np.clip(lines, kept / SECTORS_PER_LINE, 1), kept**_LINES_FOLLOW_SECTORS)
    shared = np.minimum(first(shared_load(k), 0), l1_load(k))
    dram = dram_load(k) * np.clip(first(requested_bytes(k) / dram_bytes(k), 1), kept, 1)
    # Every store goes on to L2, but L1 serves some strided loads itself, and those never burdened L2.
    missed = requested_bytes(k) / (SECTOR_BYTES * k.counter("global_sectors") * (1 - l1_hit_rate(k) / 100))
    l2_kept = np.where(
        (k.counter("store_bytes_per_sector") < _SCATTERED_STORE_BYTES)
        | (k.counter("global_store_sectors") > k.counter("global_sectors_ideal")),
        kept,
        np.clip(first(missed, kept), kept, 1),
    )
    after = {
        "l1": shared + (l1_load(k) - shared) * lines,
        "l2": np.fmax(l2_load(k) * l2_kept, np.fmin(dram, l2_load(k))),
        "dram": dram,
    }
    return without_waste(k, after | scaled(k, kept, "caches"))


@KERNEL.forecast
def remove_shared_waste(k: KernelScope) -> Gain:
    """Shared memory sheds the wavefronts that conflicts added."""
    shared = np.minimum(first(shared_load(k), l1_load(k)), l1_load(k))
    return without_waste(k, {"l1": l1_load(k) - shared * shared_wavefront_waste(k) / 100})


@KERNEL.forecast
def keep_in_registers(k: KernelScope) -> Gain:
    """Local loads and stores go, with their issue slots and their traffic."""
    guessed = uncounted_local_memory(k).true
    instructions = first(local_instruction_share(k), _MOSTLY_LOCAL * memory_instruction_share(k)) / 100
    kept = 1 - first(local_traffic_share(k), 100 * _MOSTLY_LOCAL) / 100
    dram = dram_load(k) * np.minimum(
        1, first(requested_bytes(k) / dram_bytes(k), np.where(l2_load(k) > L2_PER_DRAM * dram_load(k), kept, 1))
    )
    after = scaled(k, kept, "l1", "l2", "lsu", "caches") | scaled(k, 1 - instructions, "issue", "sm")
    return without_waste(k, after | {"dram": dram}, wide=guessed)


@KERNEL.forecast
def raise_occupancy(k: KernelScope) -> Gain:
    """More warps hide more latency, in proportion. Registers seldom go below half, or below 64, without spills."""
    most = 100 / theoretical_occupancy(k)
    # A kernel that only waits for loads needs few registers. One that computes pays for a cap.
    by_registers = np.where(
        latency_stalls(k) > _WAITS_FOR_LOADS,
        np.minimum(most, np.fmax(_REGISTERS_HALVE, registers(k) / FEWEST_REGISTERS)),
        np.minimum(most, _REGISTERS_HALVE) ** _CAP_COSTS,
    )
    # SMs that have run out of blocks dilute the loads, and more warps will not change that.
    return up_to(k, np.where(occupancy_limiter(k) == "registers", by_registers, most), on_active_sms(k))


@KERNEL.forecast
def fill_the_gpu(k: KernelScope) -> Gain:
    """The idle SMs join in, and each takes as many warps as it can hold."""
    warps = first(theoretical_occupancy(k) / achieved_occupancy(k), 1)
    return up_to(k, np.maximum(1, 100 / grid_fill(k)) * np.clip(warps, 1, _MOST_MORE_WARPS))


@KERNEL.forecast
def even_out(k: KernelScope) -> Gain:
    """The same work is spread over all SMs, which then finish together."""
    balanced_ns = sm_active(k) / 100 * running_ns(k) / _BALANCED + RAMP_NS
    # A straggler that waits for memory also runs with fewer warps beside it than it will.
    waits = (latency_stalls(k) > _WAITS_FOR_LOADS) & ~tensor_work(k).true
    warps = np.where(waits, np.fmax(1, _USUAL_OF_THEORETICAL * theoretical_occupancy(k) / achieved_occupancy(k)), 1)
    return up_to(k, first(k.counter("duration_ns") / balanced_ns, 100 * _BALANCED / sm_active(k)) * warps)


@KERNEL.forecast
def converge(k: KernelScope) -> Gain:
    """Full warps run the same work in fewer instructions."""
    return without_waste(k, scaled(k, working_threads(k) / FULL_WARP, *ARITHMETIC))


@KERNEL.forecast
def remove_barriers(k: KernelScope) -> Gain:
    """Warps at a barrier partly wait for siblings that would stall anyway, so the share counts squared."""
    return up_to(k, 1 / (1 - (barrier_stalls(k) / 100) ** 2))


@KERNEL.forecast
def use_fp32(k: KernelScope) -> Gain:
    """FP64 instructions become FP32 ones. Conversions go, and so do the long sequences for roots and quotients."""
    # All in percent of the issue slots.
    measured_special = special_function_load(k) / _SPECIAL_FUNCTION_CYCLES
    special = first(measured_special, 0)
    rate = first(k.gpu.peak("fp64") / k.gpu.peak("fp32"), 1 / k.counter("fp64_peak_ratio"), _DATA_CENTRE_FP64)
    doubles = fp64_load(k) * rate
    converts = special > doubles / 2
    sequences = first(measured_special + np.minimum(doubles, _DOUBLES_PER_SEED * special), _SEQUENCE_SHARE * doubles)
    gone = np.where(converts, np.minimum(special, 2 * doubles), sequences)  # a conversion each way
    # The texture path counts as L1, so of L1's load only that of the real loads and stores stays.
    l1 = np.where(doubles < _FEW_FP64_LANES * fp64_load(k), np.fmin(l1_load(k), 2 * lsu_load(k)), l1_load(k))
    after = {
        "fp64": k.constant(0),
        "special-function": _SPECIAL_FUNCTION_CYCLES * np.where(converts, special - gone, special),
        "issue": issue_load(k) - gone,
        "sm": k.constant(np.nan),
        "l1": np.where(converts, l1, l1 / 2),  # data that was FP64 becomes half as wide
        "l2": l2_own_load(k),
    }
    return replace(without_waste(k, after, wide=~known(special_function_load(k))), changes="precision")


@KERNEL.forecast
def tile(k: KernelScope) -> Gain:
    """A thread reuses each value from registers, so loads and their address arithmetic shrink."""
    kept = k.constant(1 / _REGISTER_TILE)
    issue = np.fmax(
        issue_load(k) * (1 - _INSTRUCTIONS_PER_LOAD * (1 - kept) * global_instruction_share(k) / 100),
        _INSTRUCTIONS_PER_FMA * fp32_share_of_peak(k),
    )
    after = scaled(k, kept, "l1", "l2", "lsu", "caches", "sm", "integer") | {
        "issue": issue,
        "fp32": fp32_share_of_peak(k),
    }
    return without_waste(k, after, wide=True)


@KERNEL.forecast
def hide_stalls(k: KernelScope) -> Gain:
    """With no cause in sight, half the way to the limit (on a log scale), and at most 2x."""
    found = up_to(k, k.constant(_MOST_FROM_STALLS), on_active_sms(k))
    return gain(where(known(peak_load(k)), np.sqrt(found.expected)), False, held_by=found.held_by)


def _gain_if_widened(k: KernelScope) -> Floats:
    """The most that 8-bit operands gain where the SMs widen them, which more bandwidth does not speed up."""
    drawn_pct = first(dram_load(k), modelled_dram_load(k), attainable(k.gpu, "dram"))
    values_per_ns = drawn_pct / 100 * k.gpu.dram_gbps / 2  # of 16 bits
    widened_per_ns = _WIDENED_PER_CYCLE * sms(k) * first(k.gpu.clock_mhz, k.gpu.rated_mhz) / 1e3
    return where(np.isin(family(k), MATRIX_FAMILIES), np.maximum(1, widened_per_ns / values_per_ns))


@KERNEL.forecast
def halve_bytes(k: KernelScope) -> Gain:
    """Half the bytes, as from the next narrower format. A kernel that widens 8-bit operands may be held back by that,
    and one that multiplies them as they are is not. The forecast lies between the two, and its range holds both.
    """
    each = scaled(k, k.constant(_NARROWER_TRAFFIC), "dram", "l2", "l1", "lsu", "caches")
    by_counters = without_waste(k, each).expected
    by_bytes = first(by_counters, _NARROWER_GAIN)
    widened = np.fmin(by_bytes, _gain_if_widened(k))
    found = gain(np.sqrt(by_bytes * widened), known(by_counters), changes="precision")
    low = np.clip(_SLOWEST_WIDENING * widened, 1, found.low)
    return replace(found, low=low).at_most(k.constant(_HALF_THE_BYTES))


@KERNEL.forecast
def avoid_refetch(k: KernelScope) -> Gain:
    """DRAM traffic falls to the bytes asked for."""
    return without_waste(k, scaled(k, 1 / dram_overfetch(k), "dram", "l2", "caches"), wide=True)


@KERNEL.forecast
def keep_in_l1(k: KernelScope) -> Gain:
    """L1 serves the repeated reads, so L2 sees most data once."""
    return without_waste(
        k, {"l2": np.fmax(l2_load(k) / np.minimum(reload_factor(k), _MOST_L1_REUSE), dram_load(k))}, wide=True
    )
