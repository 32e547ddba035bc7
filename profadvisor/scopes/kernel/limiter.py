"""What holds a kernel back now, and the regime that follows."""

import numpy as np

from profadvisor.scopes.kernel.atomics import atomic_skew, hot_atomic_unit
from profadvisor.scopes.kernel.launch import grid_fill, short_kernel, sm_active
from profadvisor.scopes.kernel.loads import (
    l1_load,
    loads,
    modelled_compute_load,
    modelled_dram_load,
    peak_load,
    shared_load,
    tensor_load,
)
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.kernel.stalls import barrier_stalls, execution_stalls, memory_stalls
from profadvisor.scopes.values import (
    Texts,
    highest,
    known,
)

# DRAM traffic also passes L2, and feeding a pipe also takes issue slots and shared memory. So that the cause wins a
# near tie, these resources are given some points over the others.
_NEAR_TIE = {"tensor": 10, "dram": 10, "fp32": 12, "fp64": 12, "issue": 3}
BUSY = 55  # %: from here on, the fullest resource explains the time
_TENSOR_BUSY = 40  # %: the tensor pipe does so sooner, since the best attention kernels hold it at about 65
_TENSOR_NEAR_BEST = 65  # %: feeding so busy a pipe may show a higher load in L2 or shared memory
_SOMEWHAT_BUSY = 35  # %: enough to name the fullest resource, where no wait stands out
_MODELLED_BUSY = 40  # %: a shape counts only the useful work, so less of it is enough
_SHARED_OF_L1 = 0.6  # with more of L1's load than this, shared memory is what fills it
_EQUAL_POINTS = 0.5
_LAUNCH_BOUND_NS = 6_000
_HOT_ATOMIC_LOAD, _HOT_ATOMIC_SKEW = 20, 3  # one address holds its slice at 33%, and scattered ones load all alike
IDLE_SMS_BELOW = 60  # % of the SMs, or of their time
_BARRIER_STALLS, _OTHER_STALLS = 50, 40  # % of the warps' time, from which a wait is the limiter

_REGIMES = {
    "memory": ("dram", "l2", "l1", "shared", "caches", "latency", "atomics"),
    "overhead": ("launch", "idle-sms", "barrier"),
    "unknown": ("",),
}


def fullest_resource(k: KernelScope) -> Texts:
    each = loads(k)
    scores = np.nan_to_num([values + _NEAR_TIE.get(name, 0) for name, values in each.items()], nan=-1)
    fullest = np.array(list(each), dtype=object)[scores.argmax(axis=0)]
    in_l1 = np.where(shared_load(k) > _SHARED_OF_L1 * l1_load(k), "shared", "l1")
    fullest = np.where(np.isin(fullest, ("l1", "lsu")), in_l1, fullest)
    # ncu counts the load/store pipe on both sides, so equal maxima point there.
    equal = np.abs(k.counter("sm_throughput_pct") - k.counter("memory_throughput_pct")) < _EQUAL_POINTS
    return np.where((fullest == "sm") & equal, "l1", fullest)


@KERNEL.text("it is limited by {}")
def limiter(k: KernelScope) -> Texts:
    """The resource that is fullest, or the cause of a near tie; or, where none is busy, what the kernel waits for."""
    fullest, load = fullest_resource(k), peak_load(k)
    modelled = highest(modelled_dram_load(k), modelled_compute_load(k)) >= _MODELLED_BUSY
    mostly_reads_weights = k.table.work.reads_weights > 1 / 2
    cases = [
        (~known(load) & modelled & (modelled_compute_load(k) >= modelled_dram_load(k)), "arithmetic"),
        (~known(load) & (modelled | mostly_reads_weights), "dram"),
        (~known(load), ""),
        ((tensor_load(k) > _TENSOR_NEAR_BEST) & (fullest != "dram"), "tensor"),
        (load >= BUSY, fullest),
        (k.counter("duration_ns") < _LAUNCH_BOUND_NS, "launch"),
        ((hot_atomic_unit(k) > _HOT_ATOMIC_LOAD) & (atomic_skew(k) > _HOT_ATOMIC_SKEW), "atomics"),
        ((sm_active(k) < IDLE_SMS_BELOW) | (grid_fill(k) < IDLE_SMS_BELOW), "idle-sms"),
        ((tensor_load(k) > _TENSOR_BUSY) & (fullest == "tensor"), fullest),
        (barrier_stalls(k) > _BARRIER_STALLS, "barrier"),
        (memory_stalls(k) > _OTHER_STALLS, "latency"),
        (execution_stalls(k) > _OTHER_STALLS, "dependencies"),
        (load >= _SOMEWHAT_BUSY, fullest),
        (short_kernel(k).true, "launch"),
    ]
    return np.select([case for case, _ in cases], [np.asarray(name, dtype=object) for _, name in cases], "")


@KERNEL.text("its regime is {}")
def regime(k: KernelScope) -> Texts:
    return np.select([np.isin(limiter(k), names) for names in _REGIMES.values()], list(_REGIMES), "compute")
