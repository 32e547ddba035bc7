"""What all of ncu's layouts have in common: launches with cells of text, and the Profile made from them."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from profadvisor.readers.kernel_names import UNNAMED, without_range
from profadvisor.readers.ncu import log
from profadvisor.readers.ncu.advice import Advice
from profadvisor.readers.ncu.counters import Cells, Counters
from profadvisor.readers.ncu.headings import meaning
from profadvisor.readers.numbers import Numbers
from profadvisor.readers.profile import BLOCK, GRID, Device, Profile, table
from profadvisor.readers.source import Source
from profadvisor.support.arrays import Array, categorical
from profadvisor.support.wording import count

if TYPE_CHECKING:
    import pyarrow as pa

_SAMPLE = 20_000
_PYTHON_PROGRAMS = ("python", "pytest", "torchrun", "pt_main", "vllm", "sglang")
_WHOLES = ("range", "graph", "cmdlist")  # what ncu puts in place of a kernel's name


@dataclass(slots=True)
class Launch:
    name: str
    grid: tuple[int, int, int] = (0, 0, 0)
    block: tuple[int, int, int] = (0, 0, 0)
    device: str = ""
    device_name: str = ""
    cc: str = ""
    process: str = ""
    stream: str = ""
    calls: str = "1"
    program: str = ""
    row: int = 0
    advice: list[Advice] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    has_source_counters: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether this is the result of a range or a CUDA graph, and so a sum over kernels."""
        return without_range(self.name) in _WHOLES and not all(self.grid)


class Launches:
    """Collects launches while a file is read."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.found: list[Launch] = []
        self.summarised = False
        self.has_metrics = False  # wanted or not
        self.broken_rows = 0
        self.broken_last = 0  # those after the last whole row
        self._sample: list[str] = []
        self._cells: dict[tuple[str, str], Cells | None] = {}

    def begin(self, launch: Launch) -> None:
        launch.row = len(self.found)
        self.found.append(launch)

    def sample(self, values: list[str]) -> None:
        """Keep values of any metric, wanted or not, to settle the file's number format."""
        if len(self._sample) < _SAMPLE:
            self._sample += values

    def add(self, launch: Launch, heading: str, unit: str, value: str) -> None:
        self.has_metrics = True
        if len(self._sample) < _SAMPLE:
            self._sample.append(value)
        if cells := self._under(heading, unit):
            cells.rows.append(launch.row)
            cells.texts.append(value)
        else:
            self._note(launch, heading, unit, value)

    def add_column(self, rows: Array, heading: str, unit: str, values: "pa.ChunkedArray") -> None:
        """A value for each of the launches at `rows`."""
        if len(self._sample) < _SAMPLE:
            self._sample += values[:100].to_pylist()
        if cells := self._under(heading, unit):
            cells.columns.append((rows, values))
        else:
            for row, value in zip(rows.tolist(), values.to_pylist(), strict=True):
                self._note(self.found[row], heading, unit, value.strip())

    @staticmethod
    def _note(launch: Launch, heading: str, unit: str, value: str) -> None:
        means = meaning(heading, unit)
        launch.has_source_counters |= means.is_source_counter
        if means.attribute:
            launch.attributes[means.attribute] = value

    def _under(self, heading: str, unit: str) -> Cells | None:
        try:
            return self._cells[heading, unit]
        except KeyError:
            means = meaning(heading, unit)
            cells = Cells(means.heading, unit, means.spelling) if means.spelling else None
            return self._cells.setdefault((heading, unit), cells)

    def is_cut_off(self) -> bool:
        """Broken rows at the very end are a cut, and no damage."""
        self.source.cut_off |= self.broken_last > 0
        self.broken_rows, self.broken_last = self.broken_rows - self.broken_last, 0
        return self.source.cut_off

    def drop_unfinished(self, cut_off: bool) -> None:
        """Leave out the last launch of a cut-off file, unless it holds all that the one before it holds."""
        found = self.found
        short = self._last_is_short()
        if short and not cut_off:
            self.source.warn(
                "the last launch has fewer metrics than those before it; the file may be cut off.", "cut-off"
            )
        if cut_off:
            if short or len(found) == 1:
                found.pop()
            self.report_cut()

    def _last_is_short(self) -> bool:
        """Whether the last launch has fewer of the wanted metrics than each of the few before it."""
        if not (alike := [other.row for other in self.found[-4:-1] if other.is_whole == self.found[-1].is_whole]):
            return False
        counts = np.array([launch.has_source_counters for launch in self.found], dtype=int)
        for cells in filter(None, self._cells.values()):
            counts += np.bincount(cells.launches(), minlength=len(counts))
        return bool((counts[-1] < counts[alike]).all())

    def report_cut(self) -> None:
        if not self.found:
            raise self.source.fail("is cut off before the end of its first launch. Copy or export it again.")
        self.source.warn(
            f"is cut off; analysed the {count(len(self.found), 'whole launch')} before the cut.", "cut-off"
        )

    def profile(self, layout: str, messages: str = "") -> Profile:
        source, found = self.source, self.found
        numbers = Numbers(source, self._sample)
        cells = [each for each in self._cells.values() if each]
        if not found or not (cells or self.has_metrics):
            raise log.refusal(source, messages) or source.fail(f"holds no metric values. {log.CAPTURE}")
        counters = Counters(source, numbers, cells, len(found))
        for launch in found:
            if launch.advice:
                counters.add_advice(launch.row, launch.advice, launch.has_source_counters)
        values = {name: column for name, column in counters.values.items() if not np.isnan(column).all()}
        if not values:
            raise log.refusal(source, messages) or source.fail(_without_values(bool(cells)))
        if self.broken_rows:
            source.warn(
                f"skipped {count(self.broken_rows, 'damaged row')}; the counters in them are unknown.", "skipped"
            )
        by_launch = np.array(list(values.values())).T
        if failed := int(np.isnan(by_launch).all(axis=1).sum()):
            source.warn(
                f"{count(failed, 'launch')} of {len(found)} without values (nan or n/a): counted, with no time.",
                "skipped",
            )
        log.pass_on(source, messages)

        calls = np.array([numbers.parse(launch.calls, "count") for launch in found])
        calls = np.where((calls >= 1) & (calls < 1e12), calls, 1)
        devices = {launch.device or launch.device_name: launch for launch in found}
        places = {device: place for place, device in enumerate(devices)}
        shapes = np.array([launch.grid + launch.block for launch in found])
        columns = {
            "name": categorical(self._names(), np.arange(len(found))),
            "calls": calls,
            "duration_ns": calls * counters["duration_ns"],
            "static_shared_bytes": counters["static_shared_bytes"],
            "device": [places[launch.device or launch.device_name] for launch in found],
            "process": np.unique([launch.process for launch in found], return_inverse=True)[1],
            "stream": np.unique([launch.stream for launch in found], return_inverse=True)[1],
            **dict(zip(GRID + BLOCK, shapes.T, strict=True)),
        }
        return Profile(
            source.label,
            layout,
            "ncu",
            table("launches", columns),
            pd.DataFrame(by_launch, columns=pd.Index(list(values), dtype=object), copy=False),
            devices=dict(enumerate(map(_device, devices.values()))),
            spelled=counters.spelled,
            in_order=not self.summarised,
            notices=source.notices,
            from_python=_is_python({launch.program for launch in found}),
        )

    def _names(self) -> list[str]:
        """Two ranges, or two pasted kernels, need not be the same work, so each keeps a number of its own."""
        unnamed = [launch for launch in self.found if not launch.name]
        wholes = [launch for launch in self.found if launch.is_whole]
        names = [without_range(launch.name) for launch in self.found]
        for launch in unnamed:
            names[launch.row] = UNNAMED if len(unnamed) == 1 else f"(unnamed kernel {launch.row})"
        for launch in wholes:
            names[launch.row] = f"({launch.name} {launch.row})"
        if unnamed:
            self.source.warn(
                f"has metrics without their kernel's line ({count(len(unnamed), 'launch')}), so the name and the "
                "launch's shape are unknown. Include the line that ends in Context, Stream, Device and CC."
            )
        if wholes:
            self.source.warn(
                f"holds {count(len(wholes), 'result')} for a whole range or graph, whose counters are sums over its "
                "kernels and the gaps between them. To see each kernel: --replay-mode kernel --graph-profiling node."
            )
        return names


def _is_python(programs: set[str]) -> bool | None:
    """vLLM and SGLang rename their Python processes."""
    named = [program.lower() for program in programs if program.strip("-")]
    return any(word in name for name in named for word in _PYTHON_PROGRAMS) if named else None


def _without_values(has_cells: bool) -> str:
    if has_cells:
        return (
            "every value is nan or n/a, so the launches failed under the profiler. Check that the program runs "
            "without ncu, then profile it again."
        )
    return f"holds no duration and none of the metrics that the rules use. {log.CAPTURE}"


def _device(launch: Launch) -> Device:
    said = launch.attributes
    cc = launch.cc or f"{said.get('compute_capability_major', '')}.{said.get('compute_capability_minor', '')}"
    try:
        version = float(cc.replace(",", "."))  # a spreadsheet turns 9.0 into 9 or 9,0
    except ValueError:
        version = math.nan
    return Device(
        launch.device_name or said.get("display_name") or None, f"{version:.1f}" if 1 < version < 100 else None
    )
