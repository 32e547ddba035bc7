"""The floor of a profile whose times come from ncu, and what no rule explains of the distance to it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from profadvisor.engine.hits import Hit
from profadvisor.engine.near_misses import near_misses
from profadvisor.engine.rulebook import Rule
from profadvisor.floors.attainable import LAUNCH_NS
from profadvisor.hardware.metrics import STALLS
from profadvisor.schema.floor import Unexplained
from profadvisor.scopes.case import Case
from profadvisor.scopes.kernel import KernelScope
from profadvisor.scopes.kernel.floor import (
    NEAR_FLOOR,
    at_limit,
    floor_leaves_out,
    floor_set_by,
    floor_us,
    highest_floor_us,
    over_all_launches,
)
from profadvisor.scopes.kernel.launch import short_kernel
from profadvisor.scopes.kernel.loads import RESOURCES, loads
from profadvisor.scopes.kernel.stalls import stall_share
from profadvisor.scopes.values import Floats, first, known
from profadvisor.support import wording

_SETTERS = RESOURCES | {"tensor": "the tensor cores", "launch": "the launch"}
_GAPS = {
    "arithmetic": "this capture does not count all of the arithmetic",
    "dram": "this capture does not count DRAM's bytes",
    "rereads": "the higher if all of DRAM's bytes are needed, though it seems to read some more than once",
    "writes": "stores that stay in L2 are missing from DRAM's count",
    "padding": "the higher if all of its products are needed, though most rows of a tile seem to be padding",
    "fp64": "the higher if its FP64 arithmetic is needed",
    "launches": "it is a sum over kernels that were not measured one by one",
}
_STALLS = {
    "barrier": "at barriers",
    "long_scoreboard": "waiting for global loads",
    "short_scoreboard": "waiting for shared memory or special functions",
    "wait": "waiting for the instruction before",
    "lg_throttle": "at the full queue of global accesses",
    "mio_throttle": "at the full queue of shared-memory accesses",
    "tex_throttle": "at the full texture queue",
    "math_pipe_throttle": "waiting for a busy arithmetic pipe",
    "drain": "waiting for their last stores",
    "no_instruction": "waiting for instructions to be fetched",
    "not_selected": "ready, while another warp issues",
    "membar": "at memory fences",
    "sleeping": "asleep",
    "branch_resolving": "waiting for a branch's target",
}
_MOSTLY = 0.8  # of the time: what holds for so much is said of the whole profile
_WORTH_EXPLAINING = 0.05  # of the kernel time
_WORTH_A_CLUE = 10  # % of the warps' time


@dataclass(frozen=True)
class ProfileFloor:
    floor_us: float | None = None
    at_limit: bool | None = None
    sentence: str = ""  # the time, the floor and what sets it


def of_profile(case: Case, hits: list[Hit]) -> ProfileFloor:
    """The sum of the kernels' floors, less what fusing them removes. A timeline's steps have a floor of their own."""
    k, total_us = case.kernel, case.execution.analysed_ns / 1e3
    if case.execution.is_timeline or not k.size or not total_us > 0:
        return ProfileFloor()
    own_us = np.nan_to_num(k.table.launch_ns / 1e3)
    if k.shares[known(floor_us(k))].sum() < _MOSTLY:
        return ProfileFloor(sentence=_why_unknown(k))
    least = _after_fusion(case, hits, first(floor_us(k), np.minimum(own_us, LAUNCH_NS / 1e3)))
    most = _after_fusion(case, hits, first(highest_floor_us(k), own_us))
    near = total_us <= NEAR_FLOOR * least
    doubted = near and k.shares[~at_limit(k).known].sum() > 1 - _MOSTLY
    undecided = doubted or (not near and total_us <= NEAR_FLOOR * most)
    fused = least < _total(k, floor_us(k)) / NEAR_FLOOR
    return ProfileFloor(
        floor_us=least,
        at_limit=None if undecided else near,
        sentence=_sentence(k, total_us, least, most, fused=fused),
    )


def _total(k: KernelScope, each_us: Floats) -> float:
    return float(np.nansum(each_us * k.table.launches))


def _after_fusion(case: Case, hits: list[Hit], each_us: Floats) -> float:
    """Bytes that pass between the kernels of a fusable run are no work, so its floor is at most its forecast."""
    total = _total(case.kernel, each_us)
    runs = {each.row: each for hit in hits if hit.scope is case.run for each in hit.members if each.gain.known}
    for row, member in runs.items():
        apart = each_us[case.execution.launches.kernel[case.runs.launches_in([row])]].sum()
        total -= max(0, apart - member.saving.subject_ns / 1e3 / member.gain.high)
    return total


def _sentence(k: KernelScope, total_us: float, least_us: float, most_us: float, *, fused: bool) -> str:
    floor = wording.duration(least_us)
    subject = "It takes" if k.table.launches.sum() == 1 else "Together the launches take"
    start = f"{subject} {wording.duration(total_us)}; the floor is"
    if most_us > NEAR_FLOOR * least_us:
        open_us = np.nan_to_num((highest_floor_us(k) - first(floor_us(k), 0)) * k.table.launches)
        gap = _GAPS.get(floor_leaves_out(k)[open_us.argmax()], "some kernels have no counters that set one")
        return f"{start} between {floor} and {wording.duration(most_us)} ({gap})."
    if fused:
        return f"{start} {floor}, once the kernels that can be fused are."
    by_resource = {name: _total(k, floor_us(k) * (floor_set_by(k) == name)) for name in _SETTERS}
    setter = max(by_resource, key=lambda name: by_resource[name])
    mostly = "" if by_resource[setter] > _MOSTLY * sum(by_resource.values()) else " mostly"
    return f"{start} {floor}, set{mostly} by {_SETTERS[setter]}."


def _why_unknown(k: KernelScope) -> str:
    if k.shares[k.communicates].sum() > 1 - _MOSTLY:
        return "Communication waits for links and for other GPUs, which ncu does not show: trace all ranks with nsys."
    if k.shares[known(k.values("dram_bytes"))].sum() >= _MOSTLY:
        return "The floor needs the GPU's bandwidth: name the GPU with --gpu."
    return "The floor is unknown: this capture does not count DRAM's bytes."


def unexplained(case: Case, hits: list[Hit], rules: Mapping[str, Rule]) -> dict[int, Unexplained]:
    """For each costly kernel that is away from its floor, and has no flaw that promises much."""
    k = case.kernel
    if not k.has_counters or not k.size:
        return {}
    best_gain = np.ones(k.size)
    for hit in hits:
        if hit.scope is k and hit.kind == "flaw":
            gains = np.nan_to_num([each.gain.expected for each in hit.members], nan=np.inf)
            best_gain[hit.rows] = np.maximum(best_gain[hit.rows], gains)
        elif hit.kind == "flaw":
            best_gain[list(hit.scope.replaced_kernels(hit.rows))] = np.inf
    left_us = k.counter("duration_ns") / 1e3 / best_gain
    away = (best_gain < NEAR_FLOOR) & (left_us > NEAR_FLOOR * highest_floor_us(k)) & known(floor_us(k))
    rows = np.flatnonzero(away & (k.shares >= _WORTH_EXPLAINING) & ~short_kernel(k).true)
    above_us = over_all_launches(k, left_us - highest_floor_us(k))
    return {row: _clues(k, row, float(above_us[row]), rules) for row in rows.tolist()}


def _largest(values: dict[str, float]) -> str | None:
    return max((name for name, value in values.items() if value > 0), key=lambda name: values[name], default=None)


def _clues(k: KernelScope, row: int, time_us: float, rules: Mapping[str, Rule]) -> Unexplained:
    with np.errstate(all="ignore"):
        stalls = {reason: float(stall_share(k, reason)[row]) for reason in STALLS}
    used = {name: float(values[row]) for name, values in loads(k).items()}
    resource, stall = _largest(used), _largest(stalls)
    sentences = [f"No rule explains {wording.duration(time_us)} above its floor."]
    if resource:
        sentences.append(f"The fullest resource is {RESOURCES[resource]}, at {wording.percent(used[resource])}.")
    if stall and stalls[stall] >= _WORTH_A_CLUE:
        sentences.append(f"Warps spend {wording.percent(stalls[stall])} of their time {_STALLS[stall]}.")
    return Unexplained(
        time_us=time_us,
        fullest_resource=resource,
        largest_stall=stall,
        near_misses=near_misses(rules, k, row),
        text=" ".join(sentences),
    )
