"""Tables of millions of rows, kept small: narrow integers, and columns that are shared and not copied."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]

THREADS = min(os.cpu_count() or 1, 4)  # for the libraries that read columns, which let go of the interpreter
_NARROW_TYPES = [(kind, np.iinfo(kind).min, np.iinfo(kind).max) for kind in (np.int8, np.int16, np.int32)]


def narrow(values: Array) -> Array:
    """Whole numbers in the smallest type that holds them. Widen them again before any arithmetic but a sum."""
    least, most = (values.min(), values.max()) if len(values) else (0, 0)
    for kind, lowest, highest in _NARROW_TYPES:
        if lowest <= least and most <= highest:
            return values.astype(kind, copy=False)
    return values.astype(np.int64, copy=False)


class Growing:
    """Whole numbers that arrive in batches. Kept apart, batches leave holes that the process never returns."""

    def __init__(self) -> None:
        self._bytes, self._type = bytearray(), np.dtype(np.int8)

    def extend(self, values: Array) -> None:
        values = narrow(values)
        if values.itemsize > self._type.itemsize:
            self._bytes, self._type = bytearray(self.values().astype(values.dtype).data), values.dtype
        self._bytes += values.astype(self._type, copy=False).data

    def values(self) -> Array:
        return np.frombuffer(self._bytes, self._type)


def frame(columns: Mapping[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(dict(enumerate(columns.values())), copy=False)
    table.columns = _column_names(*columns)
    return table


@lru_cache(256)
def _column_names(*names: str) -> "pd.Index[str]":
    """pandas would keep them in Arrow, where to find a column takes longer than to work on a short one."""
    return pd.Index(names, dtype=object)


def categorical(texts: Sequence[str], rows: Array) -> "pd.Categorical[str]":
    """A column that has, in each row, the one of `texts` at that position."""
    distinct = sorted(set(texts))
    code_of = {text: code for code, text in enumerate(distinct)}
    codes = narrow(np.array([code_of[text] for text in texts], dtype=np.int64))[rows]
    column = pd.Categorical.from_codes(
        codes, dtype=pd.CategoricalDtype(pd.Index(distinct, dtype=object)), validate=False
    )
    return cast("pd.Categorical[str]", column)


def coded(table: pd.DataFrame, name: str) -> "pd.Categorical[str]":
    """A column of text, with its `categories` and its `codes`. It is much quicker to get at than `table[name].cat`."""
    return cast("pd.Categorical[str]", table[name].array)


def texts_at(table: pd.DataFrame, rows: Array, name: str) -> list[str]:
    """A column of text at these positions."""
    texts = coded(table, name)
    known = texts.categories.tolist()
    return [known[code] for code in texts.codes[rows].tolist()]


def columns_at(table: pd.DataFrame, rows: Array, names: list[str]) -> Array:
    """These columns of whole numbers at these positions, side by side."""
    return np.stack([table[name].to_numpy()[rows] for name in names], axis=1, dtype=np.int64)


def extended(table: pd.DataFrame, **more: Array) -> pd.DataFrame:
    """`table.assign`, which in pandas 2 would copy the whole table."""
    return frame({name: table[name].to_numpy() for name in table.columns} | more)


def picked(table: pd.DataFrame, rows: Array, *names: str) -> pd.DataFrame:
    """These columns at `rows`, which are positions or a mask."""
    everything = rows.dtype == bool and rows.all()
    return frame({name: table[name].to_numpy()[slice(None) if everything else rows] for name in names})


def numbered(*keys: Array) -> Array:
    """A number for each combination of whole numbers, in order of first appearance."""
    codes, size = np.zeros(len(keys[0]), dtype=np.int64), 1
    for key in keys if len(codes) else ():
        least = int(key.min())
        width = int(key.max()) - least + 1
        if size * width >= 2**62:
            (codes, known), (key, own) = pd.factorize(codes), pd.factorize(key)
            size, least, width = len(known), 0, len(own)
        if width > 1:
            if size > 1:
                codes *= width
            codes += key
            if least:
                codes -= least
            size *= width
    return _numbered_by_table(codes, size) if size <= len(codes) else narrow(pd.factorize(codes)[0])


def _numbered_by_table(codes: Array, size: int) -> Array:
    """`pd.factorize` for codes from 0 up to `size`, which needs no hashing."""
    first = np.full(size, len(codes), dtype=np.int64)
    np.minimum.at(first, codes, np.arange(len(codes)))
    used = np.flatnonzero(first < len(codes))
    numbers = np.zeros(size, dtype=np.int64)
    numbers[used[np.argsort(first[used])]] = np.arange(len(used))
    return np.asarray(narrow(numbers).take(codes))


def first_rows(numbers: Array) -> Array:
    """Where each value first appears, if they are numbered in that order."""
    highest = np.maximum.accumulate(numbers)
    return np.flatnonzero(np.append(True, highest[1:] > highest[:-1])[: len(numbers)])


def spanned(starts: Array, ends: Array) -> Array:
    """The positions from each start up to its end, one stretch after the other."""
    sizes = np.asarray(ends, dtype=np.int64) - starts
    return np.asarray(np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes))


def sums(groups: Array, values: Array, size: int) -> NDArray[np.float64]:
    """For each of `size` groups; a value that is not known adds nothing."""
    totals = np.bincount(groups, values, size).astype(float)
    return np.bincount(groups, np.nan_to_num(values), size).astype(float) if np.isnan(totals).any() else totals
