"""Sorting a device's steps into warm-up, prefill, decode or plain steps, and leaving out the capture's edges."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from profadvisor.execution import marks, steps
from profadvisor.execution.events import inside, timed_by_device
from profadvisor.execution.idle import CAUSES
from profadvisor.execution.steps import Cuts, Device
from profadvisor.execution.table import STEADY, PhaseName
from profadvisor.naming.families import Kind
from profadvisor.readers.profile import Profile
from profadvisor.readers.records import named
from profadvisor.schema.steps import StepMarker
from profadvisor.support.arrays import extended
from profadvisor.support.table import Floats, Ints, Mask

WARM_UP, PREFILL, DECODE, STEPS, CAPTURE, EDGES = PhaseName
_SumOver = Callable[[Callable[[Kind], bool]], Floats]  # for each step, over the kernels that pass a test

_SLOW = 1.5  # times the usual step
_SLOW_START, _SLOW_START_SHARE = 2, 0.2  # steps, or a share of them: a start that stays slow for longer is no warm-up
_LOADS_MUCH, _LOADS_SOME = 0.3, 0.1  # of a step's time, spent waiting for modules
MOSTLY_NARROW = 0.6  # of the GEMMs have a tile of few rows in decode; the head has one in prefill too
_LONGER_PROMPT = 1.1  # times a token's busy time
_SET_UP_NS = 20e6  # work before the first step that takes less than this is an edge of the capture


def label(
    events: pd.DataFrame, kinds: list[Kind], profile: Profile, given: Ints | None
) -> tuple[pd.DataFrame, dict[int, StepMarker | None]]:
    """Adds `step` and `phase`, and says for each device what marked its steps. `given` numbers them already."""
    step, phase = np.full(len(events), -1, dtype=np.int32), np.full(len(events), EDGES, dtype=np.int8)
    devices = events["device"].to_numpy()
    markers, openers = {}, []
    for rows in timed_by_device(devices, events["start_ns"].to_numpy() if "gap_ns" in events else np.zeros(len(step))):
        own = events.iloc[rows]
        if own.empty:
            continue
        device = Device(own, kinds, profile.ranges)
        if given is None:
            cuts = steps.find(device)
        else:
            opens = np.sort(np.unique(given[rows], return_index=True)[1])
            cuts = Cuts(np.append(opens, len(own)), StepMarker("chosen-range"))
        place = np.searchsorted(cuts.edges, np.arange(len(own)), side="right")  # 0 is before the first step
        step[rows] = step.max() + 1 + place
        phase[rows] = _phases(device, cuts, place, profile.lost_calls)[place]
        markers[int(devices[rows.start])] = cuts.marker
        steady = np.flatnonzero(np.isin(phase[rows], STEADY))
        if len(steady) and steady[0]:
            openers.append(rows.start + int(steady[0]))
            if "gap_ns" in events:
                _disown_earlier_sync(events, openers[-1], rows.start + int(steady[-1]) + 1)
    # The wait for the first steady launch belongs to whatever went before.
    for name in ["gap_ns", *(f"idle_{cause}_ns" for cause in CAUSES)] if "gap_ns" in events and openers else []:
        values = events[name].to_numpy().copy()
        values[[row - 1 for row in openers]] += values[openers]
        values[openers] = 0
        events[name] = values
    return extended(events, step=step, phase=phase), markers


def _disown_earlier_sync(events: pd.DataFrame, opener: int, end: int) -> None:
    """A wait before the first step, as after warm-up, explains no steady gap unless the steps too begin with one."""
    syncs = events["syncs"].to_numpy()[opener:end] > 0
    later = np.flatnonzero(syncs[1:])
    if syncs[0] and len(later):
        return
    rows = slice(opener + 1, opener + 1 + int(later[0]) if len(later) else end)
    if events["idle_sync_ns"].to_numpy()[rows].any():
        launch, sync = (events[f"idle_{cause}_ns"].to_numpy().copy() for cause in ("launch", "sync"))
        launch[rows] += sync[rows]
        sync[rows] = 0
        events["idle_launch_ns"], events["idle_sync_ns"] = launch, sync


def _phases(device: Device, cuts: Cuts, place: Ints, lost_calls: pd.DataFrame) -> Ints:
    """A phase for what precedes the steps, for each step, and for what follows."""
    events, size = device.events, len(cuts) + 2
    if "gap_ns" not in events:
        return np.full(size, CAPTURE)
    phases = _of_inference(device, cuts, place) if cuts.marker else np.full(size, CAPTURE)
    wall = np.bincount(place, events["exclusive_ns"].to_numpy() + events["gap_ns"].to_numpy(), size)
    loading = np.bincount(place, events["idle_loading_ns"].to_numpy(), size)
    in_warm_up = inside(events, named(device.ranges, r"(?i).*warm[-_ ]?up")) >= 0
    warming = np.bincount(place[in_warm_up], minlength=size) > np.bincount(place, minlength=size) / 2
    if len(cuts) > 2:
        main = np.bincount(phases[1:-1]).argmax()
        usual = np.median(wall[1:-1][phases[1:-1] == main])
        slow = np.where(phases == main, wall > _SLOW * usual, loading > _LOADS_MUCH * wall)
        # A step that loads modules is warm-up, and so is all before it, while most steps are still to come.
        loads = np.flatnonzero((slow & (loading > _LOADS_SOME * usual))[1 : 1 + len(cuts) // 2])
        settled = 2 + loads[-1] if len(loads) else 1
        while settled <= min(len(cuts) // 2, max(_SLOW_START, len(cuts) * _SLOW_START_SHARE)) and slow[settled]:
            settled += 1
        warming[:settled] = True
    if not warming[1:-1].all():
        phases[warming] = WARM_UP
    partial = steps.incomplete(device, cuts, lost_calls) & np.isin(phases[1:-1], STEADY)
    if np.isin(phases[1:-1][~partial], STEADY).any():
        phases[1:-1][partial] = EDGES
    if phases[0] != PREFILL:
        phases[0] = WARM_UP if wall[0] > _SET_UP_NS or phases[1] == WARM_UP else EDGES
    phases[-1] = EDGES
    return phases


def shows_decode(launches_of: _SumOver, time_of: _SumOver, attention_ns: Floats) -> Mask:
    """For each step, whether its kernels are decode's: GEMMs of few rows, or an attention for few queries."""

    def is_dense(kind: Kind) -> bool:
        return kind.family == "gemm" and kind.operation != "helper"

    narrow = launches_of(lambda kind: is_dense(kind) and "skinny" in kind.traits)
    for_decode = time_of(lambda kind: kind.attention_phase == "decode" or "few-queries" in kind.hints)
    return (attention_ns > 0) & ((narrow > MOSTLY_NARROW * launches_of(is_dense)) | (for_decode > attention_ns / 2))


def _of_inference(device: Device, cuts: Cuts, place: Ints) -> Ints:
    """Decode shows in an engine's mark, in a range's name, in its attention kernel, or in GEMMs of few rows."""
    events, size = device.events, len(cuts) + 2
    busy, codes = events["exclusive_ns"].to_numpy(), events["name"].to_numpy()
    total, sampled = np.bincount(place, busy, size), cuts.marker == StepMarker("sampler")

    def sum_over(test: Callable[[Kind], bool], values: Floats | None) -> Floats:
        """The sum of the values, or the count, over such kernels in each step."""
        rows = device.kernels[device.kernels_that(test)]
        return np.bincount(place[rows], None if values is None else values[rows], size).astype(float)

    def called(word: str) -> Mask:
        spans = named(device.ranges, f"(?i).*(?<![a-z]){word}(?![a-z])")
        if spans.empty:
            return np.zeros(size, dtype=bool)
        return np.asarray(np.bincount(place, (inside(events, spans) >= 0) * busy, size) > total / 2)

    attention = sum_over(lambda kind: kind.family == "attention" or (sampled and kind.family == "softmax"), busy)
    decode = shows_decode(lambda test: sum_over(test, None), lambda test: sum_over(test, busy), attention)
    if sampled and len(cuts) > 2 and total[1] > _LONGER_PROMPT * np.median(total[2:-1]):
        # A short prompt takes the same GEMM kernels as decode.
        decode[1] &= np.isin(codes[place == 1], codes[place == 2]).all()
    prefill = called("prefill")
    decode = (decode | called("decode")) & ~prefill
    if decode[1:-1].any():
        prefill |= ~decode & (attention > 0) & (sum_over(steps.multiplies, None) > 0)
    phases = np.select([decode, prefill], [DECODE, PREFILL], STEPS)

    said = marks.announced(events, (cuts.edges[:-1] + cuts.edges[1:]) // 2, device.ranges)
    prompts, sequences = said.prompts > 0, said.sequences > 0
    phases[1:-1] = np.select([prompts & sequences, prompts, sequences], [STEPS, PREFILL, DECODE], phases[1:-1])
    if (prompts | sequences).any():
        phases[0] = STEPS  # what precedes an engine's first mark is the tail of a step, and no prefill
    return phases
