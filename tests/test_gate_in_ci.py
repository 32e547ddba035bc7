"""The gate as a CI job meets it: folders, policies, exit codes, JUnit and the Action."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import ROOT, fixture, unpacked
from made_up_steps import GEMM, NCCL, STEP, grid, scaled, trace

import profadvisor

pytestmark = pytest.mark.usefixtures("shared_reports")

SAME, AGAIN = (fixture(f"repeats/same-{number}.csv") for number in (1, 2))
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs bash and /dev/full")


@pytest.fixture
def job(tmp_path):
    """A folder with a file for each rank, from each rank's GEMM time. All ranks wait for the slowest."""

    def write(name, gemm_us, ranks=None):
        (folder := tmp_path / name).mkdir(parents=True)
        for rank in ranks or range(len(gemm_us)):
            step = [(GEMM, gemm_us[rank]), (NCCL, 50 + max(gemm_us) - gemm_us[rank])]
            (folder / f"worker{9 - rank}.json").write_text(trace([step] * 5, rank=rank))
        return folder

    return write


def test_ranks_are_matched_to_ranks_and_the_slowest_decides(job, save):
    before, policy = job("before", [400, 300]), save('ignore = ["^nccl"]', "policy.toml")
    result = profadvisor.gate(before, job("slower", [400, 600]), policy=policy)
    assert (result.passed, result.headline.rank, result.before.ranks, result.before.runs) == (False, 1, 2, 1)
    assert (result.kernels[0].before, result.kernels[0].after) == (300, 600)
    assert profadvisor.gate(before, job("balanced", [350, 350])).verdict == "improved"
    assert profadvisor.gate(before, job("waits longer", [400, 200])).passed
    assert not profadvisor.gate(before, job("still not the slowest", [400, 360])).passed


def test_the_ranks_that_wait_for_a_slow_one_are_not_blamed(job):
    result = profadvisor.gate(job("before", [400, 400]), job("after", [400, 600]))
    assert {each.rank for each in result.changes if each.verdict == "regressed"} == {1}
    assert not any("nccl" in each for each in result.failures)


def test_a_missing_rank_cannot_pass(job):
    result = profadvisor.gate(job("before", [400, 400]), job("after", [400, 400], ranks=[0]))
    assert result.verdict == "not-comparable" and "rank 1" in result.summary


def test_a_folder_may_hold_runs_of_ranks(job, tmp_path):
    for side, slow in (("before", 400), ("after", 440)):
        for run in (1, 2):
            job(f"{side}/run{run}", [400 + run, slow + run])
    result = profadvisor.gate(tmp_path / "before", tmp_path / "after")
    assert (result.passed, result.after.ranks, result.after.runs) == (False, 2, 2)


def test_outputs_and_other_files_in_a_folder_do_not_break_the_next_run(cli, job):
    folder = job("runs", [400, 400])
    (folder / "notes.log").write_text("started at noon\n")
    outputs = [word for suffix in ("json", "txt", "xml", "md") for word in ("-o", folder / f"gate.{suffix}")]
    for _ in range(2):
        done = cli("gate", folder, folder, *outputs)
        assert done.exit_code == 0 and "notes.log" in done.stderr and "gate." not in done.stderr


def test_a_cut_off_file_cannot_pass_and_a_profilers_error_is_a_warning(cli, save):
    whole = unpacked("repeats/same-2.csv")
    assert cli("gate", SAME, save(whole[: len(whole) // 2])).exit_code == 3
    done = cli("gate", SAME, save(whole + b"==ERROR== LaunchFailed\n"))
    assert done.exit_code == 0 and "LaunchFailed" in done.stderr


def test_ncu_against_a_timeline_goes_launch_by_launch():
    result = profadvisor.compare(fixture("repeats/same-1.sqlite"), SAME)  # 480 launches against 72
    assert result.ratio == pytest.approx(1, abs=0.03) and "--cache-control none" in result.summary


@pytest.mark.parametrize(
    "policy",
    [
        "[tool.profadviser.gate]\ntolerance_pct = 1",
        "[tool.profadvisor.gates]\ntolerance_pct = 1",
        "[tools.profadvisor.gate]\ntolerance_pct = 1",
        "[profadvisor.gate]\ntolerance_pct = 1",
    ],
)
def test_a_misspelt_table_is_an_error(cli, save, monkeypatch, tmp_path, policy):
    path = save(policy, "pyproject.toml")
    assert cli("gate", SAME, AGAIN, "--policy", path).exit_code == 2
    monkeypatch.chdir(tmp_path)
    assert cli("gate", SAME, AGAIN).exit_code == 2


def test_a_kernel_is_matched_by_its_printed_name(save):
    path = save(trace([[("void mm<64, 64>(float*)", 100), ("void mm<128, 64>(float*)", 300)]] * 4))
    printed = next(each.short_name for each in profadvisor.compare(path, path).kernels if each.after == 300)
    result = profadvisor.gate(path, path, policy=save(f'[[kernel]]\nmatch = "{printed}"\nbudget_us = 1', "p.toml"))
    assert printed == "mm [128]" and "takes 300 us" in result.failures[0]


def test_a_failed_gate_says_how_to_look_closer_and_how_to_accept_the_change(cli, save, tmp_path):
    before, after = save(trace([STEP * 2] * 4), "old.json"), save(trace([scaled(STEP * 2, 1.2, only="gamma")] * 4))
    cli("analyze", before, "-o", baseline := tmp_path / "the baseline.json")
    closer, accept = profadvisor.gate(baseline, after).next_steps
    assert "--kernel-name 'regex:^gamma$' --launch-count 2 " in closer.command
    assert cli(*shlex.split(accept.command)[1:]).exit_code == 0
    assert profadvisor.gate(baseline, after).next_steps == []
    assert profadvisor.gate(before, after).next_steps[-1].command is None  # it would overwrite a profile


def test_junit_cases_have_distinct_names_and_their_figures(cli, save):
    step = [("mm", 100, grid(16)), ("mm", 200, grid(32)), *STEP]
    before, after = save(trace([step] * 4), "a"), save(trace([scaled(step, 1.5, only="mm")] * 4), "b")
    suite = ElementTree.fromstring(cli("gate", before, after, "--format", "junit").stdout)
    cases = {case.get("name"): case for case in suite}
    assert len(cases) == len(suite)
    assert "200 us to 300 us" in cases["mm, 32 blocks of 128"].find("failure").text
    assert "400 us to 400 us" in cases["delta"].find("system-out").text


def test_a_fault_of_the_gate_itself_is_not_a_regression(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "profadvisor.render.junit", None)
    assert cli("gate", SAME, AGAIN).exit_code == 3


def test_a_broken_installation_is_not_a_regression(monkeypatch):
    from profadvisor.__main__ import run

    monkeypatch.setitem(sys.modules, "profadvisor.cli", None)
    with pytest.raises(SystemExit, match="3"):
        run()


@posix
def test_a_full_standard_error_does_not_change_the_exit_code():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "profadvisor", "gate", SAME, AGAIN, "-o", "result.pdf"]
        assert subprocess.run(command, stderr=full).returncode == 2


@posix
def test_the_action_finds_its_interpreters_library_and_keeps_exit_1_for_regressions(tmp_path):
    (python := tmp_path / "x64/bin/python").parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH"\nexit 1\n')
    python.chmod(0o755)
    settings = {"PATH": os.environ["PATH"], "PYTHON": str(python), "RUNNER_TEMP": str(tmp_path)}
    done = subprocess.run(["bash", ROOT / ".ci/gate-action"], env=settings, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (3, str(tmp_path / "x64/lib"))
