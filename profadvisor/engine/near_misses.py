"""The rules that came closest to firing on a row."""

from collections.abc import Iterator, Mapping

import numpy as np

from profadvisor.engine.explain import clause
from profadvisor.engine.rulebook import Condition, Rule, Trigger
from profadvisor.schema.floor import NearMiss
from profadvisor.scopes.scope import Scope
from profadvisor.support import wording

_NEAR = 1.3  # the factor between a value and its threshold
_MOST = 3


def near_misses(rules: Mapping[str, Rule], scope: Scope, row: int) -> list[NearMiss]:
    """Flaws that would have fired but for one threshold, and would have been worth fixing. The nearest come first."""
    found = [
        miss
        for rule in rules.values()
        if rule.role != "option" and (misses := list(_of_rule(rule, scope, row)))
        for miss in [min(misses, key=_distance)]
    ]
    return sorted(found, key=_distance)[:_MOST]


def _distance(miss: NearMiss) -> float:
    return max(miss.value / miss.threshold, miss.threshold / miss.value)


def _of_rule(rule: Rule, scope: Scope, row: int) -> Iterator[NearMiss]:
    triggers = [trigger for trigger in rule.trigger if trigger.scope == scope.name]
    if any(trigger.test(scope).true[row] for trigger in triggers):
        return
    for trigger in triggers:
        failed = [each for each in trigger.when if not each.test(scope).true[row]]
        if len(failed) == 1 and (miss := _miss(rule, failed[0], scope, row)) and _would_gain(trigger, scope, row):
            yield miss


def _would_gain(trigger: Trigger, scope: Scope, row: int) -> bool:
    return not scope.predict(trigger.forecast).expected[row] < scope.worth_fixing


def _miss(rule: Rule, condition: Condition, scope: Scope, row: int) -> NearMiss | None:
    comparison, threshold = condition.comparison, condition.threshold
    if condition.quiet or comparison == "is" or not isinstance(threshold, float):
        return None
    value = float(scope.values(condition.signal)[row])
    if not (np.isfinite(value) and threshold / _NEAR < value < threshold * _NEAR):
        return None
    unit = scope.catalogue.signals[condition.signal].unit
    if unit == "%" and value >= 100 > threshold:  # a share that is full is near no limit below it
        return None
    limit = wording.quantity(threshold, unit)
    return NearMiss(
        rule=rule.id,
        signal=condition.signal,
        value=value,
        comparison=comparison,
        threshold=threshold,
        text=f"{clause(scope, condition.signal, row)}, and the rule fires {comparison} {limit}",
    )
