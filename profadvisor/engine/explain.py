"""The words of a finding: its evidence, its subject, and the steps that fit the stack and the chip."""

import math

from profadvisor.engine.hits import Hit
from profadvisor.engine.rulebook import PLACEHOLDER, Condition, Step
from profadvisor.schema.findings import Evidence, Finding, Proof, SourceLine, Speedup
from profadvisor.scopes.gain import Estimate
from profadvisor.scopes.scope import Scope
from profadvisor.support import wording

_FROM_THE_HOST = "Most of the saving is the host's time for the launches that go away."
_STATIC = "Static: read from the compiler's output, so what it costs was not measured."


def finding(hit: Hit, facts: frozenset[str], proof: Proof | None) -> Finding:
    rule, scope, stack = hit.rule, hit.scope, hit.scope.stack(hit.rows)
    evidence, lines = _evidence(hit), _lines(hit)
    check = hit.trigger.check or rule.check
    if hit.compiled:
        evidence += [each.model_copy(update={"text": f"{each.text} (static)"}) for each in _evidence(hit.compiled)]
        lines = lines or _lines(hit.compiled)
    return Finding(
        rule=rule.id,
        title=hit.trigger.title or rule.title,
        kind=hit.kind,
        scope=scope.name,
        subject=scope.subject(hit.rows),
        kernels=scope.kernel_names(hit.rows),
        speedup=_speedup(hit, hit.whole),
        local_speedup=_speedup(hit, hit.local),
        time_us=hit.subject_ns / 1e3 or None,
        saves_us=None if hit.saves_ns is None else hit.saves_ns / 1e3,
        masked_by=hit.hidden.by if hit.hidden else None,
        mask=hit.hidden.kind if hit.hidden else None,
        headline=hit.headline,
        evidence=evidence,
        lines=lines,
        why=hit.trigger.why or rule.why,
        note=_note(hit),
        stack=stack,
        steps=_fitting(hit, rule.steps_for(stack), facts),
        check=check if scope.measured else check.replace("Profile again", "Profile both builds"),
        proof=proof,
    )


def _speedup(hit: Hit, gain: Estimate) -> Speedup | None:
    if not gain.known:
        return None
    shown = Estimate.of(lambda factor: round(factor, 3), gain)
    basis = "model" if hit.forecast.modelled[hit.row] else "prior"
    return Speedup.model_validate({"low": shown.low, "expected": shown.expected, "high": shown.high, "basis": basis})


def _note(hit: Hit) -> str | None:
    notes = [] if hit.scope.measured else [_STATIC]
    if hit.trigger.note:
        notes.append(hit.trigger.note)
    if others := hit.scope.other_parts(hit.row, hit.rows):
        notes.append(f"The evidence is from one place, and the gain also counts those in: {'; '.join(others)}.")
    on_gpu = sum(each.saving.gpu_ns.expected for each in hit.members if each.gain.known)
    if hit.scope.name == "run" and hit.saves_ns and hit.saves_ns > 2 * on_gpu:
        notes.append(_FROM_THE_HOST)
    return " ".join(notes) or None


def _lines(hit: Hit) -> list[SourceLine]:
    return hit.scope.lines(hit.row, hit.rule.blame) if hit.rule.blame else []


def value_of(scope: Scope, signal: str, row: int) -> bool | float | str | None:
    value = scope.values(signal)[row]
    if isinstance(value, str):
        return str(value) or None
    if math.isnan(value):
        return None
    return bool(value) if scope.catalogue.signals[signal].unit == "flag" else float(value)


def _shown(scope: Scope, signal: str, row: int) -> str:
    value = value_of(scope, signal, row)
    if isinstance(value, float):
        return wording.quantity(value, scope.catalogue.signals[signal].unit)
    return str(value or "?")


def clause(scope: Scope, signal: str, row: int) -> str:
    """What a signal says of one row."""
    described, value = scope.catalogue.signals[signal], value_of(scope, signal, row)
    if value is None and described.unit == "flag":
        return f"the profile does not show whether {described.says}"
    if value is False:
        return described.denial or f"it is not so that {described.says}"
    return described.says.replace("{}", _shown(scope, signal, row))


def _evidence(hit: Hit) -> list[Evidence]:
    scope, row = hit.scope, hit.row

    def item(signal: str, condition: Condition | None) -> Evidence:
        unit, text = scope.catalogue.signals[signal].unit, clause(scope, signal, row)
        value = value_of(scope, signal, row)
        if value is None and unit != "flag":
            text = f"the profile does not show {signal}"
        elif condition and isinstance(condition.threshold, float) and condition.threshold:
            text += f" (threshold {wording.quantity(condition.threshold, unit)})"
        return Evidence(
            signal=signal,
            value=value,
            unit="" if unit in ("flag", "text") else unit,
            comparison=condition.comparison if condition else None,
            threshold=condition.threshold if condition else None,
            metrics=scope.metrics(signal, row),
            text=text,
            quiet=bool(condition and condition.quiet),
        )

    shown = [signal for signal in hit.trigger.show if value_of(scope, signal, row) is not None]
    return [item(each.signal, each) for each in hit.trigger.when] + [item(signal, None) for signal in shown]


def action(hit: Hit, facts: frozenset[str]) -> str:
    """The fix in one line, for the plan. A rule that has no such line gives its first step."""
    steps = [*hit.rule.action, *hit.rule.steps_for(hit.scope.stack(hit.rows))]
    return next(iter(_fitting(hit, steps, facts)), hit.rule.title)


def _fitting(hit: Hit, steps: list[Step], facts: frozenset[str]) -> list[str]:
    scope, signals = hit.scope, hit.scope.catalogue.signals

    def applies(step: Step) -> bool:
        """A chip that is unknown gets the steps for the oldest ones."""
        if (step.gpu and not _holds(step.gpu, scope.gpu.features)) or not all(
            _holds(each, facts) for each in step.program
        ):
            return False
        if step.stack and scope.stack(hit.rows) not in step.stack:
            return False
        return all(map(holds, step.signals)) and not any(map(holds, step.unless))

    def holds(signal: str) -> bool:
        return signal in signals and bool(value_of(scope, signal, hit.row))

    def filled_in(text: str) -> str:
        return PLACEHOLDER.sub(lambda name: _shown(scope, name[1], hit.row) if name[1] in signals else name[0], text)

    return [filled_in(step.text) for step in steps if applies(step)]


def _holds(wanted: str, known: frozenset[str]) -> bool:
    return wanted[1:] not in known if wanted.startswith("!") else wanted in known
