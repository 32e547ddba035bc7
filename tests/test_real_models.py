"""Transformers models on an H100, whose steps and whose next forms were timed with no profiler."""

import csv
import sqlite3
from contextlib import closing
from statistics import median

import pytest
from conftest import FIXTURES, finding, flaws, report_of, unpacked, window

import profadvisor

with (FIXTURES / "models/cases.tsv").open() as file:
    CASES = {row["profile"]: row for row in csv.DictReader(file, delimiter="\t")}
GRAPH = "llama8b-decode.graph.sqlite"


def report(name, **more):
    case = CASES.get(name)
    if case and case["config"]:
        sizes = {"batch": int(case["batch"]), "seq": int(case["seq"])}
        more = {"model": FIXTURES / f"models/{case['config']}.config.json"} | sizes | more
    return report_of(f"models/{name}", **more)


def step(name, **more):
    return next(each for each in report(name, **more).phases if each.steady)


def error(forecast, measured):
    return max(forecast / float(measured), float(measured) / forecast)


@pytest.mark.parametrize("name", CASES)
def test_the_step_is_found_with_its_kind_layers_regime_and_untraced_time(name):
    case, found = CASES[name], step(name)
    assert (found.kind, found.steps, str(found.layers or "")) == (case["kind"], 3, case["layers"])
    assert report(name).summary.regime == case["regime"]
    assert error(found.untraced_step_us, case["step_us"]) < 1.1


@pytest.mark.parametrize("name", CASES)
def test_the_parts_and_the_idle_time_add_up_to_the_step(name):
    found = step(name)
    parts = sum(part.time_us for part in found.breakdown) + sum(found.untraced_idle_us.values())
    assert parts == pytest.approx(found.untraced_step_us) == report(name).base.now_us


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["fix"]])
def test_the_change_that_was_made_is_among_the_first_three_flaws(name):
    assert CASES[name]["fix"] in flaws(report(name))[:3]


def test_one_fix_and_the_whole_plan_are_near_what_was_gained():
    fixes = [(finding(report(name), each["fix"]), each["gain"]) for name, each in CASES.items() if each["gain"]]
    assert median(error(fix.speedup.expected, gain) for fix, gain in fixes) <= 1.12
    ends = [error(report(name).plan[-1].speedup, each["reach"]) for name, each in CASES.items() if each["reach"]]
    assert median(ends) <= 1.15


def test_the_range_after_a_graph_is_that_of_the_kernels_however_slow_the_host_was():
    graph = report("llama8b-decode.eager.sqlite").plan[0]
    assert 7000 < graph.low_us < 9711 < graph.high_us < 16000


@pytest.mark.parametrize("name", CASES)
def test_a_plan_goes_down_line_by_line_and_what_is_left_reaches_the_floor(name):
    found = report(name)
    times = [found.base.now_us, *(line.step_us for line in found.plan)]
    assert times == sorted(times, reverse=True)
    assert {line.rule for line in found.plan} <= {each.rule for each in found.findings}
    if found.base.floor_us:
        assert times[-1] == pytest.approx(found.base.floor_us + sum(each.time_us for each in found.base.left))


def test_what_one_change_cures_is_one_line():
    graph, fusion = report("llama8b-decode.eager.sqlite").plan[:2]
    assert (graph.rule, graph.also) == ("launch-overhead", ["recompilation"])
    assert (fusion.rule, fusion.also) == ("unfused-elementwise", ["kv-cache-copy"])
    assert {"launch", "loading"} <= set(graph.shortens) and "RMSNorm" not in graph.shortens
    assert "RMSNorm" in fusion.shortens and "MLP down projection" not in fusion.shortens


def test_a_graphed_token_of_llama_reads_15_gb_at_47_percent_of_the_peak():
    found = step(GRAPH)
    assert (found.bytes, found.mbu_pct) == (pytest.approx(15.14e9, rel=0.005), pytest.approx(47, abs=1))
    assert (found.model, found.precision, found.floor_set_by) == ("llama", "bf16", "dram")
    assert {"RMSNorm", "SwiGLU", "rotary embedding"} <= {part.name for part in found.breakdown}


def test_recorded_shapes_and_the_config_give_the_same_work():
    by_config, by_shapes = step("llama8b-prefill.sdpa.sqlite"), step("llama8b-prefill.sdpa.nvtx.sqlite")
    assert [by_config.flops, by_shapes.flops] == pytest.approx([6.157e13] * 2, rel=0.01)


def test_sampled_metrics_give_a_floor_with_no_config():
    found = step("llama8b-decode.graph.sampled.sqlite")
    assert (found.floor_basis, found.bytes) == ("sampled", pytest.approx(15.14e9, rel=0.1))


def test_samples_longer_than_the_gemms_give_no_floor():
    assert report_of("profiled/graphed.sqlite").phases[0].floor_us is None


def test_training_has_three_stages_and_an_mfu():
    found = step("gpt2-train.fused-adam.sqlite")
    assert found.mfu_pct == pytest.approx(100 * 6.537e12 / 51494e-6 / 989e12, rel=0.06)
    assert found.stage_us["backward"] > found.stage_us["forward"] > 5 * found.stage_us["optimizer"] > 0


def test_the_order_of_kernels_gives_the_blocks_that_python_stacks_prove():
    def shares(found):
        total = sum(part.time_us for part in found.breakdown)
        blocks = ("attention", "mlp", "norm", "loss", "optimizer")
        return [sum(part.time_us for part in found.breakdown if part.block == block) / total for block in blocks]

    stacks = step("gpt2-train.fused-adam.stack.json")
    assert shares(step("gpt2-train.fused-adam.sqlite")) == pytest.approx(shares(stacks), abs=0.04)
    activation = next(part for part in stacks.breakdown if part.role == "activation")
    assert activation.module == "NewGELUActivation" and activation.line.startswith("activations.py:")


def test_the_config_of_a_model_with_experts_gives_a_dense_step_no_floor():
    found = report(GRAPH, model=FIXTURES / "models/deepseek-decode.config.json", batch=64, seq=None)
    assert found.base.floor_us is None and any("Check --model" in each for each in found.warnings)


def test_sizes_that_would_beat_the_peak_give_no_floor():
    found = report("llama8b-prefill.sdpa.sqlite", batch=8)
    assert found.base.floor_us is None and any("above the GPU's peak" in each for each in found.warnings)


@pytest.mark.parametrize(
    ("name", "changes", "measured"),
    [
        (GRAPH, "gpu=h200", 1.154),
        (GRAPH, "batch=32", 0.274),
        (GRAPH, "batch=8,seq=4096", 0.295),
        (GRAPH, "weights=fp8", 9887 / 7687),
        ("llama8b-prefill.sdpa.sqlite", "seq=16384", 0.223),
        ("qwen3moe-decode.graph.sqlite", "batch=1", 1.869),
    ],
)
def test_a_what_if_holds_what_was_measured(name, changes, measured):
    found = report(name, what_if=changes)
    assert found.what_if.low_us <= found.base.now_us / measured <= found.what_if.high_us
    assert error(found.what_if.speedup, measured) < 1.15


def test_a_faster_gpu_does_not_help_a_step_that_the_host_holds_up():
    then = report("qwen3moe-decode.grouped.sqlite", what_if="gpu=b200").what_if
    assert (then.speedup, then.regime, then.limited_by) == (pytest.approx(1, abs=0.03), "overhead", "the host")
    assert then.high_us > 1.2 * then.step_us and any("other kernels" in note for note in then.notes)


def test_weights_and_cache_that_do_not_fit_are_said_first():
    then = report(GRAPH, what_if="gpu=rtx4090,batch=64,seq=8192").what_if
    assert then.memory_gb == pytest.approx(2 * 8.03e9 / 2**30 + 64, rel=0.001)  # a token caches 128 KiB
    assert then.fits is False and then.notes[0].startswith("It would not fit.")


def test_another_batch_needs_the_present_one():
    then = report_of(f"models/{GRAPH}", what_if="batch=4").what_if
    assert then.step_us is None and "--model" in then.notes[0]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("gpus=h200", "The keys are gpu, batch, seq, weights, kv"),
        ("weights=fp6", "Use one of: bf16, fp16, fp8, int8, fp4, int4"),
        ("batch=0", "whole number from 1"),
        ("batch=2,batch=4", "one value for batch"),
        ({"gpu": "h201"}, "h200"),
    ],
)
def test_a_bad_what_if_lists_the_good_ones(changes, message):
    with pytest.raises(profadvisor.InputError, match=message):
        profadvisor.analyze(FIXTURES / f"models/{GRAPH}.gz", what_if=changes)


def test_expanding_a_latent_cache_is_a_fix_of_its_own_that_compiling_does_not_cure():
    line = next(each for each in report("deepseek-decode.grouped.sqlite").plan if each.rule == "expanded-latent-cache")
    assert {"expansion of the latent cache", "attention"} <= set(line.shortens)


def test_a_light_sampled_load_does_not_make_flash_attention_memory_bound():
    parts = report_of("profiled/train.sqlite", "profiled/train.operators.json").phases[0].breakdown
    assert [(part.regime, part.basis) for part in parts if part.role == "scores"] == [("compute", "modelled")]
    parts = report_of("profiled/train.sqlite").phases[0].breakdown
    assert [(part.regime, part.basis) for part in parts if part.role == "scores"] == [("compute", "inferred")]


def test_a_gemm_of_a_few_microseconds_is_not_called_compute_bound_by_its_name():
    parts = report_of("profiled/graphed.sqlite").phases[0].breakdown
    assert [part.regime for part in parts if part.role in ("qkv", "gate and up", "down")] == ["unknown"] * 3


def test_a_chain_is_called_by_its_name_in_the_model():
    evidence = finding(report(GRAPH), "unfused-elementwise").evidence
    assert next(each.value for each in evidence if each.signal == "model_part") == "RMSNorm"


def test_narrower_experts_are_the_first_option_of_an_moe_decode_whatever_their_kernel_is_called():
    experts, others = report("qwen3moe-decode.graph.sqlite").beyond
    assert (experts.rule, others.rule) == ("moe-weight-bound", "weight-bound") and experts.step_us < others.step_us


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("resnet-train.bf16.sqlite", 0, 1 / 3),
        ("resnet-train.bf16.sqlite", 0, 0.5),
        ("llama8b-prefill.eager.sqlite", 0, 0.5),
        ("deepseek-decode.grouped.sqlite", 0, 0.5),
    ],
)
def test_the_layers_of_a_capture_with_fewer_than_two_steps_are_not_steps(analyze, name, first, last):
    assert [each.steps for each in analyze(window(name, first, last)).phases if each.steady] == [1]


@pytest.mark.parametrize(
    ("name", "kind"), [("llama8b-prefill.sdpa.sqlite", "forward"), ("llama8b-decode.eager.sqlite", "decode")]
)
def test_one_unmarked_pass_has_the_kind_and_the_floor_of_its_steps(analyze, name, kind):
    case = CASES[name]
    sizes = {"batch": int(case["batch"]), "seq": int(case["seq"])}
    options = {"model": FIXTURES / f"models/{case['config']}.config.json"} | sizes
    (one,) = (each for each in analyze(window(name, 0, 1 / 3), **options).phases if each.steady)
    assert (one.kind, one.floor_us) == (kind, pytest.approx(step(name).floor_us, rel=0.02))
    (more,) = (each for each in analyze(window(name, 0, 0.5), **options).phases if each.steady)
    assert (more.kind, more.floor_us) == (None, None)


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("llama8b-decode.graph.sqlite", 0.4, 0.62),  # the middle of one launch of a graph
        ("llama8b-decode.compiled.sqlite", 0.1, 0.6),  # the end of one, and the start of the next
        ("resnet-train.bf16.sqlite", 0.4, 0.62),  # blocks of a backward pass, which repeat roughly
    ],
)
def test_a_window_with_no_whole_step_claims_none(analyze, name, first, last):
    report = analyze(window(name, first, last))
    assert [each.name for each in report.phases if each.steady] == ["capture"]
    assert "A token takes" not in report.summary.verdict


@pytest.mark.parametrize("change", ["batch=16", "weights=fp8"])
def test_a_what_if_from_a_model_on_an_unknown_gpu_asks_for_the_gpu(save, change):
    path = save(unpacked("models/qwen3moe-decode.graph.sqlite"))
    with closing(sqlite3.connect(path)) as db:
        db.execute("drop table TARGET_INFO_GPU")
    model = FIXTURES / "models/qwen3moe-decode.config.json"
    answer = profadvisor.analyze(path, model=model, batch=8, seq=512, what_if=change).what_if
    assert (answer.step_us, answer.limited_by) == (None, None)
    assert "--gpu" in answer.notes[0]
