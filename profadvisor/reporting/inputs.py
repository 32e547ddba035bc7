"""Several files as one subject: which gives the launches and times, and which explain them by counters."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from profadvisor.errors import InputError
from profadvisor.execution import borrowed
from profadvisor.hardware.metrics import METRICS
from profadvisor.naming import names
from profadvisor.readers import TRACE
from profadvisor.readers.profile import BLOCK, GRID, Profile, table
from profadvisor.schema.notices import Notice
from profadvisor.scopes import source
from profadvisor.scopes.kernel.table import Kernels
from profadvisor.support.arrays import Array, coded, columns_at, first_rows, numbered, texts_at

_SHAPE = GRID + BLOCK
_NO_SHAPE = (0,) * len(_SHAPE)
_Launch = tuple[str, tuple[int, ...]]  # a name and a shape


def primary(profiles: list[Profile], notices: list[Notice]) -> Profile:
    """A timeline if there is one, else a summary from nsys, else the launches that ncu saw."""
    usable = [each for each in profiles if len(each.launches) or len(each.graphs)]
    if not usable and profiles[0].tool == "ncu":
        raise InputError(
            f"{profiles[0].source}: is ncu's source page, which has no counters for a kernel as a whole. Give it "
            "beside them; they are exported with: ncu --import REPORT.ncu-rep --page raw --csv"
        )
    if not usable:
        raise InputError(
            f"{profiles[0].source}: is an nsys stats report with no kernel in it. Add the kernel summary (nsys stats "
            f"--report cuda_gpu_kern_sum,cuda_api_sum), or analyse the SQLite export, which says more: {TRACE}"
        )
    traced = [each for each in usable if each.is_timeline] or [each for each in usable if each.tool != "ncu"]
    if sorted(each.tool for each in traced if each.is_timeline) == ["nsys", "torch"]:
        return _with_operators(*sorted(traced, key=lambda each: each.tool))
    if len(traced) > 1:
        raise InputError(
            f"{traced[1].source}: is a second timeline or summary, and its clock is not that of "
            f"{traced[0].source}. Analyse each on its own."
        )
    if not traced:
        return _all_kernels(usable, notices)
    chosen = traced[0]
    for other in profiles:
        if not chosen.is_timeline and other.tool == "nsys":  # nsys stats writes each report to a file of its own
            chosen = replace(
                chosen,
                **{name: getattr(other, name) for name in ("api_calls", "copies") if getattr(chosen, name).empty},
            )
    return chosen


def _with_operators(timeline: Profile, trace: Profile) -> Profile:
    if joined := borrowed.with_operators(timeline, trace):
        return joined
    raise InputError(
        f"{trace.source}: is a second timeline, and has no operators for the steps of {timeline.source}: that needs "
        "the same kernels at the same sizes, outside a CUDA graph. Analyse each on its own."
    )


def _all_kernels(profiles: list[Profile], notices: list[Notice]) -> Profile:
    if len(profiles) == 1:
        return profiles[0]
    seen: set[tuple[object, ...]] = set()
    parts = []
    for place, profile in enumerate(profiles):
        keys = list(profile.launches[["name", *_SHAPE]].itertuples(index=False, name=None))
        parts.append(profile.launches[[key not in seen for key in keys]].assign(process=place))
        if len(parts[-1]) < len(keys):
            notices.append(
                Notice(
                    file=profile.source,
                    text="repeats kernels of an earlier file, so for those it only fills in missing counters.",
                )
            )
        seen.update(keys)
    launches = pd.concat([part.astype({"name": str}) for part in parts if len(part)], ignore_index=True)
    return replace(
        profiles[0],
        launches=table("launches", launches),
        counters=None,
        in_order=all(each.in_order for each in profiles),
    )


def only(profile: Profile, rows: Array, pattern: str) -> Profile:
    """Those of the launches at `rows` whose name matches, as a plain list: what happened between them is no longer
    known.
    """
    among = profile.launches.index.isin(rows)
    keep = among & profile.launches["name"].isin(
        source.matching(list(profile.launches["name"][among].unique()), pattern, profile)
    )
    launches = profile.launches[keep].astype({"name": str}).assign(start_ns=np.nan)
    return Profile(profile.source, profile.format, profile.tool, table("launches", launches), in_order=False)


def counters_for(kernels: Kernels, profiles: list[Profile], main: Profile, notices: list[Notice]) -> dict[str, Array]:
    """Each counter for each row of `kernels`, from the first file that has it for that kernel and launch shape."""
    found: dict[str, Array] = {}
    for profile in profiles:
        if profile.counters is None:
            continue
        groups, means = _means(profile.launches, profile.counters)
        places = _match(kernels, groups, exact=profile.tool == main.tool)
        if main.tool != "ncu" and (places < 0).all():
            notices.append(
                Notice(
                    file=profile.source,
                    text=f"none of its kernels is in {main.source} with the same launch shape, so its "
                    "counters are not used.",
                )
            )
        matched = np.where(places >= 0, means[:, places], np.nan)
        for name, own in zip(profile.counters.columns.tolist(), matched, strict=True):
            found[name] = np.where(np.isnan(found[name]), own, found[name]) if name in found else own
    return found


def _means(launches: pd.DataFrame, counters: pd.DataFrame) -> tuple[list[_Launch], Array]:
    """Each name and shape, and a row of their means for each counter.

    Counts are averaged over launches; rates and shares over time.
    """
    group = numbered(coded(launches, "name").codes, *(launches[name].to_numpy() for name in _SHAPE))
    leads = first_rows(group)
    calls, time = launches["calls"].to_numpy(), launches["duration_ns"].to_numpy()
    time = np.where(time > 0, time, calls)
    values = counters.to_numpy().T
    is_count = np.array([METRICS[name].extensive for name in counters.columns.tolist()], dtype=bool)
    counted = np.isfinite(values)
    weights = np.where(is_count[:, None], calls, time) * counted
    cells = (len(leads) * np.arange(len(values))[:, None] + group).ravel()  # one for each counter and group
    weighted = np.where(counted, values, 0) * weights
    with np.errstate(invalid="ignore"):
        means = np.bincount(cells, weighted.ravel()) / np.bincount(cells, weights.ravel())
    return _names_and_shapes(launches, leads), means.reshape(len(values), len(leads))


def _names_and_shapes(launches: pd.DataFrame, rows: Array) -> list[_Launch]:
    shapes = columns_at(launches, rows, _SHAPE).tolist()
    return list(zip(texts_at(launches, rows, "name"), map(tuple, shapes), strict=True))


def _match(kernels: Kernels, theirs: list[_Launch], exact: bool) -> Array:
    """By name as spelled, then by what the tools' spellings share, then by the function if that leaves no doubt."""
    ours = list(zip(kernels.name, map(tuple, np.hstack((kernels.grid, kernels.block)).tolist()), strict=True))
    places = np.full(len(ours), -1)
    for spell in (str,) if exact else (str, names.key, names.function):
        spelled = {name: spell(name) for name in {name for name, _ in ours + theirs}}
        taken = set(places.tolist()) if spell is names.function else set()
        rivals = Counter((spelled[name], shape) for name, shape in ours if spell is names.function)
        by_name, by_shape = defaultdict(list), defaultdict(list)
        for place, (name, shape) in enumerate(theirs):
            if place not in taken:
                by_name[spelled[name]].append(place)
                by_shape[spelled[name], shape].append(place)
        for row in np.flatnonzero(places < 0).tolist():
            name, shape = spelled[ours[row][0]], ours[row][1]
            fitting = by_shape[name, shape] or (by_shape[name, _NO_SHAPE] if any(shape) else by_name[name])
            if len(fitting) == 1 and rivals[name, shape] < 2:
                places[row] = fitting[0]
    return places
