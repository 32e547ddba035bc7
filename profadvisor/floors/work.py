"""The least work of each site and of each step, from the best evidence at hand."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from profadvisor.execution.roles import Role, Stage
from profadvisor.execution.table import Execution
from profadvisor.floors import annotations, attainable, regimes, samples, setting, textbook
from profadvisor.floors import sites as site_table
from profadvisor.floors.config import Model
from profadvisor.floors.samples import Sampled
from profadvisor.floors.setting import Given, dominant_precision, widens_attention
from profadvisor.floors.sites import Recorded, Sites
from profadvisor.floors.textbook import Setting
from profadvisor.hardware.gpus import Gpu
from profadvisor.operators.base import Shape
from profadvisor.schema.notices import Notice
from profadvisor.schema.steps import Basis
from profadvisor.support.table import Floats, Ints, Mask, Table, Texts

_ABOVE_PEAK = 1.05  # boards run a little above their rated clock
_COVERS = 0.9  # of the matrix kernels' time: with shapes for less, the step's work is not known
_RESOLVED = 0.5  # of the matrix kernels' time: where more is shorter than a sample, it takes on its neighbours' loads
_SHOWS_WORK = 10  # % of DRAM or the tensor pipe; a site with less may be fed from L2, and gets no floor of its own
_ADAM_BYTES = 28  # for a parameter in FP32: it, its gradient and two moments are read, and three of them written


@dataclass(frozen=True)
class Least:
    """Some work, and the time that each ceiling allows for it."""

    flops: float = 0
    bytes: float = 0
    dram_ns: float = 0
    arithmetic_ns: float = 0
    floor_ns: float = 0  # the sum of each operator's longer time
    at_peak_ns: float = 0  # of the arithmetic at the rated peak, as MFU counts it

    @classmethod
    def of(cls, shape: Shape, times: float, precision: str, gpu: Gpu, gpu_share: float = 1) -> "Least":
        flops, size = float(times * shape.flops), float(times * shape.bytes)
        dram = attainable.dram_ns(gpu, size)
        arithmetic = (
            attainable.arithmetic_ns(gpu, flops, precision, shape.rated_as, **shape.rate_depends_on) / gpu_share
        )
        at_peak = 1e9 * flops / gpu.peak(precision) / gpu_share
        return cls(flops, size, dram, arithmetic, float(np.fmax(dram, arithmetic)), at_peak)

    def __add__(self, other: "Least") -> "Least":
        return Least(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __mul__(self, factor: float) -> "Least":
        return Least(*(value * factor for value in vars(self).values()))


@dataclass(frozen=True)
class StepWork:
    least: Least  # of one step
    basis: Basis
    setting: Setting | None = None  # where it comes from --model
    by_role: dict[tuple[Role, Stage], Least] = field(default_factory=dict)
    precision: str | None = None  # of the weights


@dataclass(frozen=True)
class SiteWork(Table):
    """Sums over each site's launches."""

    dram_ns: Floats  # for the bytes that it moves, or that it has to
    floor_ns: Floats  # unknown also for work that could be fused away
    limiter: Texts
    basis: Texts  # of the limiter


@dataclass(frozen=True)
class Work:
    sites: Sites
    site_of_launch: Ints
    of_sites: SiteWork
    of_phases: dict[int, StepWork]  # for each steady phase whose work is known
    recorded: list[Recorded]
    sampled: Sampled | None
    given: Given
    stated: list[annotations.Stated]
    stated_decode: Mask  # for each launch


class _Draft:
    """The times that the ceilings allow each site, while they are being worked out."""

    def __init__(self, sites: Sites) -> None:
        self.sites = sites
        self.dram_ns, self.arithmetic_ns, self.floor_ns = np.full((3, len(sites)), np.nan)
        self.modelled = np.zeros(len(sites), dtype=bool)

    def share_out(self, rows: Ints, least: Least, sets_a_floor: bool = True) -> Least:
        """Gives the work to these sites by their time. Returns it, less what their time shows to have come from L2."""
        time = self.sites.time_ns[rows]
        if not time.sum() > 0:
            return least
        if least.floor_ns > time.sum():
            least = Least(**vars(least) | {"floor_ns": time.sum(), "dram_ns": min(least.dram_ns, time.sum())})
        shares = time / time.sum()
        self.dram_ns[rows], self.arithmetic_ns[rows] = shares * least.dram_ns, shares * least.arithmetic_ns
        self.floor_ns[rows] = shares * least.floor_ns if sets_a_floor else np.nan
        self.modelled[rows] = True
        return least


def find(execution: Execution, gpu: Gpu, given: Given, notices: list[Notice]) -> Work:
    sites, site_of_launch, recorded = site_table.find(execution, gpu)
    sampled, draft = samples.of_sites(execution, site_of_launch, len(sites)), _Draft(sites)
    per_element = np.array([each.bytes_per_element for each in sites.passes], dtype=float)
    draft.dram_ns = np.minimum(sites.time_ns, attainable.dram_ns(gpu, sites.launches * sites.elements * per_element))

    of_phases = _by_recorded_shapes(execution, draft, recorded, gpu)
    for phase in np.flatnonzero(execution.phases.steady).tolist():
        how = setting.of_phase(execution, sites, phase, given, gpu, notices)
        if (given.model and how and (found := _by_model(execution, draft, phase, given.model, how, gpu, notices))) or (
            phase not in of_phases and sampled and (found := _by_samples(execution, draft, phase, sampled, gpu))
        ):
            of_phases[phase] = found

    stated = list(annotations.find(execution, notices))
    stated_decode = annotations.attends_for_one_token(execution, stated)
    limiter = regimes.by_kind(execution, sites, stated_decode[sites.first], gpu)
    limiter = regimes.unless_refuted(limiter, sites, np.where(draft.modelled, draft.arithmetic_ns, np.nan))
    basis = np.full(len(sites), "inferred", dtype=object)
    modelled = np.where(draft.modelled, regimes.by_work(sites, draft.dram_ns, draft.arithmetic_ns), "")
    sources = [
        (modelled, "modelled"),
        *([(regimes.by_samples(sampled, sites, modelled), "sampled")] if sampled else []),
    ]
    for better, name in sources:
        limiter, basis = np.where(better != "", better, limiter), np.where(better != "", name, basis)
    of_sites = SiteWork(draft.dram_ns, draft.floor_ns, limiter.astype(object), basis.astype(object))
    return Work(sites, site_of_launch, of_sites, of_phases, recorded, sampled, given, stated, stated_decode)


def arithmetic_precision(shape: Shape, ran: str | None) -> str:
    """The kernel's name knows better than the type: FP32 tensors may be multiplied in TF32, and 16-bit ones in FP8."""
    return ran or {"int4": "fp16"}.get(shape.dtype, shape.dtype)


def _main_sites(sites: Sites, chosen: Mask) -> Ints:
    return np.flatnonzero(chosen & sites.multiplies if (chosen & sites.multiplies).any() else chosen)


def _by_recorded_shapes(execution: Execution, draft: _Draft, recorded: list[Recorded], gpu: Gpu) -> dict[int, StepWork]:
    sites, totals = draft.sites, defaultdict[int, Least](Least)
    for call, each in enumerate(recorded):
        rows = _main_sites(sites, sites.call == call)
        ran = dominant_precision(sites, sites.call == call)
        if each.shape.dtype == "fp32" and not ran and each.shape.sets_a_floor and "tf32" in gpu.features:
            ran = "tf32"  # the faster of the two, so that the floor stays a floor
        share, role = sites.gpu_share[rows[0]], sites.role[rows[0]]
        least = Least.of(each.shape, each.count, arithmetic_precision(each.shape, ran), gpu, share)
        if role == Role.SCORES and each.shape.kind == "gemm":
            # A fused kernel would keep the scores out of DRAM, and skip the half that a causal mask hides.
            draft.share_out(rows, least, sets_a_floor=False)
            if widens_attention(sites, sites.phase[rows[0]]):
                least = Least.of(each.shape, each.count, "fp16", gpu, share)
            half = Least(least.flops, 0, 0, least.arithmetic_ns, least.arithmetic_ns, least.at_peak_ns) * 0.5
            draft.floor_ns[rows] = half.floor_ns / len(rows)
            totals[int(sites.phase[rows[0]])] += half
            continue
        needed = each.shape.sets_a_floor and role != Role.CACHE_EXPANSION
        least = draft.share_out(rows, least, needed)
        if needed:
            totals[int(sites.phase[rows[0]])] += least

    def covered(phase: int) -> bool:
        matrix = (sites.phase == phase) & sites.multiplies
        return bool(sites.time_ns[matrix & draft.modelled].sum() >= _COVERS * sites.time_ns[matrix].sum() > 0)

    def precision(phase: int) -> str:
        own = [each for each in recorded if each.phase == phase]
        return max(own, key=lambda each: each.count * each.shape.flops).shape.dtype

    # With no types recorded, a kernel's name does not tell FP16 from BF16.
    return {
        phase: StepWork(
            total * (1 / execution.phases.steps[phase]),
            "modelled",
            precision=precision(phase) if execution.profile.tool == "torch" else None,
        )
        for phase, total in totals.items()
        if execution.phases.steady[phase] and covered(phase)
    }


def by_role(
    model: Model, how: Setting, gpu: Gpu, precisions: dict[Role, str | None], trains: bool, gpu_share: float = 1
) -> dict[tuple[Role, Stage], Least]:
    """The least work of one step. `precisions` has those in which the roles' kernels multiply."""
    found = defaultdict[tuple[Role, Stage], Least](Least)
    for piece in textbook.forward(model, how):
        for stage in (Stage.FORWARD, Stage.BACKWARD) if trains else (Stage.FORWARD,):
            shape = piece.shape.model_copy(update={"backward": stage == Stage.BACKWARD})
            precision = arithmetic_precision(shape, precisions.get(piece.role))
            found[piece.role, stage] += Least.of(shape, piece.times, precision, gpu, gpu_share)
    return dict(found)


def precisions_in(sites: Sites, phase: int) -> dict[Role, str | None]:
    own = (sites.phase == phase) & sites.multiplies
    usual = dominant_precision(sites, own)
    found = {role: dominant_precision(sites, own & (sites.role == role)) or usual for role in Role}
    return found | {Role.SCORES: "fp16"} if widens_attention(sites, phase) else found


def _by_model(
    execution: Execution, draft: _Draft, phase: int, model: Model, how: Setting, gpu: Gpu, notices: list[Notice]
) -> StepWork | None:
    sites, steps, trains = draft.sites, execution.phases.steps[phase], execution.phases.kind[phase] == "training"
    own = sites.phase == phase
    pieces = by_role(model, how, gpu, precisions_in(sites, phase), trains, sites.gpu_share[own].max())
    total, busy = sum(pieces.values(), Least()), execution.phases.busy_ns[phase] / steps
    # Fewer experts may be hit than even routing would reach, so their bytes prove nothing.
    certain_bytes = sum(least.bytes for (role, _), least in pieces.items() if role != Role.EXPERTS)
    # Work is capped at the time of its own kernels. That of a role with none, as under another model's config, is not.
    spent = {key: sites.time_ns[own & (sites.role == key[0]) & (sites.stage == key[1])].sum() / steps for key in pieces}
    floor_ns = sum(min(least.floor_ns, spent[key] or math.inf) for key, least in pieces.items())
    if max(total.at_peak_ns, certain_bytes / gpu.highest_dram_gbps, floor_ns) > _ABOVE_PEAK * busy:
        text = (
            f"With these sizes, a {execution.phases.kind[phase]} step would have run above the GPU's peak, so it gets "
            "no floor. Check --model, --batch, --seq, --tp and --gpu."
        )
        notices.append(Notice(text=text))
        return None
    if trains and any("Adam" in kind.hints for kind in sites.kind[own & (sites.role == Role.OPTIMIZER)]):
        size = _ADAM_BYTES * textbook.weights(model, how)[0]
        dram = attainable.dram_ns(gpu, size)
        pieces[Role.OPTIMIZER, Stage.OPTIMIZER] = Least(bytes=size, dram_ns=dram, floor_ns=dram)
    draft.floor_ns[own] = np.nan
    for (role, stage), least in pieces.items():
        rows = _main_sites(sites, own & (sites.role == role) & (sites.stage == stage))
        pieces[role, stage] = draft.share_out(rows, least * steps) * (1 / steps)
    return StepWork(sum(pieces.values(), Least()), "modelled", how, pieces, how.weight_dtype or how.dtype)


def _by_samples(execution: Execution, draft: _Draft, phase: int, sampled: Sampled, gpu: Gpu) -> StepWork | None:
    """The matrix kernels' own traffic and tensor time. That is more than the least work if they waste some."""
    sites = draft.sites
    rows = np.flatnonzero((sites.phase == phase) & sites.multiplies)
    precision = dominant_precision(sites, (sites.phase == phase) & sites.multiplies)
    size = sampled.dram_pct[rows] / 100 * gpu.dram_gbps * sites.duration_ns[rows]
    tensor_ns = sampled.tensor_pct[rows] / 100 * sites.duration_ns[rows]
    if not len(rows) or precision == "fp32" or math.isnan((size + tensor_ns).sum()):
        return None
    if sites.time_ns[rows[sampled.resolved[rows]]].sum() < _RESOLVED * sites.time_ns[rows].sum():
        return None
    dram = attainable.dram_ns(gpu, size)
    draft.dram_ns[rows] = np.minimum(dram, sites.time_ns[rows])
    draft.floor_ns[rows] = np.minimum(np.fmax(dram, tensor_ns), sites.time_ns[rows])
    least = Least(math.nan, size.sum(), dram.sum(), tensor_ns.sum(), draft.floor_ns[rows].sum(), math.nan)
    draft.floor_ns[rows[np.fmax(sampled.dram_pct, sampled.tensor_pct)[rows] < _SHOWS_WORK]] = np.nan
    return StepWork(least * (1 / execution.phases.steps[phase]), "sampled")
