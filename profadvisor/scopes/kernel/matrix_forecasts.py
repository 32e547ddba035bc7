"""What a fix to a GEMM, an attention kernel or an expert GEMM gains."""

from dataclasses import replace

import numpy as np

from profadvisor.floors.attainable import arithmetic_ns, dram_ns, launch_ns
from profadvisor.hardware import priors
from profadvisor.scopes.gain import Gain, gain
from profadvisor.scopes.kernel.arithmetic import fp32_flops, half_flops, tensor_flops
from profadvisor.scopes.kernel.headroom import ARITHMETIC, scaled, up_to, without_waste
from profadvisor.scopes.kernel.launch import duration_us, family, grid_fill, stack
from profadvisor.scopes.kernel.loads import (
    RESOURCES,
    attainable,
    dram_bytes,
    dram_load,
    fp32_load,
    modelled_compute_load,
    modelled_dram_load,
    tensor_load,
    tensor_load_bound,
)
from profadvisor.scopes.kernel.matrix import expert_padding, expert_skew, lower_precision_gain, tensor_precision
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.kernel.stalls import barrier_stalls, latency_stalls
from profadvisor.scopes.kernel.traffic import l2_reuse, least_dram_bytes
from profadvisor.scopes.kernel.work_forecasts import toward_floor
from profadvisor.scopes.values import (
    Floats,
    first,
    highest,
    known,
    where,
)

_TUNED_TENSOR_LOAD = {"attention": 62, "other": 75}  # %, with tiles of 128
_TF32_PAYS = 1.9  # times the FP32 peak; on GeForce boards TF32 is no faster than FP32, and only 16 bits gain
_LIBRARY_DISTANCE = 1.05  # from the floor, at sizes that are not the best for it
_FLOOR_DOUBT = 1.1  # by which a library may beat the table of attainable rates
_LIBRARY_FP32_SHARE = 0.75  # of the FP32 peak, which cuBLAS reaches, where no counter or shape gives the rate
# From one stage to three or four, vLLM's MoE and prefill kernels gain 1.9x and 1.2x, with waits of 63% and 24%.
_WAITS_HIDDEN, _BARRIERS_FOR_LOADS = 0.78, 0.5
_STAGES_GAIN = 1.25  # where no wait is large enough for a details page to name it
_SPILLS_EXPLAIN = 0.8  # as a power of the distance: the same two kernels gain 7.6x of 8.6x, and 2.3x of 4.2x
_ORDERED_TRAFFIC = 0.5
_GROUPED_HEADS_GAIN = 2.5  # groups are of 4 to 8 heads, and the kernel of each head has some bandwidth already
# What cuDNN gains over these on Hopper. On short sequences it is as far from the best rate as they are.
_GAIN_OF_CUDNN = {"FlashAttention-2": 1.8, "memory-efficient attention": 2.8}  # 1.35x to 2.6x, and 2x to 3.7x
_PIPE_SHARE = {"attention": 0.7, "other": 0.95}  # of the tensor pipe's time, which a higher peak shortens
_GROUPED_COMPUTE_LOAD, _GROUPED_DRAM_LOAD = 45, 70  # % that grouped GEMMs with evenly dealt tiles reach


@KERNEL.forecast
def use_tensor_cores(k: KernelScope) -> Gain:
    """A library does the same operations on the tensor cores, in a time that does not depend on this kernel."""
    on_halves = half_flops(k) > fp32_flops(k)
    precision = "tf32" if k.gpu.peak("tf32") > _TF32_PAYS * k.gpu.peak("fp32") else "fp16"
    duration = first(k.counter("duration_ns"), k.table.launch_ns)
    share_of_peak = first(fp32_load(k), modelled_compute_load(k), 100 * _LIBRARY_FP32_SHARE) / 100
    counted = where(highest(fp32_flops(k), half_flops(k)) > 0, highest(fp32_flops(k), half_flops(k)))
    flops = first(counted, where(share_of_peak > 0, share_of_peak * k.gpu.highest_peak("fp32") * duration / 1e9))
    arithmetic = np.where(on_halves, arithmetic_ns(k.gpu, flops, "fp16"), arithmetic_ns(k.gpu, flops, precision))
    memory = dram_ns(k.gpu, least_dram_bytes(k))
    at_floor = duration / (launch_ns(k.gpu) + np.maximum(arithmetic, first(memory, 0)))
    held_by = np.where(memory > arithmetic, RESOURCES["dram"], RESOURCES["tensor"])
    # Code of one's own gets about half as far as a library.
    found = gain(at_floor / _LIBRARY_DISTANCE, known(fp32_load(k)), wide=stack(k) != "library", held_by=held_by)
    return replace(found.at_most(at_floor * _FLOOR_DOUBT), changes="precision", replaces_kernel=True)


def _tensor_up_to(k: KernelScope, most: Floats, *, wide: bool = False, same_traffic: bool = False) -> Gain:
    """A kernel rebuilt around the tensor cores keeps only the DRAM traffic that it needs, unless its tiles stay."""
    gone = dict.fromkeys((*ARITHMETIC, "l1", "l2", "caches", "tensor"), k.constant(0))
    needed = dram_load(k) * first(np.minimum(1, least_dram_bytes(k) / dram_bytes(k)), 1)
    return up_to(k, most, gone | {"dram": dram_load(k) if same_traffic else needed}, wide=wide)


def _to_tuned_load(k: KernelScope) -> Floats:
    """The gain if the tensor pipe were as busy as in a tuned kernel."""
    target = np.where(family(k) == "attention", _TUNED_TENSOR_LOAD["attention"], _TUNED_TENSOR_LOAD["other"])
    return np.asarray(target / tensor_load_bound(k))


@KERNEL.forecast
def pipeline_loads(k: KernelScope) -> Gain:
    """Most of the waiting for loads goes, with the waiting at barriers for other warps' loads."""
    waits = latency_stalls(k) + _BARRIERS_FOR_LOADS * first(barrier_stalls(k), 0)
    most = np.fmin(first(1 / (1 - _WAITS_HIDDEN * waits / 100), _STAGES_GAIN), _to_tuned_load(k))
    found = _tensor_up_to(k, most, same_traffic=True)
    return gain(found.expected, known(waits), wide=True, held_by=found.held_by)


@KERNEL.forecast
def keep_accumulators(k: KernelScope) -> Gain:
    """Spills stall a tensor-core loop far beyond their traffic. Without them it gets most of the way to a tuned one."""
    return _tensor_up_to(k, _to_tuned_load(k) ** _SPILLS_EXPLAIN, wide=True)


@KERNEL.forecast
def overlap_math(k: KernelScope) -> Gain:
    """Half the way to a tuned kernel, on a log scale."""
    found = _tensor_up_to(k, _to_tuned_load(k), same_traffic=True)
    return gain(np.sqrt(found.expected), False, held_by=found.held_by)


@KERNEL.forecast
def order_tiles(k: KernelScope) -> Gain:
    """Tiles that run together share their operands in L2, so half of DRAM's traffic goes."""
    return without_waste(k, scaled(k, k.constant(_ORDERED_TRAFFIC), "dram", "l2", "caches"), wide=True)


@KERNEL.forecast
def group_heads(k: KernelScope) -> Gain:
    """Each KV head is read once for its group, on the tensor cores, until DRAM is full."""
    return toward_floor(k, first(l2_reuse(k), _GROUPED_HEADS_GAIN), modelled=known(l2_reuse(k)))


@KERNEL.forecast
def enlarge_tiles(k: KernelScope) -> Gain:
    """Larger tiles move less through shared memory for each product, until the tensor pipe is the limit."""
    return _tensor_up_to(k, _to_tuned_load(k), wide=True)


def _to_best_rate(k: KernelScope, prior: str) -> Gain:
    known_best = k.gpu.chip.best_attention if k.gpu.chip else None
    attention = known_best.share_of_peak if known_best else priors.value("assumed_attention_share")
    best = np.where(family(k) == "attention", attention, k.gpu.best_gemm_share)
    by_pipe = (
        tensor_load_bound(k) / 100 * (priors.value("warp_mma_share_of_peak") if "wgmma" in k.gpu.features else np.nan)
    )
    peaks = np.array([k.gpu.peak(precision) for precision in tensor_precision(k)])
    reached = first(
        where(tensor_flops(k) > 0, tensor_flops(k) / k.counter("duration_ns") * 1e9 / peaks),
        by_pipe,
        modelled_compute_load(k) / 100,
    )
    found = _tensor_up_to(k, first(best / reached, priors.value(prior)))
    return gain(found.expected, known(reached), held_by=found.held_by)


@KERNEL.forecast
def use_async_mma(k: KernelScope) -> Gain:
    """The kernel reaches the best share of the tensor peak known for its kind of work.
    On Hopper, PyTorch's older attention kernels gain no more than cuDNN usually does over them.
    """
    found = _to_best_rate(k, "legacy_tensor_gain")
    if "wgmma" not in k.gpu.features:
        return found
    usual = np.select([k.table.is_from(library) for library in _GAIN_OF_CUDNN], list(_GAIN_OF_CUDNN.values()), np.inf)
    return gain(np.minimum(found.expected, usual), found.modelled, held_by=found.held_by)


@KERNEL.forecast
def align_sizes(k: KernelScope) -> Gain:
    """The library picks its usual kernel, which reaches the usual share of the tensor peak."""
    return _to_best_rate(k, "aligned_gemm_gain")


@KERNEL.forecast
def split_kv(k: KernelScope) -> Gain:
    """With the cache split over all SMs, DRAM becomes the limit."""
    by_dram = attainable(k.gpu, "dram") / first(dram_load(k), modelled_dram_load(k))
    merged = duration_us(k) / (
        duration_us(k) / first(by_dram, 100 / grid_fill(k)) + 2 * priors.value("kernel_floor_us")
    )
    return gain(merged, known(by_dram))


@KERNEL.forecast
def drop_padding(k: KernelScope) -> Gain:
    """Half of the padded rows go with a tile half as high; the weights still have to be read."""
    most = 1 / (1 - expert_padding(k) / 100 / 2)
    return gain(
        np.fmin(most, attainable(k.gpu, "dram") / first(dram_load(k), modelled_dram_load(k))), wide=True, changes="work"
    )


@KERNEL.forecast
def use_lower_precision(k: KernelScope) -> Gain:
    """The tensor pipe's share of the time shrinks with the higher peak. Attention keeps its softmax."""
    in_pipe = (
        first(tensor_load(k), modelled_compute_load(k))
        / 100
        * np.where(family(k) == "attention", _PIPE_SHARE["attention"], _PIPE_SHARE["other"])
    )
    return gain(1 / (1 - in_pipe * (1 - 1 / lower_precision_gain(k))), changes="precision")


@KERNEL.forecast
def hide_skew(k: KernelScope) -> Gain:
    """With tiles dealt out evenly, the GEMM reaches what grouped GEMMs do, and gains at most the skew."""
    return gain(
        np.fmin(
            expert_skew(k),
            np.fmin(_GROUPED_COMPUTE_LOAD / modelled_compute_load(k), _GROUPED_DRAM_LOAD / modelled_dram_load(k)),
        ),
        False,
    )
