"""The events of a trace, gathered into arrays as they are parsed.

A long trace has millions of events, and few that differ in more than their times and ids. So each event is kept as
those numbers and a code for its *description*, and only the distinct descriptions are ever looked at in Python.
"""

import json
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from typing import Annotated, Any, Self, TypeVar

import msgspec
import numpy as np

from profadvisor.readers.profile import NO_ID
from profadvisor.support.arrays import Array, categorical, narrow

Scalar = int | float | str | bool | None
Id = Annotated[int, msgspec.Meta(ge=NO_ID, le=2**62)]
Parsed = TypeVar("Parsed", bound=msgspec.Struct)

_ABSENT = msgspec.Raw(b"")
_APART = b"\0"  # no JSON text holds this byte


class Arguments(msgspec.Struct, frozen=True, gc=False):
    """The `args` that are read. The shapes stay unparsed text, since most operators repeat an earlier one's."""

    sequence: Id = msgspec.field(name="Sequence number", default=NO_ID)
    values: msgspec.Raw = msgspec.field(name="Concrete Inputs", default=_ABSENT)
    types: msgspec.Raw = msgspec.field(name="Input type", default=_ABSENT)
    strides: msgspec.Raw = msgspec.field(name="Input Strides", default=_ABSENT)
    dims: msgspec.Raw = msgspec.field(name="Input Dims", default=_ABSENT)
    older_dims: msgspec.Raw = msgspec.field(name="Input dims", default=_ABSENT)
    kernel_kwargs: Scalar = None
    num_warps: Scalar = None
    num_stages: Scalar = None
    device: Scalar = None
    stream: Scalar = None
    correlation: Id = NO_ID
    registers: Scalar = msgspec.field(name="registers per thread", default=None)
    shared_bytes: Scalar = msgspec.field(name="shared memory", default=None)
    grid: tuple[Scalar, ...] = ()
    block: tuple[Scalar, ...] = ()
    graph: Scalar = msgspec.field(name="graph id", default=None)
    bytes: Scalar = None
    collective: Scalar = msgspec.field(name="Collective name", default=None)
    elements_in: Scalar = msgspec.field(name="In msg nelems", default=None)
    elements_out: Scalar = msgspec.field(name="Out msg nelems", default=None)
    group_size: Scalar = msgspec.field(name="Group size", default=None)
    dtype: Scalar = None


class Event(msgspec.Struct, gc=False):
    ph: Scalar = None
    cat: Scalar = None
    name: Scalar = None
    pid: Scalar = None
    tid: Scalar = None
    ts: float = math.nan
    dur: float = math.nan
    args: Arguments = Arguments()


decode_list = msgspec.json.Decoder(list[Event]).decode


def convert(element: object) -> Event:
    """The event in a parsed element that the strict parser refused. A field of the wrong type counts as absent."""
    return _tolerant(element, Event)


_FIELDS = {kind: {each.encode_name: each for each in msgspec.structs.fields(kind)} for kind in (Event, Arguments)}


def _tolerant(element: object, kind: type[Parsed]) -> Parsed:
    values: dict[str, Any] = {}
    for key, value in element.items() if isinstance(element, dict) else ():
        if not (field := _FIELDS[kind].get(key)):  # type: ignore[index]
            continue
        if field.type is Arguments:
            values[field.name] = _tolerant(value, Arguments)
        elif field.type is msgspec.Raw:
            values[field.name] = msgspec.Raw(json.dumps(value).encode())
        else:
            try:
                values[field.name] = msgspec.convert(_printable(value), field.type, strict=field.type == Scalar)
            except (ValueError, OverflowError):
                continue
    return kind(**values)


def _printable(value: object) -> object:
    """JSON can spell half of a surrogate pair, which no output can hold."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def real(value: object) -> float:
    """A finite number, or NaN."""
    try:
        number = float(value) if isinstance(value, int | float | str) else math.nan
    except (ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def whole(value: object, default: int = 0) -> int:
    """An id, which old traces write as text such as `stream 7`."""
    if type(value) is int and 0 <= value < 10**18:
        return value
    digits = re.search(r"\d{1,18}", str(value))
    return int(digits[0]) if digits else default


class _Codes(dict[Any, int]):
    """Numbers each key when it is first looked up."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))


class Coded:
    """A column of values that repeat. `distinct` has each once, and `codes` points into it."""

    def __init__(self) -> None:
        self._known = _Codes()
        self._codes = array("i")

    def extend(self, values: Iterable[Hashable]) -> None:
        self._codes.fromlist(list(map(self._known.__getitem__, values)))

    def absorb(self, other: "Coded") -> None:
        ours = np.array([self._known[value] for value in other.distinct], dtype=np.intc)
        self._codes.frombytes(ours[other.codes].tobytes())

    @property
    def distinct(self) -> list[Any]:
        return list(self._known)

    @property
    def codes(self) -> Array:
        return np.asarray(self._codes)

    def spread(self, values: list[Any]) -> Any:
        """The column that has, for each row, the entry of `values` at its code."""
        if values and isinstance(values[0], str):
            return categorical(values, self.codes)
        distinct = np.array(values)
        return (narrow(distinct) if distinct.dtype.kind == "i" else distinct)[self.codes]


class Spans:
    """The events of one kind. `number` names the id that differs from event to event."""

    def __init__(self, described_by: tuple[str, ...] = (), number: str | None = None) -> None:
        self._fields = ("name", "pid", "tid", *described_by)
        self._describe = attrgetter("name", "pid", "tid", *(f"args.{name}" for name in described_by))
        self._number: Callable[[Event], int] | None = attrgetter(f"args.{number}") if number else None
        self._starts, self._durations, self._numbers = array("d"), array("d"), array("q")
        self.described = Coded()

    def extend(self, events: list[Event]) -> None:
        self._starts.fromlist([event.ts for event in events])
        self._durations.fromlist([event.dur for event in events])
        self.described.extend(map(self._describe, events))
        if self._number:
            self._numbers.fromlist(list(map(self._number, events)))

    def absorb(self, other: Self) -> None:
        self._starts += other._starts
        self._durations += other._durations
        self._numbers += other._numbers
        self.described.absorb(other.described)

    @property
    def descriptions(self) -> list[dict[str, Any]]:
        return [dict(zip(self._fields, each, strict=True)) for each in self.described.distinct]

    @property
    def starts_us(self) -> Array:
        return np.asarray(self._starts)

    @property
    def durations_us(self) -> Array:
        return np.asarray(self._durations)

    @property
    def numbers(self) -> Array:
        return np.asarray(self._numbers)


class Operators(Spans):
    def __init__(self) -> None:
        super().__init__(number="sequence")
        self._inputs = Coded()

    def extend(self, events: list[Event]) -> None:
        super().extend(events)
        self._inputs.extend(
            (
                _APART.join((args.dims, args.older_dims, args.types, args.values, args.strides)),
                args.kernel_kwargs,
                args.num_warps,
                args.num_stages,
            )
            for args in [event.args for event in events]
        )

    def absorb(self, other: Self) -> None:
        super().absorb(other)
        self._inputs.absorb(other._inputs)

    def inputs(self) -> Any:
        """The column `inputs`."""
        return self._inputs.spread([_inputs_json(*each) for each in self._inputs.distinct])


def _inputs_json(shapes: bytes, kwargs: Scalar, num_warps: Scalar, num_stages: Scalar) -> str:
    dims, older_dims, types, values, strides = shapes.split(_APART)
    texts = {"dims": dims or older_dims, "types": types, "values": values, "strides": strides}
    kernel = {"kwargs": kwargs, "num_warps": num_warps, "num_stages": num_stages}
    try:
        # Parsed and written again, so that the same inputs have one spelling.
        parts = {name: json.loads(text) for name, text in texts.items() if text}
        if given := {name: value for name, value in kernel.items() if value is not None}:
            parts["kernel"] = given
        return json.dumps(parts, separators=(",", ":")) if parts else ""
    except (ValueError, RecursionError):
        return ""


class Events:
    """A trace's complete events, by the table that they go to."""

    def __init__(self) -> None:
        on_gpu = ("device", "stream", "graph")
        launch = ("grid", "block", "registers", "shared_bytes")
        collective = ("collective", "elements_in", "elements_out", "group_size", "dtype")
        self.launches = Spans((*on_gpu, *launch, *collective), "correlation")
        self.copies = Spans((*on_gpu, "bytes"), "correlation")
        self.api_calls = Spans(number="correlation")
        self.operators = Operators()
        self.ranges, self.frames, self.overheads, self.sessions = Spans(), Spans(), Spans(), Spans()
        self.found_any = False
        # gpu_user_annotation is left out: it repeats a host's range on the GPU's clock.
        self._by_category: dict[str, Spans] = {
            "kernel": self.launches,
            **dict.fromkeys(("gpu_memcpy", "memcpy", "gpu_memset", "memset"), self.copies),
            **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime"), self.api_calls),
            **dict.fromkeys(("cpu_op", "operator"), self.operators),
            "user_annotation": self.ranges,
            "python_function": self.frames,
            "overhead": self.overheads,
            "trace": self.sessions,
        }

    def extend(self, events: list[Event]) -> None:
        self.found_any = self.found_any or any(event.ph is not None for event in events)
        by_category = defaultdict(list)
        for event in events:
            if event.ph == "X":
                by_category[event.cat].append(event)
        for category, own in by_category.items():
            if spans := self._by_category.get(str(category).lower()):
                spans.extend(own)

    def absorb(self, other: Self) -> None:
        """Takes in the events of the next part of the file."""
        self.found_any |= other.found_any
        for ours, theirs in zip(self.all_spans, other.all_spans, strict=True):
            ours.absorb(theirs)

    @property
    def all_spans(self) -> list[Spans]:
        return list(dict.fromkeys(self._by_category.values()))
