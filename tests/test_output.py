import json
import subprocess
import sys

import jsonschema
import pytest
from conftest import ROOT, fixture, metrics_csv, report_of, trace_json, unpacked

from profadvisor import Report

SCALE = fixture("scale-matrix.before.raw.csv")
HOSTILE = "\x1b[2J\x1b]0;x\x07 <img src=x> | [a](b) `c` @team \u202e"


def test_the_text_reads_verdict_first(cli):
    lines = cli("analyze", SCALE).stdout.splitlines()
    assert lines[0] == "scale-matrix.before.raw.csv.gz \u00b7 H100 80GB HBM3 \u00b7 1 launch \u00b7 1.26 ms"
    assert lines[2].startswith("Memory-bound: L2 is at 82% while DRAM is at 14%. It takes 1.26 ms; the floor is")
    assert lines[5] == "Plan"
    assert lines[8].split()[:3] == ["1.", "Let", "threadIdx.x"]
    assert any(line.startswith("1. Uncoalesced global access in scale_matrix") for line in lines)


def test_the_verdict_does_not_give_the_time_of_all_launches_to_the_kernel_that_it_names():
    verdict = report_of("second_set/counters/swiglu-experts.before.raw.csv").summary.verdict
    assert "a launch takes 5.61 us" in verdict and "Together the launches take 316 us;" in verdict


def test_the_verdict_on_one_short_launch_gives_its_time_once():
    assert report_of("tiny-add.before.raw.csv").summary.verdict.count("3.07 us") == 1


@pytest.fixture(scope="module")
def published_schema():
    schema = json.loads((ROOT / "docs/report.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize(
    "name", ["scale-matrix.before.details.csv", "mixtral-generate.before.sqlite", "decode-loop.before.json"]
)
def test_json_follows_the_published_schema_and_is_the_python_result(cli, published_schema, name):
    text = cli("analyze", fixture(name), "--format", "json").stdout
    published_schema.validate(json.loads(text))
    assert Report.model_validate_json(text) == report_of(name).model_copy(update={"strips": []})


def test_generated_docs_are_current(cli):
    assert cli("rules", "--format", "markdown").stdout == (ROOT / "docs/rules.md").read_text(), "run make docs"
    published = json.loads((ROOT / "docs/report.schema.json").read_text())
    assert json.loads(cli("schema").stdout) == published, "run make docs"


def test_top_and_verbose(cli):
    path = fixture("four-flaw-gemm.before.raw.csv")
    assert cli("analyze", path, "--top", 1).stdout.count("Check:") == 1
    verbose = cli("analyze", path, "--verbose").stdout
    assert verbose.count("Check:") == 4 and "reload_factor" in verbose


def test_kernel_filter(cli):
    report = report_of("layer-stack.before.raw.csv", kernel="flash")
    assert (report.summary.launches, len(report.kernels)) == (4, 1)
    assert "no kernel's name matches" in cli("analyze", SCALE, "--kernel", "absent").stderr
    assert "not a regular expression" in cli("analyze", SCALE, "--kernel", "(").stderr


def test_files_are_written_beside_standard_output(cli, tmp_path):
    result = cli("analyze", SCALE, "-o", tmp_path / "r.json", "-o", tmp_path / "r.md")
    assert "Memory-bound" in result.stdout
    assert json.loads((tmp_path / "r.json").read_text())["summary"]["regime"] == "memory"
    assert "## 1" in (tmp_path / "r.md").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r.json", "r.md"]


def test_an_input_is_never_overwritten(cli, save):
    content = unpacked("decode-loop.before.json")
    path = save(content, "trace.json")
    assert cli("analyze", path, "-o", path.parent / "." / path.name).exit_code == 2
    assert path.read_bytes() == content


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_names_stay_text(cli, save, form):
    path = save(
        trace_json([("plain", 0, 50), (HOSTILE.replace("(", "").replace("<", "\uff1c"), 60, 50), (HOSTILE, 120, 50)])
    )
    result = cli("analyze", path, "--format", form, "--verbose")
    assert result.exit_code == 0 and not set("\x1b\x07\u202e") & set(result.output)
    assert form == "text" or not any(markup in result.stdout for markup in ("[a](", " `c`", "@team"))


def test_a_name_cannot_break_out_of_the_suggested_command(analyze):
    command = analyze(metrics_csv({"gpu__time_duration.sum": ("us", 50)}, name="a';$HOME`b`")).next_capture.command
    assert "'regex:^(a...HOME.b.)$'" in command


def test_help_imports_neither_pandas_nor_pydantic():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "profadvisor", "analyze", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--kernel" in done.stdout and "pandas" not in done.stderr and "pydantic" not in done.stderr


def test_rules_lists_and_explains(cli):
    assert "bank-conflicts" in cli("rules").stdout
    assert "shared_wavefront_waste is above 30 %" in cli("rules", "bank-conflicts").stdout
    assert "Did you mean 'bank-conflicts'" in cli("rules", "bank-conflict").stderr
