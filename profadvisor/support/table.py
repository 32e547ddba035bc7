"""A table whose columns are declared, so that a misspelt one is a type error, and which nothing can change."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from profadvisor.support.arrays import Array, frame

Floats = NDArray[np.float64]  # NaN stands for a value that is not known
Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
Texts = NDArray[np.object_]  # "" stands for a value that is not known


@dataclass(frozen=True)
class Table:
    """Each field of a subclass is an array with a value for each row, or another such table."""

    def __post_init__(self) -> None:
        rows = len(self)
        for name, column in self.columns().items():
            if len(column) != rows:
                raise ValueError(f"{type(self).__name__}.{name} has {len(column)} rows, not {rows}")
            if isinstance(column, np.ndarray) and column.flags.writeable:
                object.__setattr__(self, name, read_only(column))

    @classmethod
    @cache
    def _names(cls) -> tuple[str, ...]:
        return tuple(each.name for each in fields(cls))

    def __len__(self) -> int:
        return len(getattr(self, self._names()[0]))

    def __getitem__(self, rows: Array | slice) -> Self:
        """The table with only these rows, given as positions, a mask or a slice."""
        return type(self)(**{name: column[rows] for name, column in self.columns().items()})

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names()}

    def frame(self, rows: Array | slice, *names: str) -> pd.DataFrame:
        """Some rows of some columns for pandas to group."""
        return frame({name: getattr(self, name)[rows] for name in names})


def read_only(values: Array) -> Array:
    """The same values, in a view that cannot be changed."""
    view = values.view()
    view.setflags(write=False)
    return view


def filled(value: object, size: int) -> Array:
    """A column with one value throughout, which takes no memory."""
    return np.broadcast_to(np.asarray(value), size)
