"""ncu's source page as CSV: counters for each instruction, under the line of source that it came from."""

import math
import re

from profadvisor.readers import delimited
from profadvisor.readers.numbers import Numbers
from profadvisor.readers.profile import Profile, table
from profadvisor.readers.source import Source
from profadvisor.readers.source_lines import Lines, is_foreign, opcode_costs

FORMAT = "ncu source page"

_HEADER = re.compile(r'\n"?(line no|address|#)"?[,;\t]"?source"?([,;\t]|$)', re.I | re.M)  # ^ is far slower to find
_NOTHING = ("0", "-", "")  # most of a page's cells
_COLUMNS = {
    "samples": ("# samples",),
    "excess_sectors": ("l2 theoretical sectors global excessive",),
    "excess_wavefronts": ("l1 wavefronts shared excessive",),
    "barrier_waits": ("stall barrier",),
    "load_waits": ("stall long sb",),
    "queue_waits": ("stall lg", "stall mio", "stall tex"),
    "dependency_waits": ("stall wait", "stall short sb"),
}


def read(source: Source) -> Profile | None:
    if not (header := _HEADER.search("\n" + source.opening[:1_000_000])):
        return None
    mark = delimited.delimiter(header[0][1:])
    numbers, lines = Numbers(source, ()), Lines()
    kernel, file, line = "", "", 0
    places: dict[str, int] = {}
    # An inlined instruction is listed under each line that it passed through; it is charged to the user's innermost.
    instructions: dict[tuple[str, str], tuple[str, int, dict[str, float]]] = {}
    for row in delimited.rows(source.text.split("\n"), mark):
        if not row or len(row) < 2:
            continue
        first = delimited.heading(row[0])
        if first in ("file path", "file name"):
            file = row[1]
        elif first in ("function name", "kernel name"):
            kernel = row[1]
        elif first == "line no":
            places = {delimited.heading(text): place for place, text in enumerate(row)}  # the later Source is the SASS
        elif first.isdecimal() and len(first) < 9:
            line = int(first)
            if not row[1].startswith("<Unable"):
                lines.show(file, line, row[1])
        elif (address := delimited.cell(row, places.get("address"))).lower().startswith("0x"):
            charged = instructions.get((kernel, address))
            if not charged or is_foreign(charged[0]):
                instructions[kernel, address] = file, line, _costs(row, places, numbers)
    for (kernel, _), (file, line, costs) in instructions.items():
        lines.add((kernel, file, line), costs)
    if not instructions:
        source.warn(
            "ties no instruction to a line. Build with -lineinfo, and export with --page source "
            "--print-source cuda,sass."
        )
    return Profile(
        source.label, FORMAT, "ncu", table("launches", {}), source_lines=lines.table(), notices=source.notices
    )


def _costs(row: list[str], places: dict[str, int], numbers: Numbers) -> dict[str, float]:
    def value(heading: str) -> float:
        if (text := delimited.cell(row, places.get(heading))) in _NOTHING:
            return 0
        number = numbers.parse(text, "count")
        return 0 if math.isnan(number) else number

    executed = value("instructions executed")
    costs = {cost: sum(map(value, headings)) for cost, headings in _COLUMNS.items()}
    costs["idle_lanes"] = 32 * executed - value("predicated-on thread instructions executed")
    return costs | opcode_costs(delimited.cell(row, places.get("source")), executed)
