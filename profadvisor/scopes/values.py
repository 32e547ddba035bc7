"""The values that signals take, and arithmetic that keeps the unknown apart from zero and from false."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from profadvisor.support.arrays import Array
from profadvisor.support.table import Floats, Mask, Texts

__all__ = ["Flag", "Floats", "Mask", "Texts"]


@dataclass(frozen=True)
class Flag:
    """True, false or unknown in each row. `&`, `|` and `~` give an answer only where the known parts settle it."""

    true: Mask
    false: Mask

    @property
    def known(self) -> Mask:
        return self.true | self.false

    def __and__(self, other: "Flag") -> "Flag":
        return Flag(self.true & other.true, self.false | other.false)

    def __or__(self, other: "Flag") -> "Flag":
        return Flag(self.true | other.true, self.false & other.false)

    def __invert__(self) -> "Flag":
        return Flag(self.false, self.true)

    def __bool__(self) -> bool:
        raise TypeError("A flag has a value for each row, and may be unknown. Use .true or .false.")

    def otherwise(self, other: "Flag") -> "Flag":
        """This flag where it is known, and the other elsewhere."""
        return Flag(self.true | (other.true & ~self.known), self.false | (other.false & ~self.known))

    def numbers(self) -> Floats:
        """1, 0 or NaN."""
        return where(self.known, self.true.astype(float))


def certain(holds: Array) -> Flag:
    """A flag that needs no counter, such as what a name says."""
    true = np.asarray(holds, dtype=bool)
    return Flag(true, ~true)


def true_where(holds: Mask) -> Flag:
    """True there, and unknown elsewhere."""
    return Flag(holds, np.zeros_like(holds))


def false_where(holds: Mask) -> Flag:
    """False there, and unknown elsewhere."""
    return ~true_where(holds)


def above(values: Floats, limit: Floats | float) -> Flag:
    return Flag(values > limit, values <= limit)


def below(values: Floats, limit: Floats | float) -> Flag:
    return Flag(values < limit, values >= limit)


def one_of(texts: Texts, *wanted: str) -> Flag:
    true = np.zeros(len(texts), dtype=bool)
    for text in wanted:  # they are few, and np.isin is slow to start
        true |= texts == text
    return Flag(true, ~true & (texts != ""))


def first(*choices: Floats | float) -> Floats:
    """In each row, the first that is known."""
    return np.asarray(reduce(lambda found, other: np.where(np.isfinite(found), found, other), choices), dtype=float)


def highest(*choices: Floats) -> Floats:
    """In each row, the highest of those that are known."""
    return np.asarray(reduce(np.fmax, choices))


def known_sum(*parts: Floats) -> Floats:
    """The sum of those that are known; unknown if none is."""
    total = np.array(parts[0], dtype=float)
    for part in parts[1:]:
        total = np.where(np.isnan(total), part, np.where(np.isnan(part), total, total + part))
    return total


def where(condition: Mask, values: Floats | float) -> Floats:
    """`values` where the condition holds, and unknown elsewhere."""
    return np.where(condition, values, np.nan)


def share(part: Floats, whole: Floats) -> Floats:
    """In percent. Nothing of nothing is 0."""
    return np.where(whole == 0, 0, 100 * part / whole)


def ratio(part: Floats, whole: Floats) -> Floats:
    """Unknown where there is no whole."""
    return np.asarray(np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0))


def known(values: Floats) -> Mask:
    return np.isfinite(values)
