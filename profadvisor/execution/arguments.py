"""What was recorded of the arguments of the operators around launches."""

from collections.abc import Callable

import numpy as np

from profadvisor.execution.table import NONE, Execution
from profadvisor.readers.profile import OperatorInputs
from profadvisor.readers.records import is_named
from profadvisor.support.arrays import texts_at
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


def of_calls(execution: Execution, calls: Ints) -> list[str]:
    """The arguments of these operators, for `OperatorInputs.parse`."""
    return texts_at(execution.profile.operators, calls, "inputs")


def read_around(execution: Execution, rows: Ints, name: str, read: Callable[[OperatorInputs], float]) -> Floats:
    """What `read` makes of the arguments of that operator; NaN for a launch that has none around it."""
    calls, values = calls_around(execution, rows, name), np.full(len(rows), np.nan)
    recorded = of_calls(execution, calls[calls != NONE])
    answers = {text: read(OperatorInputs.parse(text)) for text in set(recorded)}
    values[calls != NONE] = [answers[text] for text in recorded]
    return values
