"""An nsys timeline with the operators of a PyTorch trace from another run."""

import json
import math
from collections import Counter

import pytest
from conftest import fixture, report_of, span, trace_json

import profadvisor
from profadvisor import readers
from profadvisor.execution import borrowed, untraced
from profadvisor.readers.profile import OperatorInputs


def real(name):
    return [str(fixture(f"profiled/{name}.{kind}")) for kind in ("sqlite", "operators.json")]


def dims(operators):
    return [OperatorInputs.parse(text).dims for text in operators["inputs"]]


@pytest.mark.parametrize(("name", "steps", "tokens"), [("train", 4, 8 * 1024), ("graphed", 6, 128)])
def test_every_step_gets_the_modules_and_shapes_of_the_program(name, steps, tokens):
    """The model has 4 layers, and an MLP of 1024 by 4096. The trace holds 3 steps."""
    joined = borrowed.with_operators(*map(readers.read, real(name)))
    assert Counter(joined.frames["module"])["MLP"] == 4 * steps
    activations = dims(joined.operators[joined.operators["name"] == "aten::gelu"])
    assert [math.prod(inputs[0]) for inputs in activations] == [tokens * 4096] * (4 * steps)
    assert not len(joined.python_calls)  # they did not slow this run


@pytest.mark.parametrize(("name", "steps", "tokens"), [("train", 4, 8 * 1024), ("graphed", 6, 128)])
def test_the_times_stay_those_of_nsys_and_gemms_get_their_sizes(name, steps, tokens):
    timeline, trace = real(name)
    alone, joined = profadvisor.analyze(timeline), profadvisor.analyze([trace, timeline])
    assert [kernel.total_us for kernel in joined.kernels] == [kernel.total_us for kernel in alone.kernels]
    assert joined.phases[0].steps == steps
    assert joined.phases[0].step_us == pytest.approx(alone.phases[0].step_us, rel=0.01)
    assert joined.phases[0].untraced_step_us == pytest.approx(alone.phases[0].untraced_step_us, rel=0.01)
    assert f"m={tokens},n=4096,k=1024" in joined.model_dump_json()


@pytest.mark.parametrize("name", ["train", "graphed"])
def test_what_profile_keeps_gives_modules_a_regime_and_a_floor(name):
    report = profadvisor.analyze(real(name))
    phase = report.phases[0]
    assert {part.module for part in phase.breakdown if part.block == "mlp"} == {"MLP"}
    assert report.summary.regime and phase.flops and 0 < phase.floor_us < phase.untraced_step_us


def test_a_real_training_step_joins_although_the_profilers_spell_its_kernels_differently():
    timeline, trace = (f"models/gpt2-train.fused-adam.{kind}" for kind in ("sqlite", "stack.json"))
    joined, alone, traced = (report_of(*names).phases[0] for names in ([timeline, trace], [timeline], [trace]))
    assert joined.untraced_step_us == alone.untraced_step_us
    assert joined.floor_us == pytest.approx(traced.floor_us, rel=0.01)
    assert "GPT2MLP" in {part.module for part in joined.breakdown}


def test_borrowed_operators_did_not_slow_the_host():
    timeline, trace = map(readers.read, real("train"))
    joined = borrowed.with_operators(timeline, trace)
    assert untraced.host_share(joined) == untraced.host_share(timeline) > untraced.host_share(trace)


def test_a_trace_of_other_steps_is_refused():
    with pytest.raises(profadvisor.InputError, match="same kernels at the same sizes"):
        profadvisor.analyze([real("train")[0], real("graphed")[1]])


@pytest.fixture
def decode(save):
    """A made-up loop: a projection, then attention over a cache that grows by one in each step."""

    def made(lengths, batch=1, prefill=False):
        kernels = [("prefill_gemm", 0, 5)] if prefill else []
        operators = []
        for step, length in enumerate(lengths, start=1):
            for name, at, shape, grid in (("mm", 0, [batch, 64], batch), ("attend", 40, [length, 64], length)):
                start = 100 * step + at
                kernels.append((f"{name}_kernel", start, 5, {"grid": [grid, 1, 1]}))
                operators.append(span("cpu_op", f"aten::{name}", start - 10, 9, **{"Input Dims": [shape]}))
        return readers.read(str(save(trace_json(kernels, operators), json.dumps([batch, len(lengths)]))))

    return made


@pytest.mark.parametrize("prefill", [False, True])
def test_sizes_that_change_with_each_step_are_not_lent(decode, prefill):
    operators = borrowed.with_operators(decode(range(50, 60)), decode([7, 8, 9], prefill=prefill)).operators
    assert list(operators["name"]) == ["aten::mm", "aten::attend"] * 10
    assert dims(operators) == [[[1, 64]], None] * 10


def test_the_same_kernels_at_another_batch_lend_nothing(decode):
    assert borrowed.with_operators(decode([9] * 10, batch=4), decode([9] * 3, batch=1)) is None
