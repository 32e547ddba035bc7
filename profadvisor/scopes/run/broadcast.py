"""Attention whose products broadcast one head of keys and values over all heads of queries.

SDPA takes such tensors, but runs them unfused and in FP32, which is slower than the plain products were.
"""

import numpy as np

from profadvisor.execution.table import Execution
from profadvisor.readers.profile import OperatorInputs
from profadvisor.readers.records import is_named
from profadvisor.support.arrays import coded
from profadvisor.support.table import Floats, Ints

_HEADS = -3  # the axis, in tensors of (batch, heads, tokens, width)


def of_launches(execution: Execution, rows: Ints) -> Floats:
    """1 for a launch of such a product, 0 for one of another product, and NaN where no shapes tell."""
    table, launches = execution.profile.operators, execution.launches
    if table.empty or not execution.is_timeline or not len(rows):
        return np.full(len(rows), np.nan)
    # The launch's own operator is aten::bmm, by which the heads are already expanded.
    spans = execution.operators
    innermost = spans.innermost(launches.process[rows], launches.thread[rows], launches.issued_ns[rows])
    product = np.append(spans.nearest(is_named(table, "aten::matmul$")[spans.row]), -1)[innermost]
    inputs = coded(table, "inputs")
    codes, which = np.unique(np.append(inputs.codes[spans.row], -1)[product], return_inverse=True)
    return np.array([_broadcasts(inputs.categories[code]) if code >= 0 else np.nan for code in codes])[which]


def _broadcasts(inputs: str) -> float:
    dims = OperatorInputs.parse(inputs).dims or []
    if len(dims) < 2 or not all(isinstance(each, list) and len(each) >= 4 for each in dims[:2]):
        return np.nan
    return float(dims[1][_HEADS] == 1 != dims[0][_HEADS])
