"""Matrix work: whether it is on the tensor cores, with which instructions, and in which precision."""

import numpy as np

from profadvisor.scopes.kernel.arithmetic import (
    fp32_flops,
    fp32_share_of_peak,
    fp64_flops,
    half_flops,
    tensor_flops,
    tensor_flops_by_precision,
    tensor_pipe_multiplies,
)
from profadvisor.scopes.kernel.launch import attention_phase, family, grid_fill, shared_bytes, stack
from profadvisor.scopes.kernel.loads import (
    MATRIX_FAMILIES,
    SECTOR_BYTES,
    dram_bytes,
    dram_load,
    fp32_load,
    issue_load,
    l1_load,
    modelled_compute_load,
    modelled_dram_load,
    special_function_load,
    tensor_load_bound,
)
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.values import (
    Flag,
    Floats,
    Texts,
    above,
    below,
    certain,
    false_where,
    first,
    known,
    one_of,
    true_where,
)
from profadvisor.support.table import Mask

_LOWER = {"tf32": "fp16", "fp16": "fp8", "fp8": "fp4"}
_FP32_BESIDE_TENSOR = 25  # % of the FP32 peak: a kernel on the tensor cores never does this many operations
_FP32_OF_BUSIEST_PIPE = (
    0.2  # with no tiles in shared memory, this much shows that the busiest pipe is not the tensor pipe
)
_LEAST_FLOPS_PER_BYTE = 2  # a sum or a GEMV does 1 or less; a product of 16x16 tiles does 4 with no cache
# Decode reads each key once on an SM, and a few times over all of them. Prefill reads it for every tile of queries.
_DECODE_L1_HIT_RATE, _DECODE_L2_HIT_RATE = 50, 80
_STREAMS_BY_COUNTERS = 1.5  # DRAM's load over the tensor pipe's, from which attention is decode
_STREAMS_AT_LEAST = 0.03  # of its SMs' share of DRAM; decode with one block on each draws 0.4
_STREAMS_BY_SHAPE = 5  # the same for modelled loads, which leave out padding and so need a wider margin
_DECODE_WRITES = 0.15  # of what it reads, at most; with as many queries as keys, the output is a third or more
_ISSUE_LANES = 128  # threads for which an SM's four schedulers can issue in a cycle
# A tiled product does little but multiply-adds, on tiles that it reads from shared memory and seldom from DRAM.
_FUSED_SHARE, _TILE_BYTES, _TILE_L1_LOAD = 0.84, 2048, 30
_TILE_SPECIAL_LOAD, _TILE_DRAM_LOAD = 5, 40


@KERNEL.number("FLOP", "it does {} operations outside the tensor cores for each byte of DRAM traffic")
def flops_per_dram_byte(k: KernelScope) -> Floats:
    """Where they were not counted, the FP32 pipe's load stands in."""
    by_pipe = fp32_load(k) / 100 * k.gpu.highest_peak("fp32") * k.counter("duration_ns") / 1e9
    counted = fp32_flops(k) + first(half_flops(k), 0) + first(fp64_flops(k), 0)
    return first(counted, by_pipe) / dram_bytes(k)


@KERNEL.flag("its name shows matrix work", "it shows no matrix work")
def matrix_work(k: KernelScope) -> Flag:
    """A GEMM, convolution, expert or attention kernel by its name, other than one of a few rows or a merge, and
    unless it does too few operations for one.
    """
    # A details page counts neither FP16 nor, below some load, tensor operations. There, a zero says nothing.
    counted = known(k.counter("hfma")) | (flops_per_dram_byte(k) > 0)
    only_streams = counted & (flops_per_dram_byte(k) < _LEAST_FLOPS_PER_BYTE) & uses_tensor_cores(k).false
    return certain(
        np.isin(family(k), MATRIX_FAMILIES)
        & ~only_streams
        & ~k.table.has_trait("skinny")
        & ~np.isin(attention_phase(k), ("merge", "decode", "split-kv", "cache-write"))
        & ~((family(k) == "attention") & k.table.in_decode)
        & (k.table.operation != "helper")
    )


@KERNEL.flag("it uses the tensor cores", "it does not use the tensor cores")
def uses_tensor_cores(k: KernelScope) -> Flag:
    """By counted operations; else by the pipe, which also runs a few moves; else by the name."""
    counted = above(first(tensor_flops(k), k.counter("tensor_instructions")), 0)
    by_pipe = tensor_pipe_multiplies(k)
    named_for_them = k.table.has_trait("warp-mma") | k.table.has_trait("unaligned") | k.table.has_trait("mma")
    by_name = false_where(k.table.has_trait("no-tensor")).otherwise(true_where(named_for_them))
    # The details page names only the busiest pipe.
    fp32 = fp32_share_of_peak(k)
    untiled = (shared_bytes(k) == 0) & (fp32 > _FP32_OF_BUSIEST_PIPE * k.counter("busiest_pipe_pct"))
    is_busiest = fp32 > _FUSED_SHARE * k.counter("busiest_pipe_pct")
    by_fp32 = false_where((fp32 > _FP32_BESIDE_TENSOR) | untiled | is_busiest)
    return counted.otherwise(by_pipe).otherwise(by_name).otherwise(by_fp32)


@KERNEL.flag("it is built on the tensor cores", "it shows no tensor work")
def tensor_work(k: KernelScope) -> Flag:
    """Known to use the tensor cores, or a library's matrix kernel not known to do without. These run few warps by
    design.
    """
    matrix = np.isin(family(k), MATRIX_FAMILIES)
    uses = uses_tensor_cores(k)
    # A details page names the busiest pipe, and would have named the tensor pipe of such a kernel.
    something_else = (family(k) != "other") | known(k.counter("busiest_pipe_pct"))
    return uses.otherwise(Flag(true=matrix & (stack(k) != "cuda"), false=~matrix & something_else))


@KERNEL.flag("the GPU has tensor cores for it")
def has_tensor_cores(k: KernelScope) -> Flag:
    return true_where(np.full(k.size, bool(k.gpu.features)))


@KERNEL.text("it multiplies in {}")
def tensor_precision(k: KernelScope) -> Texts:
    """The input format of most tensor operations, by the counters or else the name. BF16 counts as fp16."""
    counted = tensor_flops_by_precision(k)
    most = np.array(list(counted))[np.nan_to_num(list(counted.values())).argmax(axis=0)]
    named = ("fp4", "fp8", "tf32", "fp16")
    return np.where(tensor_flops(k) > 0, most, np.select([k.table.has_trait(name) for name in named], named, ""))


@KERNEL.flag("it issues warp-level mma, not this GPU's asynchronous tensor instructions")
def legacy_mma(k: KernelScope) -> Flag:
    """On a GPU with wgmma or tcgen05. Where their counters are missing, a library kernel's name tells."""
    if not (k.gpu.chip and k.gpu.chip.async_mma):
        return false_where(np.full(k.size, bool(k.gpu.cc)))
    modern, uses = first(k.counter("wgmma_pipe_pct"), k.counter("tcgen05_pipe_pct")), uses_tensor_cores(k)
    legacy = (modern == 0) & uses.true & (tensor_precision(k) != "fp64")
    by_counters = Flag(true=legacy, false=known(modern) & uses.known & ~legacy)
    by_name = true_where(k.table.has_trait("warp-mma")).otherwise(false_where(uses.false | (stack(k) == "library")))
    return by_counters.otherwise(by_name)


@KERNEL.flag("its name shows the library's fallback for unaligned sizes")
def unaligned_kernel(k: KernelScope) -> Flag:
    return certain(k.table.has_trait("unaligned"))


@KERNEL.flag("its name shows a GEMV or a tile of at most 16 tokens", "its name shows no narrow tile")
def skinny_tile(k: KernelScope) -> Flag:
    return certain(k.table.has_trait("skinny"))


@KERNEL.number("x", "the next lower precision has {} the peak rate on this GPU")
def lower_precision_gain(k: KernelScope) -> Floats:
    def gain_from(precision: str) -> float:
        if not (precision and k.gpu.cc):
            return np.nan
        lower = _LOWER.get(precision)
        if lower not in k.gpu.features:
            lower = "int8" if precision == "fp16" and "int8" in k.gpu.features else None
        return k.gpu.peak(lower) / k.gpu.peak(precision) if lower else 1

    return np.array([gain_from(precision) for precision in tensor_precision(k)], dtype=float)


@KERNEL.number("x", "the busiest expert has {} the mean number of tokens")
def expert_skew(k: KernelScope) -> Floats:
    """From the tokens for each expert, where they were given."""
    return k.table.work.imbalance


@KERNEL.number("%", "{} of the rows computed are padding (modelled)")
def expert_padding(k: KernelScope) -> Floats:
    """From the tokens for each expert and the tile's height, where they were given."""
    return k.table.work.padding_pct


@KERNEL.flag("it is an attention kernel")
def is_attention(k: KernelScope) -> Flag:
    return certain(family(k) == "attention")


@KERNEL.flag("it is an expert GEMM", "it is no expert GEMM")
def expert_gemm(k: KernelScope) -> Flag:
    """By its name, or by its place in an MoE layer."""
    return certain(k.table.in_expert_role)


@KERNEL.flag("it runs in decode steps", "it does not run in steps that are known to be decode")
def in_decode(k: KernelScope) -> Flag:
    return certain(k.table.in_decode)


def _has_many_queries(k: KernelScope) -> Mask:
    """By its step, its shape, or the size of its output."""
    stored = SECTOR_BYTES * k.counter("global_store_sectors") + first(k.counter("tma_store_bytes"), 0)
    written = np.where(stored > 0, stored, k.counter("dram_write_bytes"))
    return np.asarray(k.table.on_whole_sequences | (written > _DECODE_WRITES * k.counter("dram_read_bytes")))


@KERNEL.flag("it streams a KV cache for few queries", "it is no decode attention")
def streams_kv_cache(k: KernelScope) -> Flag:
    """Attention that is decode by its name or its step, or that draws more from DRAM than from the tensor cores.
    Neither counts if the caches serve most of its reads. Short sequences are bound by DRAM too, but have many queries.
    """
    phase = attention_phase(k)
    busiest_unit = first(tensor_load_bound(k), k.counter("sm_throughput_pct"), 0)
    least_for_its_sms = _STREAMS_AT_LEAST * np.fmin(100, grid_fill(k))
    by_counters = above(dram_load(k), np.maximum(_STREAMS_BY_COUNTERS * busiest_unit, least_for_its_sms))
    by_shape = modelled_dram_load(k) > _STREAMS_BY_SHAPE * modelled_compute_load(k)
    decode = certain(np.isin(phase, ("decode", "split-kv")) | k.table.in_decode)
    by_traffic = (certain(by_shape) | (by_counters & certain(phase == "unnamed"))) & certain(~_has_many_queries(k))
    attends = is_attention(k) & certain(~np.isin(phase, ("merge", "cache-write")))
    rereads = (k.counter("l2_hit_rate_pct") > _DECODE_L2_HIT_RATE) & (tensor_load_bound(k) > dram_load(k))
    rereads |= (k.counter("l1_hit_rate_pct") > _DECODE_L1_HIT_RATE) & (phase == "unnamed") & ~k.table.in_decode
    return attends & certain(~rereads) & (decode | by_traffic)


@KERNEL.flag("its weights can be stored in fewer bits")
def narrowable_weights(k: KernelScope) -> Flag:
    """Not if its name shows weights of 4 bits or so, or FP64, which no model is served in."""
    return certain((tensor_precision(k) != "fp4") & ~k.table.has_trait("packed") & ~k.table.has_trait("fp64"))


@KERNEL.flag("neither counters nor a shape show its traffic")
def unmeasured(k: KernelScope) -> Flag:
    return certain(~known(dram_load(k)) & ~known(modelled_dram_load(k)))


@KERNEL.flag("it multiplies in tf32", "it does not multiply in tf32")
def multiplies_tf32(k: KernelScope) -> Flag:
    return one_of(tensor_precision(k), "tf32")


@KERNEL.flag("it multiplies in fp16", "it does not multiply in fp16")
def multiplies_fp16(k: KernelScope) -> Flag:
    return one_of(tensor_precision(k), "fp16")


@KERNEL.flag("it multiplies in fp8", "it does not multiply in fp8")
def multiplies_fp8(k: KernelScope) -> Flag:
    return one_of(tensor_precision(k), "fp8")


@KERNEL.flag("it multiplies in fp4", "it does not multiply in fp4")
def multiplies_fp4(k: KernelScope) -> Flag:
    return one_of(tensor_precision(k), "fp4")


@KERNEL.number("%", "FP32 multiply-adds are {} of its instructions")
def multiply_add_share(k: KernelScope) -> Floats:
    return np.asarray(100 * fp32_share_of_peak(k) / issue_load(k) * k.gpu.fp32_lanes / _ISSUE_LANES)


@KERNEL.flag("its arithmetic is nothing but multiply-adds on tiles in shared memory")
def tiled_product(k: KernelScope) -> Flag:
    """Distances and stencils also work on tiles, but with separate adds, multiplies or special functions."""
    fused = above(fp32_share_of_peak(k), _FUSED_SHARE * fp32_load(k))
    tiled = ~below(shared_bytes(k), _TILE_BYTES) & above(l1_load(k), _TILE_L1_LOAD)
    other_work = (special_function_load(k) > _TILE_SPECIAL_LOAD) | (dram_load(k) > _TILE_DRAM_LOAD)
    return fused & tiled & certain(~other_work)
