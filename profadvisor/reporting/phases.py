"""The report's sections on phases and ranges."""

import math

import numpy as np
import pandas as pd

from profadvisor.execution.events import bounds
from profadvisor.execution.roles import Stage
from profadvisor.execution.table import GRAPH, KERNEL, PhaseName
from profadvisor.floors import setting
from profadvisor.reporting import breakdown, regimes
from profadvisor.reporting.timing import typical_idle_us
from profadvisor.schema.report import Phase, Range
from profadvisor.scopes.case import Case
from profadvisor.support.arrays import coded, sums

_RANGES = 30


def phase_list(case: Case) -> list[Phase]:
    execution = case.execution
    if not execution.is_timeline:
        return []
    events, phases, steps = execution.events, execution.phases, execution.steps
    usual_idle, usual_copies = typical_idle_us(case), pd.Series(steps.copy_ns).groupby(steps.phase).median().to_numpy()
    graphs, families = execution.sum_by_phase(events.exclusive_ns, events.type == GRAPH), _family_us(case)
    found = []
    for row in range(len(phases)):
        steady, count, device = bool(phases.steady[row]), int(phases.steps[row]), int(phases.device[row])
        marker = execution.markers.get(device) if steady else None
        figures = {
            "device": device,
            "name": str(PhaseName(phases.name[row])),
            "kind": phases.kind[row] or None,
            "layers": phases.layers[row] if steady and phases.layers[row] > 0 else None,
            "steady": steady,
            "steps": count if steady else 0,
            "found_by": str(marker) if marker else None,
            "step_source": marker.source if marker else None,
            "launches": phases.launches[row],
            "wall_us": phases.wall_ns[row] / 1e3,
            "step_us": phases.wall_ns[row] / count / 1e3 if steady else None,
            "untraced_step_us": phases.untraced.wall_ns[row] / count / 1e3 if steady else None,
            "busy_us": phases.busy_ns[row] / 1e3,
            "family_us": families[row],
            "typical_idle_us": usual_idle[row],
            "typical_copy_us": usual_copies[row] / 1e3,
            "copy_us": phases.copy_ns[row] / 1e3,
            "graph_us": graphs[row] / 1e3,
            "idle_us": {cause: lengths[row] / 1e3 for cause, lengths in phases.idle.columns().items()},
        }
        found.append(Phase.model_validate(figures | (_of_one_step(case, row) if steady else {})))
    return found


def _of_one_step(case: Case, row: int) -> dict[str, object]:
    execution, sites, steps = case.execution, case.work.sites, case.execution.phases.steps[row]
    step_ns, own = execution.phases.untraced.wall_ns[row] / steps, sites.phase == row
    regime, _, basis = regimes.main(regimes.times(case, [row]))
    figures: dict[str, object] = {
        "untraced_idle_us": {
            cause: times[row] / steps / 1e3 for cause, times in execution.untraced_idle().columns().items()
        },
        "breakdown": breakdown.parts(case, row),
        "regime": regime,
        "regime_basis": basis,
    }
    if execution.phases.kind[row] == "training":
        figures["stage_us"] = breakdown.stage_us(sums(sites.stage[own], sites.time_ns[own], len(Stage)) / steps)
    if execution.phases.kind[row] and (batch := setting.batch_of(execution, row, case.work.given)):
        tokens = sum(each.count * each.queries for each in batch)
        figures |= {"sequences": float(sum(each.count for each in batch)), "tokens": float(tokens)}
        figures["tokens_per_second"] = 1e9 * tokens / step_ns
    work, model = case.work.of_phases.get(row), case.work.given.model
    if model and (model.not_modelled or (work and work.setting)):
        figures["model"] = model.name
    if work:
        least = work.least
        figures["precision"] = work.precision
        figures |= {"flops": least.flops, "bytes": least.bytes, "mfu_pct": 100 * least.at_peak_ns / step_ns}
        figures["mbu_pct"] = 100 * least.bytes / case.gpu.dram_gbps / step_ns
        if least.floor_ns > 0:
            set_by = "arithmetic" if least.arithmetic_ns > least.dram_ns else "dram"
            figures |= {"floor_us": least.floor_ns / 1e3, "floor_basis": work.basis, "floor_set_by": set_by}
    return figures


def _family_us(case: Case) -> list[dict[str, float]]:
    """For each phase, the exclusive time of each family that runs in it, the longest first."""
    launches = case.execution.launches
    families, family = np.unique(case.kernel.table.family, return_inverse=True)
    cells = launches.phase.astype(np.intp) * len(families) + family[launches.kernel]
    shape = len(case.execution.phases), len(families)
    times = sums(cells, launches.exclusive_ns, math.prod(shape)).reshape(shape)
    present = np.bincount(cells, minlength=math.prod(shape)).reshape(shape) > 0
    return [
        {families[at]: time[at] / 1e3 for at in np.argsort(-time, kind="stable") if seen[at]}
        for time, seen in zip(times, present, strict=True)
    ]


def range_list(case: Case) -> list[Range]:
    """A range holds what its process issued during it, whenever the GPU ran that."""
    events, ranges = case.execution.events, case.execution.profile.ranges
    if not case.execution.is_timeline or ranges.empty:
        return []
    issued, exclusive, kind, processes = events.issued_ns, events.exclusive_ns, events.type, events.process
    order = np.argsort(issued, kind="stable")[: np.count_nonzero(~np.isnan(issued))]
    starts, ends = bounds(ranges)
    busy_ns, launches = np.zeros((2, len(ranges)))
    for process in pd.unique(processes):
        own = order[processes[order] == process]
        spans = (ranges["process"].to_numpy() == process) & ~np.isnan(starts)
        low, high = np.searchsorted(issued[own], (starts[spans], ends[spans]))
        busy, kernels = (np.append(0, np.cumsum(values)) for values in (exclusive[own], kind[own] == KERNEL))
        busy_ns[spans], launches[spans] = busy[high] - busy[low], kernels[high] - kernels[low]
    names, holds_work = coded(ranges, "name"), busy_ns > 0
    calls, host_ns, launches, busy_ns = (
        sums(names.codes[holds_work], values[holds_work], len(names.categories))
        for values in (ranges["calls"].to_numpy(), ranges["duration_ns"].to_numpy(), launches, busy_ns)
    )
    return [
        Range(
            name=names.categories[code],
            count=calls[code],
            host_us=host_ns[code] / 1e3,
            launches=launches[code],
            gpu_us=busy_ns[code] / 1e3,
        )
        for code in np.argsort(-busy_ns, kind="stable")[: min(_RANGES, np.count_nonzero(busy_ns))].tolist()
    ]
