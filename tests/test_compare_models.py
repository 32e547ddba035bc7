"""Real models before and after a change: the verdict, the change by block, and the plan beside its result."""

import re
import sqlite3
from contextlib import closing

import pytest
from conftest import fixture, report_of, unpacked, window

import profadvisor
from profadvisor.comparison import sides
from profadvisor.comparison.runs import Capture, Captures
from profadvisor.engine.settings import Policy
from profadvisor.render.blocks import Table
from profadvisor.render.comparison import outline

pytestmark = pytest.mark.usefixtures("shared_reports")

# From the slower form to the faster, with a step's time in each as it was measured without a profiler.
LADDER = {
    "graph": ("llama8b-decode.eager", "llama8b-decode.graph", 67883, 9711),
    "compile": ("llama8b-decode.graph", "llama8b-decode.compiled", 9711, 7339),
    "sdpa": ("llama8b-prefill.eager", "llama8b-prefill.sdpa", 360888, 130104),
    "moe graph": ("qwen3moe-decode.grouped", "qwen3moe-decode.graph", 21468, 6912),
    "fused adam": ("gpt2-train.padded", "gpt2-train.fused-adam", 53856, 51494),
}


def gate(before, after):
    """As `profadvisor.gate`, but each file is analysed once for all the tests."""
    old, new = (Captures(name, [Capture(report_of(f"models/{name}.sqlite"))]) for name in (before, after))
    return sides.compare(old, new, Policy(), gate=True)


@pytest.mark.parametrize("change", LADDER)
def test_a_real_speed_up_passes_and_its_reverse_fails(change):
    slower, faster = LADDER[change][:2]
    assert (gate(slower, faster).passed, gate(faster, slower).passed) == (True, False)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ("graph", "launch-overhead"),
        ("compile", "unfused-elementwise"),
        ("sdpa", "unfused-attention"),
        ("moe graph", "launch-overhead"),
        ("fused adam", "unfused-optimizer"),
    ],
)
def test_the_line_of_the_plan_that_was_followed_stands_beside_its_gain(change, rule):
    slower, faster, before_us, after_us = LADDER[change]
    plan = gate(slower, faster).plan
    (done,) = [step for step in plan.steps if step.done]
    assert rule in (done.rule, *done.also)
    assert done.gained_us == pytest.approx(before_us - after_us, rel=0.25)
    assert plan.before_us - done.forecast_us == pytest.approx(plan.forecast_us)
    assert plan.after_us == pytest.approx(after_us, rel=0.06)


def test_a_gain_in_the_gaps_is_told_from_a_gain_in_the_kernels():
    result = gate("llama8b-decode.eager", "llama8b-decode.compiled")
    graph, fusion = [step for step in result.plan.steps if step.done]
    assert fusion.gained_us == pytest.approx(result.before.kernel_us - result.after.kernel_us)
    assert graph.gained_us + fusion.gained_us == pytest.approx(67883 - 7339, rel=0.1)
    table = next(each for each in outline(result) if isinstance(each, Table) and "forecast" in each.header)
    assert [row[-1] for row in table.rows[:2]] == [graph.action, fusion.action]


def test_the_gaps_that_went_with_fused_kernels_are_no_noise():
    assert gate("llama8b-decode.graph", "llama8b-decode.compiled").headline.noise_pct < 7


def test_undoing_a_fix_follows_no_plan():
    assert gate("llama8b-prefill.sdpa", "llama8b-prefill.eager").plan is None
    without_graph = gate("llama8b-decode.graph", "llama8b-decode.eager")
    assert without_graph.plan is None and all(each.change == "appeared" for each in without_graph.findings)


def test_a_regression_with_a_known_flaw_says_how_to_win_the_time_back():
    fix, acceptance = gate("llama8b-decode.compiled", "llama8b-decode.graph").next_steps
    assert "torch.compile" in fix.text and "new baseline" in acceptance.text
    assert float(re.search(r"about ([\d.]+) ms a token", fix.text)[1]) == pytest.approx(9.711 - 7.339, rel=0.2)


def test_a_kernel_is_called_by_what_it_does():
    result = gate("llama8b-prefill.sdpa", "llama8b-prefill.sdpa.nvtx")
    (flash,) = [each for each in result.kernels if "flash" in each.name]
    assert flash.operators == ["attention"]
    assert "MLP down projection" in {name for each in result.kernels for name in each.operators}


def test_half_a_capture_is_not_taken_for_a_shorter_step(save):
    whole = fixture("models/resnet-train.bf16.sqlite")
    cut = save(unpacked("models/resnet-train.bf16.sqlite"))
    with closing(sqlite3.connect(cut)) as db, db:
        starts = [start for (start,) in db.execute("select start from CUPTI_ACTIVITY_KIND_KERNEL order by start")]
        db.execute("delete from CUPTI_ACTIVITY_KIND_KERNEL where start >= ?", (starts[len(starts) // 2],))
    result = profadvisor.gate(whole, cut)
    assert (result.verdict, result.passed) == ("not-comparable", False)


def test_renamed_kernels_are_explained_by_their_block():
    result = gate("llama8b-prefill.eager", "llama8b-prefill.sdpa")
    attention, *others = result.blocks
    assert (attention.block, attention.operators[0].name) == ("attention", "attention")
    assert attention.growth_us == pytest.approx(130104 - 360888, rel=0.1)
    assert all(abs(each.growth_us) < 0.05 * abs(attention.growth_us) for each in others)


@pytest.mark.parametrize(
    "runs",
    [("llama8b-decode.graph", "llama8b-decode.graph.sampled"), ("llama8b-prefill.sdpa", "llama8b-prefill.sdpa.nvtx")],
)
def test_two_runs_of_one_model_pass_either_way(runs):
    for result in (gate(*runs), gate(*reversed(runs))):
        assert (result.passed, result.plan, result.findings) == (True, None, [])


def test_a_baseline_of_one_step_passes_more_steps_although_one_grid_serves_several_sizes(save):
    name = "resnet-train.bf16.sqlite"
    result = profadvisor.gate(save(window(name, 0, 1 / 3)), fixture(f"models/{name}"))
    assert result.passed and result.kernels
