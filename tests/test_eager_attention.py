"""Transformers' eager attention on an H200: scores of many gigabytes, and models whose attention SDPA cannot do."""

import pytest
from conftest import finding, fixture, report_of

import profadvisor
from profadvisor.execution.patterns import grammar

LLAMA, GPT_OSS, GEMMA, MPT = (f"h200/{name}.json" for name in ("llama-16k", "gpt-oss-8k", "gemma2-8k", "mpt-1k"))
FALCON, FALCON_SDPA = "h200/falcon-eager.json", "h200/falcon-sdpa.json"
T5, T5_SDPA = "h200/t5-eager.json", "h200/t5-sdpa.json"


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


@pytest.mark.parametrize(
    ("names", "change", "said", "measured_us"),
    [
        ((FALCON, FALCON_SDPA), "expand the keys and values", "alone is not enough", pytest.approx(14840, rel=0.15)),
        ((T5, T5_SDPA), ".contiguous()", "permuted view", pytest.approx(3610, rel=0.1)),
    ],
    ids=["one head of keys", "a permuted bias"],
)
def test_where_sdpa_alone_is_slower_the_plan_says_what_to_change_first(names, change, said, measured_us):
    for name in names:
        first = report_of(name).plan[0]
        assert change in first.action and first.step_us == measured_us
        assert said in steps_for(name) and "Load the model with" not in steps_for(name)


@pytest.mark.parametrize("name", [T5, T5_SDPA])
def test_a_bias_that_only_the_first_layer_computes_is_no_rotation_or_cache_update(name):
    report = report_of(name)
    parts = {part.name for part in report.phases[report.base.phase].breakdown}
    assert parts.isdisjoint({"rotary embedding", "KV cache update and mask"})


@pytest.mark.parametrize("name", [LLAMA, MPT, "h200/swin-eager.json"])
def test_a_mask_or_a_bias_that_is_contiguous_is_left_alone(name):
    assert "permuted view" not in steps_for(name)


@pytest.mark.parametrize(
    ("name", "expected"), [(FALCON, "is"), (LLAMA, "is-not"), ("eager-attention.before.sqlite", "unknown")]
)
def test_whether_heads_are_broadcast_is_unknown_without_shapes(save, name, expected):
    for rule, value in (("is", "true"), ("is-not", "false")):
        text = (
            f'id = "{rule}"\ntitle = "t"\nwhy = "w"\nsteps.any = ["s"]\n'
            f'[[trigger]]\nscope = "run"\nwhen = [{{ signal = "broadcasts_heads", is = {value} }}]'
        )
        folder = save(text, f"{rule}.toml").parent
    report = profadvisor.analyze(fixture(name), rules=folder)
    fired = {each.rule for each in report.findings} & {"is", "is-not"}
    assert fired == {expected} - {"unknown"}


@pytest.mark.parametrize("name", [FALCON, FALCON_SDPA])
def test_an_index_that_picks_heads_before_the_rotation_is_no_cache_update(name):
    report = report_of(name)
    parts = {part.name: part for part in report.phases[report.base.phase].breakdown}
    assert parts["rotary embedding"].launches >= 30  # ten in each of three layers
    assert "KV cache update and mask" not in parts


def test_a_gain_from_chains_in_several_parts_names_them_all():
    found = finding(report_of("models/llama8b-prefill.eager.sqlite"), "unfused-elementwise")
    said = " ".join([found.note, *(each.text for each in found.evidence)])
    assert [said.count(part) for part in ("RMSNorm", "rotary embedding", "SwiGLU")] == [1, 1, 1]
