"""Runs of launches that one kernel could replace."""

from dataclasses import dataclass
from itertools import pairwise, repeat, starmap

import numpy as np
import pandas as pd

from profadvisor.execution.patterns import convolutions, grammar, in_model, moe, products
from profadvisor.execution.patterns.letters import Spans, Spelling, between, letter, spans, within
from profadvisor.execution.roles import Role
from profadvisor.execution.table import Execution, PhaseName
from profadvisor.support.arrays import frame, narrow, spanned
from profadvisor.support.table import Ints, Mask

_ALIKE = 3  # two passes over one tensor differ in time by less than this factor
_SCORES_NS = 10_000  # a shorter softmax may be a classifier's
_WEIGHTS_NS = 8_000  # a pass this long before a GEMM of few rows is over the weights, not the activations


@dataclass
class Runs:
    """`members` has a row for each launch in a run: its `launch`, its `occurrence` and the `run` that recurs."""

    patterns: list[str]  # for each run
    members: pd.DataFrame
    layers: moe.Layers

    def are_of(self, *patterns: str) -> Mask:
        return np.array([each in patterns for each in self.patterns], dtype=bool)

    def launches_of(self, pattern: str) -> pd.DataFrame:
        chosen = self.are_of(pattern)
        return self.members[chosen.take(self.members["run"].to_numpy())] if chosen.any() else self.members.iloc[:0]

    def launches_in(self, runs: list[int]) -> Ints:
        chosen = np.zeros(len(self.patterns), dtype=bool)
        chosen[runs] = True
        return np.asarray(self.members["launch"].to_numpy().compress(chosen.take(self.members["run"].to_numpy())))


def find(execution: Execution, layers: moe.Layers, spelling: Spelling) -> Runs:
    """`spelling` has the launches step by step. Each pattern claims in it what it finds."""
    found = [
        (pattern, *layers.spelling.rows(where))
        for pattern in ("moe-routing", "expert-loop", "sibling-gemms", "weight-gather")
        for where in layers.found[pattern]
    ]
    looped = np.concatenate([np.zeros(0, dtype=int), *(rows for pattern, rows, _ in found if pattern == "expert-loop")])
    found += [("product", *products.find(execution)), *convolutions.find(execution)]
    found += in_model.whole_parts(execution, looped, _taken(execution, found)[:-1])
    taken = _taken(execution, found)
    spelling.claim(taken[np.append(spelling.order, -1)[spelling.places[:-1]]])
    for pattern, search in (
        ("kv-cache-copy", _kv_copies),
        ("attention", _attention),
        ("attention", _hand_written_attention),
        ("quantization", _quantization),
        ("dequantization", _dequantization),
        ("elementwise", _chains),
    ):
        where = search(spelling, execution)
        found.append((pattern, *spelling.rows(where)))
        spelling.claim(spanned(*where.T))
        taken[found[-1][1]] = True
    found.append(in_model.split_activations(execution, taken[:-1]))
    return _tabulate(execution, found, layers)


def _taken(execution: Execution, found: list[in_model.Found]) -> Mask:
    """The launches that are in a run so far, and one more entry, which is false."""
    taken = np.zeros(len(execution.launches) + 1, dtype=bool)
    for _, rows, _ in found:
        taken[rows] = True
    return taken


def _kv_copies(spelling: Spelling, execution: Execution) -> Spans:
    found = spelling.matches(grammar.KV_COPY)
    starts = found[:, 0]
    # Two copies alone may be transposes; in decode, only the cache is large enough to take this long.
    rows = spelling.order[spelling.places[starts]]
    long = execution.in_phase(PhaseName.DECODE)[rows] & (spelling.durations[starts] > _WEIGHTS_NS / 2)
    # Where no cache grows, what concatenates queries and keys is a rotary embedding over a part of each head.
    no_cache = np.isin(execution.phases.kind[execution.launches.phase[rows]], ("forward", "training"))
    return np.asarray(found[(spelling.among("K")[starts] & ~no_cache) | long])


def _attention(spelling: Spelling, _: Execution) -> Spans:
    return spelling.matches(grammar.UNFUSED_ATTENTION)


def _hand_written_attention(spelling: Spelling, _: Execution) -> Spans:
    """A product that writes or reads all the scores takes about as long as their softmax, or longer."""
    found = spelling.matches(grammar.HAND_WRITTEN_ATTENTION)
    starts, ends = found.T
    products = spelling.durations[starts], spelling.durations[ends - 1]
    passes = spelling.over(np.add, found) - sum(products)
    named = spelling.among("A")[starts] & spelling.among("A")[ends - 1]
    return np.asarray(found[named | ((passes > _SCORES_NS) & (np.minimum(*products) > passes / _ALIKE))])


def _quantization(spelling: Spelling, _: Execution) -> Spans:
    return spelling.matches(grammar.QUANTISATION) if spelling.among("qQ").any() else spans([])


def _dequantization(spelling: Spelling, _: Execution) -> Spans:
    found = spelling.matches(grammar.DEQUANTISATION)
    starts, ends = found.T
    passes, gemm = spelling.over(np.add, found), spelling.durations[ends]
    large = (passes > np.fmax(_WEIGHTS_NS, gemm)) & (spelling.durations[ends - 1] > gemm / 2)
    # A normalisation also ends in a cast and a multiply.
    normalises = within(spelling.among("r"), between(np.maximum(0, starts - 3), starts)) > 0
    widens = np.where(
        spelling.kind_at(starts, lambda kind: kind.operation == "dequantize"),
        passes > gemm / 4,
        large & spelling.kind_at(ends, lambda kind: "skinny" in kind.traits) & ~normalises,
    )
    return np.asarray(between(starts, ends + 1)[widens])


def _chains(spelling: Spelling, execution: Execution) -> Spans:
    # Within a model, a chain also takes in the concatenations, gathers, norms and softmaxes that PyTorch launches.
    place = execution.launches.place
    joins = in_model.is_eager(execution) & ((place.layer >= 0) | (place.role == Role.LOSS))
    joins &= ~np.isin(place.role, (Role.CACHE_UPDATE, Role.CACHE_COPY))
    joins |= in_model.norms_of_convolutions(execution)
    spelling.respell(np.append(joins[spelling.order], False)[spelling.places[:-1]] & spelling.among("KISN"), "E")
    found = spelling.matches(grammar.CHAIN)
    starts, ends = found.T
    alike = spelling.over(np.maximum, found) < _ALIKE * spelling.over(np.minimum, found)
    long = (ends - starts > 2) | (alike & (within(spelling.among("R"), found) == 0))
    varied = within(spelling.codes[1:] != spelling.codes[:-1], between(starts, ends - 1)) > 0
    return np.asarray(found[long & varied & (within(spelling.among("Eer"), found) > 0)])


def _tabulate(execution: Execution, found: list[tuple[str, Ints, Ints]], layers: moe.Layers) -> Runs:
    """`found` holds a pattern, the launches of its occurrences, and how many each has."""
    codes, steady, parts = execution.launches.name, execution.launches.steady, execution.launches.phase
    known: dict[tuple[str, int, bytes], int] = {}
    kept = []
    occurring = [(pattern, rows, sizes) for pattern, rows, sizes in found if len(rows)]
    for pattern, rows, sizes in occurring or found[:1]:  # if none occurs, one of them still gives the empty columns
        ends = np.cumsum(sizes)
        counts = within(steady[rows], between(ends - sizes, ends)) > 0
        rows, sizes = rows[np.repeat(counts, sizes)], sizes[counts]
        edges = np.append(0, np.cumsum(sizes))
        spelled = codes[rows].tobytes()
        pieces = starmap(slice, pairwise((edges * codes.itemsize).tolist()))
        keys = zip(repeat(pattern), parts[rows[edges[:-1]]].tolist(), map(spelled.__getitem__, pieces))
        kept.append((rows, sizes, np.array([known.setdefault(key, len(known)) for key in keys], dtype=np.int32)))
    rows, sizes, runs = map(np.concatenate, zip(*kept, strict=True))
    is_gemm = np.array([letter(kind) in "GX" or kind.operation == "helper" for kind in execution.kinds], dtype=bool)
    is_unnamed = np.array([letter(kind) in "A?" for kind in execution.kinds], dtype=bool)
    attends = np.array([pattern == "attention" for pattern, _, _ in known], dtype=bool)[np.repeat(runs, sizes)]
    members = {
        "launch": rows,
        "occurrence": np.repeat(np.arange(len(runs), dtype=np.int32), sizes),
        "run": np.repeat(narrow(runs), sizes),
        "is_gemm": is_gemm[codes[rows]] | (attends & is_unnamed[codes[rows]]),
    }
    return Runs([pattern for pattern, _, _ in known], frame(members), layers)
