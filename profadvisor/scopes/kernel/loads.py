"""How full each resource is, in percent of its peak."""

import numpy as np

from profadvisor.hardware.gpus import Gpu
from profadvisor.scopes.catalogue import once
from profadvisor.scopes.kernel import tensor_pipe
from profadvisor.scopes.kernel.arithmetic import fp32_share_of_peak, fp64_flops
from profadvisor.scopes.kernel.launch import shared_bytes, sms
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.values import (
    Floats,
    first,
    highest,
    known,
    where,
)

# The share of its peak that a good kernel draws from each resource, as the fixed kernels in fixtures/ do.
_ATTAINABLE = {
    "l2": 88,
    "l1": 90,
    "lsu": 85,
    "tensor": 88,
    "fp32": 92,
    "integer": 92,
    "special-function": 93,
    "fp64": 90,
    "issue": 95,
    "sm": 92,
    "caches": 88,
}
# The resources in a report's words.
RESOURCES = {
    "dram": "DRAM",
    "l2": "L2",
    "l1": "L1",
    "shared": "shared memory",
    "lsu": "the load/store pipe",
    "tensor": "the tensor pipe",
    "fp32": "the FP32 pipe",
    "fp64": "the FP64 pipe",
    "integer": "the integer pipe",
    "special-function": "the special-function pipe",
    "issue": "instruction issue",
    "sm": "the SM's busiest unit",
    "caches": "the busiest memory unit",
}
MATRIX_FAMILIES = ("gemm", "attention", "moe-experts", "convolution")
SCHEDULERS_PER_SM = 4
SECTOR_BYTES = 32
L2_PER_DRAM = 1.3  # points of L2's load that a streaming kernel shows for each point of DRAM's
_L2_IDLE = 2  # points that L2 shows with no traffic at all
_SAME_LOAD = 2  # points by which two counters of one load differ between replay passes
# "SM Busy" exceeds the pipes that a details page names by up to this factor and these points with no other cause.
_BUSY_FACTOR, _BUSY_POINTS = 1.15, 3
_CLOSE_TO_FULL = 70  # %: whatever was not measured cannot be much fuller


@KERNEL.number("bytes", "a launch moves {} bytes of DRAM")
def dram_bytes(k: KernelScope) -> Floats:
    by_share = k.counter("dram_throughput_pct") / 100 * k.gpu.dram_gbps * k.counter("duration_ns")

    def one_way(direction: str) -> Floats:
        return first(
            k.counter(f"dram_{direction}_bytes"),
            SECTOR_BYTES * k.counter(f"dram_{direction}_sectors"),
            k.counter(f"dram_{direction}_bytes_per_second") * k.counter("duration_ns") / 1e9,
        )

    return first(
        one_way("read") + one_way("write"),
        k.counter("dram_total_bytes"),
        k.counter("dram_bytes_per_second") * k.counter("duration_ns") / 1e9,
        by_share,
    )


@KERNEL.number("%", "DRAM is at {}")
def dram_load(k: KernelScope) -> Floats:
    return first(k.counter("dram_throughput_pct"), 100 * dram_bytes(k) / k.counter("duration_ns") / k.gpu.dram_gbps)


@KERNEL.number("%", "L2 is at {}")
def l2_load(k: KernelScope) -> Floats:
    return k.counter("l2_throughput_pct")


@KERNEL.number("%", "L2 is at {} on its own account")
def l2_own_load(k: KernelScope) -> Floats:
    """L2's load, unless it merely follows DRAM's traffic or shows the point or two that it has when idle."""
    return np.where(l2_load(k) < L2_PER_DRAM * dram_load(k) + _L2_IDLE, np.fmin(l2_load(k), dram_load(k)), l2_load(k))


@KERNEL.number("%", "L1 with shared memory is at {}")
def l1_load(k: KernelScope) -> Floats:
    return k.counter("l1_throughput_pct")


@KERNEL.number("%", "shared memory is at {}")
def shared_load(k: KernelScope) -> Floats:
    """The part of the L1 load that is shared memory; on a details page, from the wavefronts that ncu's rule counts."""
    counted = 100 * k.counter("shared_wavefronts") / sms(k) / k.counter("elapsed_cycles")
    return first(k.counter("shared_pipe_pct"), np.minimum(counted, l1_load(k)), where(shared_bytes(k) == 0, 0))


@KERNEL.number("%", "the load/store pipe is at {}")
def lsu_load(k: KernelScope) -> Floats:
    return k.counter("lsu_pipe_pct")


@KERNEL.number("%", "the issue slots are {} full")
def issue_load(k: KernelScope) -> Floats:
    return first(
        k.counter("issue_active_pct"),
        100 * k.counter("scheduler_instructions") / k.counter("elapsed_cycles"),
        100 * k.counter("ipc_elapsed") / SCHEDULERS_PER_SM,
    )


@KERNEL.number("%", "the FP32 pipe is at {}")
def fp32_load(k: KernelScope) -> Floats:
    return first(k.counter("fma_pipe_pct"), fp32_share_of_peak(k))


@KERNEL.number("%", "the FP64 pipe is at {}")
def fp64_load(k: KernelScope) -> Floats:
    return first(
        k.counter("fp64_pipe_pct"),
        k.counter("fp64_roofline_pct"),
        100 * fp64_flops(k) / k.counter("duration_ns") * 1e9 / k.gpu.highest_peak("fp64"),
    )


@KERNEL.number("%", "the special-function pipe is at {}")
def special_function_load(k: KernelScope) -> Floats:
    """A details page names no such load; it shows as a busy SM that neither issue nor a named pipe explains."""
    busy = np.minimum(k.counter("sm_busy_pct"), k.counter("sm_throughput_pct"))
    named = highest(issue_load(k), k.counter("busiest_pipe_pct"), lsu_load(k))
    unexplained = known(k.counter("busiest_pipe_pct")) & (busy > _BUSY_FACTOR * named + _BUSY_POINTS)
    return first(k.counter("xu_pipe_pct"), where(unexplained, busy))


@KERNEL.number("%", "the tensor pipe is at {}")
def tensor_load(k: KernelScope) -> Floats:
    """Against the rate that the GPU can reach: on a GeForce that accumulates in FP32, twice what ncu prints.
    Where the pipe was not measured, the operations that were counted stand in.
    """
    counted = tensor_pipe.counted_pct(k)
    return first(highest(tensor_pipe.load_pct(k), k.counter("tcgen05_pipe_pct")), where(counted > 0, counted))


def attainable(gpu: Gpu, resource: str) -> float:
    return gpu.attainable_dram_pct if resource == "dram" else _ATTAINABLE[resource]


@once
def loads(k: KernelScope) -> dict[str, Floats]:
    """Each resource in percent of its peak. `sm` and `caches` are ncu's maxima, where their parts are missing."""
    memory = {"dram": dram_load(k), "l2": l2_load(k), "l1": l1_load(k)}
    units = {
        "lsu": lsu_load(k),
        "tensor": tensor_load(k),
        "fp32": fp32_load(k),
        "integer": k.counter("alu_pipe_pct"),
        "special-function": special_function_load(k),
        "fp64": fp64_load(k),
        "issue": issue_load(k),
    }
    any_memory, any_unit = k.counter("memory_throughput_pct"), k.counter("sm_throughput_pct")
    memory_named = known(l1_load(k) + l2_load(k)) | (any_memory < highest(*memory.values()) + _SAME_LOAD)
    unit_named = (
        (any_unit < highest(*units.values()) + _SAME_LOAD)
        | known(issue_load(k) + k.counter("busiest_pipe_pct"))
        | known(issue_load(k) + k.counter("xu_pipe_pct"))
    )
    return memory | units | {"sm": where(~unit_named, any_unit), "caches": where(~memory_named, any_memory)}


@KERNEL.number("%", "the busiest resource is at {}")
def peak_load(k: KernelScope) -> Floats:
    """Unknown unless both memory and the SM were measured, or the one that was is close to full."""
    each = loads(k)
    memory = highest(*(each[name] for name in ("dram", "l2", "l1", "caches")))
    sm = highest(each["sm"], each["issue"], k.counter("sm_throughput_pct"))
    top = highest(*each.values())
    return where(known(memory + sm) | (top > _CLOSE_TO_FULL), top)


@KERNEL.number("%", "the busiest resource is at {}")
def own_peak_load(k: KernelScope) -> Floats:
    """As peak_load, with L2 counted only on its own account."""
    return where(known(peak_load(k)), highest(*(loads(k) | {"l2": l2_own_load(k)}).values()))


@KERNEL.number("%", "by its shape it draws {} of the DRAM bandwidth (modelled)")
def modelled_dram_load(k: KernelScope) -> Floats:
    return k.table.work.dram_pct


@KERNEL.number("%", "by its shape it reaches {} of the arithmetic peak (modelled)")
def modelled_compute_load(k: KernelScope) -> Floats:
    return k.table.work.compute_pct


@KERNEL.number("%", "the SM's busiest unit is at {}")
def sm_load(k: KernelScope) -> Floats:
    return highest(k.counter("sm_throughput_pct"), tensor_load(k))


@KERNEL.number("%", "feeding it keeps L1, shared memory or L2 at {}")
def feed_load(k: KernelScope) -> Floats:
    """The busier of L1 (with shared memory) and L2."""
    return np.fmax(l1_load(k), l2_load(k))


@KERNEL.number("%", "the tensor pipe is at {} or less")
def tensor_load_bound(k: KernelScope) -> Floats:
    """The tensor pipe's load; where a details page names another pipe as the busiest, that pipe's. For a product in
    Triton on a page with no pipes, it is that of the SM's busiest unit.
    """
    triton_product = (k.table.stack == "triton") & np.isin(k.table.family, MATRIX_FAMILIES)
    unhalved = triton_product & (not k.gpu.halves_fp32_accumulation)
    return first(tensor_load(k), k.counter("busiest_pipe_pct"), where(unhalved, k.counter("sm_throughput_pct")))


@KERNEL.number("x", "L2 is {} as busy as DRAM or the SMs")
def l2_over_the_rest(k: KernelScope) -> Floats:
    return l2_load(k) / np.fmax(dram_load(k), sm_load(k))
