"""Rows of a CSV file that may have a program's output around it, or may have been through a spreadsheet."""

import csv
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from profadvisor.readers.source import LINE_LIMIT, Source
from profadvisor.support.arrays import THREADS

if TYPE_CHECKING:
    import pyarrow as pa

Columns = dict[int, "pa.ChunkedArray"]
Parsed = TypeVar("Parsed")

COLUMN_LIMIT = 100_000
SAMPLED_LINES = 500  # with a metric in each, these hold several launches
SAMPLED_CHARACTERS = 1 << 18  # a few rows, even of the longest names
_WORTH_COLUMNS = 100_000  # characters
_ROW_LINES = 200  # the longest text of an ncu rule takes about 20

csv.field_size_limit(LINE_LIMIT)


def check_width(source: Source, columns: int) -> None:
    if columns > COLUMN_LIMIT:
        raise source.fail(f"has a table of more than {COLUMN_LIMIT:,} columns. Export fewer metrics or launches.")


def heading(cell: str) -> str:
    """In lower case and with single spaces. A metric's name is left alone, and a raw page has thousands."""
    if "__" in cell:
        return cell
    plain = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\ufeff", "")
    return " ".join(plain.replace("_", " ").lower().split()).strip('"')


def delimiter(line: str) -> str:
    outside = re.sub(r'"[^"]*"', "", line)
    return max(",;\t|", key=outside.count)


def split(line: str, mark: str) -> list[str] | None:
    """The cells of one line; None if a quote is left open."""
    quotes = line.count('"')
    if quotes % 2:
        return None
    if line[:1] == '"' == line[-1] and 2 * len(cells := line[1:-1].split(f'"{mark}"')) == quotes:
        return list(map(str.strip, cells))  # as ncu writes a row
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])]
    except csv.Error:
        return None


def rows(lines: Iterable[str], mark: str, width: int = COLUMN_LIMIT) -> Iterator[list[str] | None]:
    """The cells of each row that has any, and None for a row that breaks off inside quotes.

    Lines are taken one by one, so that a stray quote in the program's output cannot swallow the rows after it.
    Only a row that starts as data does may go on over the next lines, as the texts of ncu's rules do.
    Another line with an open quote is a broken row if it has the separators of `width` cells, and otherwise noise.
    """
    starts = re.compile(rf'"?\d[\d.]*(,\d+)?"?{re.escape(mark)}')
    pending, opened = "", 0
    for at, line in enumerate(lines):
        if pending and (starts.match(line) or at - opened > _ROW_LINES):
            yield None
            pending = ""
        opened = opened if pending else at
        whole = f"{pending} {line}" if pending else line
        cells = split(whole, mark)
        pending = whole if cells is None and starts.match(whole) else ""
        if cells and any(cells):
            yield cells
        elif cells is None and not pending and line.count(mark) >= width - 1:
            yield None
    if pending:
        yield None


def in_threads(parse: Callable[[str], Parsed], blocks: Iterable[str]) -> Iterator[tuple[str, Parsed]]:
    """Each block with what `parse` makes of it, in order, and only a few blocks ahead of the caller."""
    blocks = iter(blocks)
    yield from ((block, parse(block)) for block in islice(blocks, 1))  # most files have no more, and need no thread
    with ThreadPoolExecutor(THREADS) as pool:
        ahead: deque[tuple[str, Future[Parsed]]] = deque()
        for block in blocks:
            ahead.append((block, pool.submit(parse, block)))
            if len(ahead) > 2 * THREADS:
                oldest, parsed = ahead.popleft()
                yield oldest, parsed.result()
        yield from ((block, parsed.result()) for block, parsed in ahead)


def is_worth_columns(block: str, mark: str) -> bool:
    # pyarrow would not see a quote that follows a space, and would close one that the file leaves open.
    return len(block) >= _WORTH_COLUMNS and f'{mark} "' not in block[: block.find("\n")] and block.endswith("\n")


def columns_of(block: str, mark: str, width: int, places: list[int], odd_rows: list[str] | None = None) -> Columns:
    """The columns at `places`. A row without `width` cells goes to `odd_rows`; with no such list, nothing is given."""
    if not places or not is_worth_columns(block, mark):
        return {}
    import pyarrow as pa
    import pyarrow.csv

    def set_aside(row: "pyarrow.csv.InvalidRow") -> str:
        if odd_rows is None:
            return "error"
        odd_rows.append(row.text)
        return "skip"

    data, names = block.encode(), list(map(str, dict.fromkeys(places)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=_numbers(width), use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=mark, invalid_row_handler=set_aside),
            pyarrow.csv.ConvertOptions(
                include_columns=names, column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return {}
    return dict(zip(map(int, names), table.columns, strict=True))


@lru_cache(1)
def _numbers(width: int) -> list[str]:
    return list(map(str, range(width)))


def fixed_cells(line: str, starts: list[int]) -> list[str]:
    """The cells of a line of aligned text, whose columns begin at `starts`."""
    return [line[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)]


def cell(row: list[str], place: int | None) -> str:
    return row[place] if place is not None and place < len(row) else ""


def place_of(headings: list[str], *names: str) -> int | None:
    return next((headings.index(name) for name in names if name in headings), None)
