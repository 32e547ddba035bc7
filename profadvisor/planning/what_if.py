"""The step on another GPU, with another batch or length, or in another precision."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from profadvisor.execution.roles import Role
from profadvisor.floors import attainable, setting, textbook, work
from profadvisor.floors.sites import precision_of
from profadvisor.floors.textbook import Sequences, Setting
from profadvisor.floors.work import Least, StepWork
from profadvisor.hardware.gpus import Gpu
from profadvisor.planning import rescale
from profadvisor.planning.changes import Changes
from profadvisor.planning.order import step_ns
from profadvisor.planning.rescale import WEIGHT_ROLES, Times
from profadvisor.schema.plan import WhatIf
from profadvisor.schema.steps import Regime
from profadvisor.scopes.case import Case
from profadvisor.scopes.gain import Estimate
from profadvisor.support import wording

# The factor by which the GPU's time may be off for each kind of change. docs/forecast.md has the errors behind them.
_DOUBTS = {"gpu": 1.07, "architecture": 1.4, "size": 1.2, "precision": 1.2}
_OTHER_HOST = 1.25  # another GPU comes in another machine, whose host may be this much faster or slower
_HOST_BOUND = 0.25  # of the step is idle
_GIB = 2**30
_USABLE = 0.92  # of a GPU's memory; the rest goes to the context and the activations
_TRAINING_BYTES = 16  # for a parameter: it and its gradient, and Adam's two moments


@dataclass
class _Answer:
    """A what-if while it is being worked out."""

    times: Times
    gpu: Gpu
    setting: Setting | None = None
    floor_ns: float = math.nan
    loop_growth: float = 1  # of the rounds in a loop over experts
    doubts: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def answer(case: Case, changes: Changes) -> WhatIf:
    step = case.work.of_phases.get(case.execution.main_phase)
    if needs := _needs(case, changes, step):
        return WhatIf(changes=changes.written, notes=[needs])
    now = rescale.now(case)
    found = _Answer(now, changes.gpu or case.gpu)
    if step and step.setting:
        _with_model(case, changes, step, step.setting, found)
    else:
        _without_model(case, changes, found)
    if changes.weights:
        found.times = rescale.with_quantising(found.times, case.work.sites, _multiplied_in(changes.weights, found.gpu))
    if changes.weights or changes.kv:
        found.doubts.append(_DOUBTS["precision"])
        found.notes.append("A narrower format changes the results, and needs kernels that read it as it is stored.")
    if changes.gpu:
        _on_gpu(case, changes, changes.gpu, found)
    return _played(case, changes, now, found)


def _needs(case: Case, changes: Changes, step: StepWork | None) -> str | None:
    """What the answer lacks, as a sentence."""
    execution, sizes = case.execution, step.setting if step else None
    if not execution.analysed_ns > 0:
        return "The profile has no times to start from."
    if len(execution.profile.graphs):
        return "The kernels inside the CUDA graphs are hidden. Trace with --cuda-graph-trace=node."
    if (changes.gpu or case.work.given.model) and math.isnan(case.gpu.dram_gbps):
        return "The profile does not say which GPU it is from. Name that one with --gpu."
    if changes.batch or changes.seq:
        if not execution.phases.kind[execution.main_phase]:
            return "Another batch or length needs a timeline with whole steps of a transformer, and none was found."
        if (model := case.work.given.model) and model.not_modelled:
            return f"Another batch or length cannot be worked out for a model with {model.not_modelled}."
        batch = setting.batch_of(execution, execution.main_phase, case.work.given)
        if not sizes or not batch or not all(each.keys for each in batch):
            return "Another batch or length needs the present ones: add --model config.json --batch B --seq S."
        if len(batch) > 1:
            return (
                "These steps mix prompts and decode, so no one batch or length describes them. Choose one with --range."
            )
    if changes.weights and not np.isin(case.work.sites.role[case.work.sites.multiplies], WEIGHT_ROLES).any():
        return "No GEMM was found whose weights could change."
    return None


def _multiplied_in(weights: str, gpu: Gpu) -> str:
    """Weights that the tensor cores cannot take as they are get widened to 16 bits."""
    return weights if weights in gpu.features else "fp16"


def _with_model(case: Case, changes: Changes, step: StepWork, before: Setting, found: _Answer) -> None:
    execution, sites, model = case.execution, case.work.sites, case.work.given.model
    assert model is not None  # a setting comes from one
    decodes = execution.phases.kind[execution.main_phase] == "decode"
    batch = tuple(
        Sequences(
            changes.batch or each.count,
            each.queries if decodes else changes.seq or each.queries,
            changes.seq or each.keys,
        )
        for each in before.batch
    )
    after = replace(
        before, batch=batch, weight_dtype=changes.weights or before.weight_dtype, kv_dtype=changes.kv or before.kv_dtype
    )
    if before.head_rows:
        after = replace(after, head_rows=after.tokens if before.head_rows == before.tokens else after.sequences)
    ran = work.precisions_in(sites, execution.main_phase)
    then = ran | (dict.fromkeys(WEIGHT_ROLES, _multiplied_in(changes.weights, found.gpu)) if changes.weights else {})
    trains = execution.phases.kind[execution.main_phase] == "training"
    # A GPU that lacks the new format has no rate for it, so the work is compared on one that has.
    judge = case.gpu if all(each in case.gpu.features for each in set(then.values()) - set(ran.values())) else found.gpu
    old, new = work.by_role(model, before, judge, ran, trains), work.by_role(model, after, judge, then, trains)
    found.times, scaled = rescale.by_least_work(found.times, sites, old, new)
    found.times = rescale.by_sizes(found.times, sites, ~scaled, before, after, case.gpu.sms)
    found.setting, found.floor_ns = (
        after,
        sum(work.by_role(model, after, found.gpu, then, trains).values(), Least()).floor_ns,
    )
    if changes.batch or changes.seq:
        found.doubts.append(_DOUBTS["size"])
        if len(case.runs.launches_of("expert-loop")):
            found.loop_growth = textbook.experts_hit(model, after) / textbook.experts_hit(model, before)
            found.notes.append("The loop over experts is taken to go once over each that even routing would hit.")
    if not all(each.keys for each in batch):
        found.notes.append("The KV cache is left out. Add --seq S to count it.")


def _without_model(case: Case, changes: Changes, found: _Answer) -> None:
    for precision, roles in ((changes.weights, WEIGHT_ROLES), (changes.kv, (Role.SCORES,))):
        if precision:
            found.times = rescale.by_precision_alone(found.times, case.work.sites, case.gpu, roles, precision)
    if case.execution.phases.layers[case.execution.main_phase] > 0:
        found.notes.append("With --model, the answer would rest on the model's bytes, and say whether it fits.")


def _on_gpu(case: Case, changes: Changes, gpu: Gpu, found: _Answer) -> None:
    sites = case.work.sites
    precisions = [precision_of(kind) or "bf16" for kind in sites.kind]
    if changes.weights:
        narrow = _multiplied_in(changes.weights, gpu)
        precisions = [narrow if role in WEIGHT_ROLES else own for role, own in zip(sites.role, precisions, strict=True)]
    found.times = rescale.on_gpu(found.times, sites, case.gpu, gpu, precisions)
    same = gpu.cc == case.gpu.cc
    found.doubts.append(_DOUBTS["gpu" if same else "architecture"])
    if not same:
        found.notes.append(f"On the {gpu.name} the libraries would choose other kernels, so the range is wide.")
    if (sites.role == Role.COLLECTIVE).any():
        found.notes.append("Communication is taken to last as long as now.")


def _played(case: Case, changes: Changes, now: Times, found: _Answer) -> WhatIf:
    step = _step_ns(case, changes, now, found)
    if not step.known:
        return WhatIf(changes=changes.written, notes=["A peak that this needs is not known for the GPU."])
    regime, limited_by, idle_ns = _limit(case, now, found.times, step.expected)
    if idle_ns > _HOST_BOUND * step.expected:
        note = "The host sets the pace, so faster kernels shorten the step little. Make the plan's fixes first."
        found.notes.insert(0, note)
    figures = {
        "changes": changes.written,
        "step_us": step.expected / 1e3,
        "low_us": step.low / 1e3,
        "high_us": step.high / 1e3,
        "speedup": round(step_ns(case, case.script) / step.expected, 3),
        "floor_us": found.floor_ns / 1e3,
        "regime": regime,
        "limited_by": limited_by,
    }
    if batch := found.setting.batch if found.setting and (changes.batch or changes.seq) else _batch_now(case):
        figures["tokens_per_second"] = 1e9 * sum(each.count * each.queries for each in batch) / step.expected
    return WhatIf.model_validate(figures | _memory(case, found) | {"notes": found.notes})


def _step_ns(case: Case, changes: Changes, now: Times, found: _Answer) -> Estimate:
    """The step, played with each site's new time."""
    script = case.script
    by_site = np.divide(found.times.time_ns, now.time_ns, out=np.ones(len(now)), where=now.time_ns > 0)
    gpu_ns = script.gpu_ns * np.append(by_site, 1)[script.of_launches(case.work.site_of_launch)]
    in_loop = np.isin(script.launch, case.runs.launches_of("expert-loop")["launch"])
    # A copy goes with the launch before it. In such a loop, copies read the routing back.
    in_loop = in_loop[np.maximum.accumulate(np.where(script.launch >= 0, np.arange(len(script)), 0))]
    script = script.with_launches_scaled(np.where(in_loop, found.loop_growth, 1))
    doubt, host_doubt = math.exp(math.hypot(*map(math.log, found.doubts))), _OTHER_HOST if changes.gpu else 1

    def played(power: int) -> float:
        edited = replace(script, gpu_ns=gpu_ns * doubt**power).with_host_scaled(host_doubt**power)
        return float(np.fmax(found.floor_ns, step_ns(case, edited)))

    return Estimate(played(-1), played(0), played(1))


def _limit(case: Case, now: Times, then: Times, length_ns: float) -> tuple[Regime, str, float]:
    """The new step's regime, its longest part, and its idle time."""
    execution, sites, main = case.execution, case.work.sites, case.execution.main_phase
    steps = execution.phases.steps[main] if execution.is_timeline else 1
    busy = then.time_ns * sites.launches * (sites.phase == main) / steps
    computes = then.limiter == "arithmetic"
    # A launch that was too short to fill the GPU streams once its tensor has grown.
    streams = ~computes & ((then.limiter == "dram") | (then.time_ns > 2 * attainable.LAUNCH_NS + now.time_ns))
    unknown = (case.limits.regime == "unknown") & ~streams & ~computes
    by_regime: dict[Regime, float] = {
        "memory": busy[streams].sum(),
        "compute": busy[computes].sum(),
        "unknown": busy[unknown].sum(),
    }
    by_regime["overhead"] = length_ns - sum(by_regime.values())
    by_role, idle_ns = np.bincount(sites.role, busy, len(Role)), length_ns - busy.sum()
    longest = "the host" if idle_ns > max(by_role.max(), _HOST_BOUND * length_ns) else Role(int(by_role.argmax())).words
    return max(by_regime, key=lambda name: by_regime[name]), longest, idle_ns


def _batch_now(case: Case) -> tuple[Sequences, ...]:
    execution, main = case.execution, case.execution.main_phase
    return setting.batch_of(execution, main, case.work.given) if execution.phases.kind[main] else ()


def _memory(case: Case, found: _Answer) -> dict[str, object]:
    model, gpu = case.work.given.model, found.gpu
    if not model or not found.setting:
        return {}
    parameters, weights = textbook.weights(model, found.setting)
    trains = case.execution.phases.kind[case.execution.main_phase] == "training"
    needed = (_TRAINING_BYTES * parameters if trains else weights + textbook.cache_bytes(model, found.setting)) / _GIB
    fits = None if math.isnan(gpu.memory_gb) else needed <= _USABLE * gpu.memory_gb
    if fits is False:
        what = "Weights, gradients and Adam's state, unless sharded," if trains else "Weights and cache"
        sizes = f"{wording.number(needed)} GB, and the {gpu.name} has {wording.number(gpu.memory_gb)} GB"
        found.notes.insert(0, f"It would not fit. {what} take {sizes}, of which activations need some.")
    # In training the activations decide, and they depend on recomputation, which no profile shows.
    return {"memory_gb": needed, "fits": None if trains and fits else fits}
