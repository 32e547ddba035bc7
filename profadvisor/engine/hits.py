"""A hit is one rule firing on one row of a scope. The passes fill it in, and what is left of them becomes findings."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from profadvisor.engine.rulebook import Rule, Trigger
from profadvisor.schema.findings import FindingKind, MaskKind, NotEvaluated
from profadvisor.scopes.catalogue import ScopeName
from profadvisor.scopes.gain import UNKNOWN, Estimate, Fix, Gain
from profadvisor.scopes.scope import NO_SAVING, Saving, Scope

Scopes = Mapping[ScopeName, Scope]


@dataclass(frozen=True)
class Hidden:
    """Why a fix would gain nothing now."""

    kind: MaskKind
    by: str  # in a report's words


@dataclass(frozen=True, eq=False)
class Hit:
    rule: Rule
    trigger: Trigger
    scope: Scope
    row: int
    forecast: Gain  # for every row of the scope
    saving: Saving = NO_SAVING
    hidden: Hidden | None = None
    is_alternative: bool = False  # to mending the kernel, which comes first

    # Once the hits of a rule are merged, the costliest stands for them all.
    members: tuple["Hit", ...] = ()
    local: Estimate = UNKNOWN  # the speed-up of the members
    whole: Estimate = UNKNOWN  # and of the whole profile
    saves_ns: float | None = None
    compiled: "Hit | None" = None  # what the compiler's output says of the same flaw
    headline: int | None = None

    @property
    def gain(self) -> Estimate:
        """Of this row alone."""
        return self.forecast.at(self.row)

    @property
    def kind(self) -> FindingKind:
        if self.hidden:
            return "masked"
        return "option" if self.rule.role == "option" or self.is_alternative else "flaw"

    @property
    def reference(self) -> str | None:
        """The reference case that proves such a fix."""
        return self.rule.reference if self.trigger.reference is None else self.trigger.reference or None

    @property
    def rows(self) -> list[int]:
        return [each.row for each in self.members]

    @property
    def fixes(self) -> list[Fix]:
        """Those of its members that have a forecast."""
        return [Fix(each.row, each.forecast) for each in self.members if each.gain.known]

    @property
    def subject_ns(self) -> float:
        return sum(each.saving.subject_ns for each in self.members)


def fire(rules: Mapping[str, Rule], scopes: Scopes) -> list[Hit]:
    """A hit for each row in which all conditions of a trigger hold."""
    hits = []
    for rule in rules.values():
        for trigger in rule.trigger:
            scope = scopes.get(trigger.scope)
            if not scope or not scope.size:
                continue
            if rows := (trigger.test(scope).true & scope.counted).nonzero()[0].tolist():
                forecast = scope.predict(trigger.forecast)
                hits += [Hit(rule, trigger, scope, row, forecast) for row in rows]
    return hits


@dataclass(frozen=True)
class Undecided:
    """A rule that could be neither confirmed nor ruled out."""

    report: NotEvaluated
    scope: Scope
    rows: list[int]


def undecided(rules: Mapping[str, Rule], scopes: Scopes, found: list[Hit]) -> list[Undecided]:
    """With measurements, a rule's first trigger speaks for it; its others are the ways round a missing counter."""
    fired, measured = {hit.rule.id for hit in found}, any(scope.measured for scope in scopes.values())
    result = []
    for rule in rules.values():
        for trigger in rule.trigger[:1] if measured else rule.trigger:
            scope = scopes.get(trigger.scope)
            if not scope or scope.measured != measured or (measured and rule.id in fired):
                continue
            rows = ~trigger.test(scope).known if scope.size else np.zeros(0, dtype=bool)
            conditions = trigger.when if rows.any() else []
            lacking = {each.signal: rows for each in conditions if not each.test(scope).known[rows].all()}
            if needs := scope.needs(lacking):
                result.append(Undecided(NotEvaluated.of(rule.id, needs), scope, np.flatnonzero(rows).tolist()))
                break
    return result
