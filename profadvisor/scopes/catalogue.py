"""The signals and forecasts of one scope, by the names that rule files use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Generic, Literal, Protocol, TypeVar

import numpy as np

from profadvisor.scopes.gain import Gain
from profadvisor.scopes.values import Flag, Floats, Texts

ScopeName = Literal["kernel", "run", "timeline", "static"]


class Remembers(Protocol):
    def remembered(self, name: str, compute: Callable[[], Any]) -> Any: ...


S = TypeVar("S", bound=Remembers)
V = TypeVar("V", Floats, Flag, Texts)
T = TypeVar("T")


def once(formula: Callable[[S], T]) -> Callable[[S], T]:
    """Decorates a step that several signals share, so that it too is computed once for each scope."""
    name = f"{formula.__module__}.{formula.__name__}"

    @wraps(formula)
    def remembered(scope: S) -> T:
        result: T = scope.remembered(name, lambda: formula(scope))
        return result

    return remembered


@dataclass(frozen=True)
class Signal(Generic[S, V]):
    """A column that rules can test. Call it with a scope; it is computed once for each."""

    name: str
    unit: str  # also "flag" and "text"
    says: str  # a clause for the report, with {} for the value
    denial: str | None  # of a flag: the clause for when it is false
    formula: Callable[[S], V]

    def __call__(self, scope: S) -> V:
        values: V = scope.remembered(self.name, lambda: self._computed(scope))
        return values

    def _computed(self, scope: S) -> Any:
        with np.errstate(all="ignore"):
            values = self.formula(scope)
        if isinstance(values, Flag):
            return values
        if self.unit == "text":
            return values.astype(object)  # older pydantic refuses numpy's strings
        numbers = np.array(values, dtype=float)
        numbers[np.isinf(numbers)] = np.nan
        return numbers

    @property
    def description(self) -> str:
        return " ".join((self.formula.__doc__ or self.says.replace("{}", "N")).split())


@dataclass(frozen=True)
class Catalogue(Generic[S]):
    """Its methods are decorators. A function's name is the name that rules use, and its docstring is its help."""

    name: ScopeName
    signals: dict[str, Signal[S, Any]] = field(default_factory=dict)
    forecasts: dict[str, Callable[[S], Gain]] = field(default_factory=dict)

    def number(self, unit: str, says: str) -> Callable[[Callable[[S], Floats]], Signal[S, Floats]]:
        return lambda formula: self._add(Signal(formula.__name__, unit, says, None, formula))

    def flag(self, says: str, denial: str | None = None) -> Callable[[Callable[[S], Flag]], Signal[S, Flag]]:
        return lambda formula: self._add(Signal(formula.__name__, "flag", says, denial, formula))

    def text(self, says: str) -> Callable[[Callable[[S], Texts]], Signal[S, Texts]]:
        return lambda formula: self._add(Signal(formula.__name__, "text", says, None, formula))

    def forecast(self, function: Callable[[S], Gain]) -> Callable[[S], Gain]:
        self._claim("forecast", function.__name__, self.forecasts)
        self.forecasts[function.__name__] = function
        return function

    def _add(self, signal: Signal[S, V]) -> Signal[S, V]:
        self._claim("signal", signal.name, {name: each.formula for name, each in self.signals.items()})
        self.signals[signal.name] = signal
        return signal

    def _claim(self, what: str, name: str, taken: Mapping[str, Callable[..., object]]) -> None:
        if name in taken:
            home = taken[name].__module__
            raise ValueError(f"The scope {self.name} has a {what} called {name!r} already, in {home}. Choose another.")
