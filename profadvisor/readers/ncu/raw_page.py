"""ncu's tables with a row for each launch and a column for each metric."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING

import numpy as np

from profadvisor.readers import delimited
from profadvisor.readers.delimited import cell, heading
from profadvisor.readers.ncu.headings import wanted
from profadvisor.readers.ncu.launches import Launches
from profadvisor.readers.ncu.rows import Identity, Rows, launch_of, whole_rows

if TYPE_CHECKING:
    import pyarrow as pa

_WITH_UNIT = re.compile(r"(.*)\[([^\[\]]*)\]")
_FIRST_LINES = 10
_SAMPLED_LAUNCHES = 8
_ROWS_BEFORE_DATA = 1000


def unit_of(text: str) -> tuple[str, str]:
    found = _WITH_UNIT.fullmatch(text) if text.endswith("]") else None
    return (found[1].rstrip(" "), found[2]) if found else (text, "")


def read_text(launches: Launches, header: list[str], blocks: Iterator[str], mark: str) -> None:
    """The first lines settle the units. After them, a block with nothing irregular in it is read by column."""
    page, rest = _Page(launches, header), ""
    for block in blocks:
        *first, rest = block.split("\n", _FIRST_LINES)
        page.add_rows(delimited.rows(first, mark))
        if page.needed():
            break
        page.add_rows(delimited.rows(rest.split("\n"), mark))
        rest = ""
    by_column = partial(delimited.columns_of, mark=mark, width=len(header), places=page.needed())
    for block, columns in delimited.in_threads(by_column, chain([rest], blocks)):
        if not (columns and page.add_columns(columns)):
            page.add_rows(delimited.rows(block.split("\n"), mark))
    page.finish()


def read_rows(launches: Launches, header: list[str], rows: Rows) -> None:
    page = _Page(launches, header)
    page.add_rows(rows)
    page.finish()


class _Page:
    def __init__(self, launches: Launches, header: list[str]) -> None:
        last = next(place for place in reversed(range(len(header))) if header[place])
        self.names, self.units = (list(part) for part in zip(*map(unit_of, header[: last + 1]), strict=True))
        self.launches, self.identity = launches, Identity([heading(name) for name in self.names])
        self.places: list[int] | None = None  # of the wanted metrics, once the units are known

    def needed(self) -> list[int]:
        if self.places is None or self.identity.id is None:
            return []
        return [*(place for place in self.identity.places if place is not None), *self.places]

    def add_rows(self, rows: Rows) -> None:
        launches, names = self.launches, self.names
        rows = self._after_units(iter(rows)) if self.places is None else rows
        places = self.places or []
        # A spreadsheet drops the empty cells at the end of a row; ncu quotes every cell and drops none.
        width = len(names) if "__" in names[-1] else max(places, default=0) + 1
        for row in whole_rows(launches, rows, self.identity, width):
            launch = self.identity.launch(row)
            launches.has_metrics = True
            launches.begin(launch)
            if len(launches.found) <= _SAMPLED_LAUNCHES:
                launches.sample([text for text, name in zip(row, names, strict=False) if "__" in name])
            for place in places:
                launches.add(launch, names[place], self.units[place], row[place])

    def _after_units(self, rows: Iterator[list[str] | None]) -> Rows:
        for at, row in enumerate(rows):
            if row is None or self.identity.is_data(row) or at == _ROWS_BEFORE_DATA:
                self.places = [
                    place
                    for place, name in enumerate(self.names)
                    if wanted(name, self.units[place]) and heading(name) not in ("grid size", "block size")
                ]
                return chain([row], rows)
            if not cell(row, self.identity.name) and len(row) > len(self.names) // 2:
                self.units = [own or unit for unit, own in zip(self.units, chain(row, repeat("")), strict=False)]
        return []

    def add_columns(self, columns: dict[int, "pa.ChunkedArray"]) -> bool:
        """False, with nothing added, if a row is no launch."""
        cells = [
            repeat("") if place is None else map(str.strip, columns[place].to_pylist())
            for place in self.identity.places
        ]
        rows = list(zip(*cells, strict=False))
        if not all(row[0].isdecimal() for row in rows):
            return False
        launches, first = self.launches, len(self.launches.found)
        for launch in map(launch_of, rows):
            launches.begin(launch)
        added = np.arange(first, len(launches.found))
        for place in self.places or []:
            launches.add_column(added, self.names[place], self.units[place], columns[place])
        launches.broken_last = 0
        return True

    def finish(self) -> None:
        if self.launches.is_cut_off():
            self.launches.report_cut()
