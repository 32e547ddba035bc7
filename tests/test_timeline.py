import pytest
from conftest import finding, fixture, flaws, report_of, span, trace_json

import profadvisor
from profadvisor import InputError

pytestmark = pytest.mark.quick

MIXTRAL = "mixtral-generate.before.sqlite"


def phase(report, name):
    return next(each for each in report.phases if each.name == name)


def test_mixtral_is_one_prefill_and_five_decode_steps():
    report = report_of(MIXTRAL)
    prefill, decode = phase(report, "prefill"), phase(report, "decode")
    assert (prefill.steps, decode.steps) == (1, 5)
    assert decode.busy_us / decode.wall_us == pytest.approx(0.10, abs=0.005)
    assert decode.busy_us + sum(decode.idle_us.values()) == pytest.approx(decode.wall_us)


def test_what_blocks_a_graph_comes_before_the_graph():
    steps = finding(report_of(MIXTRAL), "launch-overhead").steps
    assert ["KV cache" in steps[0], ".item()" in steps[1], "reduce-overhead" in steps[2]] == [True] * 3
    assert len(finding(report_of("decode-loop.before.sqlite"), "launch-overhead").steps) == 1


def test_the_weight_gather_costs_more_than_the_expert_gemms():
    moe = next(each for each in report_of(MIXTRAL).moe if each.phase == "decode")
    parts = {part.name: part for part in moe.parts}
    assert (moe.layers, parts["experts"].launches, parts["weight gather"].launches) == (10, 20, 20)
    assert parts["weight gather"].time_us / 5 == pytest.approx(200, rel=0.05)
    assert parts["weight gather"].share_of_experts_pct > 100


def test_sibling_gemms_are_not_called_moe_without_routing():
    report = report_of("moe-experts.before.sqlite")
    assert report.moe == [] and "Sibling" in finding(report, "moe-expert-loop").title
    assert report_of("second_set/timelines/routed-experts.before.sqlite").moe[0].form == "a loop over experts"


def test_attention_section():
    (flash,) = report_of("flash2-attention.before.raw.csv").attention
    assert (flash.implementation, flash.regime) == ("FlashAttention-2", "compute")
    assert flash.behind_best == pytest.approx(1.79, rel=0.03)
    assert report_of("decode-attention.after.raw.csv").attention[0].phase == "decode"


def test_small_attention_is_no_further_from_the_best_known_than_from_its_floor():
    """GPT-2's heads of 64 and its 1,024 causal keys cannot reach the best rate, which is 2.3x its own."""
    report = report_of("models/gpt2-train.fused-adam.stack.json")
    (forward,) = (each for each in report.attention if each.behind_best)
    assert forward.behind_best == pytest.approx(1.34, rel=0.03)


def test_a_share_of_the_time_says_that_it_is_as_traced():
    """The verdict's share is without the profiler's cost, and can be far from it."""
    evidence = finding(report_of("decode-loop.before.json"), "launch-overhead").evidence
    assert "of the traced time the GPU waits" in evidence[0].text


def test_a_graph_traced_whole_is_busy_time():
    report = report_of("decode-loop.after.whole-graph.sqlite")
    steady = next(each for each in report.phases if each.steady)
    assert steady.graph_us / steady.steps == pytest.approx(311, rel=0.03)
    assert "--cuda-graph-trace=node" in report.next_capture.command


def test_overlap_is_counted_once_and_communication_only_where_exposed(analyze):
    kernels = [("ncclDevKernel_AllReduce", 0, 100, {"stream": 9}), ("a", 10, 30), ("b", 30, 30)]
    report = analyze(trace_json(kernels))
    assert {each.name: each.exclusive_us for each in report.kernels} == {
        "ncclDevKernel_AllReduce": 50,
        "a": 30,
        "b": 20,
    }
    assert (report.summary.kernel_time_us, report.phases[0].busy_us) == (160, 100)
    assert flaws(report) == ["exposed-communication"]


def test_the_edges_around_one_graph_belong_to_the_profiler(analyze):
    nodes = [(f"node{n % 5}", 3000 + 50 * n, 50, {"correlation": 1}) for n in range(40)]
    report = analyze(trace_json([("early", 0, 2), *nodes], [span("cuda_runtime", "cudaDeviceSynchronize", 3100, 2000)]))
    assert (phase(report, "steps").wall_us, phase(report, "steps").busy_us, report.findings) == (2000, 2000, [])
    assert "gapless CUDA graph" in report.summary.verdict and "One step" in report.warnings[0]


def test_the_step_is_found_and_not_the_layers_inside_it(analyze):
    step = ["first", *["a", "b", "c"] * 12, "last"]
    report = analyze(trace_json([(name, 10 * n, 10) for n, name in enumerate(step * 6)]))
    assert (phase(report, "steps").steps, phase(report, "steps").step_us) == (6, 380)


def test_warm_up_is_kept_apart():
    report = report_of("second_set/timelines/first-run.before.sqlite")
    assert phase(report, "warm-up").wall_us > 1e6 > 100 * phase(report, "steps").wall_us
    assert [(each.rule, each.kind) for each in report.findings] == [("cold-start", "option")]


def test_one_range(save):
    ranges = [
        span("user_annotation", name, start - 20, 100) for name, start in (("load", 0), ("run", 500), ("run", 900))
    ]
    path = save(trace_json([("a", 0, 40), ("b", 500, 20), ("c", 530, 20), ("b", 900, 20), ("c", 930, 20)], ranges))
    report = profadvisor.analyze(path, range="run")
    assert (report.summary.launches, phase(report, "steps").steps, phase(report, "steps").step_us) == (
        4,
        2,
        85,
    )  # 20 us before each, and 30 after the first, are inside
    with pytest.raises(InputError, match="It has: 'run', 'load'"):
        profadvisor.analyze(path, range="absent")


def test_the_join_ranks_by_the_timeline_and_explains_by_the_counters():
    alone, joined = report_of("repeats/same-1.sqlite"), report_of("repeats/same-1.sqlite", "layer-stack.before.raw.csv")
    assert [(each.name, each.total_us) for each in joined.kernels] == [
        (each.name, each.total_us) for each in alone.kernels
    ]
    assert {each.regime_basis for each in alone.kernels} == {"inferred", None}
    assert {each.regime_basis for each in joined.kernels} == {"measured"}
    assert "flash_fwd_kernel" in alone.next_capture.command and alone.next_capture.launches[-1] in "456"


def test_counters_of_another_program_are_not_used():
    assert "counters are not used" in report_of("repeats/same-1.sqlite", "saxpy.before.raw.csv").warnings[0]


def test_two_timelines_are_not_mixed():
    with pytest.raises(InputError, match="second timeline"):
        profadvisor.analyze([fixture("repeats/same-1.sqlite"), fixture("repeats/same-2.sqlite")])


def test_a_wait_before_the_first_step_explains_no_gap_in_the_steps(analyze):
    kernels = [("warm", 0, 50_000), *(("ab"[at % 2], 50_100 + 30 * at, 5) for at in range(60))]
    steps = [span("user_annotation", f"ProfilerStep#{at}", 50_090 + 180 * at, 179) for at in range(10)]
    report = analyze(trace_json(kernels, [span("cuda_runtime", "cudaDeviceSynchronize", 1, 50_010), *steps]))
    idle = phase(report, "steps").idle_us
    assert (idle["sync"], idle["launch"]) == (0, 59 * 25) and flaws(report) == ["launch-overhead"]


@pytest.mark.parametrize(
    ("name", "advised"),
    [
        ("void gemv2T_kernel_val<int, int, __half, __half, float, 128>(int4*)", True),
        ("void gemv2T_kernel_val<int, int, double, double, double, 128>(int)", False),
        ("kernel_gemv_q4_k", False),
    ],
)
def test_only_weights_that_can_shrink_get_that_advice(analyze, name, advised):
    report = analyze(trace_json([(name, 101 * at, 100) for at in range(9)], gpu="some GPU"))
    assert [each.rule for each in report.findings] == ["weight-bound"] * advised
    assert all("8 or 4 bits" in each.steps[0] for each in report.findings)


def test_kernel_takes_a_name_as_the_report_prints_it():
    for kernel in {
        each.short_name: each for each in report_of(MIXTRAL).kernels[:12] if "<" in each.short_name
    }.values():
        assert {each.name for each in report_of(MIXTRAL, kernel=kernel.short_name).kernels} == {kernel.name}
