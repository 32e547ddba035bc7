"""Attention over short sequences must not be taken for decode, and is not always faster with cuDNN."""

import pytest
from conftest import finding, flaws, metrics_csv, report_of, span, trace_json

STEPS, COUNTERS = "profiled/vit.sqlite", "profiled/vit.csv"
CUDNN = "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7_64x128x64_4x1x1_cga1x1x1_kernel0_0"
EFFICIENT = "fmha_cutlassF_bf16_aligned_64x64_rf_sm80(PyTorchMemEffAttention::AttentionKernel<cutlass::bfloat16_t>)"


@pytest.mark.parametrize(("files", "phase"), [((COUNTERS,), None), ((STEPS, COUNTERS), "forward")])
def test_an_encoder_gets_no_advice_for_decode(files, phase):
    """The counters alone show it by the size of the output."""
    report = report_of(*files)
    assert [(each.phase, each.regime) for each in report.attention] == [(phase, "memory")]
    assert "gqa-heads-apart" not in {each.rule for each in report.findings}


@pytest.mark.parametrize(
    ("sizes", "phase"), [("batch=512,seq=32", "forward"), ("batch=16,seq=4,kv_seq=2048", "decode")]
)
def test_a_shape_tells_short_prompts_from_drafted_tokens(analyze, sizes, phase):
    page = metrics_csv({"gpu__time_duration.sum": ("us", 60)}, name="flash_fwd_kernel")
    report = analyze(page, attention=f"heads=12,dim=64,{sizes}", gpu="h100-sxm")
    assert [each.phase for each in report.attention] == [phase]


def test_cudnn_on_swins_windows_is_told_of_the_smaller_tiles():
    found = finding(report_of("h200/swin-sdpa.json"), "short-attention")
    assert found.speedup.expected == pytest.approx(18729 / 15256, rel=0.05)  # as measured with that change
    assert "inside the compiled function" in " ".join(found.steps)


def test_eager_windows_are_given_a_list_of_kernels_since_one_alone_refuses_grouped_heads():
    steps = " ".join(finding(report_of("h200/swin-eager.json"), "unfused-attention").steps)
    assert "[SDPBackend.EFFICIENT_ATTENTION, " in steps and "select cuDNN" not in steps


def calls_of_cudnn(tokens=49, width=32, kv_heads=8, dtype="c10::BFloat16", gpu="NVIDIA H100 80GB HBM3"):
    query, key = [2048, 8, tokens, width], [2048, kv_heads, tokens, width]
    inputs = {"Input Dims": [query, key, key], "Input type": [dtype] * 3}
    calls = [span("cpu_op", "aten::_scaled_dot_product_cudnn_attention", 1000 * at, 15, **inputs) for at in range(3)]
    return trace_json([(CUDNN, 1000 * at + 10, 990) for at in range(3)], calls, gpu)


@pytest.mark.parametrize(
    ("sizes", "fires"),
    [
        ({}, True),
        ({"tokens": 64, "width": 64}, True),
        ({"tokens": 65}, False),
        ({"tokens": 1}, False),
        ({"width": 128}, False),
        ({"kv_heads": 2}, False),
        ({"gpu": "NVIDIA A100-SXM4-80GB"}, False),
    ],
    ids=str,
)
def test_smaller_tiles_are_advised_only_where_they_were_measured_to_gain(analyze, sizes, fires):
    assert ("short-attention" in flaws(analyze(calls_of_cudnn(**sizes)))) == fires


@pytest.mark.parametrize(("tiles_of_queries", "told_of_cudnn"), [(1, False), (4, True)])
def test_the_grid_alone_keeps_short_sequences_away_from_cudnn(analyze, tiles_of_queries, told_of_cudnn):
    kernels = [(EFFICIENT, 500 * at + 10, 490, {"grid": [tiles_of_queries, 8, 2048]}) for at in range(3)]
    assert ("legacy-tensor-instructions" in flaws(analyze(trace_json(kernels)))) == told_of_cudnn


def test_cudnn_is_not_promised_its_best_rate_on_197_tokens():
    gain = finding(report_of("profiled/vit-flash.json"), "legacy-tensor-instructions").local_speedup
    assert gain.low < 735 / 510 < gain.high < 3  # the two kernels' times, as measured
