"""Models that are no plain transformer, on an H200: a state-space layer, a convolutional net and a speech encoder."""

import pytest
from conftest import finding, flaws, report_of, span, trace_json

MULTIPLY = "void at::native::elementwise_kernel<128, 2, at::native::BinaryFunctor<float, MulFunctor<float>>>(int)"
SUM = "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, sum_functor<float>>>(int)"
POOL = "triton_poi_fused_avg_pool2d_12"
DIRECT = "void implicit_convolve_sgemm<__nv_bfloat16, __nv_bfloat16, 128, 6, 7, 3, 3, 5, 1, false, false, true>(int)"
ON_TENSOR_CORES = "sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc_tilesize128x128x64"


def test_mamba_is_told_to_write_its_products_as_products():
    first = report_of("h200/mamba2.json").plan[0]
    assert first.rule == "spelled-out-product"
    assert first.step_us == pytest.approx(6770, rel=0.15)  # as measured with einsum


def product_of(left, right, summed, axes):
    factors = {"Input Dims": [left, right], "Input type": ["float", "float"], "Concrete Inputs": ["", ""]}
    total = {"Input Dims": [summed, []], "Input type": ["float", "ScalarList"], "Concrete Inputs": ["", axes]}
    kernels, calls = [], []
    for start in range(0, 3000, 1000):
        kernels += [(MULTIPLY, start + 10, 490), (SUM, start + 500, 490)]
        calls += [
            span("cpu_op", "aten::mul", start, 9, **factors),
            span("cpu_op", "aten::sum", start + 490, 9, **total),
        ]
    return trace_json(kernels, calls)


@pytest.mark.parametrize(
    ("left", "right", "summed", "axes", "fires"),
    [
        pytest.param([1024, 1, 256], [1024, 256], [1024, 1024, 256], "[-1]", True, id="a product"),
        pytest.param([1024, 1024, 256], [256], [1024, 1024, 256], "[-1]", False, id="a weighted sum"),
        pytest.param([1024, 1, 256], [1024, 256], [4096, 256, 256], "[-1]", False, id="a sum of something else"),
        pytest.param([1024, 1, 256], [1024, 256], [1024, 1024, 256], "", False, id="a sum over no named axis"),
        pytest.param([1024, 1, 256], [1024, 256], [1024, 1024, 256], "[7]", False, id="an axis that is not there"),
        pytest.param([1024, "x", 256], None, [1024, 1024, 256], "[-1]", False, id="damaged sizes"),
        pytest.param([1024, 1, 0], [1024, 0], [1024, 1024, 0], "[-1]", False, id="empty tensors"),
    ],
)
def test_only_a_broadcast_that_is_summed_away_is_a_product(analyze, left, right, summed, axes, fires):
    assert ("spelled-out-product" in flaws(analyze(product_of(left, right, summed, axes)))) == fires


def test_compiling_a_convolutional_net_also_fuses_its_norms():
    found = finding(report_of("h200/resnet-channels-last.json"), "unfused-elementwise")
    assert found.speedup.expected == pytest.approx(7989 / 5168, rel=0.1)  # as measured


def test_huberts_grouped_convolution_is_sent_to_tf32():
    first = report_of("h200/hubert.json").plan[0]
    assert first.rule == "convolution-fallback"
    assert first.step_us == pytest.approx(7483, rel=0.05)  # as measured with that change


def test_groups_that_run_side_by_side_count_once_and_are_named_for_what_they_are():
    evidence = {each.signal: each for each in finding(report_of("h200/hubert.json"), "convolution-fallback").evidence}
    assert evidence["run_us"].value == pytest.approx(13_600, rel=0.05)  # their durations add up to 38 ms
    assert "convolution" in evidence["sequence"].text


def test_a_product_at_a_hundredth_of_its_rate_is_not_called_compute_bound():
    report = report_of("h200/hubert.json")
    parts = {part.name: part for part in report.phases[report.base.phase].breakdown}
    assert (parts["convolutions"].regime, report.summary.regime) == ("unknown", "unknown")


def test_vits_patches_are_a_linear_layer_and_its_conversions_go_with_them():
    report = report_of("profiled/vit-flash.json")
    assert finding(report, "patch-convolution").saves_us / 3 == pytest.approx(2169 - 243, rel=0.1)  # as measured
    assert "layout-conversion" not in flaws(report)


def convolution_of(kernel, weights, stride, padding=0, groups=1, transposed=False, dtype="c10::BFloat16", **device):
    values = ["", "", "", f"[{stride}]", f"[{padding}]", "[1]", str(transposed), "[0]", str(groups)]
    dims = [[16, weights[1] * groups, 4096], weights]
    inputs = {"Input Dims": dims, "Input type": [dtype] * 2, "Concrete Inputs": values}
    calls = [span("cpu_op", "aten::_convolution", 20_000 * at, 15, **inputs) for at in range(3)]
    return trace_json([(kernel, 20_000 * at + 10, 19_990) for at in range(3)], calls, **device)


@pytest.mark.parametrize(
    ("kernel", "weights", "options", "expected"),
    [
        (ON_TENSOR_CORES, [768, 3, 16], {"stride": 16}, {"patch-convolution"}),
        (ON_TENSOR_CORES, [768, 3, 16], {"stride": 8}, set()),
        (ON_TENSOR_CORES, [768, 3, 16], {"stride": 16, "padding": 2}, set()),
        (ON_TENSOR_CORES, [768, 96, 2], {"stride": 2}, set()),
        (ON_TENSOR_CORES, [3, 3, 16], {"stride": 16, "transposed": True}, set()),
        (ON_TENSOR_CORES, [768, 3, 16], {"stride": 0}, set()),
        (DIRECT, [768, 48, 128], {"stride": 1, "groups": 16}, {"convolution-fallback"}),
        (ON_TENSOR_CORES, [768, 48, 128], {"stride": 1, "groups": 16}, set()),
        (DIRECT, [768, 48, 128], {"stride": 1, "groups": 16, "dtype": "float"}, set()),
        (DIRECT, [768, 2, 128], {"stride": 1, "groups": 384}, set()),
    ],
)
def test_other_convolutions_are_left_as_they_are(analyze, kernel, weights, options, expected):
    found = flaws(analyze(convolution_of(kernel, weights, **options)))
    assert {rule for rule in found if "convolution" in rule} == expected


def test_a_gpu_without_tf32_is_not_told_to_use_it(analyze):
    report = analyze(convolution_of(DIRECT, [768, 48, 128], 1, groups=16, dtype="c10::Half", gpu="Tesla T4"))
    found = finding(report, "convolution-fallback")
    assert found.speedup is None and "tf32" not in " ".join(found.steps).lower()


def test_kernels_on_several_streams_repeat_in_the_order_of_their_launch():
    report = report_of("h200/hubert.json")
    assert report.phases[report.base.phase].steps == 3
    assert report.base.now_us == pytest.approx(20069, rel=0.03)  # as measured with no profiler


@pytest.mark.parametrize(("time_us", "regime"), [(900, "memory"), (465_000, "unknown")])
def test_a_pass_that_outlasts_reading_all_of_dram_is_not_called_memory_bound(analyze, time_us, regime):
    report = analyze(trace_json([(POOL, 10 + at * (time_us + 1), time_us) for at in range(3)]))
    assert report.kernels[0].regime == regime
