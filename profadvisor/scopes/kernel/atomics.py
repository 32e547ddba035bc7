"""Atomics that contend, in global and in shared memory, and what it gains to end that."""

import numpy as np

from profadvisor.scopes.gain import Gain
from profadvisor.scopes.kernel.headroom import ARITHMETIC, scaled, up_to, without_waste
from profadvisor.scopes.kernel.launch import RAMP_NS, blocks, waves
from profadvisor.scopes.kernel.loads import dram_load, issue_load, l1_load, shared_load
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.kernel.stalls import FULL_WARP, working_threads
from profadvisor.scopes.values import Flag, Floats, certain, first, known, known_sum, share

# An L2 slice adds to one sector in each cycle, and to the same floating-point address in every third.
_ONE_ADDRESS_CYCLES = 3
_ONE_ADDRESS_LOAD = 40  # %; a slice that is busier takes integers, or several sectors
_SECTORS_OF_A_SLICE = 16  # after so many neighbours, the addresses go on in another slice
_SOME_SECTORS = 7  # as far from the one figure as from the other, as a factor
_L2_CYCLE = 1.16  # in cycles of an SM, on an H100
_USUAL_CLOCK_HZ = 1.75e9
_USUAL_BLOCK = 256  # threads, where the file does not give the grid
_RANDOM_REPLAYS = 2  # wavefronts of a shared-memory atomic once the bins are spread


@KERNEL.number("%", "the busiest L2 slice's atomic unit is at {}")
def hot_atomic_unit(k: KernelScope) -> Floats:
    """One address takes an atomic every third cycle at best, so a slice is full from about 33%."""
    return np.where(
        k.counter("atomic_requests") + k.counter("reduction_requests") == 0, 0, k.counter("atomic_unit_max_pct")
    )


@KERNEL.number("x", "that is {} the mean over the slices")
def atomic_skew(k: KernelScope) -> Floats:
    """The busiest L2 slice's atomic load over the mean: high when few addresses take all the atomics."""
    return k.counter("atomic_unit_max_pct") / k.counter("atomic_unit_mean_pct")


@KERNEL.flag("the profile has atomic counters", "the profile has no atomic counters")
def atomics_counted(k: KernelScope) -> Flag:
    return certain(known(known_sum(k.counter("atomic_unit_max_pct"), k.counter("atomic_requests"))))


@KERNEL.number("wavefronts", "a shared-memory atomic takes {} wavefronts")
def shared_atomic_replays(k: KernelScope) -> Floats:
    return np.where(
        k.counter("shared_atomics") == 0, 0, k.counter("shared_atomic_wavefronts") / k.counter("shared_atomics")
    )


@KERNEL.number("%", "atomics are {} of its shared-memory wavefronts")
def shared_atomic_share(k: KernelScope) -> Floats:
    return np.minimum(
        100,
        share(
            k.counter("shared_atomic_wavefronts"),
            first(k.counter("l1_shared_wavefronts"), k.counter("shared_wavefronts")),
        ),
    )


def _turns_ns(k: KernelScope) -> Floats:
    """How long the busiest slice takes if each block sends one atomic to each address.

    ncu flushes L2 before a kernel, so the atomics' misses count their sectors, though at times it sees none. A page
    with no atomic counters is taken for one address.
    """
    misses = k.counter("atomic_misses") + k.counter("reduction_misses")
    sectors = np.clip(np.where(misses > 0, misses, _SOME_SECTORS), _ONE_ADDRESS_CYCLES, _SECTORS_OF_A_SLICE)
    cycles = np.where(hot_atomic_unit(k) > _ONE_ADDRESS_LOAD, sectors, _ONE_ADDRESS_CYCLES)
    return blocks(k) * cycles * _L2_CYCLE * 1e9 / first(k.counter("sm_clock_hz"), _USUAL_CLOCK_HZ)


@KERNEL.number("%", "one atomic from each block to each address would take {} of its time")
def block_atomics_share(k: KernelScope) -> Floats:
    """Modelled. Near 100, adding up within a block has been done or would gain nothing."""
    return np.minimum(100, share(_turns_ns(k), k.counter("duration_ns")))


@KERNEL.forecast
def aggregate_atomics(k: KernelScope) -> Gain:
    """A block adds up its own values first and sends one atomic for each address, and the blocks take turns at L2."""
    now_ns = k.counter("duration_ns")
    after = {"l2": dram_load(k), "l1": k.constant(0), "issue": 2 * issue_load(k)}
    return up_to(k, now_ns / (first(_turns_ns(k), now_ns / _USUAL_BLOCK) + RAMP_NS), after, wide=True)


@KERNEL.forecast
def send_from_fewer_blocks(k: KernelScope) -> Gain:
    """Only as many blocks as the GPU holds at once send atomics, and the rest of the work stays."""
    now_ns = k.counter("duration_ns")
    return up_to(k, now_ns / (now_ns / np.maximum(1, waves(k)) + RAMP_NS), {"l2": dram_load(k)}, wide=True)


@KERNEL.forecast
def spread_shared_atomics(k: KernelScope) -> Gain:
    """Replays go, and so do the retries of compare-and-swap loops, which show as idle lanes."""
    retried = np.minimum(1, first(working_threads(k) / FULL_WARP, 1))
    kept = 1 - shared_atomic_share(k) / 100 * (1 - np.minimum(1, _RANDOM_REPLAYS / shared_atomic_replays(k)))
    after = scaled(k, retried, *ARITHMETIC) | {"l1": l1_load(k) - shared_load(k) * (1 - kept * retried)}
    return without_waste(k, after, wide=True)
