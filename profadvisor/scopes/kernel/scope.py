"""Kernels with their counters, and what a fix to one of them saves."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache, cached_property, reduce
from itertools import compress

import numpy as np

from profadvisor.execution.table import Execution
from profadvisor.hardware import priors
from profadvisor.hardware.gpus import Gpu
from profadvisor.hardware.metrics import METRICS
from profadvisor.readers.profile import Profile
from profadvisor.replay.script import Script
from profadvisor.schema.findings import Need, SourceLine, Stack
from profadvisor.scopes import pace, source
from profadvisor.scopes.catalogue import Catalogue
from profadvisor.scopes.gain import End, Estimate, Fix, Gain, gains_by_row
from profadvisor.scopes.kernel.table import Kernels
from profadvisor.scopes.scope import Saving, Scope
from profadvisor.scopes.values import Floats, Mask, first, where
from profadvisor.support.table import read_only
from profadvisor.support.wording import suggestion

KERNEL: Catalogue["KernelScope"] = Catalogue("kernel")

_OF_THE_LAUNCH = (
    "duration_ns",
    "grid_size",
    "block_size",
    "sm_count",
    "registers_per_thread",
    "static_shared_bytes",
    "dynamic_shared_bytes",
)
_MATTERS = 0.05  # of the kernel time: a rule that is undecided for less is not worth another capture


@cache
def _need_of(counter: str, cc: str | None) -> Need | None:
    request = METRICS[counter].request(cc)
    return Need(kind="counter", text=request) if request else None


class KernelScope(Scope):
    catalogue = KERNEL

    def __init__(
        self, table: Kernels, counters: Mapping[str, Floats], gpu: Gpu, execution: Execution, files: Sequence[Profile]
    ) -> None:
        super().__init__(len(table), gpu)
        self.table, self.execution = table, execution
        self._counters, self._files = counters, files
        self._usable: dict[str, Floats] = {}  # the counters that were asked for so far

    def counter(self, name: str) -> Floats:
        """A counter of hardware/metrics.py, which is unknown where it was not collected."""
        if name not in self._usable:
            self._usable[name] = read_only(self._usable_values(name))
        self._note(name)
        return self._usable[name]

    def _usable_values(self, name: str) -> Floats:
        if name not in METRICS:
            raise KeyError(f"No counter is called {name!r}.{suggestion(name, METRICS)}")
        if name not in self._counters:
            return self.constant(np.nan)
        return self._counters[name] if name in _OF_THE_LAUNCH else where(~self.communicates, self._counters[name])

    @cached_property
    def communicates(self) -> Mask:
        """Kernels that mostly wait for links and for other GPUs. Their counters say nothing of their speed."""
        return np.asarray(self.table.family == "communication")

    @cached_property
    def has_counters(self) -> bool:
        return any(profile.counters is not None for profile in self._files)

    @cached_property
    def shares(self) -> Floats:
        """Each kernel's share of the steady kernel time; without times, of the cycles or the launches."""
        launches = self.table.launches
        for weights in (
            self.table.weights.steady_ns,
            np.nan_to_num(self.counter("sm_active_cycles") * launches),
            launches,
        ):
            if weights.sum() > 0:
                return np.asarray(weights / weights.sum())
        return launches

    def predict(self, forecast: str | None) -> Gain:
        """No kernel gets shorter than a launch, and none goes below its floor unless its work changes."""
        launch_ns = first(self.table.launch_ns, self.counter("duration_ns"))
        found = super().predict(forecast).at_most(launch_ns / 1e3 / priors.value("kernel_floor_us"))
        if found.changes or not self.has_counters:
            return found
        return found.at_most(self.values("floor_distance"))

    @cached_property
    def counted(self) -> Mask:
        return self.table.weights.steady_ns > 0 if self.execution.is_timeline else super().counted

    def saving(self, row: int, found: Gain) -> Saving:
        weights, gain = self.table.weights, found.at(row)
        time = weights.steady_ns[row]
        return Saving(time, gpu_ns=pace.saved(time, gain), step_ns=pace.saved(weights.paced_ns[row], gain))

    def edit(self, script: Script, fixes: Sequence[Fix], end: End = "expected") -> Script:
        kernel = script.of_launches(self.execution.launches.kernel)
        distances = self.values("floor_distance") if self.has_counters else self.constant(np.nan)
        by_counters = script.traced_ns / np.append(distances, np.nan)[kernel]
        mending = [fix for fix in fixes if not fix.forecast.changes and not fix.forecast.replaces_kernel]
        script = script.towards_floor(
            kernel, gains_by_row(mending, self.size, end), np.fmax(script.floor_ns, by_counters)
        )
        replacing = [fix for fix in fixes if fix.forecast.replaces_kernel]
        script = script.towards_floor(kernel, gains_by_row(replacing, self.size, end), np.zeros(len(script)))
        changing = [fix for fix in fixes if fix.forecast.changes and not fix.forecast.replaces_kernel]
        return script.shortened(kernel >= 0, 1 / gains_by_row(changing, self.size, end)[kernel]) if changing else script

    def speedup(self, script: Script | None, fixes: Sequence[Fix], local: Estimate) -> Estimate | None:
        if script is not None:
            return pace.replayed(self.execution, script, lambda end: self.edit(script, fixes, end))
        return local if self.size == 1 else None

    def weight(self, row: int) -> float:
        return float(self.shares[row])

    def subject(self, rows: list[int]) -> str:
        lead, *others = dict.fromkeys(self.table.short_name[rows])
        return f"in {lead} and {len(others)} more" if others else f"in {lead}"

    def needs(self, unknown: dict[str, Mask]) -> list[Need]:
        if not unknown:
            return []
        rows = reduce(np.logical_or, unknown.values()) & ~self.communicates
        if self.shares[rows].sum() < _MATTERS:
            return []
        counters = dict.fromkeys(counter for signal in unknown for counter in self.counters_of(signal))
        needs = (_need_of(name, self.gpu.cc) for name in self._unknown_in(rows, list(counters)))
        if asked := [need for need in needs if need]:
            return asked
        if "expert_padding" in unknown:
            shape = Need(kind="option", text="tokens for each expert (--moe counts=...,tile=...)")
            return [shape] if self.table.in_expert_role[rows].any() else []
        return [] if self.gpu.name else [Need(kind="option", text="the GPU's name (--gpu)")]

    def _unknown_in(self, rows: Mask, counters: list[str]) -> list[str]:
        """Those of the counters that some of these rows lack."""
        values = np.array([self.counter(name) for name in counters]).reshape(len(counters), self.size)
        return list(compress(counters, np.isnan(values[:, rows]).any(axis=1).tolist()))

    def group(self, row: int) -> Hashable:
        return self.stack([row])

    def kernel_names(self, rows: list[int]) -> list[str]:
        return list(dict.fromkeys(self.table.name[rows]))

    def stack(self, rows: list[int]) -> Stack:
        stack: Stack = self.table.stack[rows[0]]
        return stack

    def metrics(self, signal: str, row: int) -> list[str]:
        found = (name for name in self.counters_of(signal) if not np.isnan(self.counter(name)[row]))
        return list(dict.fromkeys(map(self._spelled, found)))

    def lines(self, row: int, cost: str) -> list[SourceLine]:
        return source.blame(self._files, self.table.name[row], cost)

    def _spelled(self, counter: str) -> str:
        return next((profile.spelled[counter] for profile in self._files if counter in profile.spelled), counter)
