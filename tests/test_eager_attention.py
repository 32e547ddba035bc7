"""Transformers' eager attention on an H200: scores of many gigabytes, and models whose attention SDPA cannot do."""

import pytest
from conftest import finding, report_of

from profadvisor.execution.patterns import grammar

LLAMA, GPT_OSS, GEMMA, MPT = (f"h200/{name}.json" for name in ("llama-16k", "gpt-oss-8k", "gemma2-8k", "mpt-1k"))


def steps_for(name):
    return " ".join(finding(report_of(name), "unfused-attention").steps)


@pytest.mark.parametrize(
    "letters",
    [
        pytest.param("G" + "E" * 8 + "C" * 8 + "S" + "C" * 8 + "G", id="Llama at 16,384 tokens"),
        pytest.param("GEEEESSG", id="a softmax over short rows is split too"),
        pytest.param("GEEKRREESG", id="sinks"),
        pytest.param("G" + "E" * 8 + "C" * 17 + "R" * 8 + "E" * 8 + "SG", id="sinks appended by copies"),
    ],
)
def test_passes_that_are_split_into_several_launches_are_still_attention(letters):
    assert grammar.UNFUSED_ATTENTION.fullmatch(letters)


@pytest.mark.parametrize(("name", "fused_step_us"), [(LLAMA, 17272), (GPT_OSS, 26364), (GEMMA, 54389), (MPT, 5909)])
def test_the_plan_starts_with_attention_and_comes_near_the_fused_model(name, fused_step_us):
    report = report_of(name)
    assert report.plan[0].action.startswith("Fuse attention")
    assert report.plan[0].step_us == pytest.approx(fused_step_us, rel=0.2)


@pytest.mark.parametrize(("name", "reason"), [(GPT_OSS, "sinks"), (GEMMA, "soft cap")])
def test_sdpa_is_not_advised_where_it_would_change_the_results(name, reason):
    action = report_of(name).plan[0].action
    assert reason in action and "flex_attention" in action
    assert 'with attn_implementation="sdpa"' not in steps_for(name)


def test_plain_attention_is_told_of_sdpa_and_of_the_models_that_refuse_it():
    assert "sinks" not in steps_for(LLAMA) and "tanh" not in steps_for(LLAMA)
    assert "refuse that option" in steps_for(MPT)


def test_the_clone_before_a_masked_fill_goes_with_the_scores():
    report = report_of(MPT)
    parts = {part.role: part for part in report.phases[report.base.phase].breakdown}
    assert report.base.now_us - report.plan[0].step_us > parts["scores"].time_us
