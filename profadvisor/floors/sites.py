"""A site is one kernel at one place in the program: the same launch shape, role, stage, phase and recorded call.

One kernel can be the router here and a projection there, and one grid can serve two sizes, so work is never averaged
over sites. A million launches have a few thousand of them.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from profadvisor.execution.roles import Role
from profadvisor.execution.table import NONE, Execution
from profadvisor.floors import geometry
from profadvisor.hardware.gpus import Gpu
from profadvisor.naming.families import Kind
from profadvisor.operators import base
from profadvisor.operators.base import Call, Shape
from profadvisor.readers.profile import GRID, OperatorInputs
from profadvisor.support.arrays import Array, columns_at, first_rows, narrow, numbered, sums, texts_at
from profadvisor.support.table import Floats, Ints, Mask, Table, filled

_MATRIX = ("gemm", "attention", "moe-experts", "convolution")
_PRECISIONS = {"fp64": "fp64", "no-tensor": "fp32", "fp4": "fp4", "fp8": "fp8", "tf32": "tf32", "fp16": "fp16"}
_OF_WIDTH: dict[float, str] = {2: "bf16", 4: "fp32", 8: "fp64"}
# The names that a role's kernels may hint at, the most specific first.
_NAMES = {
    Role.NORM: ("BatchNorm", "RMSNorm", "LayerNorm"),
    Role.ACTIVATION: ("SwiGLU", "GELU"),
    Role.OPTIMIZER: ("AdamW", "Adam"),
}


@dataclass(frozen=True)
class Sites(Table):
    """Times and counts are sums over all of a site's launches."""

    first: Ints  # its first launch
    kernel: Ints
    kind: Array  # of Kind
    role: Ints
    stage: Ints
    phase: Ints
    call: Ints  # its place among the recorded calls, or NONE
    launches: Floats
    time_ns: Floats  # exclusive
    duration_ns: Floats
    multiplies: Mask  # matrix work, and no mere helper of it
    gpu_share: Floats  # of the SMs, which is less than 1 in a green context
    blocks: Floats
    elements: Floats  # of one launch, where its grid shows them
    passes: Array  # of geometry.Pass


@dataclass(frozen=True)
class Recorded:
    """The calls of one operator with one shape, in one phase."""

    shape: Shape
    phase: int
    count: int


def precision_of(kind: Kind) -> str | None:
    """The precision in which a kernel multiplies, where its name shows it."""
    if "packed" in kind.traits:
        return "fp16"  # its weights are widened first
    return next((precision for trait, precision in _PRECISIONS.items() if trait in kind.traits), None)


def find(execution: Execution, gpu: Gpu) -> tuple[Sites, Ints, list[Recorded]]:
    """The sites, the site of each launch, and the recorded calls that the sites point to."""
    launches, place = execution.launches, execution.launches.place
    call, recorded = _calls(execution)
    site = numbered(launches.kernel, place.role, place.stage, launches.phase, call)
    first = first_rows(site)
    described, rows = execution.profile.launches, launches.row[first]
    kinds = np.array([execution.kinds[code] for code in launches.name[first]], dtype=object)
    passes = np.array([geometry.pass_of(name) for name in texts_at(described, rows, "name")], dtype=object)
    blocks, own_sms = columns_at(described, rows, GRID).prod(axis=1, dtype=float), described["sms"].to_numpy()[rows]
    blocks = np.where(blocks > 0, blocks, np.nan)
    count, duration = sums(site, launches.calls, len(first)), sums(site, launches.duration_ns, len(first))
    table = Sites(
        first=first,
        kernel=launches.kernel[first],
        kind=kinds,
        role=place.role[first],
        stage=place.stage[first],
        phase=launches.phase[first],
        call=call[first],
        launches=count,
        time_ns=sums(site, launches.exclusive_ns, len(first)),
        duration_ns=duration,
        multiplies=np.array([_multiplies(kind) for kind in kinds], dtype=bool),
        gpu_share=np.where((own_sms > 0) & (gpu.sms > 0), own_sms / gpu.sms, 1),
        blocks=blocks,
        elements=geometry.elements(passes, blocks, duration / count, gpu),
        passes=passes,
    )
    return table, site, recorded


def name_of(sites: Sites, role: Role, rows: Ints) -> str:
    """What people call the work of these sites, which have this role."""
    hinted: Counter[str] = Counter()
    for kind, time in zip(sites.kind[rows], sites.time_ns[rows], strict=True):
        hinted.update(dict.fromkeys(kind.hints, round(time) + 1))
    if role == Role.LOSS and any(kind.family == "softmax" for kind in sites.kind[rows]):
        return "cross-entropy"
    if role == Role.SCORES and any(kind.family == "gemm" for kind in sites.kind[rows]):
        return "unfused attention"
    known = [name for name in _NAMES.get(role, ()) if name in hinted]
    return max(known, key=lambda name: hinted[name]) if known else role.words


def _multiplies(kind: Kind) -> bool:
    return (
        kind.family in _MATRIX and kind.operation != "helper" and kind.attention_phase not in ("merge", "cache-write")
    )


def _calls(execution: Execution) -> tuple[Ints, list[Recorded]]:
    """For each launch, the innermost operator around it that the registry knows."""
    table, launches = execution.profile.operators, execution.launches
    if not execution.profile.records_shapes or not (launches.place.operator >= 0).any():
        return filled(np.int8(NONE), len(launches)), []
    spans, names, inputs = execution.operators, table["name"].cat, table["inputs"].cat
    name, given = names.codes.to_numpy(), inputs.codes.to_numpy()
    known = np.array([base.knows(each) for each in names.categories], dtype=bool)[name]
    around = np.full(len(table) + 1, NONE)
    around[spans.row] = np.append(spans.row, NONE)[spans.nearest(known[spans.row])]
    operator = around[launches.place.operator]
    rows = np.flatnonzero(operator >= 0)
    # A GEMM's precision shows in its main kernel, so each call takes the kernel that runs longest in it.
    longest = np.zeros(len(table), dtype=np.intp)
    by_time = rows[np.argsort(launches.duration_ns[rows], kind="stable")]
    longest[operator[by_time]] = by_time
    own = operator[rows]
    group = numbered(name[own], given[own], launches.name[longest[own]], launches.phase[rows])
    leads = first_rows(group)
    counts = np.bincount(group[np.unique(own, return_index=True)[1]], minlength=len(leads))
    recorded: list[Recorded] = []
    places = np.full(len(counts), NONE)
    for at, row in enumerate(own[leads].tolist()):
        arguments = OperatorInputs.parse(inputs.categories[given[row]])
        lists = (arguments.dims or [], arguments.types or [], arguments.values or [])
        if shape := base.shape_of(Call(names.categories[name[row]], *lists, _dtype_by_kernel(execution, longest[row]))):
            places[at] = len(recorded)
            recorded.append(Recorded(shape, int(launches.phase[rows[leads[at]]]), int(counts[at])))
    call = np.full(len(launches), NONE)
    call[rows] = places[group]
    return narrow(call), recorded


def _dtype_by_kernel(execution: Execution, launch: int) -> str:
    launches = execution.launches
    name = str(execution.profile.launches["name"].iat[launches.row[launch]])
    by_width = _OF_WIDTH.get(geometry.pass_of(name).width, "bf16")
    return precision_of(execution.kinds[launches.name[launch]]) or by_width
