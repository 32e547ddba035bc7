"""The shapes that a program states in NVTX ranges, with `profadvisor.annotate`."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from profadvisor import annotate
from profadvisor.errors import InputError
from profadvisor.execution.events import inside
from profadvisor.execution.table import Execution
from profadvisor.operators import shapes
from profadvisor.operators.attention import AttentionShape
from profadvisor.operators.base import Shape
from profadvisor.readers.records import named
from profadvisor.schema.notices import Notice
from profadvisor.support import wording
from profadvisor.support.table import Ints, Mask

KINDS: tuple[Literal["attention", "moe", "gemm"], ...] = ("attention", "moe", "gemm")  # that can be stated


class Stated(NamedTuple):
    shape: Shape
    rows: Ints  # the steady launches that were issued inside ranges with this shape
    calls: int  # how many ranges those are


def find(execution: Execution, notices: list[Notice]) -> Iterator[Stated]:
    launches, spans = execution.launches, named(execution.profile.ranges, annotate.PREFIX)
    if spans.empty or not execution.is_timeline:
        return
    issued = launches.frame(slice(None), "process", "thread", "issued_ns")
    spans_of = np.where(launches.steady, inside(issued, spans, False), -1)
    rows = np.flatnonzero(spans_of >= 0)
    held = spans[["name"]].iloc[spans_of[rows]]
    for name, places in held.groupby("name", observed=True).indices.items():
        kind, _, text = str(name).removeprefix(annotate.PREFIX).partition(" ")
        try:
            shape = shapes.parse(kind, text, f"the range {wording.clipped(str(name), 60)!r}", among=KINDS)
            yield Stated(shape, rows[places], len(np.unique(spans_of[rows[places]])))
        except InputError as error:
            notices.append(Notice(text=f"Left out {error}"))


def attends_for_one_token(execution: Execution, stated: list[Stated]) -> Mask:
    """The launches of attention that are decode by their shape, whatever else the range holds."""
    chosen = np.zeros(len(execution.launches), dtype=bool)
    for shape, rows, _ in stated:
        chosen[rows] |= isinstance(shape, AttentionShape) and shape.seq == 1
    return chosen & execution.by_kind(lambda kind: kind.family == "attention") if stated else chosen
