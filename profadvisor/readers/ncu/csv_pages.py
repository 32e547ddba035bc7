"""ncu's tables: a row for each metric (details page, summaries), a row for each launch, or a column for each."""

import re
from collections.abc import Iterator
from itertools import chain, islice, zip_longest

from profadvisor.readers import delimited
from profadvisor.readers.delimited import heading
from profadvisor.readers.ncu import details_page, raw_page
from profadvisor.readers.ncu.headings import wanted
from profadvisor.readers.ncu.launches import Launches
from profadvisor.readers.ncu.rows import NAMES
from profadvisor.readers.profile import Profile
from profadvisor.readers.source import Source

_NAME_CELL = re.compile(
    r'(?:^|[,;\t|])[ "]*(?:kernel|demangled|function|mangled)[ _]name[ "]*(?:$|(?P<mark>[,;\t|])).*', re.I | re.M
)
_METRIC_CELL = re.compile(r"[\w.]+__\w+\.|launch__|(duration|cycles|(compute|memory) throughput) *(\[|$)", re.I)
_MESSAGE = re.compile(r"==\w{1,20}==.*")
_ATTEMPTS = 20  # at lines that look like a heading row


def read(source: Source) -> Profile | None:
    """None if the text holds no such table."""
    log: list[str] = []
    blocks = _noting_messages(source.blocks(), log)
    searched: set[str] = set()  # the delimiters with which the whole text has turned out to be no export of the GUI
    for hit in islice(chain.from_iterable(map(_NAME_CELL.finditer, blocks)), _ATTEMPTS):
        block = hit.string
        line = block[block.rfind("\n", 0, hit.end()) + 1 : hit.end()]
        # In the GUI's export the kernels' names follow on this line, and their commas may outnumber the delimiters.
        mark = hit["mark"] or delimited.delimiter(line)
        if line.count(mark) >= delimited.COLUMN_LIMIT:
            delimited.check_width(source, re.sub(r'"[^"]*"', "", line).count(mark) + 1)
        header = delimited.split(line, mark)
        if not header or hit.end() == len(block):
            raise source.fail("is cut off inside its heading row. Copy or export it again.")
        launches = Launches(source)
        layout = _read_page(launches, chain([block[hit.end() + 1 :]], blocks), mark, header)
        if not layout and heading(header[0]) in NAMES and mark not in searched:
            searched.add(mark)
            layout = _read_gui_export(launches, mark)
        if layout:
            return launches.profile(layout, "\n".join(log))
    return None


def _noting_messages(blocks: Iterator[str], log: list[str]) -> Iterator[str]:
    for block in blocks:
        if "=" in block:
            log += [hit[0] for hit in _MESSAGE.finditer(block) if not hit.start() or block[hit.start() - 1] in '\n"']
        yield block


def _read_page(launches: Launches, blocks: Iterator[str], mark: str, header: list[str]) -> str | None:
    """The name of the layout. `blocks` holds what follows the heading row."""
    headings = [heading(text) for text in header]
    if "metric name" in headings:
        details_page.read(launches, headings, blocks, mark)
        return "ncu summary" if launches.summarised else "ncu details page"
    if any(_METRIC_CELL.match(text) for text in header):
        raw_page.read_text(launches, header, blocks, mark)
        return "ncu raw page"
    return None


def _read_gui_export(launches: Launches, mark: str) -> str | None:
    """The name of the layout, if the text has a row for each metric and a column for each launch."""
    source = launches.source
    rows = [row for row in delimited.rows(source.text.split("\n"), mark) if row and len(row) > 1]
    if not any(wanted(*raw_page.unit_of(row[0])) for row in rows):
        return None
    width = max(map(len, rows))
    delimited.check_width(source, width)
    if width * len(rows) > 1_000_000 + 10 * sum(map(len, rows)):
        raise source.fail("is damaged: its rows differ widely in length. Export it again.")
    header, *columns = (list(column) for column in zip_longest(*rows, fillvalue=""))
    raw_page.read_rows(launches, header, [column for column in columns if any(column)])
    return "ncu GUI export"
