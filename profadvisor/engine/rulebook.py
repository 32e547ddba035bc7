"""Rules as TOML files: their format, loading them, and checking their conditions against a scope."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, StrictBool, model_validator

from profadvisor.errors import InputError
from profadvisor.execution.program import FACTS
from profadvisor.hardware.gpus import FEATURES
from profadvisor.readers.profile import LINE_COSTS
from profadvisor.schema.findings import Stack
from profadvisor.scopes import FORECASTS, SIGNALS
from profadvisor.scopes.catalogue import ScopeName
from profadvisor.scopes.scope import Scope
from profadvisor.scopes.values import Flag, above, below, certain, one_of
from profadvisor.support import tomlfile
from profadvisor.support.wording import suggestion

_BUILTIN = tomlfile.shipped_folder("builtin_rules", "rules")

EVERY_KERNEL_RULE = "*"  # in `supersedes`
_RULE_LISTS = ("supersedes", "cures", "blocked_by")
PLACEHOLDER = re.compile(r"\{([a-z0-9_]+)\}")
Limit = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Thresholds = Mapping[str, Mapping[str, float]]


class Condition(tomlfile.Strict):
    signal: str
    above: Limit | None = None
    below: Limit | None = None
    equals: StrictBool | str | list[str] | None = Field(None, alias="is")
    quiet: bool = False
    or_unknown: bool = False  # it also holds where the profile does not show the signal

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if [self.above, self.below, self.equals].count(None) != 2:
            raise ValueError("give exactly one of above, below and is")
        return self

    @property
    def comparison(self) -> Literal["above", "below", "is"]:
        return "above" if self.above is not None else "below" if self.below is not None else "is"

    @property
    def threshold(self) -> bool | float | str | list[str] | None:
        return {"above": self.above, "below": self.below, "is": self.equals}[self.comparison]

    def test(self, scope: Scope) -> Flag:
        equals = tuple(self.equals) if isinstance(self.equals, list) else self.equals
        question = self.signal, self.above, self.below, equals, self.or_unknown
        if (answer := scope.tested.get(question)) is None:
            answer = scope.tested[question] = self._answer(scope)
        return answer

    def _answer(self, scope: Scope) -> Flag:
        values = scope.values(self.signal)
        if self.above is not None:
            holds = above(values, self.above)
        elif self.below is not None:
            holds = below(values, self.below)
        elif isinstance(self.equals, bool):
            holds = above(values, 0) if self.equals else below(values, 1)
        else:
            holds = one_of(values, *([self.equals] if isinstance(self.equals, str) else self.equals or ()))
        return certain(~holds.false) if self.or_unknown else holds


class Trigger(tomlfile.Strict):
    scope: ScopeName
    when: list[Condition] = Field(min_length=1)
    forecast: str | None = None
    show: list[str] = []
    # Each in place of the rule's. An empty reference means that no reference case proves this form of the flaw.
    title: str | None = None
    why: str | None = None
    check: str | None = None
    reference: str | None = None
    note: str | None = None

    def test(self, scope: Scope) -> Flag:
        """Unknown where no condition fails, but some cannot be tested."""
        holds = self.when[0].test(scope)
        for condition in self.when[1:]:
            if np.count_nonzero(holds.false) == scope.size:  # no later condition can change that
                break
            holds &= condition.test(scope)
        return holds


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


_Names = Annotated[list[str], BeforeValidator(_listed)]


class Step(tomlfile.Strict):
    text: str
    gpu: str | None = None  # a feature that the GPU must have, or with "!" before it must lack
    program: _Names = []  # facts of the program, likewise
    stack: Annotated[list[Stack], BeforeValidator(_listed)] = []  # where the kernel may have been written
    signals: _Names = Field([], alias="if")  # the step applies if each of these is true or above zero
    unless: _Names = []  # and none of these is


_Steps = list[Annotated[Step, BeforeValidator(lambda step: {"text": step} if isinstance(step, str) else step)]]


class Steps(tomlfile.Strict):
    cuda: _Steps = []
    triton: _Steps = []
    library: _Steps = []
    any: _Steps = []  # for a stack that has none of its own


class Rule(tomlfile.Strict):
    format: Literal[1] = 1
    id: str = Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")
    title: str
    why: str
    check: str = "Profile again and compare the evidence."
    role: Literal["cause", "symptom", "option"] = "cause"
    reference: str | None = None
    blame: str | None = None  # the cost by which lines of source are ranked
    supersedes: list[str] = []
    action: Annotated[_Steps, BeforeValidator(_listed)] = []  # the fix in one line, for the plan; the first that fits
    cures: list[str] = []  # rules whose findings the same change ends
    blocked_by: list[str] = []  # rules whose findings have to be mended first
    enabled: bool = True
    trigger: list[Trigger] = Field(min_length=1)
    steps: Steps

    def steps_for(self, stack: str) -> list[Step]:
        own = self.steps
        return next(steps for steps in (getattr(own, stack), own.any, own.cuda, own.library, own.triton) if steps)


def load(
    paths: Iterable[Path] = (), thresholds: Thresholds | None = None, settings: Path | str = ""
) -> dict[str, Rule]:
    """The built-in rules and the user's. A file with a known id replaces only the keys that it gives."""
    builtin_rules, builtin_origins = _builtin()
    rules, origins = dict(builtin_rules), dict(builtin_origins)
    _read_into(rules, origins, paths)
    for rule in rules.values():
        for key, other in [(own, name) for own in _RULE_LISTS for name in getattr(rule, own)]:
            if other != EVERY_KERNEL_RULE and other not in rules:
                raise InputError(
                    f"{origins[rule.id]}: key {key!r}: no rule is called {other!r}.{suggestion(other, rules)}"
                )
    for name, limits_of_rule in (thresholds or {}).items():
        where = f"{settings}: key 'tool.profadvisor.thresholds.{name}"
        if name not in rules:
            raise InputError(f"{where}': there is no such rule.{suggestion(name, rules)}")
        rules[name] = _with_limits(rules[name], limits_of_rule, where)
    return {name: rule for name, rule in rules.items() if rule.enabled}


@cache
def _builtin() -> tuple[dict[str, Rule], dict[str, Path]]:
    """The built-in rules and their files. They are read once, since that takes as long as a small analysis."""
    rules: dict[str, Rule] = {}
    origins: dict[str, Path] = {}
    _read_into(rules, origins, [_BUILTIN])
    return rules, origins


def _read_into(rules: dict[str, Rule], origins: dict[str, Path], places: Iterable[Path]) -> None:
    for path in (file for place in places for file in _files(place)):
        table = tomlfile.load(path)
        limits = tomlfile.check(_Limits, {"thresholds": table.pop("thresholds", {})}, path).thresholds
        name = str(table.get("id"))
        if name in rules:
            table = rules[name].model_dump(by_alias=True, exclude_unset=True) | table
        elif "trigger" not in table and "id" in table and "why" not in table:
            raise InputError(
                f"{path}: key 'id': no rule is called {name!r}.{suggestion(name, rules)} A new rule needs "
                "title, why, trigger and steps."
            )
        rule = _with_limits(tomlfile.check(Rule, table, path), limits, f"{path}: key 'thresholds")
        _check_names(rule, path)
        rules[name], origins[name] = rule, path


class _Limits(tomlfile.Strict):
    thresholds: dict[str, Limit]


def _files(place: Path) -> list[Path]:
    files = sorted(place.glob("*.toml")) if place.is_dir() else [place]
    if not files:
        raise InputError(f"{place}: holds no .toml file. Name a rule file, or a folder of them.")
    return files


def _with_limits(rule: Rule, limits: Mapping[str, float], where: str) -> Rule:
    numeric = {each.signal for trigger in rule.trigger for each in trigger.when if each.comparison != "is"}
    for name in limits:
        if name not in numeric:
            raise InputError(
                f"{where}.{name}': {rule.id} has no threshold on that signal. It has: {', '.join(sorted(numeric))}."
            )

    def moved(each: Condition) -> Condition:
        return each.model_copy(update={each.comparison: limits[each.signal]}) if each.signal in limits else each

    return (
        rule.model_copy(
            update={"trigger": [each.model_copy(update={"when": [*map(moved, each.when)]}) for each in rule.trigger]}
        )
        if limits
        else rule
    )


def _check_names(rule: Rule, path: Path) -> None:
    def require(name: str, known: Iterable[str], key: str, what: str) -> None:
        if name not in known:
            raise InputError(
                f"{path}: key {key!r}: {name!r} is not {what}.{suggestion(name, known)} `profadvisor rules "
                "--signals` lists them."
            )

    if rule.blame is not None and rule.blame not in LINE_COSTS:
        raise InputError(f"{path}: key 'blame': {rule.blame!r} is not one of {', '.join(LINE_COSTS)}.")
    for place, trigger in enumerate(rule.trigger, 1):
        signals, key = SIGNALS[trigger.scope], f"trigger[{place}]"
        if trigger.forecast is not None:
            require(
                trigger.forecast,
                FORECASTS[trigger.scope],
                f"{key}.forecast",
                f"a forecast for the scope {trigger.scope}",
            )
        for name in trigger.show:
            require(name, signals, f"{key}.show", f"a signal of the scope {trigger.scope}")
        for at, condition in enumerate(trigger.when, 1):
            require(condition.signal, signals, f"{key}.when[{at}].signal", f"a signal of the scope {trigger.scope}")
            unit = signals[condition.signal].unit
            given = "flag" if isinstance(condition.equals, bool) else "number" if condition.equals is None else "text"
            if given != (wanted := unit if unit in ("flag", "text") else "number"):
                way = {"flag": "is = true or is = false", "text": 'is = "..."', "number": "above or below"}[wanted]
                raise InputError(
                    f"{path}: key '{key}.when[{at}]': {condition.signal} is a {wanted}; test it with {way}."
                )
    stacks = {stack: getattr(rule.steps, stack) for stack in Steps.model_fields}
    if not any(stacks.values()):
        raise InputError(f"{path}: key 'steps': give at least one step, under cuda, triton, library or any.")
    own = [name for trigger in rule.trigger for name in SIGNALS[trigger.scope]]
    for key, steps in [*((f"steps.{stack}", steps) for stack, steps in stacks.items()), ("action", rule.action)]:
        for at, step in enumerate(steps, 1):
            if step.gpu:
                require(step.gpu.removeprefix("!"), FEATURES, f"{key}[{at}].gpu", "a GPU feature")
            for fact in step.program:
                require(fact.removeprefix("!"), FACTS, f"{key}[{at}].program", "a fact of a program")
            for name in step.signals:
                require(name, own, f"{key}[{at}].if", "a signal of this rule's scopes")
            for name in step.unless:
                require(name, own, f"{key}[{at}].unless", "a signal of this rule's scopes")
