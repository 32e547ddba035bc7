"""Runs that show by the launches' places in a model, and not by their letters."""

from collections.abc import Iterator

import numpy as np

from profadvisor.execution.roles import BLOCKS, Role, Stage
from profadvisor.execution.table import Execution, PhaseName
from profadvisor.support.arrays import numbered
from profadvisor.support.table import Ints, Mask

Found = tuple[str, Ints, Ints]  # a pattern, the launches of its occurrences, and how many each has

_FEWEST_PASSES = 2  # different kernels over the lists of parameters
_LOOP_OVER_PARAMETERS = 24  # launches


def _grouped(pattern: str, chosen: Mask, *keys: Ints, least: int = 1) -> Found:
    """One occurrence for each value of the keys that has enough chosen launches."""
    rows = np.flatnonzero(chosen)
    group = numbered(*(key[rows] for key in keys))
    sizes = np.bincount(group)
    rows, group = rows[sizes[group] >= least], group[sizes[group] >= least]
    return pattern, rows[np.argsort(group, kind="stable")], sizes[sizes >= least]


def is_eager(execution: Execution) -> Mask:
    """PyTorch's own kernels outside matrix work, which torch.compile would write anew."""
    fusable = ("elementwise", "reduction", "softmax", "normalization", "indexing")
    return execution.by_kind(lambda kind: kind.library == "PyTorch" and kind.family in fusable)


def norms_of_convolutions(execution: Execution) -> Mask:
    """The norms that torch.compile would fuse in a convolutional net, which has no layers to find them by.

    A vision transformer convolves too, but its layer norms are those of its layers.
    """
    families = {kind.family for kind in execution.kinds}
    if "convolution" not in families:
        return np.zeros(len(execution.launches), dtype=bool)
    attends = "attention" in families or bool((execution.launches.place.layer >= 0).any())
    return execution.by_kind(lambda kind: "one-pass-norm" in kind.hints and ("BatchNorm" in kind.hints or not attends))


def whole_parts(execution: Execution, looped: Ints, taken: Mask) -> Iterator[Found]:
    """`looped` has the launches of the forward loops over experts, and `taken` those of any other run."""
    launches, place = execution.launches, execution.launches.place
    if len(looped) and (place.stage == Stage.BACKWARD).any():
        in_experts = (place.block == BLOCKS.index("moe")) & (place.role != Role.ROUTER)
        yield _grouped("expert-loop", in_experts & (place.stage == Stage.BACKWARD), launches.step, place.layer)

    updates = place.role == Role.OPTIMIZER
    if updates.any():
        passes = updates & execution.by_kind(lambda kind: kind.library == "PyTorch")
        fused = execution.by_kind(lambda kind: "fused-optimizer" in kind.hints)
        over_lists = passes & execution.by_kind(lambda kind: "many-tensors" in kind.hints)
        if not fused.any() and len(np.unique(launches.name[over_lists])) >= _FEWEST_PASSES:
            yield _grouped("optimizer", passes, launches.step, least=_FEWEST_PASSES)
        elif not fused.any() and not over_lists.any():
            yield _grouped("optimizer", passes, launches.step, least=_LOOP_OVER_PARAMETERS)

    if (place.role == Role.CACHE_EXPANSION).any():
        yield from _around_latent_cache(execution)

    if (place.role == Role.LAYOUT).any():
        slow_norms = execution.by_kind(lambda kind: "channel-by-channel" in kind.hints)
        yield _grouped("layout", ((place.role == Role.LAYOUT) | slow_norms) & ~taken, launches.step)


def _around_latent_cache(execution: Execution) -> Iterator[Found]:
    """In decode: the GEMM that expands a latent cache, the copies of its result, and the attention that reads them.

    A GEMM that folds those weights into the queries stands in the same place, but no copies follow it. Copies before
    either append the token to the cache.
    """
    launches, role = execution.launches, execution.launches.place.role
    roles = (Role.CACHE_EXPANSION, Role.CACHE_COPY, Role.SCORES)
    rows = np.flatnonzero(np.isin(role, roles) & execution.in_phase(PhaseName.DECODE))
    layer = numbered(launches.step[rows], launches.place.layer[rows])
    expands, first = role[rows] == Role.CACHE_EXPANSION, np.full(len(rows), len(launches))
    np.minimum.at(first, layer[expands], rows[expands])
    follows = rows >= first[layer]
    copies = role[rows] == Role.CACHE_COPY
    expanding = follows & np.isin(layer, layer[follows & copies])
    appending = copies & ~follows & np.isin(layer, layer[expands])
    for pattern, own in (("latent-expansion", expanding), ("kv-cache-copy", appending)):
        chosen = np.zeros(len(launches), dtype=bool)
        chosen[rows] = own
        yield _grouped(pattern, chosen, launches.step, launches.place.layer)


def split_activations(execution: Execution, taken: Mask) -> Found:
    """A gated MLP applies its activation, runs the up projection, and only then multiplies."""
    place = execution.launches.place
    chosen = (place.role == Role.ACTIVATION) & is_eager(execution) & ~taken
    return _grouped("elementwise", chosen, execution.launches.step, place.layer, place.stage, least=2)
