"""Whether a change is beyond the noise.

Launches within one run share that run's clocks and memory layout, so the run is the sample. Everything is on a
log scale, where noise is a share of the time.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from profadvisor.schema.comparison import Verdict
from profadvisor.support.table import Floats

FALSE_ALARMS = 0.01  # for a whole comparison, however many kernels it tests

# Standard deviations that are assumed between separate runs of one program. docs/gate.md sets them beside measurements.
KERNEL_DRIFT = 0.01  # of a kernel's time, where there is only one run a side
LAUNCH_DRIFT_US = 0.1  # of a launch's time, beside that, however short it is
GAP_DRIFT_US = 0.2  # of the gap between two queued kernels: one graph had 0.12 us in one run and 0.5 us in another
COPY_DRIFT = 0.05  # of the copies' time, which depends on the host's memory and the link
IDLE_DRIFT = 0.07  # of the idle time: a host's speed varies far more than a GPU's
TAIL_DRIFT = 0.03  # of the slow steps, whose time rests on one step

_LEAST_DRIFT = 0.003
_MOST_DRIFT = 0.03  # where the kernels of two single runs scatter more than this, many of them have really changed
_ENOUGH_KERNELS = 10  # for their scatter to say how far two single runs drift
_DEVIATION_PER_MEDIAN = 1.4826  # a normal scatter's standard deviation over its median deviation
_LEAST_US = 1e-3  # stands for the time of a kernel that others hide altogether
_MOST_RUNS = 99


@dataclass(frozen=True)
class Series:
    """One quantity in each run of the two sides."""

    before: Floats
    after: Floats
    within: float = 0  # the standard error of one run's value, as a share; NaN if it rests on one launch
    jitter: float = 0  # a drift between runs that is assumed for this quantity, beside the common one

    @cached_property
    def means(self) -> tuple[float, float]:
        return float(self.before.mean()), float(self.after.mean())

    @property
    def change(self) -> float:
        before, after = (max(mean, _LEAST_US) for mean in self.means)
        return math.log(after / before)

    @property
    def degrees(self) -> int:
        return len(self.before) + len(self.after) - 2

    @cached_property
    def spread(self) -> float:
        """Between the runs of a side, pooled over both."""
        sides = zip((self.before, self.after), self.means, strict=True)
        squares = sum(float((((side - mean) / max(mean, _LEAST_US)) ** 2).sum()) for side, mean in sides)
        return math.sqrt(squares / self.degrees)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    noise: float  # the change that noise alone could give; NaN if it is unknown
    runs_needed: int | None = None


def drift_among(kernels: list[Series]) -> float:
    """The least that a kernel's time is taken to move by between runs, from what most of these kernels do."""
    kernels = [each for each in kernels if each.jitter <= KERNEL_DRIFT]  # short ones have a drift of their own
    if kernels and (degrees := kernels[0].degrees):
        # Few runs say little of one kernel's spread, so none is taken to be steadier than most kernels are.
        usual, most = np.quantile([each.spread for each in kernels], (0.5, 0.8)).tolist()
        usual /= (1 - 2 / (9 * degrees)) ** 1.5  # a median of such spreads runs low (Wilson and Hilferty)
        return float(max(_LEAST_DRIFT, usual, min(most, 2 * usual)))
    if len(kernels) < _ENOUGH_KERNELS:
        return KERNEL_DRIFT
    changes = np.array([each.change for each in kernels])
    scatter = _DEVIATION_PER_MEDIAN * float(np.median(np.abs(changes - np.median(changes)))) / math.sqrt(2)
    return min(_MOST_DRIFT, max(KERNEL_DRIFT, scatter))


@dataclass(frozen=True)
class Judge:
    """Judges one of `tests` quantities. Kernels share one half of the false alarms, and totals the other."""

    drift: float
    tests: int

    @cached_property
    def bar(self) -> float:
        """In standard deviations (Bonferroni)."""
        return NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / max(1, self.tests))

    def __call__(self, series: Series, tolerance: float, floor: float, matters: bool = False) -> Judgement:
        """A quantity that `matters` is also inconclusive if the noise could hide twice the tolerance."""
        change, limit, (before, after) = series.change, math.log1p(tolerance), series.means
        large = abs(change) > limit and abs(after - before) > floor
        moved: Verdict = "regressed" if change > 0 else "improved"
        if not series.degrees and math.isnan(series.within):
            return Judgement(moved if large else "unchanged", math.nan)
        spread = self._spread(series)
        noise = self.bar * spread * math.sqrt(1 / len(series.before) + 1 / len(series.after))
        if large and abs(change) > noise:
            return Judgement(moved, noise)
        seen = noise * self._spread(replace(series, jitter=0)) / spread  # an assumption alone raises no doubt
        # Two sides that agree to the last digit are one file, and nothing can hide in that.
        could_hide = change != 0 and seen > 2 * limit and change + noise > limit and noise * before > floor
        if not ((matters and could_hide) or (large and change > 0)):
            return Judgement("unchanged", noise)
        to_see = change if large and change > 0 else 2 * limit
        needed = math.ceil(2 * (self.bar * spread / max(to_see, 1e-3)) ** 2)
        have = min(len(series.before), len(series.after))
        return Judgement("inconclusive", noise, min(_MOST_RUNS, max(needed, have + 1)))

    def _spread(self, series: Series) -> float:
        """The standard deviation of one run's value."""
        if not series.degrees:
            return math.hypot(self.drift, series.jitter, series.within)
        within = 0 if math.isnan(series.within) else series.within
        return max(math.hypot(self.drift, series.jitter), series.spread, within)
