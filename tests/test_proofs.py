"""The profiles of a real reference run: each rule is found first on the slow form of the case that proves it."""

import json
from statistics import median

import pytest
from conftest import finding, fixture, flaws, report_of, unpacked

import profadvisor
from profadvisor import api
from profadvisor.capture import manifest, reference
from profadvisor.schema import reference_run

PAIRS = [entry for entry in manifest.choose(()) if entry.rule]
RECORDED = {case.name: case for case in reference_run.shipped().cases}


@pytest.fixture(scope="module")
def diagnosed():
    """With the reports that the tests share. test_plumbing shows that `analyze_as_shipped` gives the same ones."""
    cases = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "analyze_as_shipped", report_of)
        for entry in PAIRS:
            case = cases[entry.name] = reference_run.Case(name=entry.name, rule=entry.rule, status="ok")
            name = "timeline.sqlite" if entry.tool == "nsys" else f"{entry.name}.csv"
            reference.diagnose(case, entry, f"reference/{name}")
    return cases


@pytest.mark.parametrize("entry", PAIRS, ids=lambda entry: entry.name)
def test_the_expected_rule_comes_first(diagnosed, entry):
    assert diagnosed[entry.name].found == entry.rule


def test_the_median_forecast_is_near_the_measured_gain(diagnosed):
    ratios = [case.forecast.expected / RECORDED[name].gain for name, case in diagnosed.items()]
    assert median(max(ratio, 1 / ratio) for ratio in ratios) < 1.15
    assert max(max(ratio, 1 / ratio) for ratio in ratios) < 2


def test_a_rule_that_names_a_proof_is_what_that_case_proves():
    proving = {entry.name: entry.rule for entry in manifest.entries().values()}
    rules = [rule for rule in api.load_rules().values() if rule.reference]
    assert [proving.get(rule.reference) for rule in rules] == [rule.id for rule in rules]
    assert set(RECORDED) == {entry.name for entry in manifest.choose(())}


def test_a_finding_quotes_the_recorded_proof():
    proof = finding(report_of("eager-attention.before.raw.csv"), "unfused-attention").proof
    assert proof.speedup == pytest.approx(RECORDED["eager-attention"].gain, abs=0.01)
    assert proof.command == "profadvisor run reference eager-attention"


def test_a_calibration_of_format_1_gives_its_own_proofs_and_ceilings(save):
    run = json.loads(unpacked("saved/calibration.v1.json"))
    next(case for case in run["cases"] if case["name"] == "scale-matrix")["gain"] = 3.25
    run["ceilings"]["dram_gbps"] /= 2
    folder = save(json.dumps(run), "results.json").parent
    own = finding(profadvisor.analyze(fixture("scale-matrix.before.raw.csv"), calibration=folder), "uncoalesced-global")
    usual = finding(report_of("scale-matrix.before.raw.csv"), "uncoalesced-global")
    assert own.proof.speedup == 3.25
    assert own.speedup.expected < 0.7 * usual.speedup.expected


def test_a_calibration_from_the_same_chip_with_other_memory_is_not_used(save):
    run = json.loads(unpacked("saved/calibration.v1.json"))
    run["machine"]["gpu"], run["ceilings"]["dram_gbps"] = "NVIDIA H200", 4300
    folder = save(json.dumps(run), "results.json").parent
    report = profadvisor.analyze(fixture("scale-matrix.before.raw.csv"), calibration=folder)
    assert "another GPU (NVIDIA H200)" in " ".join(report.warnings)
    assert report.summary.floor_us == report_of("scale-matrix.before.raw.csv").summary.floor_us


def test_attention_whose_stated_shape_has_one_query_is_decode_among_copies_too():
    report = report_of("reference/timeline.sqlite", range="slow kv-cache-copy")
    assert {kernel.regime for kernel in report.kernels if "flash" in kernel.name} == {"memory"}
    assert flaws(report) == ["kv-cache-copy"]
    assert "stop repeating its heads" in report.plan[0].action


def test_attention_that_is_built_anew_for_each_token():
    assert flaws(report_of("mixtral-cold.sqlite"))[0] == "recompilation"


def test_kernels_that_leave_no_gaps_are_not_told_to_close_them():
    report = report_of("reference/timeline.sqlite", range="slow megakernel")
    assert "one persistent kernel" in report.plan[0].action
    assert finding(report, "kernel-boundaries").proof.case == "megakernel"


def test_the_megakernel_is_no_proof_for_closing_gaps():
    found = finding(report_of("models/llama8b-decode.compiled.sqlite"), "kernel-boundaries")
    assert found.proof is None and found.speedup.expected < 1.1


def test_a_range_is_not_called_quantised_for_a_gemm_outside_it():
    report = report_of("reference/timeline.sqlite", range="slow megakernel")
    assert finding(report, "weight-bound").steps[0].startswith("Store the weights in FP8")


def test_a_persistent_kernel_is_told_to_take_its_tiles_from_a_counter():
    assert "from a counter" in report_of("reference/uneven-tiles.csv").plan[0].action


@pytest.mark.parametrize("entry", [each for each in PAIRS if each.tool == "ncu"], ids=lambda entry: entry.name)
def test_no_fixed_form_beats_the_floor_unless_it_changes_the_work(entry):
    report = report_of(f"reference/{entry.name}.csv")
    fixed_us = report.summary.kernel_time_us / RECORDED[entry.name].gain
    assert (report.summary.floor_us or 0) < 1.1 * fixed_us or finding(report, entry.rule).kind == "option"


def test_a_softmax_whose_row_fits_an_sm_is_told_to_keep_it():
    assert report_of("reference/long-softmax.csv").plan[0].action.startswith("Keep each row")


def test_pytorchs_rms_norm_is_not_named_after_the_kernel_that_it_shares():
    report = report_of("reference/timeline.sqlite", range="slow latent-layers")
    assert {part.name for part in report.phases[0].breakdown if "Norm" in part.name} == {"RMSNorm"}


def test_the_tuned_kernels_are_at_their_limits():
    report = report_of("reference/tuned-moe-and-mla.csv")
    limits = {kernel.short_name: (kernel.limiter, kernel.at_limit) for kernel in report.kernels}
    assert limits["moe_gated_gemm_hopper"] == limits["moe_expert_gemm_hopper"] == ("tensor", True)
    assert limits["mla_decode_attn_hopper"] == ("dram", True)
    assert flaws(report) == []
