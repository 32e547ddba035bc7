"""From the cells of an ncu file to a table of counters in base units, a column at a time."""

import math
from array import array
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from profadvisor.hardware import metrics
from profadvisor.readers.ncu.advice import Advice, figures
from profadvisor.readers.numbers import Numbers, nanoseconds, scale
from profadvisor.readers.source import Source
from profadvisor.support.arrays import THREADS, Array
from profadvisor.support.wording import count, number

if TYPE_CHECKING:
    import pyarrow as pa

_COUNTS = {"grid_size", "block_size", *(name for name, metric in metrics.METRICS.items() if metric.extensive)}
# Counts from separate passes differ a little in any sound profile, and a unit can briefly beat its sustained peak.
_MOST_HIT_RATE_PCT = 101
_MOST_OF_PEAK_PCT = 105
_MOST_LANES = 32.5
_STRAY_MISSES = 16  # where there are next to no misses, ncu's count of them can fall just below zero
_WORTH_THREADS = 100  # launches


def _highest(counter: str) -> float:
    if counter.endswith("hit_rate_pct"):
        return _MOST_HIT_RATE_PCT
    if counter.endswith("_pct"):
        return _MOST_OF_PEAK_PCT
    return _MOST_LANES if counter.endswith("_lanes") else math.inf


@dataclass
class Cells:
    """The values under one heading and unit. They come one by one, or in columns beside their launches."""

    heading: str
    unit: str
    spelling: metrics.Spelling
    rows: "array[int]" = field(default_factory=lambda: array("i"))
    texts: list[str] = field(default_factory=list)
    columns: list[tuple[Array, "pa.ChunkedArray"]] = field(default_factory=list)

    def launches(self) -> Array:
        """The launch of each value."""
        rows = np.array(self.rows, dtype=int)
        return np.concatenate([rows, *(own for own, _ in self.columns)]) if self.columns else rows

    def parsed(self, numbers: Numbers, launches: int) -> tuple[Array, Array]:
        """The launches that have a value, and their values."""
        unit = self.unit or ("count" if self.spelling.metric in _COUNTS else "")
        rows = self.launches()
        values = numbers.parse_all(self.texts, [each for _, each in self.columns], unit) * scale(self.unit)
        sound = ~np.isnan(values) & (rows < launches)
        return rows[sound], values[sound]


class Counters:
    """`values` has each counter for each launch, and `spelled` its name in the file."""

    def __init__(self, source: Source, numbers: Numbers, found: Iterable[Cells], size: int) -> None:
        self.values: dict[str, Array] = {}
        self.spelled: dict[str, str] = {}
        self._size, self._has_cells = size, np.zeros(size, dtype=bool)
        chosen: list[tuple[Cells, Array]] = []
        found = sorted(found, key=lambda cells: cells.spelling.rank)
        with ThreadPoolExecutor(THREADS) as pool:
            each = pool.map if size >= _WORTH_THREADS and any(cells.columns for cells in found) else map
            parsed = list(each(Cells.parsed, found, repeat(numbers), repeat(size)))
        for cells, (rows, values) in zip(found, parsed, strict=True):
            if len(rows) and cells.spelling.metric == "duration_ns" and not nanoseconds(cells.unit):
                raise source.fail(
                    f"the unit of {cells.heading} is {cells.unit!r}, which is no unit of time. Keep the units as ncu "
                    "wrote them."
                )
            chosen.append((cells, self._fill(cells.spelling.metric, cells.heading, rows, values)))
            self._has_cells[rows] = True
        cycles, clock = (np.where(self[name] > 0, self[name], np.nan) for name in ("elapsed_cycles", "sm_clock_hz"))
        self._active = np.fmin(self["sm_active_cycles"] / cycles, 1)
        for cells, rows in chosen:
            if cells.spelling.basis != "plain" and len(rows):
                self.values[cells.spelling.metric][rows] *= (
                    self._active if cells.spelling.basis == "active" else cycles
                )[rows]
        self._set_aside_impossible(source)
        self.values["duration_ns"] = np.where(np.isnan(self["duration_ns"]), 1e9 * cycles / clock, self["duration_ns"])

    def __getitem__(self, name: str) -> Array:
        return self.values[name] if name in self.values else np.full(self._size, math.nan)

    def _set_aside_impossible(self, source: Source) -> None:
        for name, column in self.values.items():
            if name.endswith("_misses"):
                column[(column < 0) & (column >= -_STRAY_MISSES)] = np.nan  # unknown, but not worth a warning
            impossible = (column < 0) | (column > _highest(name))
            if not np.count_nonzero(impossible):
                continue
            worst = column[impossible][np.abs(column[impossible]).argmax()]
            source.warn(
                f"{self.spelled[name]} is {number(worst)}{'%' if name.endswith('_pct') else ''}, which is impossible, "
                f"so it counts as unknown in {count(int(impossible.sum()), 'launch')}. ncu combines counts from "
                "separate passes; a longer kernel, or a GPU with no other work, makes them agree."
            )
            column[impossible] = np.nan

    def _fill(self, name: str, spelled: str, rows: Array, values: Array) -> Array:
        """The launches that had no value yet. Of two values for one launch, the first stands."""
        if not len(rows):
            return rows
        column = self.values[name] = self[name]
        self.spelled.setdefault(name, spelled)
        empty = np.isnan(column[rows])
        rows = rows[empty]
        column[rows[::-1]] = values[empty][::-1]
        return rows

    def add_advice(self, row: int, advice: list[Advice], has_source_counters: bool) -> None:
        if not self._has_cells[row]:
            return
        for name, (value, rule) in figures(advice, has_source_counters, self._active[row]).items():
            column = self.values[name] = self[name]
            if math.isnan(column[row]) and math.isfinite(value):
                column[row] = value
                self.spelled.setdefault(name, f"{rule} rule")
