"""The report's sections on attention and MoE."""

import math

import numpy as np
import pandas as pd

from profadvisor.execution.patterns.moe import ROLES
from profadvisor.execution.table import inference_phase
from profadvisor.hardware import priors
from profadvisor.hardware.catalogue import BestKernel
from profadvisor.schema.report import Attention, Moe, MoePart
from profadvisor.scopes.case import Case
from profadvisor.scopes.kernel.arithmetic import (
    tensor_flops,
)
from profadvisor.scopes.kernel.floor import floor_us
from profadvisor.scopes.kernel.launch import attention_phase, duration_us
from profadvisor.scopes.kernel.loads import (
    dram_load,
    modelled_compute_load,
    modelled_dram_load,
)
from profadvisor.scopes.kernel.matrix import streams_kv_cache, tensor_precision
from profadvisor.scopes.values import first
from profadvisor.support.arrays import extended, narrow, picked

_LONG_ENOUGH_US = 30  # the best rates come from large problems, which a shorter call is not
_UNFUSED = "unfused (GEMM, softmax, GEMM)"
_OWN = {"cuda": "a CUDA kernel", "triton": "a Triton kernel", "library": "a library kernel"}


def _busy_ns(case: Case, phase: int) -> float:
    phases = case.execution.phases
    return float(phases.busy_ns[phases.name == phase].sum()) or math.nan


def _launch_frame(case: Case) -> pd.DataFrame:
    """With the name of each launch's phase, since these sections are summed over devices."""
    launches = case.execution.launches
    columns = launches.frame(slice(None), "kernel", "calls", "duration_ns", "exclusive_ns")
    return extended(columns, phase=case.execution.phases.name[launches.phase])


def attention_list(case: Case) -> list[Attention]:
    k, execution = case.kernel, case.execution
    if not k.size:
        return []
    libraries = [kind.library for kind in k.table.kind]
    own = np.array(
        [
            library if library not in (None, "Triton") else _OWN[stack]
            for library, stack in zip(libraries, k.table.stack, strict=True)
        ],
        dtype=object,
    )
    launches = execution.launches
    kernel = launches.kernel
    named = np.where((k.table.family == "attention") & (attention_phase(k) != "cache-write"), own, "")
    implementations, codes = np.unique(np.append(named, _UNFUSED), return_inverse=True)
    implementation = narrow(codes)[kernel]
    opens = launches.calls * (attention_phase(k) != "merge")[kernel]
    unfused = case.runs.launches_of("attention")
    if unfused.empty and (named == "").all():
        return []
    implementation[unfused["launch"]] = codes[-1]
    opens[unfused["launch"]] = ~unfused["occurrence"].duplicated()
    keys = ["phase", "implementation", "backward"]
    chosen = picked(
        extended(
            _launch_frame(case),
            implementation=implementation,
            opens=opens,
            backward=(attention_phase(k) == "backward")[kernel],
        ),
        launches.steady & (implementations != "")[implementation],
        *("kernel", "duration_ns", "exclusive_ns", "opens", *keys),
    )
    found = [
        _attention(case, group, implementations[group["implementation"].iat[0]]) for _, group in chosen.groupby(keys)
    ]
    return sorted(found, key=lambda each: -(each.time_us or 0))


def _best_attention(case: Case, streams_kv_cache: bool) -> BestKernel | None:
    if streams_kv_cache:
        prior = "best_decode_share_of_dram"
        return BestKernel(share_of_peak=priors.value(prior), source=priors.source(prior))
    return case.gpu.chip.best_attention if case.gpu.chip else None


def _times_its_floor(case: Case, kernel: int, phase: int) -> float:
    """A kernel's time over its floor, from its shapes or else its counters; NaN if it has no floor."""
    k, sites, floor_ns = case.kernel, case.work.sites, case.work.of_sites.floor_ns
    own = (sites.kernel == kernel) & (case.execution.phases.name[sites.phase] == phase) & (floor_ns > 0)
    if own.any():
        return float(sites.time_ns[own].sum() / floor_ns[own].sum())
    return float(duration_us(k)[kernel] / floor_us(k)[kernel])


def _attention(case: Case, launches: pd.DataFrame, implementation: str) -> Attention:
    k, limits = case.kernel, case.kernel_limits
    rows = launches.groupby("kernel")["duration_ns"].sum().sort_values(ascending=False).index.to_numpy()
    lead, phase = rows[0], launches["phase"].iat[0]
    streams = bool(streams_kv_cache(k).true[lead])
    named = {"backward": "backward", "prefill": "prefill"}.get(attention_phase(k)[lead], "decode" if streams else None)
    best = _best_attention(case, streams)
    forward = "forward" if k.table.on_whole_sequences[lead] else None
    with np.errstate(all="ignore"):
        counted = 100 * tensor_flops(k) / k.counter("duration_ns") * 1e9 / case.gpu.peak(tensor_precision(k)[lead])
    reached = (first(dram_load(k), modelled_dram_load(k)) if streams else first(modelled_compute_load(k), counted))[
        lead
    ]
    compared = (
        reached > 0 and duration_us(k)[lead] > _LONG_ENOUGH_US and implementation != _UNFUSED and named != "backward"
    )
    behind_best = None
    if best and compared:
        # The best rate is for a large size. Short rows or small heads cannot reach it, and their floor knows that.
        behind_best = np.fmin(100 * best.share_of_peak / reached, _times_its_floor(case, lead, phase))
    time = launches["exclusive_ns"].sum(min_count=1)
    return Attention(
        implementation=implementation,
        kernels=list(dict.fromkeys(case.kernel.table.name[row] for row in rows)),
        phase=named if named == "backward" else inference_phase(phase) or named or forward,
        calls=int(launches["opens"].sum()),
        time_us=time / 1e3,
        share_pct=100 * time / _busy_ns(case, phase),
        regime=limits.regime[lead],
        basis=None if limits.regime[lead] == "unknown" else limits.basis[lead],
        behind_best=behind_best,
        best_known=best.source if best and compared else None,
    )


def moe_list(case: Case) -> list[Moe]:
    execution, layers = case.execution, case.runs.layers
    counted = execution.launches.steady & (layers.roles >= 0)
    if not counted.any():
        return []
    launches = extended(_launch_frame(case), role=layers.roles)
    found = []
    for phase in np.flatnonzero(np.bincount(launches["phase"][counted])).tolist():
        here = counted & (launches["phase"].to_numpy() == phase)
        own = picked(launches, here, "role", "kernel", "calls", "exclusive_ns")
        times = own.groupby("role")["exclusive_ns"].sum()
        if set(times.index) == {ROLES.index("all-to-all")}:  # sending and receiving alone is no sign of MoE
            continue
        experts = own[own["role"] == ROLES.index("experts")]
        expert_ns = experts["exclusive_ns"].sum() or math.nan
        named = (case.kernel.table.family == "moe-experts")[experts["kernel"]].any()
        looped = here[case.runs.launches_of("expert-loop")["launch"]].any()
        gathered = ROLES.index("weight gather") in times.index
        forms = {
            "routing only": experts.empty,
            "a loop over experts": looped,
            "gathered weights and a batched GEMM": gathered,
            "grouped GEMMs": named,
            "batched GEMMs": True,
        }
        table = execution.phases
        found.append(
            Moe(
                phase=inference_phase(phase),
                form=next(form for form, holds in forms.items() if holds),
                layers=int(here[layers.first_gemms].sum()),
                steps=int(table.steps[table.name == phase].sum()) if execution.is_timeline else 1,
                share_pct=100 * expert_ns / _busy_ns(case, phase),
                parts=[
                    MoePart(
                        name=ROLES[role],
                        launches=int(own["calls"][own["role"] == role].sum()),
                        time_us=time / 1e3,
                        share_of_experts_pct=100 * time / expert_ns,
                    )
                    for role, time in zip(times.index, times, strict=True)
                ],
            )
        )
    return found
