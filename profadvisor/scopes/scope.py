"""A scope is one kind of subject that rules look at. It owns its table, signals, forecasts and savings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from profadvisor.hardware.gpus import Gpu
from profadvisor.replay.script import Script
from profadvisor.schema.findings import Need, SourceLine, Stack
from profadvisor.scopes.catalogue import Catalogue, ScopeName
from profadvisor.scopes.gain import UNKNOWN, End, Estimate, Fix, Gain, gain
from profadvisor.scopes.values import Flag, Floats, Mask
from profadvisor.support.arrays import Array


@dataclass(frozen=True)
class Saving:
    """What a fix to one subject saves, over all steady steps."""

    subject_ns: float  # what the subject takes now
    gpu_ns: Estimate  # of the GPU's busy time
    step_ns: Estimate  # of the steps' length, which is less where the host sets the pace


NO_SAVING = Saving(0, UNKNOWN, UNKNOWN)


class Scope(ABC):
    catalogue: ClassVar[Catalogue[Any]]
    worth_fixing: ClassVar[float] = 1.1  # a subject that would gain less than this is masked
    measured: ClassVar[bool] = True

    def __init__(self, size: int, gpu: Gpu) -> None:
        self.size, self.gpu = size, gpu
        self._values: dict[str, Any] = {}
        self._reads: dict[str, dict[str, None]] = {}  # the counters behind each signal, in the order of reading
        self._open: list[dict[str, None]] = []  # those of the signals that are being computed
        self.tested: dict[Hashable, Flag] = {}  # the answer to each condition of a rule; many rules share one

    @property
    def name(self) -> ScopeName:
        return self.catalogue.name

    # ---- Signals and forecasts ----

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        """The counters that a signal reads are noted as it runs, so what it needs cannot drift from what it uses."""
        if name not in self._values:
            self._open.append({})
            try:
                self._values[name] = compute()
            finally:
                self._reads[name] = self._open.pop()
        if self._open:
            self._open[-1] |= self._reads[name]
        return self._values[name]

    def _note(self, counter: str) -> None:
        if self._open:
            self._open[-1][counter] = None

    def values(self, signal: str) -> Array:
        """A signal by its name. A flag is 1, 0 or NaN."""
        found = self.catalogue.signals[signal](self)
        return found.numbers() if isinstance(found, Flag) else np.asarray(found)

    def counters_of(self, signal: str) -> list[str]:
        self.values(signal)
        return list(self._reads[signal])

    def constant(self, value: float) -> Floats:
        return np.full(self.size, value, dtype=float)

    def predict(self, forecast: str | None) -> Gain:
        with np.errstate(all="ignore"):
            return gain(self.constant(np.nan)) if forecast is None else self.catalogue.forecasts[forecast](self)

    # ---- What the engine asks of a row that a rule has fired on ----

    @cached_property
    def counted(self) -> Mask:
        """The rows that rules may fire on."""
        return np.ones(self.size, dtype=bool)

    @abstractmethod
    def saving(self, row: int, found: Gain) -> Saving: ...

    def edit(self, script: Script, fixes: Sequence[Fix], end: End = "expected") -> Script:
        """The script once these fixes are made."""
        return script

    @abstractmethod
    def speedup(self, script: Script | None, fixes: Sequence[Fix], local: Estimate) -> Estimate | None:
        """Of the whole profile, if all of these fixes are made. A file with no times has no script."""

    @abstractmethod
    def weight(self, row: int) -> float:
        """How much the row counts beside the others."""

    @abstractmethod
    def subject(self, rows: list[int]) -> str:
        """Where these rows are, in a few words."""

    def other_parts(self, row: int, rows: list[int]) -> list[str]:
        """The parts of a model in which `rows` lie, besides that of `row`, if `subject` does not tell of them."""
        return []

    @abstractmethod
    def needs(self, unknown: dict[str, Mask]) -> list[Need]:
        """What to collect for a rule that is undecided in these rows for want of these signals."""

    def group(self, row: int) -> Hashable:
        """Rows of one group share a finding."""
        return None

    def kernel_names(self, rows: list[int]) -> list[str]:
        """The kernels behind these rows, the costliest first."""
        return []

    def stack(self, rows: list[int]) -> Stack:
        """Whose steps fit these rows."""
        return "library"

    def metrics(self, signal: str, row: int) -> list[str]:
        """The counters behind a value, as the file names them."""
        return []

    def lines(self, row: int, cost: str) -> list[SourceLine]:
        """The lines of source with most of this cost."""
        return []

    def replaced_kernels(self, rows: list[int]) -> set[int]:
        """The rows of the kernel scope that go away with a fix to these rows."""
        return set()
