"""Attention for which a plain call of SDPA gains nothing, or loses.

With a broadcast head or a strided bias it runs unfused and in FP32. On short sequences it picks a kernel whose tiles
are mostly empty. Each function gives 1 for a launch on such tensors, 0 for another, and NaN where no shapes tell.
"""

import numpy as np

from profadvisor.execution import arguments
from profadvisor.execution.table import Execution
from profadvisor.operators.attention import SMALL_TILE
from profadvisor.readers.profile import OperatorInputs
from profadvisor.support.table import Floats, Ints

_HEADS = -3  # the axis, in tensors of (batch, heads, tokens, width)


def broadcasts_heads(execution: Execution, rows: Ints) -> Floats:
    """A product that gives one head of keys or values to all heads of queries."""
    # The launch's own operator is aten::bmm, by which the heads are already expanded.
    return arguments.read_around(execution, rows, "aten::matmul$", _has_one_head)


def adds_strided_bias(execution: Execution, rows: Ints) -> Floats:
    """An addition of a bias whose values for one query do not lie side by side, as after a permute."""
    return arguments.read_around(execution, rows, "aten::add_?$", _has_strided_rows)


def is_short(execution: Execution, rows: Ints) -> Floats:
    """A product in which the queries, the keys and a head's width all fit one small tile. Decode is not meant."""
    return arguments.read_around(execution, rows, "aten::bmm$", _is_small)


def _is_small(inputs: OperatorInputs) -> float:
    try:
        (_, queries, inner), (_, _, columns) = (inputs.dims or [])[:2]
        return float(queries > 1 and max(queries, inner, columns) <= SMALL_TILE)
    except (TypeError, ValueError):
        return np.nan


def _has_one_head(inputs: OperatorInputs) -> float:
    dims = inputs.dims or []
    if len(dims) < 2 or not all(isinstance(each, list) and len(each) >= 4 for each in dims[:2]):
        return np.nan
    return float(dims[1][_HEADS] == 1 != dims[0][_HEADS])


def _has_strided_rows(inputs: OperatorInputs) -> float:
    """The scores come from a GEMM and are contiguous, so either argument may be the bias."""
    if not inputs.dims or not inputs.strides:
        return np.nan
    tensors = [
        (dims, strides)
        for dims, strides in zip(inputs.dims[:2], inputs.strides, strict=False)
        if dims and strides and isinstance(dims, list) and isinstance(strides, list)
    ]
    return float(any(dims[-1] != 1 and strides[-1] != 1 for dims, strides in tensors))
