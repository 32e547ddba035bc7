"""What the tensor pipe's counters mean on each chip. docs/gpus.md gives the evidence."""

import numpy as np

from profadvisor.hardware.catalogue import TENSOR_PATHS
from profadvisor.scopes.catalogue import once
from profadvisor.scopes.kernel.scope import KernelScope
from profadvisor.scopes.values import Floats, Mask, first, highest, known, known_sum

_SPARSE_WORK = 0.5  # ncu counts a 2:4 sparse product as if it were dense, but the pipe skips half of it
# The paths that a GeForce runs at half rate. On Blackwell, block-scaled FP8 is not held back and has no counter of its
# own, so only Ada's FP8 is here.
_HALVED_PATHS = ("tf32_dst_fp32", "fp16_dst_fp32", "bf16_dst_fp32", "fp16_bf16_tf32_dst_fp32", "fp8")
_NEARLY_ALL = 0.9
_HALF_FULL_PCT = 51  # a reading above this shows that the pipe is not held to half
_FULL_PCT = 102  # counters from different replay passes disagree by a point or two


def operations(k: KernelScope, path: str) -> Floats:
    """The operations of one path, from their sum or from the dense and the sparse part."""
    dense, sparse = (k.counter(f"tensor_ops_{path}_sparsity_{state}") for state in ("off", "on"))
    dense = first(dense, k.counter(f"tensor_ops_{path}") - first(sparse, 0))
    return known_sum(dense, _SPARSE_WORK * sparse)


@once
def operations_by_precision(k: KernelScope) -> dict[str, Floats]:
    return {name: known_sum(*(operations(k, path) for path in paths)) for name, paths in TENSOR_PATHS.items()}


@once
def all_paths_counted(k: KernelScope) -> Mask:
    """Where the profile counts each format that the chip multiplies, so that a sum of zero means no work."""
    counters = k.gpu.chip.tensor_counters if k.gpu.chip else ()
    counted = [known(operations(k, counter.removesuffix("_sparsity_off"))) for counter in counters]
    return np.asarray(np.all([np.ones(k.size, dtype=bool), *counted], axis=0))


@once
def reading_pct(k: KernelScope) -> Floats:
    """The busiest part of the pipe that multiplies, as ncu reports it."""
    return highest(*map(k.counter, ("tensor_pipe_pct", "tensor_integer_pipe_pct", "tensor_fp64_pipe_pct")))


def counted_pct(k: KernelScope) -> Floats:
    """The operations that were counted, against the peak."""
    at_peak_ns = [1e9 * each / k.gpu.highest_peak(name) for name, each in operations_by_precision(k).items()]
    return np.asarray(100 * known_sum(*at_peak_ns) / k.counter("duration_ns"))


@once
def load_pct(k: KernelScope) -> Floats:
    """The same against the rate that this product is sold with, where that is less than the chip's."""
    reading = reading_pct(k)
    if k.gpu.halves_fp32_accumulation:
        held = (reading < _HALF_FULL_PCT) & _accumulates_in_fp32(k)
        return np.where(held, np.minimum(100, 2 * reading), reading)
    if k.gpu.has_cut_tensor_rate:
        by_count = counted_pct(k)
        return np.where((by_count > reading) & (by_count < _FULL_PCT), np.minimum(100, by_count), reading)
    return reading


def _accumulates_in_fp32(k: KernelScope) -> Mask:
    """By the counters, or else by the name. In doubt it does not, so that nobody is wrongly told to stop."""
    everything = known_sum(*operations_by_precision(k).values())
    halved = known_sum(*(operations(k, path) for path in _HALVED_PATHS))
    return np.where(everything > 0, halved > _NEARLY_ALL * everything, k.table.has_trait("fp32-accumulation"))
