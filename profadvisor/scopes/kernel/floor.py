"""The least time that a kernel's work could take at its present precision. docs/floor.md explains the method."""

import numpy as np

from profadvisor.floors import attainable
from profadvisor.hardware import priors
from profadvisor.scopes.catalogue import once
from profadvisor.scopes.kernel import loads, tensor_pipe
from profadvisor.scopes.kernel.arithmetic import (
    FLOPS_PER_FMA,
    double_precision,
    fp32_flops,
    fp32_share_of_peak,
    fp64_flops,
    half_flops,
    tensor_flops_by_precision,
)
from profadvisor.scopes.kernel.launch import family, stack
from profadvisor.scopes.kernel.loads import (
    dram_bytes,
    dram_load,
    fp32_load,
    fp64_load,
    issue_load,
    special_function_load,
)
from profadvisor.scopes.kernel.matrix import (
    legacy_mma,
    matrix_work,
    streams_kv_cache,
    tensor_work,
    tiled_product,
    uses_tensor_cores,
)
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.kernel.stalls import working_threads
from profadvisor.scopes.kernel.traffic import (
    cached_write_bytes,
    l2_reuse,
    least_dram_bytes,
    may_be_strided,
    most_cached_write_bytes,
    useful_dram_bytes,
)
from profadvisor.scopes.kernel.work import never_fuses, shared_tile_product
from profadvisor.scopes.values import Flag, Floats, Mask, Texts, first, highest, known, known_sum, ratio, where

NEAR_FLOOR = 1.2  # within this factor of its floor, work is at its limit
_WARP_THREADS = 32
_MOSTLY_MULTIPLY_ADDS = 0.7  # of the instructions: the FMA pipe also multiplies integers, but not this many
_ROUNDED_PCT = 1  # a details page prints whole percents of the FP32 peak, so less than this is no figure
# Special functions are an eighth as fast as FP32 operations. A real one (exp, sin, rsqrt) comes with some of those,
# while the conversions and integer divisions that share its pipe need not.
_FP32_BESIDE_SPECIAL = 1 / 8
_CONVERTS = 0.3  # of the FP64 pipe's load, on the special-function pipe: the kernel widens FP32 values
_ONLY_WEIGHTS = 1.2  # fetches of each byte; a full tile of rows adds half as much again, or more
_MULTIPLY_ADDS_OF_PIPE = 0.5  # at least, in a product of shared tiles; the rest may be addresses
_PIPE_SAYS_ALL = 50  # % of the FP32 pipe: so busy a product does little else in it
# An mma.sync keeps Hopper's pipe busy for 6 cycles, and needs a load of its operands for every third one or so.
_WARP_MMA_CYCLES = 4.5  # of the tensor pipe for each instruction issued, at most
_FAST_FP64 = 0.25  # of the FP32 rate


def _at_load(k: KernelScope, load_pct: Floats, precision: str, operator: str) -> Floats:
    """The least time for what keeps a pipe this busy now."""
    share = attainable.flops_per_second(k.gpu, precision, operator) / k.gpu.highest_peak(precision)
    share = share if share > 0 else attainable.rate_of(k.gpu, precision, operator).share
    return np.asarray(k.counter("duration_ns") * load_pct / 100 / share)


@once
def tensor_ns(k: KernelScope) -> Floats:
    """By the operations or by the pipe's load, whichever is less: each misses some faster way to do the work."""

    def as_operator(operator: str) -> Floats:
        by_count = known_sum(
            *(
                attainable.arithmetic_ns(k.gpu, flops, "fp64_tensor" if name == "fp64" else name, operator)
                for name, flops in tensor_flops_by_precision(k).items()
            )
        )
        by_pipe = _at_load(k, tensor_pipe.load_pct(k) * _useful_share_of_pipe(k), "fp16", operator)
        return np.fmin(where(by_count > 0, by_count), by_pipe)

    least = np.where(family(k) == "attention", as_operator("attention"), as_operator("gemm"))
    # Decode pads its few queries to a whole tile, so most of its operations are not work.
    return np.where(uses_tensor_cores(k).false | streams_kv_cache(k).true, 0, least)


@once
def _pads_rows(k: KernelScope) -> Mask:
    """A GEMM whose blocks load next to nothing but their own weights: most rows of its tile are masked."""
    by_warps = ~(k.counter("tma_load_bytes") > 0)  # TMA may send one tile to several blocks
    return np.asarray(np.isin(family(k), ("gemm", "moe-experts")) & by_warps & (l2_reuse(k) < _ONLY_WEIGHTS))


@once
def _useful_share_of_pipe(k: KernelScope) -> Floats:
    """Warp-level mma keeps the pipe of a later chip busy at a part of its rate."""
    prior = "warp_mma_share_of_peak" if "wgmma" in k.gpu.features else "warp_mma_share_of_blackwell_peak"
    return np.where(legacy_mma(k).true | _may_be_warp_mma(k), priors.value(prior), 1)


@once
def _may_be_warp_mma(k: KernelScope) -> Mask:
    """Where a page does not say which instructions a hand-written kernel has. Triton picks the newer by itself."""
    issues_enough = ~(tensor_pipe.load_pct(k) > _WARP_MMA_CYCLES * issue_load(k))
    return np.asarray(~legacy_mma(k).known & (stack(k) == "cuda") & issues_enough)


def _slots_for_each_flop(unfused_pct: Floats) -> Floats:
    """An add or a multiply is one operation, but takes the pipe as long as the two of a multiply-add."""
    return np.asarray(FLOPS_PER_FMA / (FLOPS_PER_FMA - first(unfused_pct, 0) / 100))


def _fp32_ns(k: KernelScope) -> Floats:
    slots = FLOPS_PER_FMA * (k.counter("ffma") + first(k.counter("fadd"), 0) + first(k.counter("fmul"), 0))
    unfused_product = never_fuses(k).true & matrix_work(k).true
    slots = np.where(unfused_product, fp32_flops(k), slots)
    printed = np.where(fp32_share_of_peak(k) < _ROUNDED_PCT, 0, fp32_flops(k))
    unfused_pct = k.counter("fp32_unfused_pct")
    printed *= _slots_for_each_flop(np.where(matrix_work(k).true & (unfused_pct == 100), 0, unfused_pct))
    pipe = k.counter("fma_pipe_pct")
    issued = pipe * k.gpu.fp32_lanes / (loads.SCHEDULERS_PER_SM * _WARP_THREADS)
    working = first(working_threads(k) / _WARP_THREADS, 1)
    pipe_at_work = working * first(
        where(issued > _MOSTLY_MULTIPLY_ADDS * issue_load(k), pipe),
        where(shared_tile_product(k).true, _MULTIPLY_ADDS_OF_PIPE * pipe),
    )

    def as_operator(operator: str) -> Floats:
        by_count = attainable.arithmetic_ns(k.gpu, first(slots, printed), "fp32", operator)
        return first(by_count, _at_load(k, first(k.counter("fp32_roofline_pct"), pipe_at_work), "fp32", operator))

    return np.where(matrix_work(k).true | tiled_product(k).true, as_operator("gemm"), as_operator("other"))


@once
def _all_fp64_ns(k: KernelScope) -> Floats:
    slots = FLOPS_PER_FMA * (k.counter("dfma") + first(k.counter("dadd"), 0) + first(k.counter("dmul"), 0))
    printed = fp64_flops(k) * _slots_for_each_flop(k.counter("fp64_unfused_pct"))
    return attainable.arithmetic_ns(k.gpu, first(slots, printed), "fp64", "other")


def _fp64_ns(k: KernelScope) -> Floats:
    """FP64 that has slipped into FP32 code is no work of the kernel's."""
    slipped_in = double_precision(k).false | (special_function_load(k) > _CONVERTS * fp64_load(k))
    return np.where(slipped_in, 0, _all_fp64_ns(k))


def _special_function_ns(k: KernelScope) -> Floats:
    load = special_function_load(k) * first(working_threads(k) / _WARP_THREADS, 1)
    is_math = (fp32_share_of_peak(k) > _FP32_BESIDE_SPECIAL * load) & ~(fp64_load(k) > _ROUNDED_PCT)
    share = loads.attainable(k.gpu, "special-function")
    return where(is_math, k.counter("duration_ns") * load / share)


def _dram_ns(k: KernelScope, size: Floats) -> Floats:
    """Where the page gives DRAM's load, that says what a byte costs even on a GPU that is not known."""
    by_load = k.counter("duration_ns") * dram_load(k) / 100 / attainable.dram_share(k.gpu)
    kept = np.where(dram_bytes(k) > 0, size / dram_bytes(k), 1)
    return first(by_load * first(kept, 1), attainable.dram_ns(k.gpu, size))


@once
def _parts(k: KernelScope) -> dict[str, Floats]:
    """The least time at each resource that can set a floor."""
    with np.errstate(all="ignore"):
        return {
            "dram": _dram_ns(k, least_dram_bytes(k)),
            "tensor": np.where(_pads_rows(k), 0, tensor_ns(k)),
            "fp32": highest(_fp32_ns(k), attainable.arithmetic_ns(k.gpu, half_flops(k), "half", "other")),
            "fp64": _fp64_ns(k),
            "special-function": _special_function_ns(k),
        }


@KERNEL.number("us", "its floor is {}")
def floor_us(k: KernelScope) -> Floats:
    """A launch, and the longer of its bytes and its arithmetic at the best known rates. Never above its own time."""
    parts = _parts(k)
    work = highest(*parts.values())
    shown = known(parts["dram"]) | (work > 0)
    return where(shown, np.minimum(k.counter("duration_ns"), attainable.launch_ns(k.gpu) + work) / 1e3)


def _counted_on_other_work(k: KernelScope) -> Mask:
    """A timeline's launches differ in their work, and ncu has seen only some of them."""
    return np.asarray(k.table.uneven & k.execution.is_timeline)


def over_all_launches(k: KernelScope, each_us: Floats) -> Floats:
    """The sum of a time that holds for the launch which ncu counted. It is at most the time of all launches.

    Launches that do other work are taken to be as far from their floors as that one.
    """
    by_length = ratio(k.table.total_ns, k.counter("duration_ns"))
    total_us = each_us * np.where(_counted_on_other_work(k), by_length, k.table.launches)
    return np.where(total_us > k.table.total_ns / 1e3, k.table.total_ns / 1e3, total_us)


@KERNEL.text("its floor is set by {}")
def floor_set_by(k: KernelScope) -> Texts:
    """dram, tensor, fp32, fp64, special-function, or launch if the work takes less than that."""
    parts = _parts(k) | {"launch": k.constant(attainable.launch_ns(k.gpu))}
    names = np.array(list(parts))[np.nan_to_num(list(parts.values())).argmax(axis=0)]
    return np.where(known(floor_us(k)), names, "")


@KERNEL.text("its floor is {}")
def floor_basis(k: KernelScope) -> Texts:
    """measured if counters gave the work as it is; inferred if waste was taken off, a pipe's load stood in, or one
    launch stood for others of another size.
    """
    set_by = floor_set_by(k)
    counted = np.select(
        [set_by == "dram", set_by == "tensor", set_by == "fp32", set_by == "fp64"],
        [
            ~(least_dram_bytes(k) < dram_bytes(k)),
            known_sum(*tensor_flops_by_precision(k).values()) > 0,
            known(fp32_flops(k)),
            known(fp64_flops(k)),
        ],
        True,
    )
    return np.where(set_by == "", "", np.where(counted & ~_counted_on_other_work(k), "measured", "inferred"))


@once
def _uncounted(k: KernelScope) -> dict[str, Floats]:
    """The most time that work could take which the floor leaves out, by what keeps it out."""
    duration, parts = k.counter("duration_ns"), _parts(k)
    tensor_known = (known(parts["tensor"]) & ~((parts["tensor"] > 0) & _may_be_warp_mma(k))) | tensor_work(k).false
    fp32_known = known(parts["fp32"]) & (
        known(fp32_flops(k)) | ~shared_tile_product(k).true | (fp32_load(k) > _PIPE_SAYS_ALL)
    )
    busiest_pipe = highest(*map(k.counter, ("fma_pipe_pct", "tensor_pipe_pct", "fp64_pipe_pct", "xu_pipe_pct")))
    any_pipe = first(k.counter("busiest_pipe_pct"), busiest_pipe, k.counter("sm_throughput_pct"), 100)
    if k.gpu.halves_fp32_accumulation:  # its tensor pipe may be full at 50%
        any_pipe = np.where(~tensor_known & ~known(tensor_pipe.reading_pct(k)), 2 * any_pipe, any_pipe)
    paid_bytes = attainable.cached_write_cost(k.gpu) * cached_write_bytes(k)
    any_memory = first(k.counter("memory_throughput_pct"), 100)
    in_any_pipe = np.where(
        family(k) == "attention", _at_load(k, any_pipe, "fp16", "attention"), _at_load(k, any_pipe, "fp32", "gemm")
    )
    rounded_away = where(k.counter("fp32_roofline_pct") < _ROUNDED_PCT, k.constant(_ROUNDED_PCT))
    return {
        "arithmetic": np.where(tensor_known & fp32_known, _at_load(k, rounded_away, "fp32", "gemm"), in_any_pipe),
        "dram": where(~known(parts["dram"]), duration * any_memory / 100 / attainable.dram_share(k.gpu)),
        "rereads": _dram_ns(k, useful_dram_bytes(k)),
        "writes": _dram_ns(k, least_dram_bytes(k) - paid_bytes + most_cached_write_bytes(k)),
        "padding": where(_pads_rows(k), tensor_ns(k)),
        "fp64": _all_fp64_ns(k),
        "launches": where(k.table.is_sum_of_kernels, duration),
    }


@KERNEL.number("us", "its floor is at most {}")
def highest_floor_us(k: KernelScope) -> Floats:
    """The floor if all that the profile leaves open is work that has to be done."""
    most = np.minimum(k.counter("duration_ns"), attainable.launch_ns(k.gpu) + highest(*_uncounted(k).values())) / 1e3
    return np.fmax(floor_us(k), most)


@KERNEL.text("its floor leaves out {}")
def floor_leaves_out(k: KernelScope) -> Texts:
    """Where it could matter: arithmetic or dram that was not counted, rereads among DRAM's bytes, writes that stay in
    L2, padding among the products, fp64 in FP32 code, or the launches of a whole range.
    """
    uncounted = _uncounted(k)
    names = np.array(list(uncounted))[np.nan_to_num(list(uncounted.values())).argmax(axis=0)]
    return np.where(highest_floor_us(k) > NEAR_FLOOR * floor_us(k), names, "")


@KERNEL.number("x", "it takes {} its floor")
def floor_distance(k: KernelScope) -> Floats:
    return np.asarray(k.counter("duration_ns") / 1e3 / floor_us(k))


def distance_at_same_traffic(k: KernelScope) -> Floats:
    """How far a fix can get that leaves any rereads as they are."""
    with_rereads_ns = attainable.launch_ns(k.gpu) + _dram_ns(k, useful_dram_bytes(k))
    return np.asarray(
        np.minimum(floor_distance(k), first(k.counter("duration_ns") / with_rereads_ns, floor_distance(k)))
    )


@KERNEL.flag("it is within 1.2x of its floor", "it is more than 1.2x from its floor")
def at_limit(k: KernelScope) -> Flag:
    """Unknown if what the floor leaves out decides it, if its bytes may be unused parts of sectors, and for FP64 on a
    chip that barely has it.
    """
    has_fast_fp64 = k.gpu.highest_peak("fp64") > _FAST_FP64 * k.gpu.highest_peak("fp32")
    token_fp64 = (floor_set_by(k) == "fp64") & (not has_fast_fp64)
    may_be_waste = (token_fp64 & matrix_work(k).false) | ((floor_set_by(k) == "dram") & may_be_strided(k).true)
    return Flag(
        true=(floor_distance(k) <= NEAR_FLOOR) & ~may_be_waste,
        false=k.counter("duration_ns") / 1e3 > NEAR_FLOOR * highest_floor_us(k),
    )
