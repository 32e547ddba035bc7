"""What the GPU did, as tables that are built once and then frozen. Every later stage reads these, and none finds steps
of its own.

    events    each kernel, copy and graph, in the order in which it ran on its device
    launches  the events that are kernels, each with its place in the program
    steps     sums over the events of each step
    phases    sums over the steps of one kind on one device, such as decode on GPU 0
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from profadvisor.execution.ranges import Nested
from profadvisor.execution.roles import BLOCK_OF_ROLE
from profadvisor.naming.families import Kind
from profadvisor.readers.profile import Profile
from profadvisor.schema.steps import StepMarker
from profadvisor.support.arrays import Array, sums
from profadvisor.support.table import Floats, Ints, Mask, Table, Texts

KERNEL, COPY, GRAPH = range(3)  # the types of event
NONE = -1  # in a column of codes, where there is no such thing or the file does not show it


class PhaseName(IntEnum):
    WARM_UP = 0
    PREFILL = 1
    DECODE = 2
    STEPS = 3
    CAPTURE = 4  # no step was found, so all of it counts as one
    EDGES = 5  # what the capture caught before the first step and after the last

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


STEADY = (PhaseName.PREFILL, PhaseName.DECODE, PhaseName.STEPS, PhaseName.CAPTURE)


@dataclass(frozen=True)
class Idle(Table):
    """Nanoseconds for which the GPU stood still, by cause."""

    launch: Floats  # the host was busy issuing the next kernel
    sync: Floats  # the host had waited for the GPU, so nothing was queued
    host: Floats  # a long stretch of other work on the host
    allocation: Floats
    loading: Floats  # of modules, and compiling them
    queued: Floats  # between kernels that were both queued
    profiler: Floats


@dataclass(frozen=True)
class Events(Table):
    type: Ints  # KERNEL, COPY or GRAPH
    row: Ints  # of the profile's launches, copies or graphs, by the type
    name: Ints  # of a kernel: its place in `Execution.kinds`
    calls: Ints  # a row of a summary stands for many
    start_ns: Floats
    duration_ns: Floats
    exclusive_ns: Floats  # what it adds to the busy time, where events overlap
    device: Ints
    stream: Ints
    process: Ints
    thread: Ints  # that issued it
    issued_ns: Floats
    from_graph: Mask
    gap_ns: Floats  # the idle time before it
    idle: Idle  # that gap by cause
    syncs: Ints  # the host's waits for the GPU since it issued the event before
    blocked_ns: Floats  # how long those took
    freeing_ns: Floats  # how long the host stood in cudaFree meanwhile, which also waits for the GPU
    step: Ints  # steps are numbered through all devices
    phase: Ints  # a row of `Execution.phases`


@dataclass(frozen=True)
class Places(Table):
    """Where in the program a launch is."""

    stage: Ints  # a Stage
    layer: Ints  # from 0 in each forward pass, or NONE
    role: Ints  # a Role
    operator: Ints  # the row of the profile's operators that launched it, or NONE
    module: Ints  # the row of the profile's frames that is its nn.Module, or NONE
    line: Ints  # the row of the profile's frames that is the user's or the model's own function, or NONE

    @property
    def block(self) -> Ints:
        """The place of each role's block in `roles.BLOCKS`."""
        return np.asarray(BLOCK_OF_ROLE[self.role])


@dataclass(frozen=True)
class Launches(Table):
    row: Ints  # of the profile's launches
    name: Ints  # its place in `Execution.kinds`
    kernel: Ints  # one number for each name and launch shape, in order of first appearance
    calls: Ints
    duration_ns: Floats
    exclusive_ns: Floats
    device: Ints
    stream: Ints
    process: Ints
    thread: Ints
    issued_ns: Floats
    from_graph: Mask
    step: Ints
    phase: Ints
    steady: Mask  # neither warm-up nor an edge of the capture
    place: Places


@dataclass(frozen=True)
class Sums(Table):
    """What steps and phases have in common."""

    device: Ints
    launches: Floats
    graph_nodes: Floats
    busy_ns: Floats
    copy_ns: Floats  # the part of the busy time that is copies
    gap_ns: Floats
    idle: Idle
    syncs: Floats
    blocked_ns: Floats
    allocations: Floats

    @property
    def wall_ns(self) -> Floats:
        return self.busy_ns + self.gap_ns


@dataclass(frozen=True)
class Tokens(Table):
    """What an engine says of each step. A figure that it does not give is unknown."""

    prompts: Floats  # sequences in prefill
    prompt_tokens: Floats
    prompt_pairs: Floats  # of a query and a key, before any mask
    sequences: Floats  # in decode
    decode_tokens: Floats  # more than the sequences under speculative decoding
    cached_tokens: Floats  # of all sequences in decode together


@dataclass(frozen=True)
class Steps(Sums):
    tokens: Tokens
    layers: Ints  # of the model, or NONE
    first: Ints  # a step's events lie together, from this position on
    phase: Ints


@dataclass(frozen=True)
class Untraced(Table):
    """A phase as it would run with no tracer slowing the host. All of it is modelled."""

    wall_ns: Floats
    launch_idle_ns: Floats
    sync_idle_ns: Floats
    host_idle_ns: Floats  # without a hiccup in just one step
    queued_idle_ns: Floats
    pace: Floats  # the share of a saving on the GPU that shortens the step: 1 unless the host sets the pace


@dataclass(frozen=True)
class Phases(Sums):
    name: Ints  # a PhaseName
    kind: Texts  # a StepKind, or ""
    layers: Ints  # of the model, or NONE
    steady: Mask
    steps: Ints
    untraced: Untraced


@dataclass(frozen=True)
class Execution:
    profile: Profile
    kinds: tuple[Kind, ...]  # what each kernel's name says
    events: Events
    launches: Launches
    steps: Steps
    phases: Phases
    markers: Mapping[int, StepMarker | None]  # what showed the steps of each device

    @cached_property
    def is_timeline(self) -> bool:
        return self.profile.is_timeline

    @cached_property
    def ranges(self) -> Nested:
        """The program's own ranges, each inside the one that holds it."""
        return Nested.of(self.profile.ranges)

    @cached_property
    def operators(self) -> Nested:
        return Nested.of(self.profile.operators)

    @cached_property
    def frames(self) -> Nested:
        return Nested.of(self.profile.frames)

    def untraced_idle(self) -> Idle:
        """The idle time of each phase by cause, as it would be with no tracer."""
        own = self.phases.untraced
        nothing = np.zeros(len(own))
        return replace(
            self.phases.idle,
            launch=own.launch_idle_ns,
            sync=own.sync_idle_ns,
            host=own.host_idle_ns,
            queued=own.queued_idle_ns,
            profiler=nothing,
        )

    @cached_property
    def main_phase(self) -> int:
        """The row of the steady phase that takes longest, which a report is mainly about."""
        return int(np.argmax(self.phases.untraced.wall_ns * self.phases.steady + self.phases.steady))

    @property
    def analysed_ns(self) -> float:
        """What a speed-up is relative to: the steady phases without the tracer. It is 0 in a file with no times."""
        return float(self.phases.untraced.wall_ns[self.phases.steady].sum())

    @cached_property
    def step_of_launch(self) -> Ints:
        """For each launch, the row of `steps`."""
        sizes = np.diff(self.steps.first, append=len(self.events))
        return np.asarray(np.repeat(np.arange(len(sizes)), sizes)[self.events.type == KERNEL])

    def by_kind(self, value: Callable[[Kind], object]) -> Array:
        """For each launch, a value that follows from its kernel's name."""
        return np.asarray(np.array([value(kind) for kind in self.kinds] or [False]).take(self.launches.name))

    def in_phase(self, name: int) -> Mask:
        """For each launch, whether its phase has this name."""
        return np.asarray((self.phases.name == name).take(self.launches.phase))

    def sum_by_phase(self, values: Array, chosen: Array) -> Floats:
        """The sum of a value of the chosen events, for each row of `phases`."""
        return sums(self.events.phase[chosen], values[chosen], len(self.phases))

    def copies_that(self, chosen: Array) -> Ints:
        """The positions in `events` of the chosen rows of the profile's copies."""
        places = np.flatnonzero(self.events.type == COPY)
        return np.asarray(places[chosen[self.events.row[places]]])


def inference_phase(name: int) -> str | None:
    """Prefill or decode; other phases need no name beside a finding."""
    return str(PhaseName(name)) if name in (PhaseName.PREFILL, PhaseName.DECODE) else None
