"""Lines of source from real captures, and the compiler's output for fixtures/compiled/samples.cu."""

import gzip
import random

import pytest
from conftest import FIXTURES, finding, fixture, report_of, unpacked

import profadvisor
from profadvisor import readers
from profadvisor.hardware import gpus
from profadvisor.readers import tools
from profadvisor.readers.compiler import ptx
from profadvisor.readers.profile import BLOCK
from profadvisor.readers.source_lines import Lines


@pytest.fixture(autouse=True)
def no_ptxas(monkeypatch):
    find = tools.find
    monkeypatch.setattr(tools, "find", lambda name: None if name == "ptxas" else find(name))


def static(*names):
    return profadvisor.analyze([fixture(f"compiled/{name}") for name in names])


def found(report):
    return {(each.subject.removeprefix("in "), each.rule) for each in report.findings}


@pytest.mark.parametrize(
    ("case", "file", "line"),
    [
        ("scale-matrix", "memory.cu", 10),
        ("transpose", "memory.cu", 23),
        ("mix-state", "memory.cu", 35),
        ("column-gather", "streaming_triton.py", 108),
    ],
)
def test_the_top_line_is_where_the_flaw_was_planted(cli, shared_reports, case, file, line):
    names = f"reference/{case}.csv", "reference/source.csv"
    top = report_of(*names).findings[0].lines[0]
    assert (top.file, top.line) == (file, line)
    assert f"{file}:{line}" in cli("analyze", *map(fixture, names)).stdout


def test_a_source_page_alone_is_refused(cli):
    done = cli("analyze", fixture("reference/source.csv"))
    assert done.exit_code == 2
    assert "--page raw" in done.stderr


def test_flaws_are_found_in_the_flawed_build_and_not_in_the_fixed_one():
    planted = {
        ("histogram_of_row", "register-spills"),
        ("soften", "fp64-math"),
        ("stir", "register-spills"),
        ("add_up", "atomic-contention"),
        ("dot_rows", "barrier-stalls"),
    }
    report = static("flawed.ptx", "flawed.log")
    assert found(report) == planted
    assert not found(static("fixed.ptx", "fixed.log")) & planted
    assert report.summary.regime == "unknown"
    assert all(each.scope == "static" and each.speedup is None for each in report.findings)
    source = (FIXTURES / "compiled/samples.cu").read_text().splitlines()
    assert "0.3 * x" in source[finding(report, "fp64-math").lines[0].line - 1]


def test_registers_come_only_from_ptxas():
    alone = static("flawed.ptx")
    assert {each.registers for each in alone.compiled} == {None}
    assert "ptxas is not installed" in alone.warnings[0]
    stir = next(each for each in static("flawed.log").compiled if each.short_name == "stir")
    assert (stir.registers, stir.spilled_bytes, stir.fp64_instructions) == (32, 1320, None)


def test_cuobjdump():
    rows = [(each.short_name, each.registers, each.shared_bytes) for each in static("cuobjdump.txt").compiled]
    assert rows == [("stage", 12, 1024), ("pick", 30, 0)]


def test_a_triton_cache(tmp_path):
    for path in (FIXTURES / "compiled/triton").glob("*/*.gz"):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        (tmp_path / path.parent.name / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    report = profadvisor.analyze(tmp_path)
    assert found(report) == {("attn_forward", "legacy-tensor-instructions")}
    assert report.findings[0].stack == "triton"
    assert {each.short_name for each in report.compiled} == {"attn_forward", "gather_and_scale"}
    assert profadvisor.analyze(FIXTURES / "compiled/triton").compiled == report.compiled


def test_beside_a_profile_the_compiler_adds_evidence(save):
    renamed = unpacked("compiled/flawed.log").replace(b"4stir", b"9mix_state")
    report = profadvisor.analyze([fixture("mix-state.before.raw.csv"), save(renamed)])
    spills = finding(report, "register-spills")
    assert spills.speedup.expected > 10
    assert any(each.text.endswith("(static)") for each in spills.evidence)


@pytest.mark.parametrize("path", sorted((FIXTURES / "counters").glob("*.raw.csv.gz")), ids=lambda path: path.name)
def test_occupancy_agrees_with_ncu(path):
    profile = readers.read(str(path))
    counters, threads = profile.counters, profile.launches[BLOCK].to_numpy(int).prod(axis=1)
    shared = counters["static_shared_bytes"] + counters["dynamic_shared_bytes"]
    launches = zip(threads.tolist(), counters["registers_per_thread"], shared, strict=True)
    ours = [gpus.occupancy("9.0", *launch) for launch in launches]
    assert ours == pytest.approx(counters["theoretical_occupancy_pct"].tolist(), abs=0.01)


def mangled(text, seed):
    chance = random.Random(seed)
    lines = text[: chance.randrange(len(text)) if seed % 3 == 0 else None].split("\n")
    for _ in range(chance.choice((1, 10, 200))):
        at, other = chance.randrange(len(lines)), chance.choice(lines)
        junk = chance.choice(["{", "}", ";", ":", "@", "9" * 30, ".loc 7 ", ".entry ", ".maxntid 0", "\0", "\x1b["])
        cut = chance.randrange(len(lines[at]) + 1)
        lines[at] = chance.choice([other, "", lines[at][:cut], lines[at][:cut] + junk + lines[at][cut:]])
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(60))
def test_mangled_output_gives_a_result_or_a_refusal(cli, save, seed):
    text = unpacked("compiled/flawed.log" if seed % 5 == 0 else "compiled/flawed.ptx").decode()
    done = cli("analyze", save(mangled(text, seed)))
    assert (done.exit_code, bool(done.stdout)) in ((0, True), (2, False))


def test_nested_loops_count_each_instruction_once():
    labels, branches = (
        "".join(form.format(at) for at in range(20_000)) for form in ("L{}: bar.sync 0;\n", "bra L{};\n")
    )
    module = ptx.parse(f".version 8.0\n.entry k()\n{{\n{labels}{branches}}}\n", Lines())
    assert module.kernels[0]["loop_barriers"] == 20_000
