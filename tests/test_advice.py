"""Advice names the switches of the program that was profiled, and never asks for what is already so."""

import itertools
import re

import pytest
from conftest import finding, metrics_csv, report_of, span, trace_json

from profadvisor.engine import rulebook

RULES = rulebook.load()
ENGINES = ("vllm", "sglang", "tensorrt-llm", "llama.cpp")
# The facts that each kind of program always has. Any other fact may or may not hold.
PROGRAMS = {
    **{engine: {engine, "engine"} for engine in ENGINES},
    "pytorch": {"pytorch"},
    "transformers": {"pytorch", "transformers"},
    "ddp": {"pytorch", "ddp"},
    "fsdp": {"pytorch", "fsdp"},
    "plain-cuda": {"plain-cuda"},
}
KINDS_OF_PROGRAM = set().union(*PROGRAMS.values())
ONLY_IN_PYTHON = {"compiled", "dataloader", "loader-workers"}
GEMM = "nvjet_sm90_tst_128x256_64x4_2x1_v_bz_coopA_TNT"
DECODE_GEMM = "nvjet_sm90_tst_64x8_64x16_2x1_v_bz_TNT"
STEPS = 4


def fits(step, facts):
    return all((fact[1:] not in facts) if fact[0] == "!" else (fact in facts) for fact in step.program)


def may_fit(step, facts, free):
    return all(fact.lstrip("!") in free or (fact.lstrip("!") in facts) != (fact[0] == "!") for fact in step.program)


def each_case(steps):
    """For each kind of program and each way in which the steps' other conditions can fall, the steps that apply."""
    facts = {fact.lstrip("!") for step in steps for fact in step.program} - KINDS_OF_PROGRAM
    features = {step.gpu.lstrip("!") for step in steps if step.gpu}
    signals = {signal for step in steps for signal in (*step.signals, *step.unless)}
    free = sorted(facts | features | signals)
    stacks = ("cuda", "triton", "library") if any(step.stack for step in steps) else ("library",)
    for (program, always), stack, size in itertools.product(PROGRAMS.items(), stacks, range(len(free) + 1)):
        of_stack = [step for step in steps if (not step.stack or stack in step.stack) and may_fit(step, always, free)]
        for true in map(set, itertools.combinations(free, size)):
            if program in ("plain-cuda", "llama.cpp") and true & ONLY_IN_PYTHON:
                continue
            yield program, true, [step.text for step in of_stack if fits(step, always | true) and holds(step, true)]


def holds(step, true):
    on_this_gpu = not step.gpu or (step.gpu.lstrip("!") in true) != step.gpu.startswith("!")
    return on_this_gpu and true.issuperset(step.signals) and true.isdisjoint(step.unless)


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_every_program_gets_steps_and_only_its_own(rule):
    outcomes = {(program, tuple(texts)): true for program, true, texts in each_case(rule.steps_for("library"))}
    for (program, texts), true in outcomes.items():
        assert texts, (program, true)
        said = " ".join(texts)
        if program in ("plain-cuda", "llama.cpp"):
            assert not re.search(r"torch|Transformers|DataLoader", said, re.IGNORECASE), (program, true)
        if program in ENGINES:
            assert not re.search(r"reduce-overhead|DataLoader|Transformers|torchao", said), (program, true)


def test_every_rule_about_a_model_has_a_one_line_action_for_every_program():
    about_models = [
        rule
        for rule in RULES.values()
        if rule.role == "option" or any(trigger.scope in ("run", "timeline") for trigger in rule.trigger)
    ]
    for rule in about_models:
        for program, true, texts in each_case(rule.action):
            assert texts and len(texts[0]) <= 90, (rule.id, program, true)
            assert program not in ("plain-cuda", "llama.cpp") or "torch" not in texts[0].lower(), (rule.id, true)


def launch_bound(mark, *more, kernel=GEMM):
    """Steps of 40 kernels of 2 us, one launched every 10 us, each step inside a range called `mark`."""
    kernels = [(kernel, 400 * step + 10 * at + 9, 2) for step in range(STEPS) for at in range(40)]
    marks = [span("user_annotation", name, 400 * step, 399) for step in range(STEPS) for name in (mark, *more)]
    return trace_json(kernels, marks)


@pytest.mark.parametrize(
    ("mark", "switch"),
    [
        ("execute_context_0(0)_generation_8(8)", "--enforce-eager"),
        ("step[DECODE bs=8]", "--cuda-graph-max-bs-decode"),
        ("[Executor] _forward_step 7: 0 ctx reqs, 8 gen reqs", "cuda_graph_config"),
        ("ProfilerStep#1", 'torch.compile(model, mode="reduce-overhead")'),
    ],
)
def test_an_engine_is_known_by_its_marks(analyze, mark, switch):
    assert switch in " ".join(finding(analyze(launch_bound(mark)), "launch-overhead").steps)


def test_what_is_compiled_is_not_told_to_compile(analyze):
    def steps(mark):
        return " ".join(finding(analyze(launch_bound(mark, kernel="triton_poi_fused_add_0")), "launch-overhead").steps)

    in_vllm = steps("execute_context_1(900)_generation_0(0)")
    assert "--max-cudagraph-capture-size" in in_vllm and "--enforce-eager" not in in_vllm
    assert "The model is compiled" in steps("ProfilerStep#1")


@pytest.mark.parametrize(
    ("in_the_gap", "said", "unsaid"),
    [
        ("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "num_workers", "DistributedDataParallel"),
        ("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", "has workers already", "num_workers"),
        ("DistributedDataParallel.forward", "static_graph=True", "DataLoader"),
    ],
)
def test_host_gaps_get_the_advice_for_what_the_trace_shows(analyze, in_the_gap, said, unsaid):
    kernels, spans = [], []
    for start in range(0, 10_000 * STEPS, 10_000):
        spans += [span("user_annotation", "ProfilerStep#1", start, 9_999), span("cpu_op", "aten::mm", start + 5_000, 9)]
        spans.append(span("user_annotation", in_the_gap, start + 1, 4_990))
        kernels += [(GEMM, start + 5_010 + 490 * at, 490, {"issued": start + 5_001 + 5 * at}) for at in range(10)]
    steps = " ".join(finding(analyze(trace_json(kernels, spans)), "host-gaps").steps)
    assert said in steps and unsaid not in steps


@pytest.mark.parametrize(
    ("other_kernel", "told_to_quantise"),
    [
        (GEMM, True),
        ("void vllm::scaled_fp8_quant_kernel<c10::BFloat16>(int)", True),  # of a KV cache, say
        ("void marlin::Marlin<half, 4>(int)", False),
        ("nvjet_sm90_qqtst_128x128_128x6_2x1_v_bz_TNT", False),
    ],
)
def test_a_quantised_model_is_not_told_to_quantise(analyze, other_kernel, told_to_quantise):
    kernels, marks = [], []
    for start in range(0, 1000 * STEPS, 1000):
        marks.append(span("user_annotation", "step[DECODE bs=1]", start, 999))
        kernels += [(DECODE_GEMM, start + 10 + 98 * at, 98) for at in range(9)] + [(other_kernel, start + 892, 98)]
    steps = " ".join(finding(analyze(trace_json(kernels, marks)), "weight-bound").steps)
    assert ("--quantization fp8" in steps) == told_to_quantise


def test_one_compiled_helper_does_not_make_a_compiled_model(analyze):
    """With --enforce-eager, vLLM still compiles the function that masks the input of its embedding."""
    names = ["triton_poi_fused_add_bitwise_and_0"] + [GEMM] * 39
    kernels = [(name, 400 * step + 10 * at + 9, 2) for step in range(STEPS) for at, name in enumerate(names)]
    marks = [span("user_annotation", "execute_context_1(900)_generation_0(0)", 400 * at, 399) for at in range(STEPS)]
    assert "--enforce-eager" in analyze(trace_json(kernels, marks)).plan[0].action


def test_a_plan_asks_for_torch_compile_once():
    plan = report_of("mixtral-generate.before.sqlite").plan
    assert {"launch-overhead", "unfused-elementwise"} <= {line.rule for line in plan}
    assert sum("torch.compile(model" in line.action for line in plan) == 1


@pytest.mark.parametrize(
    ("profile", "said", "unsaid"),
    [("deepseek-decode.grouped", "FlashMLA", "enable_gqa"), ("llama8b-decode.graph", "enable_gqa", "FlashMLA")],
)
def test_copies_of_a_latent_cache_are_not_blamed_on_grouped_queries(profile, said, unsaid):
    findings = report_of(f"models/{profile}.sqlite").findings
    steps = " ".join(step for each in findings if "cache" in each.rule for step in each.steps)
    assert said in steps and unsaid not in steps


@pytest.mark.parametrize(("stack", "told_of_torchao"), [("library", True), ("triton", False), ("cuda", False)])
def test_torchao_is_not_offered_for_a_kernel_of_ones_own(stack, told_of_torchao):
    report = report_of("bf16-gemm.before.raw.csv", stack=stack)
    said = [report.beyond[0].action, " ".join(finding(report, "lower-precision").steps)]
    assert [("torchao" in text, "FP8" in text or "float8" in text) for text in said] == [(told_of_torchao, True)] * 2


@pytest.mark.parametrize(("inputs", "told_to_narrow"), [("float", True), ("__nv_bfloat16", False), ("__half", False)])
def test_a_library_kernel_on_16_bits_is_not_told_to_use_16_bits(analyze, inputs, told_to_narrow):
    counters = {"gpu__time_duration.sum": ("us", 650), "sm__inst_executed_pipe_tensor.sum": ("inst", 0)}
    page = metrics_csv(counters, name=f"void precomputed_convolve_sgemm<{inputs}, 128, 6, 7, 3, 3, 5, 1, 0>(int)")
    steps = " ".join(finding(analyze(page, gpu="h100-sxm"), "tensor-cores-idle").steps)
    assert ("Rounding changes" in steps, "16 bits already" in steps) == (told_to_narrow, not told_to_narrow)
