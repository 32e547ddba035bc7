"""The time of a run as one kernel, from the bytes that such a kernel still has to move."""

import numpy as np

from profadvisor.execution.patterns.products import Product
from profadvisor.execution.roles import Role, Stage
from profadvisor.floors import attainable
from profadvisor.floors.work import Work
from profadvisor.hardware.gpus import Gpu
from profadvisor.support.table import Floats, Ints

_SAME_TENSOR = 2.5  # a pass over a half or a slice of the largest tensor is part of the same fused kernel
_OTHERS_KEPT = 1 / 3  # of the time of passes over smaller tensors, which become a kernel or two of their own
_FAR_LONGER = 8  # no pass over the same tensor takes this many times as long as another
_WIDEST = 4  # bytes: indices are wider, but are not what a chain is about
_REARRANGED = 3  # passes over each tensor: einsum copies it into the order that a GEMM needs, and the GEMM reads it
_BATCHED_GEMM = 2  # times the best GEMM's time, since such products are mostly many small ones


def fused_ns(work: Work, gpu: Gpu, rows: Ints, opens: Ints, time_ns: Floats) -> Floats:
    """For each occurrence, which begins at `opens` among the launches `rows`. Unknown where no grid shows its tensors.

    The kernel reads the largest tensor once and writes it once, in the narrowest type that the chain has. It reads a
    second one for a residual, a gate or a gradient.
    """
    if not len(opens):
        return np.zeros(0)
    sites, site = work.sites, work.site_of_launch[rows]
    occurrence = np.repeat(np.arange(len(opens)), np.diff(opens, append=len(rows)))
    elements = sites.elements[site]
    largest = np.fmax.reduceat(elements, opens)
    smaller = elements * _SAME_TENSOR < largest[occurrence]
    widths = np.array([min(each.width, _WIDEST) for each in sites.passes], dtype=float)[site]
    width = np.fmin.reduceat(np.where(smaller, np.nan, widths), opens)

    gates = np.array(["SwiGLU" in kind.hints for kind in sites.kind], dtype=bool)
    joins = np.array([each.joins_tensors for each in sites.passes], dtype=bool)
    second = gates | (joins & (sites.role == Role.RESIDUAL)) | (sites.stage == Stage.BACKWARD)
    passes = 2 + np.logical_or.reduceat(second[site], opens)
    others = np.add.reduceat(np.where(smaller, np.maximum(0, time_ns - attainable.LAUNCH_NS), 0), opens)
    fused = attainable.LAUNCH_NS + attainable.dram_ns(gpu, passes * largest * width) + _OTHERS_KEPT * others
    # A norm's grid shows no size, and beside it there may be only passes over its few statistics.
    longest_of_known_size = np.maximum.reduceat(np.where(np.isnan(elements), 0, time_ns), opens)
    shows_tensor = _FAR_LONGER * longest_of_known_size > np.maximum.reduceat(time_ns, opens)
    return np.where(shows_tensor, fused, np.nan)


def as_gemms(gpu: Gpu, found: list[Product | None]) -> Floats:
    """Two rows: the terms of each product, and its time as a GEMM."""
    figures = [(each.terms, _gemm_ns(gpu, each)) if each else (np.nan, np.nan) for each in found]
    return np.array(figures, dtype=float).reshape(-1, 2).T


def _gemm_ns(gpu: Gpu, product: Product) -> float:
    multiplying = _BATCHED_GEMM * attainable.arithmetic_ns(gpu, 2.0 * product.terms, product.dtype, "gemm")
    return float(attainable.LAUNCH_NS + attainable.dram_ns(gpu, _REARRANGED * product.bytes) + multiplying)
