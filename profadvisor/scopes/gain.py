"""What a forecast returns: how much faster each subject of a scope becomes, with a range."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from profadvisor.replay.script import Script
from profadvisor.scopes.values import Floats, Mask, Texts

# How far a real fix falls below and above the forecast. A model rests on this profile's counters; a prior does not.
_MODEL_SPREAD = (0.68, 1.45)
_PRIOR_SPREAD = (0.6, 1.78)
# A fix that changes nothing is no gamble, so the range has its full width only from this gain on.
_FULL_WIDTH_FROM = 1.25

Change = Literal["precision", "work"]


@dataclass(frozen=True)
class Estimate:
    low: float
    expected: float
    high: float

    @staticmethod
    def of(formula: Callable[..., float], *estimates: "Estimate") -> "Estimate":
        """The formula applied to the low ends of the estimates, to their expected values, and to their high ends."""
        return Estimate(
            float(formula(*(each.low for each in estimates))),
            float(formula(*(each.expected for each in estimates))),
            float(formula(*(each.high for each in estimates))),
        )

    @property
    def known(self) -> bool:
        return not math.isnan(self.expected)


End = Literal["low", "expected", "high"]
Edit = Callable[[Script], Script]
UNKNOWN = Estimate(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Gain:
    expected: Floats
    low: Floats
    high: Floats
    modelled: Mask  # False where a prior stands in
    launches_left: Floats  # of one occurrence of a run
    held_by: Texts | None  # the resource that is full afterwards
    changes: Change | None = None  # such a fix may go below the floor, which is for the work as it is
    replaces_kernel: bool = False  # it is forecast from the work, so it does not add to the gains of other fixes
    edit: Edit | None = None  # of a fix to a whole phase
    next_kept: Floats | None = None  # of the time of the launch after a run, where the fix shortens that too

    def at(self, row: int) -> Estimate:
        return Estimate(float(self.low[row]), float(self.expected[row]), float(self.high[row]))

    def at_most(self, most: Floats) -> "Gain":
        """With the whole range capped, where the cap is known. The low end keeps its distance from the expected."""
        cap = np.nan_to_num(np.maximum(1, most), nan=np.inf)
        expected = np.minimum(self.expected, cap)
        return replace(
            self,
            expected=expected,
            low=np.maximum(1, self.low * expected / self.expected),
            high=np.minimum(self.high, cap),
        )


class Fix(NamedTuple):
    """A row of a scope, with the forecast of the trigger that fired on it."""

    row: int
    forecast: Gain


def gains_by_row(fixes: Sequence[Fix], size: int, end: End) -> Floats:
    """1 for the rows that have no fix."""
    gains = np.ones(size)
    for row, forecast in fixes:
        gains[row] = getattr(forecast, end)[row]
    return gains


def gain(
    expected: Floats,
    modelled: Mask | bool = True,
    *,
    wide: Mask | bool = False,
    launches_left: Floats | float = np.nan,
    held_by: Texts | None = None,
    changes: Change | None = None,
) -> Gain:
    """`wide` gives a model the range of a prior, for a fix whose outcome depends on how it is written."""
    modelled = np.broadcast_to(modelled, expected.shape)
    expected = np.where(np.isinf(expected), np.nan, np.maximum(1, expected))
    narrow = modelled & ~np.asarray(wide)
    below, above = (np.where(narrow, *ends) for ends in zip(_MODEL_SPREAD, _PRIOR_SPREAD, strict=True))
    width = np.minimum(1, (expected - 1) / (_FULL_WIDTH_FROM - 1))
    return Gain(
        expected=expected,
        low=np.maximum(1, expected * below**width),
        high=expected * above**width,
        modelled=modelled,
        launches_left=np.broadcast_to(launches_left, expected.shape),
        held_by=held_by,
        changes=changes,
    )
