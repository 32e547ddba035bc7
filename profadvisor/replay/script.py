"""A few steps as a script: what the host does to issue each event, and what the GPU then does to run it.

The host issues one event after the other, and the GPU runs each as soon as it is issued and the one before is done.
At a wait, the host stands still until the GPU has finished. A fix edits the script, and `times` plays it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from profadvisor.support.table import Floats, Ints, Mask, Table

_READBACK_NS = 8_000  # after a wait: the result's way to the host, and the next launch's way to the GPU


@dataclass(frozen=True)
class Script(Table):
    event: Ints  # its position in `Execution.events`
    launch: Ints  # its position in `Execution.launches`, or -1 for a copy or a graph
    phase: Ints
    stands_for: Floats  # how many such events its phase has for each one in the script

    launches: Floats  # 1, or less once a fix has merged it with others
    traced_ns: Floats  # its exclusive time in the profile
    gpu_ns: Floats  # the same after the edits so far
    floor_ns: Floats  # 0 where it is unknown
    gap_ns: Floats  # before it, even when it is queued

    # The host's time since it issued the event before.
    dispatch_ns: Floats
    work_ns: Floats  # long stretches of other work
    loading_ns: Floats
    allocation_ns: Floats
    waits: Mask  # for the GPU, before it issues this one
    frees: Mask  # memory before it issues this one, which waits for the GPU too
    rest_ns: Floats  # its share of the idle time that the script does not bring about

    @property
    def host_ns(self) -> Floats:
        return self.dispatch_ns + self.work_ns + self.loading_ns + self.allocation_ns

    def times(self, phases: int) -> Floats:
        """The length of each phase, over all of its steps."""
        if not len(self):
            return np.zeros(phases)
        opens = np.flatnonzero(self.waits | self.frees | np.append(True, self.phase[1:] != self.phase[:-1]))
        host, gpu = self.host_ns, self.gpu_ns + self.gap_ns
        issued, done = np.cumsum(host), np.cumsum(gpu)
        # A stretch between two waits ends when the GPU has run all that follows the launch which kept it waiting most.
        lead = np.maximum.reduceat(issued - (done - gpu), opens) - (issued - host)[opens] + (done - gpu)[opens]
        lengths = lead + np.add.reduceat(gpu + self.rest_ns, opens) + _READBACK_NS * self.waits[opens]
        return np.bincount(self.phase[opens], lengths * self.stands_for[opens], phases).astype(float)

    def total(self, values: Floats, phases: int) -> Floats:
        """The sum of a value over all steps of each phase."""
        return np.bincount(self.phase, values * self.stands_for, phases).astype(float)

    def of_launches(self, values: Ints) -> Ints:
        """A column of the launches for each event; -1 for an event that is no launch."""
        return np.where(self.launch >= 0, values[self.launch], -1) if len(values) else np.full(len(self), -1)

    def in_phases(self, chosen: Mask, edited: Self) -> Self:
        """The edited script in the chosen phases, and this one elsewhere."""
        columns = zip(self.columns().items(), edited.columns().values(), strict=True)
        return replace(self, **{name: np.where(chosen[self.phase], new, old) for (name, old), new in columns})

    def with_host_scaled(self, factor: Floats | float) -> Self:
        """All that the host does takes this many times as long."""
        columns = ("dispatch_ns", "work_ns", "loading_ns", "allocation_ns")
        return replace(self, **{name: getattr(self, name) * factor for name in columns})

    def with_launches_scaled(self, factor: Floats) -> Self:
        """A launch that goes away, or is added, takes the host's time for it along, and the gap before it."""
        columns = ("launches", "dispatch_ns", "gap_ns", "rest_ns")
        return replace(self, **{name: getattr(self, name) * factor for name in columns})

    def towards_floor(self, group: Ints, gain: Floats, floor_ns: Floats) -> Self:
        """Each group of events loses the share of its time above the floor that its gain removes from the traced time.

        So fixes to one kernel overlap, and no number of them goes below the floor. Where no floor is known, the larger
        of two gains stands. An event of the group -1, or with no gain, stays as it is.
        """
        rows = np.flatnonzero((group >= 0) & (gain[group] > 1))
        if not len(rows):
            return self
        own, floor = group[rows], np.minimum(floor_ns[rows], self.gpu_ns[rows])
        traced, least = (np.bincount(own, values, len(gain))[own] for values in (self.traced_ns[rows], floor))
        with np.errstate(invalid="ignore", divide="ignore"):
            kept = np.nan_to_num(np.clip((traced / gain[own] - least) / (traced - least), 0, 1), nan=1)
        gpu = self.gpu_ns.copy()
        gpu[rows] = np.where(
            least > 0, floor + (gpu[rows] - floor) * kept, np.minimum(gpu[rows], self.traced_ns[rows] * kept)
        )
        return replace(self, gpu_ns=gpu)

    def shortened(self, chosen: Mask, kept: Floats | float) -> Self:
        """The chosen events keep this share of their time on the GPU."""
        return replace(self, gpu_ns=np.where(chosen, self.gpu_ns * kept, self.gpu_ns))
