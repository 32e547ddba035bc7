"""Runs of launches, and what replacing one saves on the GPU and on the host."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from profadvisor.execution.patterns.fusable import Runs
from profadvisor.floors.work import Work
from profadvisor.readers.records import is_kind
from profadvisor.replay.script import Script
from profadvisor.schema.findings import Need, Stack
from profadvisor.scopes import pace
from profadvisor.scopes.catalogue import Catalogue
from profadvisor.scopes.gain import End, Estimate, Fix, Gain, gains_by_row
from profadvisor.scopes.kernel import KernelScope
from profadvisor.scopes.run.table import CARRIED_NS, tabulate
from profadvisor.scopes.scope import Saving, Scope
from profadvisor.scopes.values import Mask
from profadvisor.support.table import Ints

RUN: Catalogue["RunScope"] = Catalogue("run")
# In these runs the host reads results and decides what comes next, and their fixes move that to the GPU.
_STEERED_BY_HOST = ("expert-loop", "sibling-gemms", "moe-routing")


class RunScope(Scope):
    catalogue = RUN

    def __init__(self, runs: Runs, kernels: KernelScope, work: Work) -> None:
        super().__init__(len(runs.patterns), kernels.gpu)
        self.runs, self.kernels, self.execution = runs, kernels, kernels.execution
        self.table = tabulate(self.execution, runs, kernels, work)
        self._kernels_of: dict[tuple[int, ...], list[int]] = {}

    def saving(self, row: int, found: Gain) -> Saving:
        table, weights, gain = self.table, self.table.weights, found.at(row)
        removed = max(0, 1 - found.launches_left[row] * table.occurrences[row] / table.launches[row])
        time = weights.steady_ns[row]
        on_gpu = Estimate.of(lambda kernels: kernels + removed * table.carried_ns[row], pace.saved(time, gain))
        if weights.host_ns[row] == 0:
            return Saving(time, on_gpu, on_gpu)

        def in_step(paced: float, gpu: float) -> float:
            """Whichever side sets the pace, the step gains at least what both of them save."""
            return float(np.maximum(paced + removed * weights.host_ns[row], min(gpu, removed * weights.issue_ns[row])))

        return Saving(time, on_gpu, Estimate.of(in_step, pace.saved(weights.paced_ns[row], gain), on_gpu))

    def edit(self, script: Script, fixes: Sequence[Fix], end: End = "expected") -> Script:
        table, run = self.table, script.of_launches(self._run_of_launch)
        kept, fixed = np.ones(self.size + 1), np.zeros(self.size + 1, dtype=bool)
        next_kept = np.ones(self.size + 1)
        for row, forecast in fixes:
            kept[row] = min(1, forecast.launches_left[row] * table.occurrences[row] / table.launches[row])
            fixed[row] = True
            next_kept[row] = 1 if forecast.next_kept is None else forecast.next_kept[row]
        # The copies and memsets that prepare a launch go with it.
        following = np.minimum.accumulate(np.where(script.launch >= 0, np.arange(len(script)), len(script))[::-1])[::-1]
        served = np.append(run, -1)[following]
        inside = fixed[served] & (served == np.roll(served, 1))
        small_copies = (script.launch < 0) & inside & (script.gpu_ns < CARRIED_NS * 2)
        script = script.towards_floor(run, gains_by_row(fixes, self.size, end), script.floor_ns)
        script = script.shortened(small_copies, kept[served]).with_launches_scaled(
            kept[np.where(small_copies, served, run)]
        )
        script = script.shortened(inside & self._copies_of_scores(script, served), 0)
        before = np.where(script.launch > 0, self._run_of_launch[script.launch - 1], -1)
        script = script.shortened(before != run, next_kept[before])
        off_the_host = inside & np.append(np.isin(table.pattern, _STEERED_BY_HOST), False)[served]
        return replace(script, waits=script.waits & ~off_the_host, work_ns=np.where(off_the_host, 0, script.work_ns))

    def _copies_of_scores(self, script: Script, served: Ints) -> Mask:
        """An operator such as masked_fill clones the scores first, which is a copy on the GPU and no launch."""
        on_gpu = self.execution.copies_that(is_kind(self.execution.profile.copies, "dtod"))
        of_attention = np.append(self.table.pattern == "attention", False)
        return np.asarray(np.isin(script.event, on_gpu) & of_attention[served])

    @cached_property
    def _run_of_launch(self) -> Ints:
        found = np.full(len(self.execution.launches), -1, dtype=np.int32)
        found[self.runs.members["launch"].to_numpy()] = self.runs.members["run"].to_numpy()
        return found

    def speedup(self, script: Script | None, fixes: Sequence[Fix], local: Estimate) -> Estimate | None:
        if script is None:
            return None
        return pace.replayed(self.execution, script, lambda end: self.edit(script, fixes, end))

    def weight(self, row: int) -> float:
        return float(self.table.weights.steady_ns[row])

    def subject(self, rows: list[int]) -> str:
        phases = self.execution.launches.phase[self.runs.launches_in(rows)]
        return pace.in_phases(self.execution, pd.unique(phases).tolist())

    def other_parts(self, row: int, rows: list[int]) -> list[str]:
        parts = self.table.part[sorted(rows, key=self.weight, reverse=True)]
        return [part for part in dict.fromkeys(parts) if part not in ("", self.table.part[row])]

    def needs(self, unknown: dict[str, Mask]) -> list[Need]:
        if self.execution.profile.in_order:
            return []
        return [Need(kind="order", text="launches in their order, not a summary")]

    def kernel_names(self, rows: list[int]) -> list[str]:
        return self.kernels.kernel_names(self._kernel_rows(rows))

    def stack(self, rows: list[int]) -> Stack:
        return self.kernels.stack(self._kernel_rows(rows))

    def replaced_kernels(self, rows: list[int]) -> set[int]:
        launches, members = self.execution.launches, self.runs.launches_in(rows)
        inside = np.bincount(launches.kernel[members], launches.calls[members], self.kernels.size)
        return set(np.flatnonzero(inside > self.kernels.table.launches / 2).tolist())

    def _kernel_rows(self, rows: list[int]) -> list[int]:
        """The kernels of these runs, the costliest first."""
        if (key := tuple(rows)) not in self._kernels_of:
            launches = self.execution.launches.frame(self.runs.launches_in(rows), "kernel", "duration_ns")
            times = launches.groupby("kernel")["duration_ns"].sum()
            self._kernels_of[key] = times.sort_values(ascending=False).index.tolist()
        return self._kernels_of[key]
