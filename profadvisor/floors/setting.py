"""How a model was run in one phase: from the user's options first, and else from what the file says."""

from dataclasses import dataclass, replace

import numpy as np

from profadvisor.errors import InputError
from profadvisor.execution.roles import Role, Stage
from profadvisor.execution.table import Execution
from profadvisor.floors import attainable
from profadvisor.floors.config import Model
from profadvisor.floors.sites import Sites, precision_of
from profadvisor.floors.textbook import Sequences, Setting
from profadvisor.hardware.gpus import Gpu
from profadvisor.schema.notices import Notice
from profadvisor.support.table import Floats, Mask

LARGEST = 2**24  # of a batch, a length or a number of ranks
PROJECTIONS = (Role.QKV, Role.OUTPUT, Role.GATE_AND_UP, Role.DOWN)


@dataclass(frozen=True)
class Given:
    """The options that describe the model and its step."""

    model: Model | None = None
    batch: int | None = None
    seq: int | None = None
    tp: int | None = None
    ep: int | None = None

    def __post_init__(self) -> None:
        for name, value in (("batch", self.batch), ("seq", self.seq), ("tp", self.tp), ("ep", self.ep)):
            if value is not None and (type(value) is not int or not 0 < value <= LARGEST):
                raise InputError(f"--{name} is {value!r}. Give a whole number from 1 to {LARGEST:,}.")


def tensor_ranks(execution: Execution, given: Given) -> int | None:
    """Tensor parallelism sums over its ranks in every layer. None if it is there and the file does not say how wide."""
    if given.tp:
        return given.tp
    launches, phase = execution.launches, execution.main_phase
    forward = (launches.phase == phase) & (launches.place.stage == Stage.FORWARD)
    names = execution.profile.launches["name"].cat.categories
    sums = np.array(
        ["allreduce" in name.lower().replace("_", "") or "cross_device" in name for name in names] or [False]
    )
    rows = launches.row[forward & (launches.place.role == Role.COLLECTIVE) & sums[launches.name]]
    layers = execution.phases.layers[phase]
    if layers <= 0 or len(rows) < layers * execution.phases.steps[phase]:
        return 1
    return int(execution.profile.launches["group_size"].to_numpy()[rows].max()) or execution.profile.world_size


def batch_of(execution: Execution, phase: int, given: Given) -> tuple[Sequences, ...]:
    """Nothing, if neither the options nor the file give the tokens of a step."""
    said, kind = execution.steps.tokens[execution.steps.phase == phase], execution.phases.kind[phase]

    def mean(values: Floats) -> float:
        return float(values[~np.isnan(values)].mean()) if not np.isnan(values).all() else 0

    prompts, prompt_tokens = mean(said.prompts), mean(said.prompt_tokens)
    sequences, cached = mean(said.sequences), mean(said.cached_tokens)
    found = []
    if kind != "decode":
        count = (given.batch if kind != "mixed" else None) or max(1, round(prompts))
        length = (given.seq if kind != "mixed" else None) or round(prompt_tokens / count)
        if length and (given.batch or prompts):
            # A later chunk of a prompt also attends to the earlier ones.
            keys = round(mean(said.prompt_pairs) / prompt_tokens) if prompt_tokens and not given.seq else 0
            found.append(Sequences(count, length, max(length, keys)))
    if kind in ("decode", "mixed") and (count := (given.batch if kind == "decode" else None) or round(sequences)):
        queries = max(1, round(mean(said.decode_tokens) / sequences)) if sequences else 1
        found.append(Sequences(count, queries, given.seq or (round(cached / sequences) if sequences else 0) or None))
    return tuple(found)


def of_phase(
    execution: Execution, sites: Sites, phase: int, given: Given, gpu: Gpu, notices: list[Notice]
) -> Setting | None:
    model, kind, seen = given.model, execution.phases.kind[phase], int(execution.phases.layers[phase])
    if not model or not kind:
        return None

    def caution(text: str) -> None:
        if phase == execution.main_phase:
            notices.append(Notice(text=text))

    if model.not_modelled or not model.layers:
        lack = f"has {model.not_modelled}" if model.not_modelled else "does not say how many layers it has"
        caution(f"--model {lack}, so it gives no floor. A PyTorch trace with record_shapes=True may give one.")
        return None
    if not (tp := tensor_ranks(execution, given)):
        caution(
            "The model is split over GPUs, and the file does not say over how many. Add --tp N for the step's floor."
        )
        return None
    batch = batch_of(execution, phase, given)
    if not batch and kind != "decode":
        caution("--model gives the model's sizes but not the batch. Add --batch B --seq S for the step's floor.")
        return None
    if not batch or not all(each.keys for each in batch):
        lacking = "--seq S" if batch else "--batch B --seq S"
        caution(f"The floor leaves out what the file does not give of the batch and its KV cache. Add {lacking}.")
    if 0 < seen != model.layers:
        caution(f"A step has {seen} layers, and --model has {model.layers}. The floor is for {seen}.")

    own = (sites.phase == phase) & sites.multiplies
    ran = dominant_precision(sites, own & np.isin(sites.role, PROJECTIONS))
    dtype = model.dtype or "bf16"
    if ran in ("fp32", "tf32"):
        dtype = "fp32"
    elif ran and dtype == "fp32":
        dtype = "bf16"  # under autocast
    narrowest = dominant_precision(sites, own & np.isin(sites.role, (*PROJECTIONS, Role.EXPERTS)))
    setting = Setting(
        batch=batch or (Sequences(1, 1, given.seq),),
        layers=seen if seen > 0 else model.layers,
        dtype=dtype,
        weight_dtype=model.weight_dtype or (narrowest if narrowest in ("fp8", "fp4") else None),
        kv_dtype="fp8" if dominant_precision(sites, own & (sites.role == Role.SCORES)) == "fp8" else None,
        tp=tp,
        ep=given.ep or 1,
    )
    head = own & (sites.role == Role.HEAD) & (sites.stage == Stage.FORWARD)
    head_ns = sites.time_ns[head].sum() / execution.phases.steps[phase]
    return replace(setting, head_rows=_head_rows(model, setting, gpu, head_ns, dominant_precision(sites, head)))


def dominant_precision(sites: Sites, chosen: Mask) -> str | None:
    """That of the chosen sites which take most time, among those whose name shows one."""
    times: dict[str, float] = {}
    for kind, time in zip(sites.kind[chosen], sites.time_ns[chosen], strict=True):
        if precision := precision_of(kind):
            times[precision] = times.get(precision, 0) + time
    return max(times, key=lambda precision: times[precision], default=None)


def widens_attention(sites: Sites, phase: int) -> bool:
    """Whether attention multiplies in 32 bits where the rest of the model is narrower. A fused kernel would not."""
    own, attends = (sites.phase == phase) & sites.multiplies, sites.role == Role.SCORES
    is_wide = dominant_precision(sites, own & attends) in ("fp32", "tf32")
    return is_wide and dominant_precision(sites, own & ~attends) in ("fp16", "fp8", "fp4")


def _head_rows(model: Model, setting: Setting, gpu: Gpu, head_ns: float, precision: str | None) -> int:
    """A prompt needs logits only for its last token. A head that had the time for all of them did them all."""
    if not head_ns:
        return 0
    flops = 2.0 * setting.tokens * model.hidden * (model.vocabulary or 0) / setting.tp
    for_all_ns = 1e9 * flops / gpu.highest_peak(precision or setting.dtype)
    return setting.tokens if head_ns + attainable.LAUNCH_NS >= for_all_ns else setting.sequences
