"""Fusion keeps the first read and the last write, or the matrix work."""

from dataclasses import replace

import numpy as np

from profadvisor.hardware import priors
from profadvisor.scopes.gain import Gain, gain
from profadvisor.scopes.kernel.loads import attainable
from profadvisor.scopes.run.scope import RUN, RunScope
from profadvisor.scopes.run.signals import gemm_fill, run_gemms, run_launches
from profadvisor.scopes.values import Floats, first, known, where

# The shortest kernel takes this share of its time under ncu when it is traced, and a short GEMM this share.
_SHORTEST_KERNEL, _SHORTEST_GEMM = 0.6, 0.8
_FUSED_ATTENTION_LOAD = 66  # % of the tensor pipe
_FUSED_FROM_FLOOR = 2  # however slow its products are now, a fused kernel is taken to end this far from their floors
_ON_TENSOR_CORES = 0.1  # of the GEMMs' time: with less in the tensor pipe, it does not show their work
_MASKED_WORK = 0.7  # a causal mask lets a fused kernel skip half of the work, but another mask does not
_QUANTISING_PASS = 0.8  # of the run's mean pass, since it writes a narrow tensor
_GROUPED_LOAD = 72  # % of DRAM or of the tensor pipe that a grouped GEMM over short experts reaches
_PASSES_KEPT = 0.5  # of a loop's gathers, activations and scatters, which then run once over all experts
_USUAL_FILL = 50  # % of the SMs, where the grids are unknown
_LEAST_GEMM_WORK = 0.2  # of the GEMMs' time, however short they are
_GROUPED_LAUNCHES = {"bare": 2, "with passes": 7}  # the GEMMs; or also sorting, gathering, activation and combining
_BARE_LAUNCHES_PER_GEMM = 1.2
# Passes over a parameter, fused and as PyTorch's foreach form makes them. SGD with momentum stands for the others.
_FUSED_PASSES = {"Adam": 7 / 21, "other": 5 / 11}
_OPTIMIZER_LAUNCHES = 8
_EINSUM_LAUNCHES = 3  # a copy of each factor, and the GEMM
_CHANNELS_LAST_NORM = 0.35  # of its time: ResNet-50 in BF16 on an H100
_NORM_LAUNCHES = 1 / 3  # of the run: a convolution has two conversions for each launch of its norm
# Of the time of attention over the expanded cache. With 16 heads the latent vectors are a ninth of its bytes. With 128
# they are far less, but then arithmetic sets the pace.
_LATENT_ATTENTION = 0.2
_ATTENTION_START_NS = 10_000  # decode attention over a short cache takes about this long
_WIDENING_GEMM = {"few rows": 0.65, "many rows": 1.1}  # its time over that of the GEMM on wide weights


def _becomes(r: RunScope, measured_ns: Floats, prior_ns: Floats, launches: int, left: Floats | None = None) -> Gain:
    shortest = 1e3 * priors.value("kernel_floor_us") * _SHORTEST_KERNEL * launches * r.table.occurrences
    after = np.maximum(first(measured_ns, prior_ns), shortest)
    return gain(r.table.total_ns / after, known(measured_ns), launches_left=launches if left is None else left)


@RUN.forecast
def fuse_attention(r: RunScope) -> Gain:
    """One kernel does the matrix work of the two GEMMs, and the scores never reach DRAM."""
    table = r.table
    # GEMMs of a few rows read the cache once, and an FP32 model's are bound by arithmetic: neither gets faster.
    counted = (table.tensor_busy_ns > _ON_TENSOR_CORES * table.gemm_ns) & ~table.gemms_stay
    by_tensor = where(counted, table.tensor_busy_ns * 100 / _FUSED_ATTENTION_LOAD)
    kept = np.where(table.gemms_stay, 1, priors.value("fused_attention_share_of_gemms"))
    kept = np.where(table.widened, priors.value("fused_attention_share_of_fp32_gemms"), kept)
    work = np.where(table.masked & ~table.gemms_stay, _MASKED_WORK, 1)
    products = np.fmin(table.gemm_ns * kept * work, _FUSED_FROM_FLOOR * table.gemm_floor_ns)
    return _becomes(r, by_tensor * work, products, 1)


@RUN.forecast
def fuse_passes(r: RunScope) -> Gain:
    """One kernel reads the input once and writes the output once."""
    by_counters = r.table.one_pass_ns * 100 / attainable(r.gpu, "dram")
    return _becomes(r, first(by_counters, r.table.fused_ns), r.table.lightest_pass_ns, 1)


@RUN.forecast
def use_gemm(r: RunScope) -> Gain:
    """A GEMM does the product, between copies that put its tensors in order."""
    return _becomes(r, r.constant(np.nan), np.minimum(r.table.as_gemm_ns, r.table.total_ns), _EINSUM_LAUNCHES)


@RUN.forecast
def convolve_in_tf32(r: RunScope) -> Gain:
    """cuDNN's TF32 kernels do the groups, between two casts. Unknown on a GPU without TF32."""
    rate = priors.value("grouped_convolution_share_of_tf32_peak") * r.gpu.peak("tf32")
    after = np.minimum(2e9 * r.table.product_terms / rate, r.table.total_ns)
    return _becomes(r, r.constant(np.nan), after, 1, run_launches(r))


@RUN.forecast
def fuse_optimizer(r: RunScope) -> Gain:
    """One kernel reads each parameter, its gradient and its state once, and writes them once."""
    kept = np.where(r.table.updates_with_adam, _FUSED_PASSES["Adam"], _FUSED_PASSES["other"])
    return _becomes(r, r.constant(np.nan), r.table.total_ns * kept, _OPTIMIZER_LAUNCHES)


@RUN.forecast
def keep_one_layout(r: RunScope) -> Gain:
    """The conversions go, and batch norm takes its channels-last kernels."""
    left = np.maximum(1, run_launches(r) * _NORM_LAUNCHES * (r.table.slow_norm_ns > 0))
    return _becomes(r, r.constant(np.nan), r.table.slow_norm_ns * _CHANNELS_LAST_NORM, 1, left)


@RUN.forecast
def fuse_quantization(r: RunScope) -> Gain:
    """One kernel reads the wide tensor once and writes it at half the width."""
    by_passes = r.table.total_ns / run_launches(r) * _QUANTISING_PASS
    return _becomes(r, r.table.narrowing_ns * 100 / attainable(r.gpu, "dram"), by_passes, 1)


@RUN.forecast
def fuse_routing(r: RunScope) -> Gain:
    """One kernel gates, and one regroups by counting."""
    return _becomes(r, r.constant(np.nan), r.table.total_ns / priors.value("fused_routing_gain"), 2)


@RUN.forecast
def group_gemms(r: RunScope) -> Gain:
    """One launch for each projection covers all experts. It keeps the weights' bytes and the matrix work."""
    table = r.table
    fixed = 1e3 * priors.value("kernel_floor_us") * _SHORTEST_GEMM
    passes = np.maximum(0, table.total_ns - table.gemm_ns - fixed * (table.launches - table.gemms)) * _PASSES_KEPT
    # Backward, each expert also fills and adds a gradient the size of all experts' weights, which grouping ends.
    passes = np.where(table.backward, np.minimum(passes, table.gemm_ns), passes)
    measured = np.fmax(table.gemm_dram_busy_ns, table.tensor_busy_ns) * 100 / _GROUPED_LOAD
    fill = np.clip(first(gemm_fill(r), _USUAL_FILL) / 100, priors.value("grouped_gemm_share_of_loop"), 1)
    prior = np.maximum(table.gemm_ns - fixed * table.gemms, _LEAST_GEMM_WORK * table.gemm_ns) * fill
    bare = run_launches(r) <= _BARE_LAUNCHES_PER_GEMM * run_gemms(r) + 1
    left = np.where(bare, _GROUPED_LAUNCHES["bare"], _GROUPED_LAUNCHES["with passes"])
    return _becomes(r, np.minimum(measured, table.gemm_ns) + passes, prior + passes, 2, left)


@RUN.forecast
def drop_copies(r: RunScope) -> Gain:
    """The copies go; one small launch is left to write or index in place."""
    return _becomes(r, r.constant(0), r.constant(0), 1)


@RUN.forecast
def drop_cache_copies(r: RunScope) -> Gain:
    """The copies go. If they repeated the heads, attention then only reads what a concatenation reads and writes."""
    table = r.table
    attention_ns = table.concatenating_ns / 2 + _ATTENTION_START_NS * table.occurrences
    return replace(drop_copies(r), next_kept=np.where(table.repeats_heads, np.fmin(1, attention_ns / table.next_ns), 1))


@RUN.forecast
def absorb_expansion(r: RunScope) -> Gain:
    """The expansion and the copies go, and attention reads the short vectors, between two small GEMMs."""
    return _becomes(r, r.constant(np.nan), r.table.attention_ns * _LATENT_ATTENTION, 3)


@RUN.forecast
def fuse_dequantization(r: RunScope) -> Gain:
    """The GEMM widens the weights as it reads them, so the passes go, and one of few rows reads less too."""
    kept = np.where(r.table.gemms_stay, _WIDENING_GEMM["few rows"], _WIDENING_GEMM["many rows"])
    return _becomes(r, r.constant(np.nan), r.table.gemm_ns * kept, 1)
