"""Launches spelled as a string.

G GEMM           X expert GEMM     A attention        S softmax          N normalisation    Z sampler
E elementwise    e exponential     r rsqrt            C copy or cast     R reduction        F fused elementwise
K concatenation  I gather, index   P scatter-add      Q quantisation     q cast to 8 bits   ? anything else
T top-k          o short sort      O sort             H count or scan    M fused routing    m fused combining

`|` stands between streams, `/` between steps, and `.` for a launch that an earlier pattern has claimed.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np
import pandas as pd

from profadvisor.execution.patterns import grammar
from profadvisor.execution.table import Execution
from profadvisor.naming.families import Kind
from profadvisor.support.arrays import Array, spanned
from profadvisor.support.table import Floats, Ints

_BY_OPERATION = {
    "sampler": "Z",
    "top-k": "T",
    "short-sort": "o",
    "sort": "O",
    "count": "H",
    "concatenate": "K",
    "scatter-add": "P",
    "narrow": "q",
    "copy": "C",
    "exponential": "e",
    "rsqrt": "r",
    "random": "?",
    "softmax-of-scores": "S",
}
_BY_FAMILY = {
    "gemm": "G",
    "moe-experts": "X",
    "attention": "A",
    "softmax": "S",
    "normalization": "N",
    "elementwise": "E",
    "reduction": "R",
    "indexing": "I",
    "quantization": "Q",
    "moe-routing": "M",
}
_EAGER = ("PyTorch", "CuPy", "TensorFlow", "Thrust")  # one kernel for each operator
SILENT = " "
WORDS = {
    "G": "GEMM",
    "X": "GEMM",
    "S": "softmax",
    "R": "reduction",
    "C": "copy",
    "K": "concatenation",
    "I": "gather",
    "P": "scatter",
    "Q": "quantisation",
    "q": "cast",
    "T": "top-k",
    "o": "sort",
    "O": "sort",
    "H": "count",
}


def letter(kind: Kind) -> str:
    """A launch that only finishes or prepares its neighbour's work is silent, and counts with the one before it."""
    if kind.operation == "helper" or kind.attention_phase == "merge":
        return SILENT
    if kind.family == "moe-routing":
        return "m" if kind.moe_phase == "combining" else "M"
    found = _BY_OPERATION.get(kind.operation) or _BY_FAMILY.get(kind.family, "?")
    return "F" if found in "ER" and kind.library not in _EAGER else found


Span = tuple[int, int]
Spans = Array  # a row for each, of its start and its end


def spans(found: Iterable[Span]) -> Spans:
    return np.fromiter(chain.from_iterable(found), dtype=np.int64).reshape(-1, 2)


def between(starts: Ints, ends: Ints) -> Spans:
    return np.column_stack((starts, ends))


def within(marks: Array, where: Spans) -> Ints:
    """How many characters of each span are marked."""
    before = np.append(0, np.cumsum(marks, dtype=np.int32)) if len(where) else np.zeros(1, dtype=np.int32)
    return np.asarray(before[where[:, 1]] - before[where[:, 0]])


@dataclass
class Spelling:
    text: str
    order: Ints  # rows of the execution's launches, in the order of the text, with the silent ones
    places: Ints  # for each character, and one past the last, its place in `order`
    durations: Floats  # for each character
    codes: Ints  # for each character, the code of its name
    kinds: tuple[Kind, ...]

    def find(self, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        return pattern.finditer(self.text)

    def matches(self, pattern: re.Pattern[str]) -> Spans:
        """No match reaches across a `/`. Most steps are spelled alike, so each distinct one is searched once."""
        steps = self.text.split("/")
        kind, distinct = pd.factorize(np.array(steps, dtype=object))
        found = [spans(map(re.Match.span, pattern.finditer(step))) for step in distinct]
        counts, lengths = np.array([len(each) for each in found]), np.array([len(step) + 1 for step in steps])
        ends, offsets = np.cumsum(counts), np.cumsum(lengths) - lengths
        in_step = np.concatenate(found)[spanned((ends - counts)[kind], ends[kind])]
        return np.asarray(in_step + np.repeat(offsets, counts[kind])[:, None])

    def leading(self, pattern: str, where: Spans) -> Spans:
        """The start of each span, as far as it matches."""
        hits = map(re.compile(f"{pattern}|").match, repeat(self.text), *where.T.tolist())
        return spans(hit.span() for hit in hits if hit)

    def among(self, letters: str) -> Array:
        """For each character, whether it is one of these."""
        chosen = np.zeros(256, dtype=bool)
        chosen[list(letters.encode())] = True
        return np.asarray(chosen.take(np.frombuffer(self.text.encode(), dtype=np.uint8)))

    def rows(self, where: Spans) -> tuple[Ints, Ints]:
        """The launches of one span after the other, and how many each has."""
        starts, ends = self.places[where.T]
        return self.order[spanned(starts, ends)], ends - starts

    def over(self, reduce: np.ufunc, where: Spans) -> Floats:
        """The durations of each span, reduced to one."""
        return np.asarray(reduce.reduceat(np.append(self.durations, 0), where.ravel())[::2])

    def kind_at(self, places: Ints, test: Callable[[Kind], bool]) -> Array:
        return np.asarray(np.array([test(kind) for kind in self.kinds], dtype=bool)[self.codes[places]])

    def claim(self, places: Array) -> None:
        self.respell(places, ".")

    def respell(self, places: Array, letter: str) -> None:
        text = np.frombuffer(self.text.encode(), dtype=np.uint8).copy()
        text[places] = ord(letter)
        self.text = text.tobytes().decode()


def letters_of(execution: Execution, rows: Ints) -> Array:
    """The letter of each of these launches, as a byte."""
    of_names = np.array([ord(letter(kind)) for kind in execution.kinds], dtype=np.uint8)
    return np.asarray(of_names[execution.launches.name[rows]])


def in_lanes(execution: Execution) -> tuple[Ints, Array]:
    """The launches stream by stream, and whether each opens a stream. A collective is no part of any pattern."""
    launches = execution.launches
    # A graph's nodes hop between streams of the driver's choosing.
    stream = np.where(launches.from_graph, -1, launches.stream)
    # An engine that captures its step in pieces launches attention between them.
    between_graphs = execution.by_kind(lambda kind: kind.family == "attention") & launches.from_graph.any()
    stream[np.isin(stream, stream[between_graphs])] = -1
    # Most programs have one process and one GPU, which then need no sorting.
    lanes = [stream, *(lane for lane in (launches.process, launches.device) if (lane != lane[:1]).any())]
    order = np.lexsort(lanes) if execution.profile.in_order else np.array([], dtype=np.int64)
    order = order[~execution.by_kind(lambda kind: kind.family == "communication")[order]]
    opens = np.zeros(len(order), dtype=bool)
    for lane in lanes:
        in_order = lane[order]
        opens[1:] |= in_order[1:] != in_order[:-1]
    return _with_values_first(execution, order), opens


def _with_values_first(execution: Execution, order: Ints) -> Ints:
    """torch.compile may project the values only after the softmax. They are moved back to the keys, as in eager code.

    The keys' kernel shows them: the product with the values has other sizes and layouts, and so another kernel.
    """
    if not any(kind.family == "softmax" and kind.library == "torch.compile" for kind in execution.kinds):
        return order
    codes = execution.launches.name[order]
    text = letters_of(execution, order).tobytes().decode()
    for hit in grammar.LATE_VALUES.finditer(text):
        keys, scores, values = map(hit.start, ("keys", "scores", "values"))
        if codes[values] == codes[keys] != codes[scores]:
            order[keys + 1 : values + 1] = np.roll(order[keys + 1 : values + 1], 1)
    return order


def spell(execution: Execution, steps: bool) -> Spelling:
    """With `steps`, no pattern reaches from one step into the next."""
    launches = execution.launches
    order, opens_lane = in_lanes(execution)
    codes = launches.name[order]
    letters = letters_of(execution, order)
    spoken = np.flatnonzero(letters != ord(SILENT))
    rows = order[spoken]
    lane_ends = np.diff(np.cumsum(opens_lane)[spoken]) != 0
    breaks = np.flatnonzero(lane_ends | (steps & (np.diff(launches.step[rows]) != 0)))
    at = breaks + 1
    return Spelling(
        np.insert(letters[spoken], at, np.where(lane_ends[breaks], ord("|"), ord("/"))).tobytes().decode(),
        order.astype(np.int32),
        np.append(np.insert(spoken, at, spoken[at]), len(order)).astype(np.int32),
        np.insert(launches.duration_ns[rows], at, 0),
        np.insert(codes[spoken], at, 0),
        execution.kinds,
    )
