"""The summary of a profile from ncu: its regime, its floor and what can be gained. Timelines have step_verdict.py."""

import math

import numpy as np

from profadvisor.engine import explain
from profadvisor.planning.plan import Plan
from profadvisor.reporting import regimes
from profadvisor.reporting.floor import ProfileFloor
from profadvisor.schema.findings import Finding, NotEvaluated
from profadvisor.schema.report import Summary
from profadvisor.scopes.case import Case
from profadvisor.scopes.kernel import KernelScope
from profadvisor.scopes.kernel.floor import NEAR_FLOOR
from profadvisor.scopes.kernel.launch import sm_active
from profadvisor.scopes.kernel.limiter import BUSY, IDLE_SMS_BELOW, limiter
from profadvisor.scopes.kernel.loads import (
    RESOURCES,
    loads,
    modelled_compute_load,
    modelled_dram_load,
    peak_load,
    shared_load,
)
from profadvisor.support import wording

# The signal that shows each limiter which is a wait and not a resource.
_WAITS = {
    "launch": "duration_us",
    "atomics": "hot_atomic_unit",
    "barrier": "barrier_stalls",
    "latency": "memory_stalls",
    "dependencies": "execution_stalls",
}
_WASTE = ("uncoalesced-global", "bank-conflicts", "branch-divergence", "fp64-math")
_WORTH_SAYING = 1.05
_NEARLY_ALL = 0.9  # of the time
_LARGE_PART = 0.2


def summarise(
    case: Case, findings: list[Finding], missing: list[NotEvaluated], floor: ProfileFloor, plan: Plan
) -> Summary:
    k, timed = case.kernel, case.execution.analysed_ns > 0
    times = regimes.times(case, range(len(case.execution.phases)))
    by_regime, main = regimes.by_regime(times), regimes.main(times)
    share = by_regime[main.regime] / (sum(by_regime.values()) or 1)
    if floor.at_limit:
        outlook = _at_limit(case, findings, missing, floor, plan)
    else:
        outlook = _reach(findings, plan) or _outlook(case, findings, floor, main)
    return Summary(
        regime=main.regime,
        limiter=main.limiter or None,
        verdict=" ".join(filter(None, (_state(case, main, share), floor.sentence, outlook))),
        launches=int(k.table.launches.sum()),
        kernel_time_us=np.nansum(k.table.total_ns) / 1e3 if np.isfinite(k.table.total_ns).any() else None,
        analysed_us=case.execution.analysed_ns / 1e3 or None,
        regime_us={name: time / 1e3 if timed else None for name, time in by_regime.items()},
        floor_us=floor.floor_us,
        at_limit=floor.at_limit,
    )


def _state(case: Case, main: regimes.Limit, share: float) -> str:
    k, limits = case.kernel, case.kernel_limits
    if main.regime == "unknown" and k.size and (busiest := peak_load(k)[k.shares.argmax()]) >= 0:
        where = "" if k.size == 1 else f" in {k.table.short_name[k.shares.argmax()]}"
        return f"No resource is above {wording.percent(math.ceil(busiest))}{where}, and no one wait stands out."
    if main.regime == "unknown":
        return "Regime unknown: these counters do not show what the kernels wait for."
    title = f"{main.regime.capitalize()}-bound"
    row = int(np.argmax(np.where((limits.regime == main.regime) & (limits.limiter == main.limiter), k.shares + 1, 0)))
    if k.shares[row] > _NEARLY_ALL and share > _NEARLY_ALL:
        slack = ", though nothing is full" if limiter(k)[row] in RESOURCES and peak_load(k)[row] < BUSY else ""
        return f"{title}{slack}: {_cause(k, row)}."
    part = f"{wording.percent(100 * share)} of the {_base(case)}"
    return f"{title} for {part}. In {k.table.short_name[row]}, {_cause(k, row)}."


def _base(case: Case) -> str:
    if case.execution.analysed_ns:
        return "time"
    return "cycles" if np.nansum(case.kernel.counter("sm_active_cycles")) > 0 else "launches"


def _cause(k: KernelScope, row: int) -> str:
    held_by = limiter(k)[row]
    if np.isnan(peak_load(k)[row]) or not held_by:
        if held_by == "arithmetic" and modelled_compute_load(k)[row] >= 0:
            return explain.clause(k, "modelled_compute_load", row)
        if held_by == "dram" and modelled_dram_load(k)[row] >= 0:
            return explain.clause(k, "modelled_dram_load", row)
        return "that is inferred from its name or its shape, since the counters do not show it"
    if held_by not in RESOURCES:
        signal = _WAITS.get(held_by) or ("sm_active" if sm_active(k)[row] < IDLE_SMS_BELOW else "grid_fill")
        busiest = wording.percent(math.ceil(peak_load(k)[row]))
        is_all = held_by == "launch" and k.table.launches.sum() == 1  # then the next sentence gives its time
        wait = "the kernel is very short" if is_all else explain.clause(k, signal, row)
        return f"{wait}, and no bandwidth or pipe is above {busiest}"
    each = {name: values[row] for name, values in loads(k).items()} | {"shared": shared_load(k)[row]}
    each["l1"] = np.fmax(np.fmax(each["l1"], each["lsu"]), each["caches"] if math.isnan(each["l1"]) else math.nan)
    text = f"{RESOURCES[held_by]} is at {wording.percent(each[held_by])}"
    other = "issue" if held_by == "dram" else "dram"
    return text + (f" while {RESOURCES[other]} is at {wording.percent(each[other])}" if each[other] >= 0 else "")


def _with_lower_precision(findings: list[Finding], plan: Plan) -> str:
    """The gain of a flaw whose fix changes the precision, and so is no part of the plan."""
    flaws = {each.rule for each in findings if each.kind == "flaw"}
    return next((wording.factor(line.speedup) for line in plan.beyond if line.rule in flaws), "")


def _reach(findings: list[Finding], plan: Plan) -> str:
    lower = _with_lower_precision(findings, plan)
    if not plan.steps or plan.steps[-1].speedup < _WORTH_SAYING:
        return f"About {lower} is within reach with a lower precision." if lower else ""
    fixes = "" if len(plan.steps) == 1 else f" from {len(plan.steps)} fixes together"
    reach = f"About {wording.factor(plan.steps[-1].speedup)} is within reach{fixes}"
    return f"{reach}, and {lower} with a lower precision." if lower else f"{reach}."


def _at_limit(case: Case, findings: list[Finding], missing: list[NotEvaluated], floor: ProfileFloor, plan: Plan) -> str:
    if reach := _reach(findings, plan):
        return f"That is at the limit of this work in this precision. {reach}"
    if any(each.rule in _WASTE for each in missing):
        return "That is at the limit, but these counters cannot show whether some of the work is waste."
    distance = case.execution.analysed_ns / 1e3 / (floor.floor_us or math.inf)
    left = f", with at most {wording.factor(distance)} left" if distance >= _WORTH_SAYING else ""
    if case.kernel.size > 1:
        return f"These kernels are at the limit{left}: beyond that, only fusing them or doing less work will help."
    return f"That is at the limit{left}: {'beyond that, ' if left else ''}only doing less work will help."


def _outlook(case: Case, findings: list[Finding], floor: ProfileFloor, main: regimes.Limit) -> str:
    k, total_ns = case.kernel, case.execution.analysed_ns
    flaws = [each for each in findings if each.kind == "flaw"]
    if gain := _first_gain(findings):
        return f"About {gain} is within reach{'' if len(flaws) == 1 else ' from the first fix'}."
    if not total_ns and any(each.local_speedup and not each.speedup for each in flaws):
        return "Without durations, each forecast is for its own kernel."
    if any(not each.speedup and (each.time_us or 0) * 1e3 >= _LARGE_PART * total_ns for each in flaws):
        return "The profile shows a flaw, but not what fixing it gains."
    if k.size and (limiter(k) == "launch").all():
        return "A kernel this short gains only from fusing it or from a CUDA graph."
    if floor.at_limit is None and (floor.floor_us or 0) * NEAR_FLOOR >= total_ns / 1e3 > 0:
        return "It is near that floor, but these counters cannot show whether some of the work is waste."
    if floor.at_limit is False:
        return "No rule explains the distance."
    if main.regime == "unknown":
        return ""
    return "No rule finds a flaw, and this capture cannot tell how much is left to gain."


def _first_gain(findings: list[Finding]) -> str:
    speedup = next((each.speedup for each in findings if each.kind == "flaw"), None)
    return wording.factor(speedup.expected) if speedup and speedup.expected >= _WORTH_SAYING else ""
