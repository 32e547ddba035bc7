"""How much arithmetic a launch does, and in which precision."""

import numpy as np

from profadvisor.scopes.catalogue import once
from profadvisor.scopes.kernel import tensor_pipe
from profadvisor.scopes.kernel.launch import sms
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.values import (
    Flag,
    Floats,
    above,
    first,
    highest,
    known_sum,
    ratio,
    where,
)

FLOPS_PER_FMA = 2
# With no matrix instruction, the tensor pipe still shows up to this share of the FP32 pipe's load, and these points.
_STRAY_SHARE, _STRAY_POINTS = 0.15, 0.5
_HALF_IN_TENSOR_PIPE = 2  # A100 and H100 run FP16 arithmetic there too, and an add counts half but takes as long


@once
def tensor_flops_by_precision(k: KernelScope) -> dict[str, Floats]:
    """Zeros stand only if each path was counted and the pipe agrees. Otherwise the work went where nobody counted."""
    counted = tensor_pipe.operations_by_precision(k)
    nothing = known_sum(*counted.values()) == 0
    if not nothing.any():
        return counted
    idle = tensor_pipe.all_paths_counted(k) & ~tensor_pipe_multiplies(k).true
    return {name: where(idle | ~nothing, operations) for name, operations in counted.items()}


@once
def tensor_pipe_multiplies(k: KernelScope) -> Flag:
    """Whether the pipe is busier than the moves and the FP16 arithmetic that also pass through it explain."""
    half_pct = 100 * ratio(half_flops(k), k.counter("duration_ns")) * 1e9 / k.gpu.highest_peak("half")
    fp32_pct = first(k.counter("fma_pipe_pct"), fp32_share_of_peak(k), 0)
    stray = _STRAY_SHARE * fp32_pct + _HALF_IN_TENSOR_PIPE * first(half_pct, 0) + _STRAY_POINTS
    return above(highest(tensor_pipe.reading_pct(k), k.counter("tcgen05_pipe_pct")), stray)


@KERNEL.number("FLOP", "a launch does {} FP32 operations")
def fp32_flops(k: KernelScope) -> Floats:
    """On a details page, from the whole percent of peak that ncu's roofline rule prints."""
    by_share = (
        k.counter("fp32_roofline_pct") / 100 * FLOPS_PER_FMA * k.gpu.fp32_lanes * sms(k) * k.counter("elapsed_cycles")
    )
    return first(
        FLOPS_PER_FMA * k.counter("ffma") + first(k.counter("fadd"), 0) + first(k.counter("fmul"), 0), by_share
    )


@KERNEL.number("FLOP", "a launch does {} FP64 operations")
def fp64_flops(k: KernelScope) -> Floats:
    by_share = (
        k.counter("fp64_roofline_pct")
        / 100
        * FLOPS_PER_FMA
        * k.gpu.fp32_lanes
        / k.counter("fp64_peak_ratio")
        * sms(k)
        * k.counter("elapsed_cycles")
    )
    return first(
        FLOPS_PER_FMA * k.counter("dfma") + first(k.counter("dadd"), 0) + first(k.counter("dmul"), 0), by_share
    )


@KERNEL.number("FLOP", "a launch does {} FP16 operations outside the tensor cores")
def half_flops(k: KernelScope) -> Floats:
    """An instruction works on a pair."""
    return np.asarray(
        2 * (FLOPS_PER_FMA * k.counter("hfma") + first(k.counter("hadd"), 0) + first(k.counter("hmul"), 0))
    )


@KERNEL.number("FLOP", "a launch does {} tensor operations")
def tensor_flops(k: KernelScope) -> Floats:
    return known_sum(*tensor_flops_by_precision(k).values())


@KERNEL.number("%", "it reaches {} of the FP32 peak")
def fp32_share_of_peak(k: KernelScope) -> Floats:
    at_clock = FLOPS_PER_FMA * k.gpu.fp32_lanes * sms(k) * k.counter("elapsed_cycles")
    return np.asarray(100 * fp32_flops(k) / first(at_clock, k.gpu.peak("fp32") * k.counter("duration_ns") / 1e9))


@KERNEL.flag("most of its arithmetic is FP64", "FP64 is not most of its arithmetic")
def double_precision(k: KernelScope) -> Flag:
    return above(fp64_flops(k), fp32_flops(k))


@KERNEL.number("instructions", "a launch runs {} instructions")
def instruction_count(k: KernelScope) -> Floats:
    return k.counter("instructions")
