"""A step's time by block and role, beside its floor."""

from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from profadvisor.execution.roles import Role, Stage
from profadvisor.execution.table import GRAPH, Execution
from profadvisor.floors.sites import name_of
from profadvisor.schema.breakdown import PartKernel, StepPart
from profadvisor.scopes.case import Case
from profadvisor.support.arrays import numbered, sums
from profadvisor.support.table import Floats, Ints

_KERNELS = 8
_MOST = 0.55  # of a part's time; two modules that share it evenly stay under this
_LAYERS_DIFFER = 1.25  # the longest layer over the shortest; equal layers differ by less than this
_FLOOR_COVERS = 0.5  # of a part's matrix time: with a floor for less, the part has none
_SLIVER = 0.02  # of all its time: nor does one tiny product, such as that of the rotary angles, give it one


def parts(case: Case, phase: int) -> list[StepPart]:
    """The longest first."""
    execution, sites = case.execution, case.work.sites
    own, steps = sites.phase == phase, int(execution.phases.steps[phase])
    by_layer = _by_layer(execution, phase)
    found = [
        _part(case, Role(role), np.flatnonzero(own & (sites.role == role)), steps, by_layer[role])
        for role in np.unique(sites.role[own]).tolist()
    ]
    found += _without_kernels(execution, phase)
    return sorted(found, key=lambda part: -(part.time_us or 0))


def names(case: Case, phase: int) -> dict[Role, str]:
    """The name of each part."""
    sites = case.work.sites
    own = sites.phase == phase
    roles = map(Role, np.unique(sites.role[own]).tolist())
    return {role: name_of(sites, role, np.flatnonzero(own & (sites.role == role))) for role in roles}


def _part(case: Case, role: Role, rows: Ints, steps: int, by_layer: Floats) -> StepPart:
    sites, execution = case.work.sites, case.execution
    time, floor = sites.time_ns[rows], case.work.of_sites.floor_ns[rows]
    needed_ns = max(_FLOOR_COVERS * time[sites.multiplies[rows]].sum(), _SLIVER * time.sum())
    has_floor = time[~np.isnan(floor)].sum() > needed_ns
    regimes, bases = case.limits.regime[rows], case.limits.basis[rows]
    regime = max(sorted(set(regimes)), key=lambda name: time[regimes == name].sum())
    lead = np.argmax(np.where(regimes == regime, time, -1))
    module, line = _origin(case, rows)
    stages = np.bincount(sites.stage[rows], time, len(Stage))
    differs = len(by_layer) > 1 and by_layer.max() > _LAYERS_DIFFER * by_layer.min()
    return StepPart(
        block=role.block,
        role=role.key,
        name=name_of(sites, role, rows),
        time_us=time.sum() / steps / 1e3,
        floor_us=np.nansum(floor) / steps / 1e3 if has_floor else None,
        launches=sites.launches[rows].sum() / steps,
        regime=regime,
        basis=None if regime == "unknown" else bases[lead],
        module=module,
        line=line,
        stage_us=stage_us(stages / steps) if execution.phases.kind[sites.phase[rows[0]]] == "training" else {},
        layer_us=(by_layer / steps / 1e3).round(1).tolist() if differs else None,
        kernels=_kernels(case, rows, steps),
    )


def stage_us(times_ns: Floats) -> dict[str, float | None]:
    return {stage.name.lower(): times_ns[stage] / 1e3 for stage in Stage if times_ns[stage]}


def _kernels(case: Case, rows: Ints, steps: int) -> list[PartKernel]:
    sites, execution = case.work.sites, case.execution
    short_names, place = case.kernel.table.short_name[sites.kernel[rows]], execution.launches.place
    found = []
    for name in dict.fromkeys(short_names):
        own = rows[short_names == name]
        launch = sites.first[own[sites.time_ns[own].argmax()]]
        operator = place.operator[launch]
        kernel = PartKernel(
            name=name,
            time_us=sites.time_ns[own].sum() / steps / 1e3,
            launches=sites.launches[own].sum() / steps,
            operator=str(execution.profile.operators["name"].iat[operator]) if operator >= 0 else None,
            line=_line(execution, place.line[launch]),
        )
        found.append(kernel)
    return sorted(found, key=lambda kernel: -(kernel.time_us or 0))[:_KERNELS]


def _origin(case: Case, rows: Ints) -> tuple[str | None, str | None]:
    """The class of module and the line that launch most of these sites' work. Several classes may share it evenly."""
    execution, frames = case.execution, case.execution.profile.frames
    if frames.empty:
        return None, None
    own = execution.launches[np.isin(case.work.site_of_launch, rows)]
    module, share = _costliest(frames[["module"]], own.place.module, own.duration_ns)
    line, _ = _costliest(frames[["file", "line"]], own.place.line, own.duration_ns)
    return str(frames["module"].iat[module]) if module >= 0 and share > _MOST else None, _line(execution, line)


def _costliest(frames: pd.DataFrame, frame: Ints, time_ns: Floats) -> tuple[int, float]:
    """Of the launches' frames, one of those that are alike and have the most time, and their share of it."""
    known = frame >= 0
    group = numbered(known, *(known * pd.factorize(column.iloc[frame])[0] for _, column in frames.items()))
    times = sums(group, time_ns, int(group.max()) + 1)
    return int(frame[np.argmax(group == times.argmax())]), times.max() / (times.sum() or 1)


def _line(execution: Execution, frame: int) -> str | None:
    """Without the folders of the profiled machine."""
    if frame < 0:
        return None
    file, line, function = (execution.profile.frames[name].iat[frame] for name in ("file", "line", "function"))
    name = PurePosixPath(str(file).replace("\\", "/")).name
    return f"{name}:{line!s} {function!s}"


def _by_layer(execution: Execution, phase: int) -> Floats:
    """The time of each role in each layer."""
    launches, layers = execution.launches, max(0, int(execution.phases.layers[phase]))
    own = (launches.phase == phase) & (launches.place.layer >= 0) & (launches.place.layer < layers)
    cells = launches.place.role[own].astype(np.intp) * layers + launches.place.layer[own]
    return sums(cells, launches.exclusive_ns[own], len(Role) * layers).reshape(len(Role), layers)


def _without_kernels(execution: Execution, phase: int) -> list[StepPart]:
    events, steps = execution.events, execution.phases.steps[phase]
    copies = execution.phases.copy_ns[phase]
    graphs = execution.sum_by_phase(events.exclusive_ns, events.type == GRAPH)[phase]
    common = {"block": "other", "floor_us": None, "launches": 0, "module": None, "line": None}
    found: list[tuple[float, dict[str, object]]] = [
        (copies, {"role": "copies", "name": "copies and memsets", "regime": "memory", "basis": "inferred"}),
        (graphs, {"role": "graphs", "name": "CUDA graphs traced whole", "regime": "unknown", "basis": None}),
    ]
    return [StepPart.model_validate({**common, **own, "time_us": time / steps / 1e3}) for time, own in found if time]
