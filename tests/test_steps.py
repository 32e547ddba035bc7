"""Steps from a program's own marks, and the spans that hold a launch."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import span, trace_json
from made_up_steps import GEMM, STEP, trace

from profadvisor.execution import marks
from profadvisor.execution.ranges import Nested

pytestmark = pytest.mark.quick

ATTENTION = "void flash_fwd_kernel<Flash_fwd_kernel_traits<128, 128, 64, 4>>(Flash_fwd_params)"
NORM = "void vllm::rms_norm_kernel<c10::BFloat16>(int)"
LAYER = [(NORM, 5), (GEMM, 50), (ATTENTION, 40), (GEMM, 30), (NORM, 5), (GEMM, 100), ("act_and_mul", 9), (GEMM, 60)]
MODEL = [("void at::native::indexSelectLargeIndex<float>(int)", 4), *LAYER * 5, (NORM, 5), (GEMM, 200)]


def steady(report):
    return [(each.kind, each.steps, each.layers) for each in report.phases if each.steady]


def test_an_engines_mark_counts_its_tokens():
    expected = [
        {"prompts": 0, "sequences": 16, "cached_tokens": 8209},
        {"prompts": 2, "prompt_tokens": 6144, "sequences": 3},
        {"prompts": 0, "sequences": 64, "decode_tokens": 128, "cached_tokens": 131072},
        {"prompts": 2, "prompt_tokens": 14721, "sequences": 0},
        {"prompts": 1, "prompt_tokens": 5, "sequences": 1, "cached_tokens": 12},
        {"prompts": 1, "prompt_tokens": 512, "sequences": 3},
    ]
    for (_, example, _), counts in zip(marks.FORMS, expected, strict=True):
        assert counts.items() <= marks.counts_in(example).items(), example


def test_an_engines_marks_tell_prefill_mixed_steps_and_decode_apart(analyze):
    names = ["execute_context_1(512)_generation_0(0)", "execute_context_1(64)_generation_1(1)"]
    report = analyze(trace([MODEL] * 5, [*names, *["execute_context_0(0)_generation_2(2)"] * 3]))
    assert sorted(steady(report)) == [("decode", 3, 5), ("mixed", 1, 5), ("prefill", 1, 5)]
    decode = next(each for each in report.phases if each.kind == "decode")
    assert decode.tokens_per_second == pytest.approx(2e6 / decode.untraced_step_us)


def test_the_order_of_kernels_gives_each_gemm_its_role(analyze):
    (phase,) = (each for each in analyze(trace([MODEL] * 3)).phases if each.steady)
    times = {part.role: part.time_us for part in phase.breakdown}
    of_a_layer = {"qkv": 50, "scores": 40, "output projection": 30, "gate and up": 100, "activation": 9, "down": 60}
    assert times == pytest.approx(
        {role: 5 * time for role, time in of_a_layer.items()} | {"norm": 55, "head": 200, "embedding": 4}
    )


def test_the_layers_of_one_pass_are_not_steps(analyze):
    report = analyze(trace_json([(name, 250 * at, time) for at, (name, time) in enumerate(MODEL)]))
    assert [steps for _, steps, _ in steady(report)] == [1]


def test_a_librarys_inner_range_is_no_step(analyze):
    kernels = [(name, 500 * at, time) for at, (name, time) in enumerate(STEP * 3)]
    inner = [span("user_annotation", "thrust::transform_step", start - 9, 6) for _, start, _ in kernels]
    assert [steps for _, steps, _ in steady(analyze(trace_json(kernels, inner)))] == [3]


def test_a_step_that_the_capture_cut_short_is_left_out(analyze):
    report = analyze(trace([MODEL, MODEL, MODEL, MODEL[:17]]))
    assert [steps for _, steps, _ in steady(report)] == [3]


def test_the_innermost_span_is_that_of_the_moments_own_thread():
    columns = ("start_ns", "duration_ns", "process", "thread")
    spans = Nested.of(pd.DataFrame([(20, 10, 1, 1), (0, 100, 1, 1), (22, 2, 1, 1), (0, 50, 1, 2)], columns=columns))
    moments, threads = np.array([23.0, 26, 60, 23, 60, 200]), np.array([1, 1, 1, 2, 2, 1])
    found = spans.innermost(np.ones(6, dtype=int), threads, moments)
    assert np.append(spans.row, -1)[found].tolist() == [2, 0, 1, 3, -1, -1]
    assert spans.depth[np.argsort(spans.row)].tolist() == [1, 0, 2, 0]


def training(layer, backward_layer):
    """Three steps of two layers. The backward pass is launched from autograd's thread."""
    norm = [("void at::native::vectorized_layer_norm_kernel<float, float>(int)", 5)]
    rotary_angles = [("void gemmk1_kernel<int, float, 256, 5, false>(int)", 2)]
    forward = [MODEL[0], *rotary_angles, *layer * 2, *norm, (GEMM, 200), ("nll_loss_forward_reduce_cuda_kernel_2d", 3)]
    backward = [("nll_loss_backward_reduce_cuda_kernel_2d", 3), (GEMM, 200), (GEMM, 200), *backward_layer * 2]
    step = [*forward, *backward, ("void multi_tensor_apply_kernel<FusedAdamMathFunctor<float>>(int)", 70)]
    content = json.loads(trace([step] * 3))
    for event in content["traceEvents"]:
        if event["cat"] == "cuda_runtime" and len(forward) <= event["args"]["correlation"] % len(step) < len(step) - 1:
            event["tid"] = 2
    return json.dumps(content)


def twice(time):
    return [(GEMM, time)] * 2


BACKWARD_ATTENTION = [*twice(30), ("void flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel<int>(int)", 90), *twice(50)]


def test_a_backward_pass_mirrors_the_forward_one_though_the_rotary_angles_have_no_gradient(analyze):
    report = analyze(training(LAYER, [*twice(60), ("silu_backward", 12), *twice(100), *BACKWARD_ATTENTION]))
    backward = {part.role: part.stage_us.get("backward") for part in report.phases[0].breakdown}
    expected = {"head": 400, "down": 240, "activation": 24, "gate and up": 400, "scores": 180, "qkv": 200}
    assert expected.items() <= backward.items()


def test_an_expert_loop_counts_with_its_backward_pass(analyze):
    def eager(name, time=3):
        return (f"void at::native::{name}<4, float>(int)", time)

    gather, scatter = eager("index_elementwise_kernel"), eager("indexFuncLargeIndex")
    fill, add = (eager(f"vectorized_elementwise_kernel<4, {name}", 150) for name in ("FillFunctor", "CUDAFunctor_add"))
    routing = [(GEMM, 8), eager("softmax_warp_forward"), eager("sbtopk::gatherTopK")]
    expert = [gather, (GEMM, 20), eager("vectorized_elementwise_kernel<4, silu_kernel"), (GEMM, 20), scatter]
    # Each expert's gradient is written into zeros the size of all experts' weights, and added to the others. Of its
    # four GEMMs, one has so few rows here that an elementwise kernel does it.
    gradients = [gather, *twice(20), fill, add, (GEMM, 20), fill, add, scatter]
    report = analyze(training([*LAYER[:5], *routing, *expert * 8], [*gradients * 8, *twice(8), *BACKWARD_ATTENTION]))
    parts = report.phases[0].breakdown
    assert sum(part.stage_us.get("backward", 0) for part in parts if part.block == "moe") == 2 * (8 * 666 + 16)
    assert report.findings[0].rule == "moe-expert-loop" and report.findings[0].speedup.expected > 2.5


def test_a_recomputed_layer_counts_with_the_parts_that_it_repeats(analyze):
    other_layout = "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_NTN"
    gradients = [*twice(60), ("silu_backward", 12), *twice(100), *BACKWARD_ATTENTION]
    gradients = [(other_layout if name == GEMM else name, time) for name, time in gradients]
    layer = [("void at::native::vectorized_layer_norm_kernel<float, float>(int)", 5), *LAYER[1:]]
    report = analyze(training(layer, [*layer[:-1], *gradients]))  # no gradient needs the last GEMM's result
    backward = {part.role: part.stage_us.get("backward") for part in report.phases[0].breakdown}
    assert {"down": 2 * 120, "gate and up": 2 * 300, "scores": 2 * 130, "qkv": 2 * 150}.items() <= backward.items()


def test_a_backward_pass_with_frozen_weights_is_not_guessed_at(analyze):
    only_inputs = [(GEMM, 60), (GEMM, 100), *BACKWARD_ATTENTION[1:-1]]
    parts = analyze(training(LAYER, only_inputs)).phases[0].breakdown
    assert {part.role for part in parts if "backward" in part.stage_us} == {"gemm", "scores", "loss"}


def test_work_between_a_norm_and_the_first_projection_is_no_projection(analyze):
    modulation = ("void at::native::vectorized_elementwise_kernel<4, MulFunctor<float>>(int)", 20)
    model = [MODEL[0], *[LAYER[0], modulation, *LAYER[1:]] * 5, *MODEL[-2:]]
    (phase,) = (each for each in analyze(trace([model] * 3)).phases if each.steady)
    times = {part.role: part.time_us for part in phase.breakdown}
    assert (times["qkv"], times["elementwise"]) == pytest.approx((5 * 50, 5 * 20))


@pytest.mark.parametrize(
    ("callers", "module"), [(["Embed", "Mixer", "Mixer", "Mixer"], "Mixer"), (["Embed", "Mixer", "Head"], None)]
)
def test_a_part_has_the_module_that_launches_most_of_it(analyze, callers, module):
    kernels = [("alpha", 100 * at + 20, 50) for at in range(len(callers))]
    calls = [span("python_function", f"nn.Module: {name}_{at}", 100 * at, 30) for at, name in enumerate(callers)]
    (phase,) = (each for each in analyze(trace_json(kernels, calls)).phases if each.steady)
    assert [part.module for part in phase.breakdown] == [module]


def test_a_larger_batch_hits_more_experts_and_so_lengthens_a_loop_that_the_host_holds_up(analyze, save):
    def slow(name):
        return (name, 3, {"gap": 40})

    eager = "void at::native::{}<4, float>(int)".format
    routing = [GEMM, eager("softmax_warp_forward"), eager("sbtopk::gatherTopK")]
    activation = eager("vectorized_elementwise_kernel<4, silu_kernel")
    expert = [eager("index_elementwise_kernel"), GEMM, activation, GEMM, eager("indexFuncLargeIndex")]
    layer = [*LAYER[:5], *map(slow, routing + expert * 8)]
    content = trace([[MODEL[0], *layer * 2, *MODEL[-2:]]] * 3, ["execute_context_0(0)_generation_1(1)"] * 3)
    sizes = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 1000}
    experts = {"num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 64, "intermediate_size": 64}
    model = save(json.dumps(sizes | experts), "config.json")
    answer = analyze(content, model=model, batch=1, seq=128, what_if="batch=2").what_if
    assert 1.4 < 1 / answer.speedup < 15 / 8  # two tokens hit 15 experts, where one hits 8


def test_a_loop_keeps_its_steps_if_a_loss_checks_the_result_afterwards(analyze):
    names = [GEMM, "alpha", "beta", "gamma"] * 12 + ["mse_kernel_cuda"]
    report = analyze(trace_json([(name, 50 * at, 45) for at, name in enumerate(names)]))
    assert steady(report)[0][1] >= 11


@pytest.mark.parametrize("repeats", [2, 3])
def test_a_few_steps_that_each_have_an_embedding_are_steps(analyze, repeats):
    kernels = [(name, 300 * at, time) for at, (name, time) in enumerate(MODEL * repeats)]
    assert steady(analyze(trace_json(kernels)))[0][1] == repeats


@pytest.mark.parametrize(("region", "cause"), [("Torch-Compiled Region: 0/0", "launch"), ("collate", "host")])
def test_the_traced_python_of_a_compiled_model_is_dispatch_and_no_work_of_the_host(analyze, region, cause):
    kernels, spans = [], []
    for start in range(0, 8000, 2000):
        spans += [span("user_annotation", "ProfilerStep#1", start, 1999), span("cpu_op", region, start + 1, 1500)]
        spans += [span("python_function", "<built-in function empty>", start + 5 * at, 2) for at in range(280)]
        kernels += [(GEMM, start + 1420 + 58 * at, 58, {"issued": start + 1410 + 5 * at}) for at in range(10)]
    phase = next(each for each in analyze(trace_json(kernels, spans)).phases if each.steady)
    assert max(phase.idle_us, key=phase.idle_us.get) == cause
