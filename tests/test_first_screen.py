"""The first screen's figures add up. They are read back from the finished Markdown and HTML, as a reader would."""

import os
import pty
import re
from contextlib import redirect_stdout
from itertools import pairwise

import click
import pytest
from conftest import FIXTURES, fixture, report_of

import profadvisor
from profadvisor.cli import main
from profadvisor.render import analysis, html, names, show
from profadvisor.render.blocks import Cell, Table

LLAMA = "models/llama8b-decode.graph.sqlite"
WITH_MODEL = {"model": FIXTURES / "models/llama8b-decode.config.json", "batch": 1, "seq": 1024}
PROFILES = sorted(
    str(path.relative_to(FIXTURES))
    for path in FIXTURES.rglob("*.gz")
    if not {"saved", "triton"} & set(path.relative_to(FIXTURES).parts)
    and not path.name.endswith((".ncu-rep.gz", "source.csv.gz", "raw-per-gpu.csv.gz"))  # the last is refused
)
# The batch and the length with which each model was profiled.
SIZES = {
    "llama8b-decode": (1, 1024),
    "gpt2-train": (8, 1024),
    "qwen3moe-decode": (8, 512),
    "deepseek-decode": (8, 4096),
}
UNITS = {"us": 1, "ms": 1e3, "s": 1e6}
THREE_DIGITS = 0.0051  # the most that rounding to three digits moves a figure


def time_in(text):
    """The first time in the text, in microseconds, and how far rounding may have moved it."""
    below, digits, unit = re.search(r"(<?)([\d,.]+) (us|ms|s)\b", text).groups()
    step = 10.0 ** -len(digits.partition(".")[2]) * UNITS[unit]
    return (0 if below else float(digits.replace(",", "")) * UNITS[unit]), step / 2


def table_under(markdown, *headings):
    """The rows of the table under one of these headings, each by column name."""
    for section in markdown.split("\n## "):
        if section.startswith(headings):
            lines = [line for line in section.replace("**", "").replace("\\", "").splitlines() if line.startswith("|")]
            header, _, *rows = ([cell.strip() for cell in line[2:-2].split(" | ")] for line in lines)
            return [dict(zip(header, row, strict=True)) | {"text": " ".join(row)} for row in rows]
    return []


def bars_of(page):
    """For each line of the waterfall: its kind, its time as written, and where its two bars start and end."""
    found = []
    for kind, body in re.findall(r'<li class="(now|fix|left|floor|beyond)">(.*?)</li>', page, re.DOTALL):
        spans = re.findall(r'class="(stays|goes)" style="left: ([\d.]+)%; width: ([\d.]+)%"', body)
        ends = {name: (float(left), float(left) + float(width)) for name, left, width in spans}
        found.append((kind, re.search("<b>(.*?)</b>", body)[1], ends))
    return found


def assert_the_parts_add_up(markdown, base):
    if not (rows := table_under(markdown, "Where the time goes")):
        return
    *parts, (total, rounding) = (time_in(row[names.unit(base)]) for row in rows)
    assert total == pytest.approx(base.now_us, abs=1.01 * rounding)
    assert sum(time for time, _ in parts) == pytest.approx(total, abs=len(rows) * rounding)
    if base.floor_us and base.phase is not None:
        *floors, (floor, _) = (time_in(row["floor"]) for row in rows if row["floor"] != "-")
        assert floor == pytest.approx(base.floor_us, abs=1.01 * rounding)
        assert sum(time for time, _ in floors) == pytest.approx(floor, abs=len(rows) * rounding)


def assert_the_gains_follow_from_the_times(markdown, report):
    rows = table_under(markdown, "Plan", "Distance to the floor", "Options")
    column = names.unit(report.base)
    steps = [row for row in rows if row.get("gain")]
    assert len(steps) == len(report.plan) + len(report.beyond)
    if not rows:
        return
    now = time_in(rows[0][column])[0]
    assert now == pytest.approx(report.base.now_us, rel=THREE_DIGITS)
    for row in steps:
        time, gain = time_in(row[column])[0], float(row["gain"].removesuffix("x").replace(",", ""))
        assert now / time == pytest.approx(gain, rel=0.011 if gain < 2 else 0.06)
        low, high = row["likely"].split("-")
        assert 0.94 * time_in(f"{low} {high.split()[1]}")[0] <= time <= 1.06 * time_in(high)[0]
    times = [now, *(time_in(row[column])[0] for row in steps[: len(report.plan)])]
    assert all(after < before for before, after in pairwise(times))
    for row in (row for row in rows if "Left above the floor" in row["text"]):
        left = time_in(row["text"])[0]
        assert left + report.base.floor_us == pytest.approx(times[-1], rel=2 * THREE_DIGITS)
        if pieces := row["text"].partition("Of that: ")[2]:
            found = re.findall(r"[\d,.]+ (?:us|ms|s)\b", pieces)
            assert sum(time_in(each)[0] for each in found) == pytest.approx(left, rel=2 * THREE_DIGITS)


def assert_the_bars_show_the_times(page, report):
    bars = bars_of(page)
    assert [kind for kind, _, _ in bars].count("fix") == len(report.plan)
    if not bars:
        return
    full = max(time_in(text)[0] for _, text, _ in bars if text)
    end_of_plan = bars[0][2]["stays"][1]
    for kind, text, ends in bars:
        if text:
            assert ends["stays"] == pytest.approx((0, 100 * time_in(text)[0] / full), rel=2 * THREE_DIGITS, abs=0.01)
        if kind in ("fix", "left", "beyond"):
            assert ends["goes"][1] == pytest.approx(end_of_plan, abs=0.02)
        if kind in ("fix", "beyond"):
            assert ends["goes"][0] == ends["stays"][1]
        if kind == "fix":
            end_of_plan = ends["stays"][1]
        if kind == "left":
            assert ends["goes"][0] == pytest.approx(100 * report.base.floor_us / full, rel=THREE_DIGITS, abs=0.01)


def assert_it_adds_up(report):
    markdown, page = show(analysis.first_screen(report), "markdown"), html.page(report)
    if not report.base:
        assert "\n## Plan" not in markdown and 'id="plan"' not in page
        return
    assert_the_parts_add_up(markdown, report.base)
    assert_the_gains_follow_from_the_times(markdown, report)
    assert_the_bars_show_the_times(page, report)


@pytest.mark.parametrize("name", PROFILES)
def test_the_plans_times_its_gains_and_its_bars_agree(name):
    assert_it_adds_up(report_of(name.removesuffix(".gz")))


@pytest.mark.parametrize("name", [each for each in PROFILES if each.removeprefix("models/").split(".")[0] in SIZES])
def test_they_agree_with_a_models_floor_too(name):
    model = name.removeprefix("models/").split(".")[0]
    batch, seq = SIZES[model]
    report = report_of(name.removesuffix(".gz"), model=FIXTURES / f"models/{model}.config.json", batch=batch, seq=seq)
    assert report.base.floor_us
    assert_it_adds_up(report)


def test_the_first_screen_names_the_model_the_base_and_the_operators():
    screen = show(analysis.first_screen(report_of(LLAMA, **WITH_MODEL)), "markdown")
    assert "llama, 32 layers, BF16 \u00b7 decode, batch 1\n" in screen
    assert "one token, the mean of 3 steps" in screen
    parts = {row["part"]: row for row in table_under(screen, "Where the time goes")}
    assert (parts["RMSNorm"]["launches"], parts["RMSNorm"]["fix"][0]) == ("520", "1")  # 65 norms of 8 kernels
    assert parts["MLP down projection"]["ratio"] == "1.1x"


def test_a_part_has_its_module_and_when_verbose_its_line():
    report = report_of("models/gpt2-train.fused-adam.stack.json")
    brief, verbose = (show(analysis.first_screen(report, each), "text") for each in (False, True))
    assert "GELU (NewGELUActivation)" in brief and "activations.py" not in brief
    assert "activations.py:65 forward" in verbose


def test_idle_time_is_marked_with_the_fix_that_ends_it():
    screen = show(analysis.first_screen(report_of("mixtral-generate.before.sqlite")), "markdown")
    longest = table_under(screen, "Where the time goes")[0]
    assert (longest["part"], longest["fix"][0]) == ("idle: waiting for the next launch", "1")


def test_no_saving_is_taken_from_a_total_that_is_not_shown():
    text = show(analysis.outline(report_of("mixtral-generate.before.sqlite"), verbose=False), "text", width=200)
    assert ", saves " not in text
    assert "7.99 ms with it" in text and "over prefill and decode together" in text


@pytest.mark.parametrize("name", [LLAMA, "mixtral-generate.before.sqlite", "four-flaw-gemm.before.raw.csv"])
def test_the_reports_own_jargon_stays_out(name):
    text = show(analysis.outline(report_of(name), top=10), "text")
    assert re.findall(r"\b(?:prior|steady|masked|the run)\b", text, re.IGNORECASE) == []


def test_a_what_if_stands_beside_the_present():
    report = report_of(LLAMA, **WITH_MODEL, what_if="gpu=h200")
    first, *_ = table_under(show(analysis.first_screen(report), "markdown"), "What if gpu=h200")
    assert time_in(first["now"])[0] / time_in(first["then"])[0] == pytest.approx(report.what_if.speedup, rel=0.011)


def test_a_what_if_without_an_answer_says_what_it_needs():
    screen = show(analysis.first_screen(report_of(LLAMA, what_if="batch=8")), "text", width=200)
    assert re.search(r"What if batch=8 +cannot be told\n.*add --model", screen)


def test_a_report_saved_before_there_were_plans_is_still_shown():
    report = profadvisor.analyze(fixture("saved/baseline.v1.json"))
    assert report.base is None
    assert ", busy " in show(analysis.outline(report), "text")
    assert "Phases" in html.page(report)


@pytest.mark.parametrize("width", [60, 80, 110])
def test_the_first_screen_fits_the_terminal_and_colour_moves_nothing(width):
    blocks = analysis.first_screen(report_of(LLAMA, **WITH_MODEL, what_if="gpu=h200"))
    plain, coloured = show(blocks, "text", width), show(blocks, "text", width, colour=True)
    assert max(map(len, plain.splitlines())) <= width
    assert "\x1b[32m" in coloured and click.unstyle(coloured) == plain


def test_a_table_wraps_its_flexible_column_and_keeps_a_time_on_one_line():
    table = Table(
        ["what", "time"], [[Cell("a fix that should take the step to 7.15 ms", note="why"), "1"]], "lr", wraps=0
    )
    assert show([table], "text", width=48).splitlines()[1:] == [
        "   a fix that should take the step to          1",
        "   7.15 ms",
        "   why",
    ]


@pytest.mark.parametrize(("setting", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_a_terminal_gets_colour_unless_it_asks_for_none(monkeypatch, setting, coloured):
    for name, value in ({"NO_COLOR": "", "TERM": "xterm"} | setting).items():
        monkeypatch.setenv(name, value)
    ours, theirs = pty.openpty()
    with os.fdopen(theirs, "w") as terminal, redirect_stdout(terminal):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["analyze", str(fixture("saxpy.after.raw.csv"))])
        shown = os.read(ours, 4096)
    os.close(ours)
    assert b"saxpy" in shown and (b"\x1b[" in shown) == coloured


def test_no_two_kernels_share_a_label():
    kernel = report_of("scale-matrix.before.raw.csv").kernels[0]
    forms = [
        {"grid": (8, 1, 1)},
        {"grid": (1, 8, 1)},
        {"grid": (4, 1, 1), "block": (64, 1, 1)},
        {"grid": (4, 1, 1), "block": (32, 1, 1), "name": "scale_matrix<int>"},
        {"grid": (4, 1, 1), "block": (32, 1, 1), "name": "scale_matrix<float>"},
        {"short_name": "alone"},
    ]
    assert names.kernel_labels([kernel.model_copy(update=each) for each in forms]) == [
        "scale_matrix grid 8",
        "scale_matrix grid 1x8",
        "scale_matrix grid 4 block 64",
        "scale_matrix grid 4 block 32 (1 of 2)",
        "scale_matrix grid 4 block 32 (2 of 2)",
        "alone",
    ]


def test_among_several_kernels_the_plan_says_which_one_to_change():
    report, words = report_of("sample.raw.txt"), "Uncoalesced global access in pick_column"
    assert words in show(analysis.first_screen(report), "markdown").replace("\\", "").partition("## Plan")[2]
    assert f">{words}</a>" in html.page(report)
