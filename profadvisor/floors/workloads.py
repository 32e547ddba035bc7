"""Laying known shapes over measured time: the rate reached, the share of peak, and the regime that follows."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from profadvisor.errors import InputError
from profadvisor.execution.patterns.fusable import Runs
from profadvisor.execution.patterns.moe import ROLES
from profadvisor.execution.roles import Role
from profadvisor.execution.table import Execution, PhaseName, inference_phase
from profadvisor.floors import setting
from profadvisor.floors.annotations import KINDS
from profadvisor.floors.setting import Given
from profadvisor.floors.work import Work
from profadvisor.hardware.gpus import Gpu
from profadvisor.operators import shapes
from profadvisor.operators.attention import AttentionShape
from profadvisor.operators.base import Shape
from profadvisor.operators.gemm import GemmShape
from profadvisor.operators.moe import MoeShape
from profadvisor.schema.notices import Notice
from profadvisor.schema.report import Regime, Workload
from profadvisor.support import wording
from profadvisor.support.arrays import Array, spanned
from profadvisor.support.table import Floats, Ints, Mask, Table

_BUSY = 40  # % of a ceiling, from which it explains the time
_ABOVE_PEAK = 105  # %; boards run a little above their rated clock
_MAIN_KERNELS = 0.8  # of a call's time
_OVERLAPPED = 0.7  # exclusive time over duration; with less, its kernels ran beside others
_OTHER_SIZE = 3  # calls whose times differ by this factor are not of one shape
_LISTED = 20
_DECODE_TOKENS = 256  # the most in a step of decode
_FIGURES = ("dram_pct", "compute_pct", "imbalance", "padding_pct")
_MATRIX = ("attention", "gemm", "moe-experts")


@dataclass(frozen=True)
class Call:
    shape: Shape
    origin: Literal["option", "annotation", "operator"]
    rows: Array  # of the execution's launches
    count: int


@dataclass(frozen=True)
class Rates(Table):
    """What shapes say of some calls or kernels."""

    dram_pct: Floats
    compute_pct: Floats
    imbalance: Floats
    padding_pct: Floats
    reads_weights: Floats  # 1 where the weights' bytes are unknown but must be the limit
    small_tiles_per_ns: Floats  # of PyTorch's attention that its memory-efficient kernel would take, a head to a tile


@dataclass(frozen=True)
class Modelled:
    call: Ints  # for each launch, the row of `rates` that describes it, or -1
    rates: Rates
    decodes: Mask  # the launches of attention whose stated shape has one query
    prompts: Mask  # those whose shape has about as many queries as keys
    short: Mask  # those of them whose sequences fit one small tile


def model(
    execution: Execution, runs: Runs, work: Work, given: list[Shape], gpu: Gpu, notices: list[Notice]
) -> tuple[list[Workload], Modelled]:
    """The workloads, costliest first, and what they say of each launch."""
    launches = execution.launches
    described = np.full(len(launches), -1, dtype=np.int32)
    calls = [
        *_of_operators(execution, work),
        *(Call(shape, "annotation", rows, count) for shape, rows, count in work.stated),
        *(_of_option(execution, runs, shape) for shape in given),
    ]
    durations = launches.duration_ns
    matrix = np.array([kind.family in _MATRIX for kind in execution.kinds], dtype=bool)[launches.name]
    found, tile_rates = [], []
    prompts, short = np.zeros((2, len(launches)), dtype=bool)
    for call in calls:
        if isinstance(call.shape, AttentionShape) and call.shape.has_many_queries:
            prompts[call.rows], short[call.rows] = True, call.shape.is_short
        if not durations[call.rows].sum() > 0:
            continue
        found.append(result := _rate(execution, call, gpu))
        tile_rates.append(_small_tiles(call) * call.count / durations[call.rows].sum())
        main = call.rows[matrix[call.rows]] if matrix[call.rows].any() else call.rows
        # The rates are those of the call as a whole, and describe its kernels only if those are nearly all of it.
        if result.plausible and durations[main].sum() > _MAIN_KERNELS * durations[call.rows].sum():
            described[main] = len(found) - 1
    figures = {name: np.array([getattr(each, name) for each in found], dtype=float) for name in _FIGURES}
    figures["reads_weights"] = np.array([each.regime == "memory" and each.bytes is None for each in found], dtype=float)
    figures["small_tiles_per_ns"] = np.array(tile_rates, dtype=float)
    notices += [
        Notice(text=f"{each.kind} {each.shape}: {each.text}")
        for each in found
        if not each.plausible and each.origin != "operator"
    ][:5]
    if found and math.isnan(gpu.dram_gbps):
        notices.append(Notice(text="The GPU is not known, so shapes give rates but no regime. Name it with --gpu."))
    found.sort(key=lambda each: (each.origin == "operator", -each.calls * (each.time_us or 0)))
    return found[:_LISTED], Modelled(described, Rates(**figures), work.stated_decode, prompts, short)


def _small_tiles(call: Call) -> float:
    """Only a recorded operator shows that SDPA chose the kernel."""
    return call.shape.small_tiles if isinstance(call.shape, AttentionShape) and call.origin == "operator" else math.nan


def _of_operators(execution: Execution, work: Work) -> Iterator[Call]:
    """The same shape is one call, whatever the phase or the operator that it came from."""
    groups = defaultdict(list)
    for place, each in enumerate(work.recorded):
        if each.shape.kind in KINDS and execution.phases.steady[each.phase]:
            groups[each.shape].append(place)
    call = work.sites.call[work.site_of_launch]
    order = np.argsort(call, kind="stable") if groups else call
    for shape, places in groups.items():
        rows = spanned(*(np.searchsorted(call, places, side, order) for side in ("left", "right")))
        yield Call(shape, "operator", order[rows], sum(work.recorded[place].count for place in places))


def _of_option(execution: Execution, runs: Runs, shape: Shape) -> Call:
    launches = execution.launches
    kinds, codes = execution.kinds, launches.name

    def of_kinds(chosen: list[bool]) -> Array:
        return np.array(chosen, dtype=bool)[codes]

    opens = launches.calls * of_kinds(
        [kind.attention_phase != "merge" and kind.operation != "helper" for kind in kinds]
    )
    if isinstance(shape, AttentionShape):
        chosen = of_kinds(
            [(kind.family == "attention" and kind.attention_phase not in ("backward", "cache-write")) for kind in kinds]
        )
        chosen[1:] |= chosen[:-1] & of_kinds([kind.operation == "helper" for kind in kinds])[1:]
        unfused = runs.launches_of("attention")
        chosen[unfused["launch"]] = True
        # A call may also have kernels that prepare it, which are far shorter than the one that follows.
        prepares = chosen[:-1] & chosen[1:] & (_OTHER_SIZE * launches.duration_ns[:-1] < launches.duration_ns[1:])
        prepares &= execution.profile.in_order & (opens[:-1] > 0) & (launches.name[:-1] != launches.name[1:])
        opens[1:][prepares] = 0
        opens[unfused["launch"]] = ~unfused["occurrence"].duplicated()
    elif isinstance(shape, MoeShape):
        chosen = runs.layers.roles == ROLES.index("experts")
        siblings = runs.launches_of("sibling-gemms")
        chosen[siblings["launch"][siblings["is_gemm"]]] = True
        firsts = np.append(runs.layers.first_gemms, siblings.groupby("occurrence")["launch"].first())
        if len(firsts):
            opens = np.isin(np.arange(len(launches)), firsts).astype(int)
        elif chosen.any():  # a summary has no order, but each expert kernel runs at least once a layer
            fewest = np.flatnonzero(chosen)[opens[chosen].argmin()]
            opens = opens * (np.arange(len(launches)) == fewest)
    else:
        chosen = of_kinds([kind.family == "gemm" for kind in kinds])
    if not chosen.any():
        if len(np.unique(codes)) > 1:
            raise InputError(
                f"{execution.profile.source}: no kernel is recognised as {shape.kind}. Choose the one that "
                f"--{shape.kind} describes with --kernel REGEX."
            )
        chosen[:] = True
    chosen &= launches.steady | ~(chosen & launches.steady).any()
    chosen = _in_phase(chosen, execution.phases.name[launches.phase], shape)
    rows = np.flatnonzero(chosen)
    if isinstance(shape, AttentionShape):
        rows = rows[_of_one_size(launches.duration_ns[rows], opens[rows])]
    return Call(shape, "option", rows, max(1, int(opens[rows].sum())))


def _of_one_size(durations: Floats, opens: Array) -> Array:
    """Self- and cross-attention share a kernel. The shape is taken for the calls that hold most of the time."""
    call = np.maximum(0, np.cumsum(opens > 0) - 1)
    total = np.bincount(call, np.nan_to_num(durations))
    each = total / np.maximum(1, np.bincount(call, opens))
    order = np.argsort(each)
    size = np.empty(len(each), dtype=int)
    size[order] = np.cumsum(np.append(False, each[order][1:] > _OTHER_SIZE * each[order][:-1]))
    return np.asarray((size == np.bincount(size, total).argmax())[call])


def _in_phase(chosen: Array, phase: Array, shape: Shape) -> Array:
    """One shape cannot describe both prefill and decode; the number of tokens says which it is."""
    tokens = (
        shape.seq * 32
        if isinstance(shape, AttentionShape)
        else shape.tokens
        if isinstance(shape, MoeShape)
        else shape.m
        if isinstance(shape, GemmShape)
        else 0
    )
    narrowed = chosen & (phase == (PhaseName.DECODE if tokens <= _DECODE_TOKENS else PhaseName.PREFILL))
    return np.asarray(narrowed if narrowed.any() else chosen)


def _rate(execution: Execution, call: Call, gpu: Gpu) -> Workload:
    shape, launches = call.shape, execution.launches.frame(call.rows, "name", "phase", "duration_ns", "exclusive_ns")
    phases = np.unique(execution.phases.name[launches["phase"]])
    # Under programmatic launch a kernel starts early and waits, so its exclusive time is its time.
    overlapped = launches["exclusive_ns"].sum() < _OVERLAPPED * launches["duration_ns"].sum()
    seconds = launches["duration_ns" if overlapped else "exclusive_ns"].sum() / call.count / 1e9
    precision = {"int4": "fp16"}.get(shape.dtype, shape.dtype)
    in_tf32 = any("tf32" in execution.kinds[code].traits for code in launches["name"].unique())
    if precision == "fp32" and "tf32" in gpu.features and (in_tf32 or shape.flops / seconds > gpu.peak("fp32")):
        precision = "tf32"
    peak = gpu.peak("fp64_tensor" if precision == "fp64" and "fp64-tensor" in gpu.features else precision)
    own_sms = execution.profile.launches["sms"].to_numpy()[execution.launches.row[call.rows]].max()
    if in_green_context := 0 < own_sms < gpu.sms:
        peak *= own_sms / gpu.sms
    movable = gpu.dram_gbps * 1e9 * seconds
    size, at_most, notes = shape.bytes, math.nan, []
    if isinstance(shape, MoeShape) and not shape.counts:
        at_most = (
            min(shape.experts, shape.rows, (movable - shape.activation_bytes) // shape.expert_bytes)
            if movable > 0
            else math.nan
        )
        reached = f"even routing would reach {shape.experts_read:.0f}"
        if shape.top_k <= at_most < shape.experts_read:
            size = math.nan
            notes.append(f"the time allows reading at most {at_most:.0f} of {shape.experts} experts, where {reached}")
        elif at_most < shape.top_k:
            size = shape.top_k * shape.expert_bytes + shape.activation_bytes
        elif shape.experts_read < 0.99 * shape.experts:
            notes.append(f"routing is unknown; {reached} of {shape.experts} experts")
    compute, dram = 100 * shape.flops / seconds / peak, 100 * size / movable
    cached = dram > _ABOVE_PEAK and size < gpu.l2_bytes
    plausible = not (compute > _ABOVE_PEAK or (dram > _ABOVE_PEAK and not cached))
    regime: Regime = "unknown"
    if plausible and math.isnan(size) and compute < _BUSY:
        regime = "memory"  # even the experts that there was time to read cost more than the arithmetic
    elif plausible and np.fmax(compute, dram) >= _BUSY:
        regime = "memory" if np.nan_to_num(dram) > np.nan_to_num(compute) else "compute"
    rates = [
        f"{wording.number(shape.flops / seconds / 1e12)} TFLOP/s" + _share(compute, f"the {precision.upper()} peak")
    ]
    if not math.isnan(size):
        rates.append(f"{wording.number(size / seconds / 1e12, 2)} TB/s" + _share(dram, "DRAM"))
    if not plausible:
        notes = [
            (
                "that is above the GPU's peak, so an assumption is wrong: check the shape, the precision, causal "
                "masking and --gpu"
            )
        ]
    elif cached:
        notes.append("the data fits in L2, which must have served it")
    if in_green_context:
        notes.append(f"the peak is that of its green context's {own_sms} SMs")
    lead = (
        f"{regime}-bound{', with arithmetic at only' if regime == 'memory' and math.isnan(size) else ' at'} "
        if regime != "unknown"
        else "near neither ceiling, at "
        if plausible and compute + dram > 0
        else ""
    )
    moe = shape if isinstance(shape, MoeShape) else None
    return Workload(
        kind=next(kind for kind in KINDS if kind == shape.kind),
        shape=str(shape),
        origin=call.origin,
        phase=inference_phase(phases[0]) if len(phases) == 1 else None,
        calls=call.count,
        time_us=seconds * 1e6,
        flops=shape.flops,
        bytes=size,
        tflops=shape.flops / seconds / 1e12,
        tbps=size / seconds / 1e12,
        compute_pct=compute,
        dram_pct=math.nan if cached else dram,
        regime=regime,
        plausible=plausible,
        tokens_per_expert=moe.counts if moe else None,
        imbalance=moe.imbalance if moe else None,
        padding_pct=moe.padding_pct if moe else None,
        experts_read_at_most=at_most if plausible else None,
        text="; ".join([lead + " and ".join(rates[::-1] if regime == "memory" else rates), *notes]) + ".",
    )


def _share(percent: float, of: str) -> str:
    return "" if math.isnan(percent) else f" ({wording.percent(percent)} of {of})"


def of_announced_steps(execution: Execution, given: Given) -> list[Shape]:
    """The shapes of attention and of the experts, where --model and an engine's marks give all of their sizes."""
    model, phase = given.model, execution.main_phase
    if not model or execution.phases.kind[phase] != "decode" or np.isnan(execution.steps.tokens.sequences).all():
        return []
    tp, found = setting.tensor_ranks(execution, given), []
    roles = execution.launches.place.role
    for each in setting.batch_of(execution, phase, given) if tp else ():
        moe, attention = (model.defaults(kind, tp or 1, given.ep or 1) for kind in ("moe", "attention"))
        if model.experts and (roles == Role.EXPERTS).any():
            found.append(shapes.parse("moe", f"tokens={each.count * each.queries}", "--model", moe))
        if attention and each.keys and (roles == Role.SCORES).any():
            sizes = f"batch={each.count},seq={each.queries},kv_seq={each.keys}"
            found.append(shapes.parse("attention", sizes, "--model", attention))
    return found
