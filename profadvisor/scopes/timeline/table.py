"""What the timeline scope knows of each phase, beyond the sums in `Execution.phases`."""

from dataclasses import dataclass

import numpy as np

from profadvisor.execution.events import bounds
from profadvisor.execution.intervals import covered
from profadvisor.execution.patterns.fusable import Runs
from profadvisor.execution.table import GRAPH, KERNEL, Execution, Idle, Launches
from profadvisor.naming import names
from profadvisor.readers.records import is_kind, is_named, named
from profadvisor.support.arrays import first_rows, numbered, sums
from profadvisor.support.table import Floats, Ints, Mask, Table, Texts


@dataclass(frozen=True)
class Timeline(Table):
    """What only a timeline shows is unknown for a summary."""

    idle: Idle
    usual_host_ns: Floats  # long stretches of host work, without a hiccup in one step
    syncs: Floats
    allocations: Floats
    device_wall_ns: Floats  # of all phases of its device
    kernel_ns: Floats
    graph_ns: Floats
    communication_ns: Floats  # the exposed part
    pageable_ns: Floats  # likewise
    link_copy_ns: Floats  # likewise
    pageable_total_ns: Floats
    pageable_bytes: Floats
    pageable_copies: Floats
    regrows_cache: Mask
    shapes_change: Mask
    launch_call_ns: Floats  # from a summary of API calls
    faulting_ns: Floats  # in which a kernel runs while managed memory faults or migrates to it
    migrated_in_bytes: Floats
    loading_steps: Floats
    longest_loading: Texts  # the kernel after the longest wait for a module


def tabulate(execution: Execution, runs: Runs) -> Timeline:
    phases, events, launches, copies = execution.phases, execution.events, execution.launches, execution.profile.copies
    size, unknown = len(phases), np.full(len(phases), np.nan)

    def if_timeline(values: Floats) -> Floats:
        return values if execution.is_timeline else unknown

    def exposed(chosen: Mask | Ints) -> Floats:
        return execution.sum_by_phase(events.exclusive_ns, chosen)

    pageable = execution.copies_that(copies["pageable"].to_numpy())
    is_migration = copies["managed"].to_numpy() & is_kind(copies, "htod")
    migrated, over_link = execution.copies_that(is_migration), execution.copies_that(is_kind(copies, "htod", "dtoh"))
    communicates = np.array([*(each.family == "communication" for each in execution.kinds), False])[events.name]
    calls = named(execution.profile.api_calls[: 0 if execution.is_timeline else None], r"cu(da)?Launch\w*Kernel")
    of_cache = runs.launches_in([run for run, pattern in enumerate(runs.patterns) if pattern == "kv-cache-copy"])
    appends = of_cache[execution.by_kind(lambda kind: kind.operation == "concatenate")[of_cache]]
    cache_copies = np.bincount(launches.phase[appends], minlength=size)
    seen_once = np.bincount(launches.phase[_in_one_step(launches)], minlength=size)
    loading_steps, longest_loading = _loading(execution)
    return Timeline(
        idle=Idle(**{cause: if_timeline(lengths) for cause, lengths in phases.idle.columns().items()}),
        usual_host_ns=if_timeline(phases.untraced.host_idle_ns),
        syncs=if_timeline(phases.syncs),
        allocations=if_timeline(phases.allocations),
        device_wall_ns=(phases.device[:, None] == phases.device) @ phases.wall_ns,
        kernel_ns=execution.sum_by_phase(events.duration_ns, events.type == KERNEL),
        graph_ns=if_timeline(exposed((events.type == GRAPH) | events.from_graph)),
        communication_ns=if_timeline(exposed(communicates)),
        pageable_ns=if_timeline(exposed(pageable)),
        link_copy_ns=exposed(over_link),
        pageable_total_ns=execution.sum_by_phase(events.duration_ns, pageable),
        pageable_bytes=sums(events.phase[pageable], copies["bytes"].to_numpy()[events.row[pageable]], size),
        pageable_copies=if_timeline(np.bincount(events.phase[pageable], minlength=size).astype(float)),
        regrows_cache=cache_copies >= 2 * np.maximum(phases.steps, 2),  # keys and values, in at least two steps
        shapes_change=(phases.steps > 2) & (seen_once >= phases.steps),
        launch_call_ns=np.full(size, calls["duration_ns"].sum()) if len(calls) else unknown,
        faulting_ns=if_timeline(_faulting_ns(execution, is_migration)),
        migrated_in_bytes=sums(events.phase[migrated], copies["bytes"].to_numpy()[events.row[migrated]], size),
        loading_steps=loading_steps,
        longest_loading=longest_loading,
    )


def _faulting_ns(execution: Execution, is_migration: Mask) -> Floats:
    """A prefetch migrates too, but then no page faults. Migrations stand in only where faults were not recorded."""
    profile, events = execution.profile, execution.events
    total = np.zeros(len(execution.phases))
    if not len(profile.page_faults) and not is_migration.any():
        return total
    prefetches = is_named(profile.api_calls, r"cu(da)?MemPrefetch").any()
    migrations = profile.copies[is_migration & (not prefetches)]
    stalls = (profile.page_faults if len(profile.page_faults) else migrations).dropna(
        subset=["start_ns", "duration_ns"]
    )
    for device, own in stalls.groupby("device"):
        kernels = events[(events.type == KERNEL) & (events.device == device) & ~np.isnan(events.start_ns)]
        during = covered(*bounds(own), kernels.start_ns, kernels.start_ns + kernels.duration_ns)
        total += sums(kernels.phase, np.minimum(during, kernels.exclusive_ns), len(total))
    return total


def _in_one_step(launches: Launches) -> Ints:
    """The first launch of each kernel that runs in a single step of its phase."""
    pairs = numbered(launches.phase, launches.kernel)
    opens = first_rows(pairs)
    again = np.zeros(len(opens), dtype=bool)
    again[pairs[launches.step != launches.step[opens][pairs]]] = True
    return np.asarray(opens[~again])


def _loading(execution: Execution) -> tuple[Floats, Texts]:
    """For each phase, the steps that wait for a module, and the kernel after the longest such wait."""
    size, events = len(execution.phases), execution.events
    steps, longest = np.zeros(size), np.full(size, "", dtype=object)
    waited = events[(events.idle.loading > 0) & (events.type == KERNEL)]
    for phase in np.unique(waited.phase):
        own = waited[waited.phase == phase]
        name = str(execution.profile.launches["name"].iat[own.row[own.idle.loading.argmax()]])
        steps[phase], longest[phase] = len(np.unique(own.step)), names.shorten([name])[name]
    return steps, longest
