"""What `profile`, `trace` and `run reference` kept on an H200."""

import functools

import pytest
from conftest import finding, fixture, report_of

import profadvisor


@functools.cache
def profiled(name):
    files = ("timeline.sqlite", "operators.json", "counters.csv")
    return profadvisor.analyze([fixture(f"h200/{name}.{file}") for file in files])


def modules(phase):
    return {part.module for part in phase.breakdown}


def test_a_training_step_has_modules_a_regime_and_a_floor():
    (phase,) = [each for each in profiled("llama-train").phases if each.steady]
    assert (phase.kind, phase.layers, phase.steps, phase.regime) == ("training", 4, 7, "memory")
    assert modules(phase) >= {"LlamaMLP", "LlamaAttention", "LlamaRMSNorm"}
    weights, tokens = 4 * (3 * 5632 + 2 * 2048 + 2 * 512) * 2048 + 32000 * 2048, 4 * 2048
    assert phase.flops == pytest.approx(6 * weights * tokens, rel=0.1)  # attention is the rest
    assert phase.flops / 989e6 < phase.floor_us < phase.step_us / 2


def test_every_step_of_a_forked_worker_is_there():
    (phase,) = [each for each in profiled("forked").phases if each.steady]
    assert (phase.layers, phase.steps, phase.regime) == (4, 9, "compute")  # the first of ten warms up
    assert "Block" in modules(phase) and phase.flops / 989e6 < phase.floor_us < phase.step_us


def test_a_traced_decode_loop_has_the_time_that_it_takes_untraced():
    (phase,) = report_of("h200/traced-decode.json").phases
    assert (phase.kind, phase.layers, phase.regime) == ("decode", 16, "overhead")
    assert "LlamaMLP" in modules(phase)
    assert phase.untraced_step_us == pytest.approx(60_800, rel=0.05)
    assert phase.floor_us == pytest.approx(2.47e9 / 4.4e6, rel=0.05)


def test_counted_launches_do_not_give_their_floor_to_smaller_ones_on_the_same_grid():
    """The output head is one of the 5 launches of this GEMM that ncu saw, and one of the 29 in a step."""
    kernels = profiled("llama-train").kernels
    assert (kernels[0].floor_basis, kernels[0].launches) == ("inferred", 232)
    assert all(kernel.floor_us <= kernel.total_us for kernel in kernels if kernel.floor_us)


def test_the_tiny_product_of_the_rotary_angles_gives_the_embedding_no_floor():
    (phase,) = [each for each in profiled("llama-train").phases if each.steady]
    assert [part.floor_us for part in phase.breakdown if part.name.startswith("embedding")] == [None]


def test_copies_that_join_the_gradients_of_q_k_and_v_are_not_the_output_projection():
    launches = {part.role: part.launches for part in report_of("h200/fused-qkv-train.sqlite").phases[0].breakdown}
    assert (launches["output projection"], launches["qkv"], launches["other"]) == (4 * 3, 4 * 3, 4 * 2)


def test_a_grid_that_fills_the_gpu_is_not_nearly_too_small():
    (attention,) = [kernel for kernel in profiled("forked").kernels if kernel.family == "attention"]
    assert attention.unexplained.near_misses == []


def test_the_wait_in_cudafree_goes_with_the_call():
    report = report_of("h200/allocation-churn.sqlite")
    phase, churn = report.phases[0], finding(report, "allocation-churn")
    assert churn.kind == "flaw"
    assert churn.speedup.expected == pytest.approx(phase.untraced_step_us * phase.steps / phase.busy_us, rel=0.03)


@pytest.mark.parametrize(
    ("case", "rule", "gain"),
    [
        ("fenced-steps", "low-issue-rate", 3.8),
        ("decode-gemv", "dram-saturated", 1.4),
        ("kv-cache-int8", "kv-cache-bound", 1.4),
        ("moe-int8-weights", "moe-weight-bound", 1.3),
    ],
)
def test_forecasts_follow_the_faster_memory(case, rule, gain):
    first = next(each for each in report_of(f"h200/{case}.csv").findings if each.kind != "masked")
    assert (first.rule, first.speedup.expected) == (rule, pytest.approx(gain, rel=0.15))
