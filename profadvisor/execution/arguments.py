"""What was recorded of the arguments of the operators around launches."""

from collections.abc import Callable

import numpy as np

from profadvisor.execution.table import NONE, Execution
from profadvisor.readers.profile import OperatorInputs
from profadvisor.readers.records import is_named
from profadvisor.support.arrays import coded
from profadvisor.support.table import Floats, Ints


def calls_around(execution: Execution, rows: Ints, name: str) -> Ints:
    """For each of these launches, the row of the nearest operator around it that matches `name`, or NONE."""
    table, launches = execution.profile.operators, execution.launches
    if table.empty or not execution.is_timeline or not len(rows):
        return np.full(len(rows), NONE)
    spans = execution.operators
    innermost = spans.innermost(launches.process[rows], launches.thread[rows], launches.issued_ns[rows])
    nearest = np.append(spans.nearest(is_named(table, name)[spans.row]), NONE)[innermost]
    return np.asarray(np.append(spans.row, NONE)[nearest])


def read_around(execution: Execution, rows: Ints, name: str, read: Callable[[OperatorInputs], float]) -> Floats:
    """What `read` makes of the arguments of that operator; NaN for a launch that has none around it."""
    calls = calls_around(execution, rows, name)
    if (calls == NONE).all():
        return np.full(len(rows), np.nan)
    inputs = coded(execution.profile.operators, "inputs")
    codes, which = np.unique(np.append(inputs.codes, NONE)[calls], return_inverse=True)
    values = [np.nan if code == NONE else read(OperatorInputs.parse(inputs.categories[code])) for code in codes]
    return np.array(values, dtype=float)[which]
