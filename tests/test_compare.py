"""`compare` and `gate`: real repeats and fixes, and made-up traces for what changes between builds."""

import csv
import itertools
import json
import shutil
from xml.etree import ElementTree

import pytest
from conftest import FIXTURES, fixture, report_of, span, trace_json, unpacked

import profadvisor

pytestmark = pytest.mark.usefixtures("shared_reports")

PAIRS = sorted(path.name.split(".")[0] for path in (FIXTURES / "counters").glob("*.after.raw.csv.gz"))
with (FIXTURES / "cases.tsv").open() as cases:
    KERNEL_US = {row["profile"]: float(row["kernel_us"] or "nan") for row in csv.DictReader(cases, delimiter="\t")}
SAME, AGAIN, SLOWER = (fixture(f"repeats/{name}.sqlite") for name in ("same-1", "same-2", "slower-1"))
MODEL = {"alpha": 100, "beta": 200, "gamma": 50, "delta": 400}


def verdicts(result, kind="regressed"):
    return [
        getattr(each, "short_name", each.name) for each in (*result.kernels, *result.totals) if each.verdict == kind
    ]


@pytest.fixture
def run(save):
    """A trace of marked steps, from each kernel's time; `odd` gives the times of the third step."""
    made = []

    def write(times, steps=8, gap=1, odd=None, gpu="NVIDIA H100 80GB HBM3", **args):
        kernels, ranges, now = [], [], 20
        for step in range(steps):
            start = now
            for name, time in (times | (odd or {}) if step == 2 else times).items():
                kernels.append((name, now, time, args))
                now += time + gap
            ranges.append(span("user_annotation", f"ProfilerStep#{step}", start - 9, now - start - 0.5))
        made.append(save(trace_json(kernels, ranges, gpu), f"run{len(made)}.json"))
        return made[-1]

    return write


@pytest.mark.parametrize("name", PAIRS)
def test_a_fix_gives_its_measured_ratio(name):
    before, after = f"{name}.before.raw.csv", f"{name}.after.details.csv"
    measured = KERNEL_US[f"counters/{after}.gz"] / KERNEL_US[f"counters/{before}.gz"]
    result = profadvisor.compare(fixture(before), fixture(after))
    assert result.ratio == pytest.approx(measured, rel=0.02)  # repeated launches count by a trimmed mean
    assert result.verdict == ("unchanged" if measured > 0.95 else "improved")


def test_a_cure_stands_beside_its_forecast_and_its_counters():
    result = profadvisor.compare(*(fixture(f"transpose.{side}.raw.csv") for side in ("before", "after")))
    (cured,) = result.findings
    assert (cured.rule, cured.change) == ("bank-conflicts", "cured")
    assert cured.forecast.low < cured.measured < cured.forecast.high
    assert "shared_wavefront_waste" in [each.signal for each in result.kernels[0].counters]
    assert "noise is unknown" in result.noise


@pytest.mark.parametrize("form", ["sqlite", "csv"])
def test_real_repeats_pass_and_the_slower_kernel_alone_fails(cli, form):
    same, again, slower = (fixture(f"repeats/{name}.{form}") for name in ("same-1", "same-2", "slower-1"))
    assert cli("gate", same, again).exit_code == 0
    assert cli("gate", same, slower).exit_code == 1
    assert cli("compare", same, slower).exit_code == 0
    assert verdicts(profadvisor.gate(same, slower)) == ["polish"]


@pytest.mark.parametrize("program", ["llama8b-eager", "llama8b-graph", "gpt2-train"])
def test_no_run_of_a_real_model_fails_against_another(program):
    runs = [fixture(f"repeats/{program}-{number}.sqlite") for number in range(1, 6)]
    found = {profadvisor.gate(*pair).verdict for pair in itertools.permutations(runs, 2)}
    assert found <= {"unchanged", "inconclusive"}


def test_a_folder_is_repeated_runs(tmp_path):
    for number in (1, 2, 3):
        shutil.copy(fixture(f"repeats/same-{number}.sqlite"), tmp_path)
    result = profadvisor.gate(tmp_path, fixture("repeats/same-4.sqlite"))
    assert (result.before.runs, result.verdict, result.passed) == (3, "unchanged", True)


@pytest.mark.parametrize(("saved", "form"), [("baseline", "sqlite"), ("counters", "csv")])
def test_a_baseline_of_format_1_opens_whole_and_gates(saved, form):
    path = fixture(f"saved/{saved}.v1.json")

    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items())
        return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old

    opened = json.loads(profadvisor.analyze(path).model_dump_json())
    assert holds(opened, json.loads(unpacked(f"saved/{saved}.v1.json")))
    assert profadvisor.gate(path, fixture(f"repeats/same-2.{form}")).passed
    assert verdicts(profadvisor.gate(path, fixture(f"repeats/slower-1.{form}"))) == ["polish"]


def test_a_newer_baseline_is_refused(cli, save):
    done = cli("gate", save('{"schema_version": 2}'), SAME)
    assert done.exit_code == 2
    assert "newer profadvisor" in done.stderr


def test_another_tool_or_gpu_or_no_match_never_passes(cli, run):
    for pair in (
        (SAME, fixture("repeats/same-1.csv")),
        (run(MODEL), run(MODEL, gpu="NVIDIA A100-SXM4-80GB")),
        (run(MODEL), run({"other": 750})),
    ):
        done = cli("gate", *pair, "--format", "json")
        assert (done.exit_code, json.loads(done.stdout)["verdict"]) == (3, "not-comparable")
        assert profadvisor.compare(*pair).ratio > 0


def test_matching_survives_grids_templates_numbering_and_more_steps(run):
    before = run({"void mm<64, 64>(float*)": 100, "triton_poi_fused_add_3": 80, "beta": 200})
    after = run({"void mm<128, 64>(float*)": 100, "triton_poi_fused_add_7": 80, "beta": 200}, 20, grid=[512, 1, 1])
    result = profadvisor.gate(before, after)
    assert (result.verdict, len(result.kernels)) == ("unchanged", 3)


def test_a_slower_replacement_does_not_slip_through(run):
    rest = {"big": 5000}
    before = run(rest | {"scale": 40, "shift": 40})
    assert "replaced kernels" in verdicts(profadvisor.gate(before, run(rest | {"fused": 110})))
    assert profadvisor.gate(before, run(rest | {"fused": 50})).passed


def test_more_launches_or_idle_time_fail(run):
    assert verdicts(profadvisor.gate(run(MODEL), run(MODEL, gap=60))) == ["idle time"]
    assert verdicts(profadvisor.gate(run(MODEL), run(MODEL | {"tiny": 1}))) == ["launches"]


def test_one_slow_launch_and_a_change_under_the_floor_pass(run):
    assert profadvisor.gate(run(MODEL), run(MODEL, odd={"beta": 900})).verdict == "unchanged"
    assert profadvisor.gate(run(MODEL | {"tiny": 2}), run(MODEL | {"tiny": 2.6})).passed


def test_noisy_runs_are_inconclusive_and_the_policy_may_fail_them(run, save):
    before, after = ([run(MODEL | {"beta": time}) for time in side] for side in ((180, 200, 225), (190, 225, 245)))
    result = profadvisor.gate(before, after)
    assert (result.verdict, result.passed) == ("inconclusive", True)
    assert result.kernels[0].runs_needed > 3
    assert not profadvisor.gate(before, after, policy=save('inconclusive = "fail"', "p.toml")).passed


@pytest.mark.parametrize(
    ("policy", "candidate", "code", "said"),
    [
        ('ignore = ["^polish"]', SLOWER, 0, "passed"),
        ('[[kernel]]\nmatch = "polish"\ntolerance_pct = 20', SLOWER, 0, "passed"),
        ("[tool.profadvisor.gate]\ntolerance_pct = 20", SLOWER, 0, "passed"),
        ('[[kernel]]\nfamily = "attention"\nbudget_us = 300', AGAIN, 1, "over budget"),
        ('forbid = ["legacy-tensor-instructions"]', AGAIN, 1, "forbidden finding"),
        ('ignore = ["absent"]', AGAIN, 0, "matches no kernel"),
        ("tolerance = 3", AGAIN, 2, "no such key"),
        ('forbid = ["host-snc"]', AGAIN, 2, "host-sync"),
    ],
)
def test_the_policy(cli, save, policy, candidate, code, said):
    done = cli("gate", SAME, candidate, "--policy", save(policy, "policy.toml"))
    assert done.exit_code == code
    assert said in done.output


def test_names_stay_text(cli, run, tmp_path):
    name = "x|y&*b*\x1b[31m"
    before, after = run(MODEL | {name: 100}), run(MODEL | {name: 150})
    done = cli("gate", before, after, "-o", tmp_path / "out.xml", "-o", tmp_path / "out.md", color=True)
    assert "\x1b[31m" not in done.stdout
    suite = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert any("x|y&" in case.get("name") and case.find("failure") is not None for case in suite)
    markdown = (tmp_path / "out.md").read_text()
    assert "&*b*" not in markdown
    assert "x\\|" in markdown


def test_slower_copies_fail_but_one_slow_copy_does_not(save):
    def trace(name, lengths):
        kernels, others, now = [], [], 20
        for step, length in enumerate(lengths):
            others.append(span("user_annotation", f"ProfilerStep#{step}", now - 0.5, length + 101))
            others.append(span("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", now, length, device=0, stream=7))
            kernels.append(("alpha", now + length + 1, 100))
            now += length + 102
        return save(trace_json(kernels, others), name)

    before = trace("before", [200] * 8)
    result = profadvisor.gate(before, trace("slower", [300] * 8))
    assert (verdicts(result), result.passed) == (["copies"], False)
    assert profadvisor.gate(before, trace("once", [200, 200, 200, 900] + [200] * 4)).verdict == "unchanged"


def test_pinning_gains_what_the_steps_show():
    before, after = (f"input-copy.{side}.sqlite" for side in ("before", "after"))
    old, new = (next(each.step_us for each in report_of(name).phases if each.steady) for name in (before, after))
    result = profadvisor.compare(fixture(before), fixture(after))
    assert result.verdict == "improved" and result.findings[0].measured == pytest.approx(old / new, rel=0.05)


def test_a_large_gain_is_not_inconclusive_for_the_noise_of_short_kernels(save):
    pair = (fixture(f"decode-loop.{side}.sqlite") for side in ("before", "after"))
    result = profadvisor.gate(*pair, policy=save('inconclusive = "fail"', "p.toml"))
    assert (result.verdict, result.passed, result.findings[0].traced) == ("improved", True, True)


def test_kernels_hidden_in_a_graph_are_neither_removed_nor_cured():
    eager, nodes, whole = (fixture(f"decode-loop.{name}.sqlite") for name in ("before", "after", "after.whole-graph"))
    same, fixed = profadvisor.compare(nodes, whole), profadvisor.compare(eager, whole)
    assert (same.verdict, same.kernels, same.findings) == ("unchanged", [], [])
    assert (fixed.verdict, [each.rule for each in fixed.findings]) == ("improved", ["launch-overhead"])
    assert profadvisor.gate(nodes, whole).verdict == "not-comparable"
