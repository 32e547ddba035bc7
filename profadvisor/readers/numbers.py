"""Numbers as locales and spreadsheets write them, and units as NVIDIA's tools do."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from profadvisor.readers.source import Source
from profadvisor.support.arrays import Array

if TYPE_CHECKING:
    import pyarrow as pa

# Also the instances that follow a sum. Excel's legacy CSV turns a space between thousands, like the sign for micro,
# into a byte that is not UTF-8 and arrives as U+FFFD.
_NOISE = re.compile(r"\{\d+\}$|\(.*\)$|(?<=\d) \(.*$|^\(!\)|^=|[\s'\u2019\"%]|(?<=\d)\ufffd(?=\d{3}(?!\d))")
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_WITH_MARK = {
    mark: re.compile(rf"[-+]?(\d{{1,3}}([{group}]\d{{2,3}})*[{group}]\d{{3}}|\d*)([{mark}]\d*)?([eE][-+]?\d+)?")
    for mark, group in (".,", ",.")
}
# By a file's decimal mark, the cells that need no closer look.
_USUAL: dict[str | None, str] = {
    None: r"\d{1,18}(\.\d\d?)?",
    **{
        mark: rf"(\d{{1,18}}|[1-9]\d{{0,2}}([{group}]\d{{3}}){{1,5}})([{mark}]\d{{1,18}})?"
        for mark, group in (".,", ",.")
    },
}
_WORTH_ARROW = 100
_WHOLE_UNITS = {
    "ns",
    "nsecond",
    "byte",
    "byte/block",
    "cycle",
    "inst",
    "sector",
    "sectors",
    "request",
    "thread",
    "count",
}
_SECONDS = {"n": 1.0, "u": 1e3, "\u00b5": 1e3, "\u03bc": 1e3, "\ufffd": 1e3, "m": 1e6, "": 1e9}
_PREFIXES = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5}
_VOTERS = 20_000
_LONGEST_CELL = 200
_LEAST, _MOST = 1e-20, 1e20  # no counter is outside these, and products of a few such values stay finite


class Numbers:
    """Parses one file's numbers. `1,234` is read by the decimal mark that the file's other values use."""

    def __init__(self, source: Source, cells: Iterable[str]) -> None:
        self._source = source
        self._mark = {"point": ".", "comma": ",", None: None}[source.decimal] or _elect(cells)
        self._is_usual = re.compile(_USUAL[self._mark], re.ASCII).fullmatch

    def parse(self, cell: str, unit: str = "") -> float:
        """The value as written, without scaling; NaN for `n/a`, `no data` and the like."""
        if cell.isascii() and cell.isdigit():
            return float(cell) if len(cell) <= 20 else math.nan
        if self._mark == "." and self._is_usual(cell):
            return float(cell.replace(",", ""))
        text = _bare(cell).replace("\u2212", "-")
        marks = _marks(text)
        if len(marks) == 2 and (doubt := _AMBIGUOUS.fullmatch(text)):
            marks = self._mark or self._by_unit(doubt[1], cell, unit)
        if not marks:
            return math.nan
        text = text.replace("," if marks[0] == "." else ".", "").replace(",", ".")
        value = float(text) if _PLAIN.fullmatch(text) else math.nan
        return value if value == 0 or _LEAST < abs(value) < _MOST else math.nan

    def parse_all(self, cells: list[str], columns: list["pa.ChunkedArray"], unit: str) -> Array:
        """`parse` for each of `cells`, and then for each cell of `columns`."""
        if not columns and len(cells) < _WORTH_ARROW:
            return np.array([self.parse(cell, unit) for cell in cells], dtype=float)
        import pyarrow as pa
        import pyarrow.compute as pc

        chunks = [pa.array(cells, pa.string()), *(chunk for column in columns for chunk in column.chunks)]
        coded = pa.concat_arrays(chunks).dictionary_encode()
        usual = pc.match_substring_regex(coded.dictionary, f"^(?:{_USUAL[self._mark]})$")
        texts = pc.replace_substring(coded.dictionary.filter(usual), "." if self._mark == "," else ",", "")
        values, is_usual = np.empty(len(usual)), usual.to_numpy(zero_copy_only=False)
        values[is_usual] = pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy()
        values[~is_usual] = [self.parse(cell, unit) for cell in coded.dictionary.filter(pc.invert(usual)).to_pylist()]
        return np.asarray(values[coded.indices.to_numpy()])

    def _by_unit(self, separator: str, cell: str, unit: str) -> str:
        if unit == "%":
            return separator
        if unit.lower() in _WHOLE_UNITS:
            return "," if separator == "." else "."
        raise self._source.fail(
            f"the value {cell!r} is ambiguous: no other number shows whether {separator!r} marks decimals or "
            "thousands. Say which marks decimals with --decimal point or --decimal comma."
        )


def _bare(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > _LONGEST_CELL:  # a sum and its many instances
        cell = cell[:_LONGEST_CELL] + ")"
    return _NOISE.sub("", cell)


def _marks(text: str) -> str:
    """The decimal marks under which `text` is a well-formed number."""
    if len(text) > 60:
        return ""
    marks = "".join(mark for mark, shape in _WITH_MARK.items() if shape.fullmatch(text))
    if len(marks) == 2 and not _AMBIGUOUS.fullmatch(text):
        return "," if "," in text else "."  # 0,125 is a fraction: grouping never starts with a zero
    return marks


def _elect(cells: Iterable[str]) -> str | None:
    votes: Counter[str] = Counter()
    for cell in islice((cell for cell in cells if "." in cell or "," in cell), _VOTERS):
        text = _bare(cell)
        # ncu prints a plain 0.00 in every locale.
        if text.strip("0.,") and len(marks := _marks(text)) == 1:
            votes[marks] += 1
            if votes[marks] == votes.total() == 50:
                break
    mark, most = votes.most_common(1)[0] if votes else (None, 0)
    return mark if most >= 0.8 * votes.total() else None


@cache
def nanoseconds(unit: str) -> float | None:
    """How many nanoseconds `unit` is; None if it is no unit of time."""
    text = unit.strip().lower()
    text = text.replace("nano", "n").replace("micro", "u").replace("milli", "m")
    found = re.fullmatch("([nu\u00b5\u03bc\ufffdm]?)s(ec(onds?)?)?", text)
    return _SECONDS[found[1]] if found else None


@cache
def scale(unit: str) -> float:
    """The factor that takes a value in `unit` to nanoseconds, bytes, hertz or a rate a second."""
    top, _, bottom = unit.strip().lower().partition("/")
    size = re.fullmatch(r"([kmgtp]?)(i?)(b|bytes?|hz)", top)
    above = (1024 if size[2] else 1000) ** _PREFIXES[size[1]] if size else nanoseconds(top) or 1
    below = nanoseconds(bottom)
    return float(above * 1e9 / below if below else above)


@lru_cache(4096)
def dimensions(text: str) -> tuple[int, int, int]:
    """A grid or block such as `(32, 8, 1)`; zeros if `text` is none."""
    parts = re.findall(r"\d{1,12}", text)
    return (int(parts[0]), int(parts[1]), int(parts[2])) if len(parts) == 3 else (0, 0, 0)
