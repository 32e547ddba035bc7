"""Roles and layers from the order of kernels around attention, which is all that a bare export has.

A forward pass is spelled in the letters of `patterns/letters.py`, with `M` for the routing work of an MoE layer and
`a` for a fused activation. Between one attention and the next lie the output projection, the MLP or the experts, and
the next layer's QKV.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

import numpy as np

from profadvisor.execution.patterns import grammar
from profadvisor.execution.patterns.letters import SILENT, in_lanes, letters_of
from profadvisor.execution.roles import BLOCK_OF_ROLE, BLOCKS, Role, Stage
from profadvisor.execution.table import NONE, Execution
from profadvisor.naming.families import Kind
from profadvisor.support.table import Ints

_LAYER_GEMMS = 3  # a pass with fewer, besides those of attention, is no transformer
_MOST_GEMMS = 12  # in an MLP or before attention; with more, something else lies between two attentions
_KEEP = -1  # the launch keeps the role that its name or its MoE layer gives it
_MLP = re.compile(r"[GXM][^N]*")
_MAJOR = re.compile(r"[GXM]")
# Where attention and the MLP take the same input, as in GPT-NeoX, torch.compile may launch the output projection last.
_MLP_FIRST = re.compile(r"[^GXMN]*(?P<mlp>GG?aG)(?P<output>[^GXMN]*G)(?=[^GXM]*N)")
# Keys are stored after their rotation (EKE: negate, concatenate, multiply). An index before it picks heads or angles.
_CACHE_WRITE = re.compile(r"KK|I(?![^G]*EKE)")
_LAST_NORM = re.compile(r"(?<!N)N++[EC]*+$")  # with any elementwise work that follows it


def read(execution: Execution, stage: Ints, role: Ints) -> tuple[Ints, Ints, Ints]:
    """The role and the layer of each launch, and the layers of each step."""
    launches = execution.launches
    role, layer = role.copy(), np.full(len(launches), NONE, dtype=np.int16)
    layers = np.full(len(execution.steps), NONE)
    rows, lane_ends = in_lanes(execution)
    letters = letters_of(execution, rows)
    spoken = np.flatnonzero(letters != ord(SILENT))
    if not len(spoken):
        return role, layer, layers
    of_moe = BLOCK_OF_ROLE.take(role[rows]) == BLOCKS.index("moe")
    in_moe, spoken_rows = of_moe[spoken], rows[spoken]
    letters = letters[spoken]
    letters[in_moe] = np.where(role[spoken_rows[in_moe]] == Role.EXPERTS, ord("X"), ord("M"))
    letters[execution.by_kind(_is_activation)[spoken_rows] & (letters == ord("F"))] = ord("a")
    step, stages, lane = execution.step_of_launch[spoken_rows], stage[spoken_rows], np.cumsum(lane_ends)[spoken]
    changes = (step[1:] != step[:-1]) | (stages[1:] != stages[:-1]) | (lane[1:] != lane[:-1])
    edges = np.flatnonzero(np.append(True, changes))
    gemms = np.add.reduceat((letters == ord("G")) | (letters == ord("X")), edges, dtype=int)
    edges, text = np.append(edges, len(letters)), letters.tobytes().decode()

    ends_cleanly = execution.is_timeline and execution.profile.cut_short is None
    found_role, found_layer = np.full((2, len(letters)), _KEEP, dtype=np.int16)
    for piece in np.flatnonzero((gemms >= _LAYER_GEMMS) & (stages[edges[:-1]] == Stage.FORWARD)).tolist():
        low, high = edges[piece : piece + 2]
        trains = high < len(stages) and stages[high] == Stage.BACKWARD
        is_step = ends_cleanly or execution.markers.get(int(execution.steps.device[step[low]])) is not None
        found = _read_pass(text[low:high], bool(trains), is_step)
        found_role[low:high], found_layer[low:high] = found.role, found.layer
        layers[step[low]] = max(layers[step[low]], found.layers)

    # A silent launch goes with the one before it.
    speaker = np.maximum(0, np.cumsum(np.bincount(spoken, minlength=len(rows))) - 1)
    said = found_role[speaker]
    role[rows] = np.where((said == _KEEP) | of_moe, role[rows], said)
    layer[rows] = found_layer[speaker]
    _drop_false_rotary(execution, role)
    _drop_what_one_layer_does(role, layer)
    return role, layer, layers


def _drop_false_rotary(execution: Execution, role: Ints) -> None:
    """A model with other positions has casts, copies or a mask in the place of the rotary embedding."""
    rotary = role == Role.ROTARY
    if rotary.any() and execution.by_kind(_cannot_rotate)[rotary].all():
        role[rotary] = Role.IN_ATTENTION


def _drop_what_one_layer_does(role: Ints, layer: Ints) -> None:
    """Every layer rotates and stores its keys. What only the first does there is a position bias or a mask."""
    for each in (Role.ROTARY, Role.CACHE_UPDATE):
        own = role == each
        if layer.max() > 0 and not (layer[own] > 0).any():
            role[own] = Role.IN_ATTENTION


def _cannot_rotate(kind: Kind) -> bool:
    return kind.operation == "copy" or "no-rotation" in kind.hints


def _is_activation(kind: Kind) -> bool:
    return kind.family == "elementwise" and not kind.hints.isdisjoint(("GELU", "SwiGLU"))


@dataclass
class _Pass:
    """One forward pass while it is being read. `text` has `N` for each launch of a norm, and `A` for attention."""

    text: str
    letters: str  # as they were given: only here is `a` told from `F`
    role: Ints = field(init=False)
    layer: Ints = field(init=False)
    layers: int = NONE

    def __post_init__(self) -> None:
        self.role, self.layer = np.full((2, len(self.text)), _KEEP, dtype=np.int16)

    def gemms(self, low: int, high: int) -> list[int]:
        return [hit.start() for hit in re.compile("G").finditer(self.text, low, high)]

    def with_casts(self, gemm: int, low: int) -> int:
        """Where the casts and the quantising that prepare a GEMM begin."""
        return low + len(self.text[low:gemm].rstrip("CQq"))


@lru_cache(maxsize=64)
def _read_pass(letters: str, trains: bool, is_step: bool) -> _Pass:
    text = grammar.SPELLED_NORM.sub(lambda hit: "N" * len(hit[0]), letters.replace("a", "F"))
    for pattern in (grammar.FUSED_ATTENTION, grammar.UNFUSED_ATTENTION):
        text = pattern.sub(lambda hit: "A" * len(hit[0]), text)
    found = _Pass(text, letters)
    attention = [hit.span() for hit in re.finditer("A+", text)]
    if attention and text.count("G") + text.count("X") >= _LAYER_GEMMS:
        _read_layers(found, attention, trains, is_step)
    for run, role in (("N+", Role.NORM), ("A+", Role.SCORES)):
        for hit in re.finditer(run, text):
            found.role[slice(*hit.span())] = role
    return found


def _read_layers(found: _Pass, attention: list[tuple[int, int]], trains: bool, is_step: bool) -> None:
    ends: list[int] = []  # of each layer
    projections: list[int] = []  # how many GEMMs come before each attention that follows an MLP
    regular = True
    for (_, low), (high, _) in pairwise([*attention, (len(found.text), 0)]):
        last = high == len(found.text)
        after, mlp = _read_output_and_mlp(found, low, high, last)
        if mlp:
            after = _past_residual(found, after, high)
            ends.append(after)
        gemms = found.gemms(after, high)
        if last:
            _read_end(found, after, gemms, trains, is_step and mlp)
        elif len(gemms) <= _MOST_GEMMS:
            _read_projections(found, after, high, gemms)
            projections += [len(gemms)] if mlp else []
        else:
            regular = False
    if not ends:
        found.role[:] = _KEEP
        return
    begin = _read_start(found, attention[0][0], projections[0] if projections else None)
    for number, (low, high) in enumerate(pairwise([begin, *ends])):
        found.layer[low:high] = number
    # Where layers differ in their projections, one "layer" may hold a head, and the pass be several.
    if regular and len(set(projections)) <= 1 and len(attention) <= 2 * len(ends):
        found.layers = len(ends)


def _read_output_and_mlp(found: _Pass, low: int, high: int, last: bool) -> tuple[int, bool]:
    """Returns where they end, and whether there is an MLP."""
    if swapped := _MLP_FIRST.match(found.letters, low, high):
        _read_mlp(found, *swapped.span("mlp"), low)
        found.role[low : swapped.start("mlp")] = found.role[slice(*swapped.span("output"))] = Role.OUTPUT
        return swapped.end(), True
    after = _read_output(found, low, high)
    if not (mlp := _find_mlp(found, after, high, last)):
        return after, False
    found.role[after : mlp[0]] = Role.RESIDUAL
    _read_mlp(found, *mlp, after)
    return mlp[1], True


def _read_output(found: _Pass, low: int, high: int) -> int:
    """Returns where the output projection ends. Latent attention may have a GEMM of its own before it."""
    first = _MAJOR.search(found.text, low, high)
    if not first or first[0] != "G":
        return low
    joined = re.compile(r"[GC]*G(?=[^GXM]*N[^A]*[GX])").match(found.text, first.start(), high)
    end = joined.end() if joined and joined[0].count("G") == 2 else first.end()
    found.role[low:end] = Role.OUTPUT
    return end


def _find_mlp(found: _Pass, low: int, high: int, last: bool) -> tuple[int, int] | None:
    """The first stretch between norms that has experts or two GEMMs. Cross-attention has none before it."""
    for stretch in _MLP.finditer(found.text, low, high):
        majors = [hit.start() for hit in _MAJOR.finditer(found.text, *stretch.span())]
        if len(majors) < 2 or ("X" not in stretch[0] and len(majors) > _MOST_GEMMS):
            continue
        if last or found.gemms(stretch.end(), high):
            return majors[0], majors[-1] + 1
        if "N" in found.text[low:high]:
            return None
        # With no norm known by its name, the next layer's projections follow directly: one GEMM, or three.
        own = majors[:-1] if len(majors) <= 4 or "X" in stretch[0] else majors[:-3]
        return (own[0], own[-1] + 1) if len(own) > 1 else None
    return None


def _read_mlp(found: _Pass, low: int, high: int, earliest: int) -> None:
    gemms, begin = found.gemms(low, high), found.with_casts(low, earliest)
    if "X" in found.text[low:high] or "M" in found.text[low:high]:
        found.role[begin:high] = Role.REGROUPING
        if len(gemms) > 1:
            found.role[gemms[0] : gemms[-1] + 1] = Role.SHARED_EXPERT
        else:
            found.role[gemms] = Role.ROUTER
        return
    found.role[begin:low] = Role.GATE_AND_UP
    found.role[low:high] = Role.ACTIVATION
    found.role[gemms] = Role.GATE_AND_UP
    found.role[gemms[-1]] = Role.DOWN


def _past_residual(found: _Pass, low: int, high: int) -> int:
    """A layer ends with its residual add, which comes before the next norm or GEMM."""
    following = re.compile("[NG]").search(found.text, low, high)
    end = following.start() if following else low
    found.role[low:end] = Role.RESIDUAL
    if found.text[low - 1] in "XM":  # compiled code combines the experts in kernels that name no part of it
        found.role[low : low + len(found.text[low:end].rstrip("EC"))] = Role.COMBINING
    return end


def _read_projections(found: _Pass, low: int, high: int, gemms: list[int]) -> None:
    """From the start of a layer to its attention."""
    found.role[low:high] = Role.QKV if gemms else Role.IN_ATTENTION
    if not gemms:
        return
    text = found.text
    # Norms get their role later. What else comes first, such as a diffusion model's modulation, is no projection.
    found.role[low : found.with_casts(gemms[0], low)] = Role.ELEMENTWISE
    cache = _CACHE_WRITE.search(text, gemms[0], high)
    cached = cache.start() if cache else high
    projected = max(gemm for gemm in gemms if gemm < cached) + 1
    rotates = re.search("[KF]|E.*E", text[projected:cached])
    found.role[projected:cached] = Role.ROTARY if rotates else Role.QKV
    found.role[cached:high] = Role.CACHE_UPDATE
    # Before latent attention, a GEMM expands the cache or folds its weights into the queries.
    found.role[[gemm for gemm in gemms if gemm > cached]] = Role.CACHE_EXPANSION
    for copies in re.compile("K{2,}|CC+(?=[E]*A)").finditer(text, projected, high + 1):
        found.role[slice(*copies.span())] = Role.CACHE_COPY


def _read_start(found: _Pass, attention: int, projections: int | None) -> int:
    """Returns where the first layer begins. A tiny GEMM before it may compute the rotary angles."""
    gemms, norm = found.gemms(0, attention), found.text.find("N", 0, attention)
    gemms = gemms[-projections:] if projections else [gemm for gemm in gemms if gemm > norm]
    begin = found.with_casts(gemms[0], 0) if gemms else attention
    if gemms and (first_norm := _LAST_NORM.search(found.text, 0, begin)):
        begin = first_norm.start()
    found.role[:begin] = Role.EMBEDDING if len(found.gemms(0, begin)) <= 1 else _KEEP
    _read_projections(found, begin, attention, gemms)
    return begin


def _read_end(found: _Pass, low: int, gemms: list[int], trains: bool, is_step: bool) -> None:
    """After the last layer. Where the capture may have stopped anywhere, GEMMs are a head only before a sampler."""
    samples = "Z" in found.text[low:]
    if len(gemms) > _MOST_GEMMS or not (trains or samples or is_step):
        return
    head_end = gemms[-1] + 1 if gemms else low
    found.role[low:head_end] = Role.HEAD
    found.role[head_end:] = Role.LOSS if trains else Role.SAMPLING if samples else _KEEP
