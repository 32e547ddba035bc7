"""Roles and layers of a backward pass, which runs the forward pass in reverse with two GEMMs for each of its GEMMs.

Layers that it recomputes are set aside first. A pass that still does not fit, as with frozen weights, is left as it is.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from profadvisor.execution.roles import Role, Stage
from profadvisor.execution.steps import multiplies
from profadvisor.execution.table import Execution
from profadvisor.support.table import Floats, Ints, Mask, Table

_GEMMS_PER_GEMM = 2  # the gradients of its input and of its weights
_GRADIENTS = {Role.EMBEDDING: (0, 2), Role.EXPERTS: (0.6, 1.25)}  # the fewest and the most, over those expected
_FIXED_ROLES = (Role.NORM, Role.SCORES, Role.COLLECTIVE, Role.LOSS)  # which a kernel's own name settles


@dataclass(frozen=True)
class _Launches(Table):
    kernel: Ints
    role: Ints
    layer: Ints
    gemm: Mask
    helper: Mask
    attention: Mask  # a fused kernel
    weight: Floats  # its time, or 0 if its mirror image will be known by its name


def backward(execution: Execution, stage: Ints, role: Ints, layer: Ints) -> tuple[Ints, Ints]:
    """The roles and layers, with those of the backward passes filled in."""
    if not (stage == Stage.BACKWARD).any():
        return role, layer
    launches, gemm = execution.launches, execution.by_kind(multiplies)
    named = execution.by_kind(lambda kind: kind.family in ("normalization", "attention"))
    everything = _Launches(
        kernel=launches.kernel,
        role=role,
        layer=layer,
        gemm=gemm,
        helper=execution.by_kind(lambda kind: kind.operation == "helper"),
        attention=execution.by_kind(lambda kind: kind.family == "attention"),
        weight=np.where(gemm | named, 0, 1 + launches.duration_ns),
    )
    role, layer = role.copy(), layer.copy()
    computing = np.flatnonzero(role != Role.COLLECTIVE)
    changes = (np.diff(stage[computing]) != 0) | (np.diff(launches.step[computing]) != 0)
    for earlier, later in pairwise(np.split(computing, np.flatnonzero(changes) + 1)):
        if (stage[earlier[0]], stage[later[0]]) != (Stage.FORWARD, Stage.BACKWARD) or (layer[earlier] < 0).all():
            continue
        forward = everything[earlier[::-1]]
        source = _recomputed(forward, everything[later])
        if (mirrored := _sources(forward, everything[later[source < 0]])) is not None:
            source[source < 0] = mirrored
        rows, source = later[source >= 0], source[source >= 0]
        layer[rows] = forward.layer[source]
        mirrored_role = np.where(forward.attention[source], Role.IN_ATTENTION, forward.role[source])
        role[rows] = np.where(np.isin(role[rows], _FIXED_ROLES), role[rows], mirrored_role)
    return role, layer


def _recomputed(forward: _Launches, backward: _Launches) -> Ints:
    """For each launch of the backward pass, the forward launch that it repeats, or -1. `forward` is in reverse.

    A recomputed layer shows by its forward attention, and reaches as far to each side as the kernels are the same.
    """
    source, originals = np.full(len(backward), -1), np.flatnonzero(forward.attention)
    repeats = np.flatnonzero(np.isin(backward.kernel, forward.kernel[originals]))
    if len(repeats) != len(originals):
        return source
    for original, repeat in zip(originals, repeats, strict=True):
        own = np.flatnonzero(forward.layer == forward.layer[original])
        for outwards in (own[own >= original], own[own <= original][::-1]):
            places = np.clip(repeat + original - outwards, 0, len(backward) - 1)
            same = np.logical_and.accumulate(backward.kernel[places] == forward.kernel[outwards])
            source[places[same]] = outwards[same]
    return source


def _sources(forward: _Launches, backward: _Launches) -> Ints | None:
    """For each launch of the backward pass, the one that it mirrors. `forward` is in reverse."""
    mains, gradients = np.flatnonzero(forward.gemm), np.flatnonzero(backward.gemm)
    if not len(mains) or not len(gradients) or (matched := _matched_gemms(forward, backward)) is None:
        return None
    # A launch between the gradients of one GEMM goes with it. The others mirror what lies between two GEMMs.
    seen = np.cumsum(backward.gemm)
    before, after = np.append(-1, matched)[seen], np.append(matched, -1)[seen]
    source = np.where(backward.gemm | (before == after), mains[before], _speakers(forward, mains)[before + 1])
    helpers = np.flatnonzero(backward.helper)
    source[helpers] = source[helpers - 1]
    return np.asarray(source)


def _matched_gemms(forward: _Launches, backward: _Launches) -> Ints | None:
    """For each GEMM of the backward pass, the number of the forward GEMM whose gradient it gives.

    They are counted from one fused attention to the next, so that a miscount cannot shift the other layers.
    """
    own, gradients = _gemms_between_attention(forward), _gemms_between_attention(backward)
    if len(own) != len(gradients):
        return None
    roles, matched, first = forward.role[forward.gemm], [], 0
    for count, gradient_count in zip(own, gradients, strict=True):
        numbers = first + np.repeat(np.arange(count), _GEMMS_PER_GEMM)
        first += count
        if len(numbers) != gradient_count:
            if (stretched := _stretched(numbers, roles[numbers], gradient_count)) is None:
                return None
            numbers = stretched
        matched.append(numbers)
    return np.concatenate(matched)


def _stretched(numbers: Ints, roles: Ints, length: int) -> Ints | None:
    """The numbers made to that length, if the GEMMs whose count may differ can account for it.

    The rotary angles have no gradient, and a convolution's may be several kernels. An expert's gradient over very few
    rows may be worked out by another kind of kernel.
    """
    role = Role.EMBEDDING if (roles == Role.EMBEDDING).any() else Role.EXPERTS
    if not len(loose := np.flatnonzero(roles == role)):
        return None
    low, high = loose[0], loose[-1] + 1
    room = high - low + length - len(numbers)
    fewest, most = _GRADIENTS[role]
    if not fewest * (high - low) <= room <= most * (high - low):
        return None
    return np.concatenate([numbers[:low], numbers[np.linspace(low, high - 1, room).astype(int)], numbers[high:]])


def _gemms_between_attention(launches: _Launches) -> Ints:
    """How many GEMMs come before the first fused attention, between each two, and after the last."""
    seen = np.cumsum(launches.gemm)
    return np.diff(np.concatenate([[0], np.unique(seen[launches.attention]), seen[-1:]]))


def _speakers(forward: _Launches, mains: Ints) -> Ints:
    """For each gap before, between and after the GEMMs, a launch of the role that takes most of its time.

    Where a gap has none, it is the fused attention in it, whose views cost copies only backward, or the nearest GEMM.
    """
    gap = np.cumsum(forward.gemm)
    cell = gap * len(Role) + forward.role
    order = np.lexsort((np.bincount(cell, forward.weight)[cell], gap))
    order = order[forward.weight[order] > 0]
    found = np.append(mains[0], mains)
    found[gap[forward.attention]] = np.flatnonzero(forward.attention)
    found[gap[order]] = order
    return found
