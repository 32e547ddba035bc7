"""Where no fused kernel takes a call, SDPA falls back to an unfused form that multiplies in FP32."""

import pytest
from conftest import report_of

EAGER, COMPILED = "profiled/roberta-unfused.json", "h200/vit-compiled.json"


def parts_of(name):
    return {part.role: part for part in report_of(name).phases[0].breakdown}


@pytest.mark.parametrize(("name", "fused_step_us"), [(EAGER, 5105), (COMPILED, 6849)])
def test_the_plan_comes_to_the_time_of_the_model_with_fused_attention(name, fused_step_us):
    report = report_of(name)
    assert report.findings[0].rule == "unfused-attention"
    assert report.plan[0].step_us == pytest.approx(fused_step_us, rel=0.1)
    assert "in 16 bits" in report.plan[0].action


def test_the_casts_around_it_are_part_of_attention():
    parts = parts_of(EAGER)
    assert (parts["scores"].launches, parts["output projection"].launches) == (4 * 18, 4)
    assert "rotary" not in parts and "cache copy" not in parts


def test_its_floor_is_that_of_the_models_precision():
    flops = 4 * 4 * 64 * 12 * 500**2 * 64
    assert parts_of(EAGER)["scores"].floor_us < flops / 600e6  # FP32 has 67 TFLOP/s


def test_values_that_are_projected_after_the_softmax_stay_with_the_queries_and_keys():
    parts = parts_of(COMPILED)
    assert [parts[role].launches for role in ("qkv", "scores", "output projection")] == [6 * 3, 6 * 4, 6 * 2]
