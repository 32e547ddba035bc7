"""Matrix products that are spelled as a broadcast multiplication and a sum. Only recorded shapes show them."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

import numpy as np

from profadvisor.execution import arguments
from profadvisor.execution.table import NONE, Execution
from profadvisor.operators.base import BYTES, dtype_of
from profadvisor.readers.profile import OperatorInputs
from profadvisor.readers.records import is_named
from profadvisor.support.arrays import spanned
from profadvisor.support.table import Ints

_MULTIPLY, _SUM = "aten::mul$", "aten::sum$"
# The terms outnumber the elements of each factor and of the result by this much. With less, a plain fusion will do.
_BLOWN_UP = 8


@dataclass(frozen=True)
class Product:
    dtype: str
    terms: int
    bytes: float  # of both factors and the result


def find(execution: Execution) -> tuple[Ints, Ints]:
    """The launches of one product after the other, and how many each has."""
    rows = _candidates(execution)
    multiplication = arguments.calls_around(execution, rows, _MULTIPLY)
    total = arguments.calls_around(execution, rows, _SUM)
    # PyTorch splits a call over more than 2 GiB into several launches.
    opens = np.flatnonzero(np.diff(np.maximum(multiplication, total), prepend=NONE - 1))
    ends = np.append(opens[1:], len(rows))
    pairs = np.flatnonzero((multiplication[opens[:-1]] != NONE) & (total[opens[1:]] != NONE))
    products = _products(execution, multiplication[opens[pairs]], total[opens[pairs + 1]])
    pairs = pairs[np.array([each is not None for each in products], dtype=bool)]
    return rows[spanned(opens[pairs], ends[pairs + 1])], ends[pairs + 1] - opens[pairs]


def between(execution: Execution, firsts: Ints, lasts: Ints) -> list[Product | None]:
    """The products that begin and end with these launches."""
    multiplications = arguments.calls_around(execution, firsts, _MULTIPLY)
    return _products(execution, multiplications, arguments.calls_around(execution, lasts, _SUM))


def _candidates(execution: Execution) -> Ints:
    profile = execution.profile
    has_sums = is_named(profile.operators, _SUM).any() and profile.records_shapes
    return np.arange(len(execution.launches) if has_sums else 0)


def _products(execution: Execution, multiplications: Ints, sums: Ints) -> list[Product | None]:
    return list(map(_product, arguments.of_calls(execution, multiplications), arguments.of_calls(execution, sums)))


@lru_cache(maxsize=1024)
def _product(multiplied: str, summed: str) -> Product | None:
    factors, total = OperatorInputs.parse(multiplied), OperatorInputs.parse(summed)
    if not (factors.dims and total.dims and total.types and total.values):
        return None
    try:
        left, right = factors.dims[:2]
        shape = [max(sizes) for sizes in zip_longest(reversed(left), reversed(right), fillvalue=1)][::-1]
        axes = [int(axis) for axis in re.findall(r"-?\d+", total.values[1])]
        terms, dtype = math.prod(shape), dtype_of(total.types[0])
        tensors = math.prod(left), math.prod(right), terms // math.prod(shape[axis] for axis in axes)
    except (TypeError, ValueError, LookupError, ZeroDivisionError):  # the arguments of another form of either
        return None
    if shape != total.dims[0] or not _BLOWN_UP * max(tensors) <= terms < 2**63:
        return None
    return Product(dtype, terms, BYTES[dtype] * sum(tensors))
