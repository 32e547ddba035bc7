import itertools
import math
import sqlite3
from contextlib import closing

import pytest
from browser import MARKUP, on_a_phone, resize
from conftest import fixture, metrics_csv, one_name_at_two_shapes, report_of, span, trace_json, unpacked
from playwright.sync_api import expect

import profadvisor
from profadvisor.render import html
from profadvisor.render.html.paths import without_folders
from profadvisor.schema import reference_run
from profadvisor.schema.findings import SourceLine

EAGER, FOUR_FLAWS = "eager-attention.before.raw.csv", "four-flaw-gemm.before.raw.csv"
MIXTRAL, DURATIONS = "mixtral-generate.before.sqlite", "repeats/same-1.csv"
# Where the first mark with a tooltip is on the screen.
FIRST_MARK = """id => {
  const view = plots.drawn[id], place = pageData.plots[id].layers.findIndex(layer => layer.tips.length);
  const {columns} = pageData.plots[id].layers[place], box = view.el.getBoundingClientRect();
  const x = columns.x[0], y = columns.y[0];
  return [box.left + view.frame.x_scale.compute(x), box.top + view.frame.y_scale.compute(y)];
}"""
# The centre and the radius of each mark of the roofline, on the screen.
MARKS = """() => {
  const {el, frame} = plots.drawn.roofline, box = el.getBoundingClientRect();
  return pageData.plots.roofline.layers.filter(layer => layer.glyph == "scatter").flatMap(({columns}) =>
    columns.x.map((x, at) =>
      [box.left + frame.x_scale.compute(x), box.top + frame.y_scale.compute(columns.y[at]), columns.size[at] / 2]));
}"""


def names(page):
    return page.locator(".opener").all_text_contents()


def point_at(page, plot):
    page.locator(f"#{plot}").scroll_into_view_if_needed()
    x, y = page.evaluate(FIRST_MARK, plot)
    page.mouse.move(x, y, steps=2)
    return x, y


@pytest.mark.parametrize("make", [lambda: report_of(DURATIONS), reference_run.shipped], ids=["durations", "reference"])
def test_a_page_without_a_plan_fits_a_phone(show, make):
    on_a_phone(show, make())


def test_a_failed_gate_shows_its_before_and_after_and_what_to_type(show):
    result = profadvisor.gate(fixture("repeats/same-1.sqlite"), fixture("repeats/slower-1.sqlite"))
    page = on_a_phone(show, result)
    row = page.locator("#changes tbody tr").first
    for value in (result.headline.before, result.headline.after):
        expect(page.locator(".figures")).to_contain_text(f"{value:.0f} us")
        cell = row.get_by_text(f"{value:.0f} us").bounding_box()
        assert cell["x"] + cell["width"] <= 375
    for width, part in itertools.product((375, 1280), (".figures", "#next code")):
        resize(page, width)
        expect(page.locator(part).first).to_be_in_viewport(ratio=1)


def test_the_table_sorts_by_value_from_the_keyboard(show, analyze):
    page = show(analyze(trace_json([("beta", 0, 900), ("gamma", 1000, 1200), ("alpha", 2300, 80)])), plots=False)
    assert names(page) == ["gamma", "beta", "alpha"]
    by_time = page.get_by_role("button", name="time", exact=False).first
    by_time.press("Enter")
    by_time.press("Enter")
    assert names(page) == ["alpha", "beta", "gamma"]
    page.locator("th[data-key=label] button").click()
    page.locator("th[data-key=label] button").click()
    assert names(page) == ["gamma", "beta", "alpha"]


def test_the_table_filters_by_name_family_and_regime(show):
    report = report_of(EAGER).model_copy(deep=True)
    next(each for each in report.kernels if each.name.endswith("TNN")).regime = "compute"
    page = show(report, plots=False)
    page.get_by_label("Filter by name").fill("SOFTMAX")
    assert names(page) == ["softmax_warp_forward"]
    page.get_by_label("Filter by name").fill("")
    page.get_by_label("Family", exact=True).select_option("gemm")
    assert [name[:5] for name in names(page)] == ["nvjet", "nvjet"]
    page.get_by_label("Regime", exact=True).select_option("compute")
    assert [name[-3:] for name in names(page)] == ["TNN"]


def test_a_click_on_the_roofline_opens_that_kernel_even_if_filtered_out(show):
    page = show(report_of(EAGER))
    page.get_by_label("Filter by name").fill("nvjet")
    page.mouse.click(*point_at(page, "roofline"))
    opened = page.locator(".opener[aria-expanded=true]")
    expect(opened).to_have_text("softmax_warp_forward")
    expect(opened).to_be_focused()
    expect(opened).to_be_in_viewport()


def test_a_kernel_shows_its_limiter_stalls_evidence_and_proof(show):
    detail = show(report_of(FOUR_FLAWS), plots=False).locator(".detail")
    assert detail.locator(".limiter").all_text_contents() == ["l1 (limiter)", "94%"]
    for text in ("long_scoreboard", "above 30%", "memory_l2_theoretical_sectors_global", "run reference scale-matrix"):
        expect(detail).to_contain_text(text)


def test_the_full_name_can_be_copied(show):
    page = show(report_of(FOUR_FLAWS), plots=False)
    page.get_by_label("Copy the full name").click()
    expect(page.get_by_label("Copy the full name")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "matmul(const float *, const float *, float *, int)"


def test_the_text_filter_finds_a_kernel_by_its_family(show):
    page = show(report_of(EAGER), plots=False)
    page.get_by_label("Filter by name").fill("gemm")
    assert [name[:5] for name in names(page)] == ["nvjet", "nvjet"]


def test_the_filters_that_back_restores_are_applied(show):
    page = show(report_of(EAGER), plots=False)
    page.get_by_label("Filter by name").fill("nvjet")
    page.get_by_label("Family", exact=True).select_option("gemm")
    page.goto("about:blank")
    page.go_back()
    expect(page.get_by_label("Filter by name")).to_have_value("nvjet")
    expect(page.locator(".opener")).to_have_count(2)


def test_a_row_has_only_the_findings_of_its_own_launch_shape(show, analyze):
    page = show(analyze(one_name_at_two_shapes()), plots=False)
    assert sorted(names(page)) == ["scale_matrix grid 128x512", "scale_matrix grid 256x256"]
    expect(page.locator("#finding-1")).to_contain_text("Uncoalesced")
    for grid, links in (("256x256", 1), ("128x512", 0)):
        expect(page.locator("tr.kernel", has_text=grid).get_by_label("Finding 1")).to_have_count(links)


def test_rows_that_differ_only_in_their_block_have_labels_of_their_own(show, analyze):
    launches = [("scale", 0, 90, {"block": [128, 1, 1]}), ("scale", 100, 50, {"block": [256, 1, 1]})]
    assert names(show(analyze(trace_json(launches)), plots=False)) == ["scale block 128", "scale block 256"]


def test_a_kernel_shows_its_distance_from_the_floor_and_how_much_is_explained(show):
    kernel = report_of(FOUR_FLAWS).kernels[0]
    distance = show(report_of(FOUR_FLAWS), plots=False).locator(".distance")
    expect(distance).to_contain_text(f"{kernel.total_us / kernel.floor_us:.1f}x its floor, set by the FP32 pipe")
    expect(distance).to_contain_text(f"{kernel.explained_us / 1e3:.1f} ms explained by its largest fix")
    explained, whole = (
        distance.locator(each).bounding_box()["width"] for each in (".timebar .fill-explained", ".timebar")
    )
    assert explained / whole == pytest.approx(kernel.explained_us / kernel.total_us, abs=0.01)


def test_a_limiter_that_is_no_resource_is_marked(show):
    report = report_of(EAGER).model_copy(deep=True)
    report.kernels[0].limiter = "barrier"
    page = show(report, plots=False)
    page.locator(".opener").first.click()
    assert page.locator(".detail .limiter").all_text_contents() == ["barrier (limiter)"]


def test_a_yes_or_no_condition_has_a_row_of_evidence(show):
    report = report_of(FOUR_FLAWS).model_copy(deep=True)
    flag = {"signal": "copies_asynchronously", "value": False, "unit": "", "comparison": "is", "threshold": False}
    report.findings[0].evidence.append(report.findings[0].evidence[0].model_copy(update=flag))
    row = show(report, plots=False).locator("#finding-1 tr", has_text="copies_asynchronously")
    assert row.locator("td").all_text_contents() == ["copies_asynchronously", "no", "no"]


def test_a_check_asks_for_the_figure_at_which_its_rule_stops_firing(show):
    card = show(report_of("relax-sweep.before.raw.csv"), plots=False).locator(
        "#findings .finding", has_text="barrier-stalls"
    )
    expect(card).to_contain_text("above 12%")
    expect(card).to_contain_text("should fall below 12%")


def test_all_of_the_ncu_command_can_be_seen_on_a_phone(show):
    command = show(report_of(MIXTRAL), width=375, plots=False).locator("#missing .command code")
    expect(command).to_contain_text("PROGRAM")
    assert command.evaluate("code => code.scrollHeight <= code.clientHeight && code.scrollWidth <= code.clientWidth")


def assert_no_label_covers_a_mark(page):
    labels, marks = [each.bounding_box() for each in page.locator("#roofline .label").all()], page.evaluate(MARKS)
    assert labels and marks
    for box, (x, y, radius) in itertools.product(labels, marks):
        across = max(box["x"] - x, x - box["x"] - box["width"], 0)
        down = max(box["y"] - y, y - box["y"] - box["height"], 0)
        assert math.hypot(across, down) >= radius


@pytest.mark.parametrize("name", [EAGER, "layer-stack.before.raw.csv", "moe-experts.before.raw.csv"])
def test_no_label_covers_a_mark_of_the_roofline_as_the_window_widens(show, name):
    page = on_a_phone(show, report_of(name))
    assert_no_label_covers_a_mark(page)
    resize(page, 1280)
    page.wait_for_function(
        "() => [...document.querySelectorAll('#roofline .label')].some(each => each.offsetLeft > 375)"
    )
    assert_no_label_covers_a_mark(page)


def test_tokens_for_each_expert_are_drawn_where_known(show):
    shape = "tokens=50,experts=4,top_k=2,hidden=1024,intermediate=2048,counts=70:10:10:10"
    page = show(report_of("moe-experts.before.sqlite", moe=shape))
    expect(page.locator("#experts-0")).to_contain_text("The busiest of 4 experts has 70 tokens")


def test_markup_in_a_trace_stays_text(show, save):
    ranges = [span("user_annotation", f"{MARKUP}{number}", -20, 900) for number in (1, 2)]
    trace = trace_json([(MARKUP, 0, 400), ("plain", 420, 100)], ranges, gpu=MARKUP)
    report = profadvisor.analyze(save(trace, "<img src=x onerror=alert(1)>.json"))
    page = show(report)
    page.locator(".opener").first.click()
    expect(page.locator(".detail .command code").last).to_have_text(MARKUP)
    expect(page.locator(".source")).to_contain_text("<img src=x onerror=alert(1)>.json")
    expect(page.get_by_role("cell", name=f"{MARKUP}1")).to_be_visible()
    expect(page.locator("img")).to_have_count(0)


def test_markup_on_the_roofline_and_in_source_lines_stays_text(show):
    report = report_of(FOUR_FLAWS).model_copy(deep=True)
    report.kernels[0].short_name = MARKUP
    report.findings[0].lines = [SourceLine(file="k.cu", line=7, text=MARKUP, share_pct=80, of="wasted sectors")]
    page = show(report)
    point_at(page, "roofline")
    expect(page.locator(".bk-tooltip-content b")).to_have_text(MARKUP)
    expect(page.locator("#finding-1 .line")).to_have_text(f"k.cu:7 has 80% of the wasted sectors: {MARKUP}")
    expect(page.locator("img")).to_have_count(0)


def test_thousands_of_kernels_make_a_small_page_that_finds_any(show):
    report = report_of(FOUR_FLAWS)
    kernels = [report.kernels[0].model_copy(update={"name": f"k{n}_{'x' * 300}", "steady_us": n}) for n in range(8000)]
    strip = report_of("models/llama8b-decode.graph.sqlite").strips[0]
    fullest = strip.model_copy(update={"events": (2 * strip.events)[:2500], "idle": (2 * strip.idle)[:2500]})
    report = report.model_copy(update={"kernels": kernels, "strips": 4 * [fullest]})
    assert len(html.page(report).encode()) < 3e6
    page = show(report)
    assert len(names(page)) == 20
    page.get_by_label("Filter by name").fill("k7600_")
    assert len(names(page)) == 1
    expect(page.locator("#kernels")).to_contain_text("cheapest kernels are left out")


def test_markup_in_a_comparison_stays_text(save):
    runs = [
        save(metrics_csv({"gpu__time_duration.sum": ("us", time)}, name=MARKUP), f"<img {time}>") for time in (100, 200)
    ]
    text = html.page(profadvisor.gate(*runs))
    assert "<img" not in text
    assert "&lt;img" in text
    assert "+100.0%" in text


def test_the_plot_library_and_empty_sections_are_left_out():
    text = html.page(report_of(DURATIONS))
    assert len(text) < 100_000
    assert "default-src &#39;none&#39;" in text
    assert [name for name in ("Roofline", "Mixture of experts", "Phases") if name in text] == []


def test_neither_folders_nor_the_environment_reach_the_page(cli, tmp_path):
    (folder := tmp_path / "private folder").mkdir()
    (trace := folder / "trace.sqlite").write_bytes(unpacked("logged-loss.before.sqlite"))
    with closing(sqlite3.connect(trace)) as db, db:
        db.execute("drop table if exists TARGET_INFO_SYSTEM_ENV")
        db.execute("create table TARGET_INFO_SYSTEM_ENV (name text, value text)")
        db.execute("insert into TARGET_INFO_SYSTEM_ENV (name, value) values ('DeviceEnvironment', 'KEY=private')")
    (cut := folder / "cut.csv").write_bytes(unpacked(EAGER)[:-500])
    for command in (["analyze", trace], ["analyze", cut], ["compare", cut, fixture(EAGER)]):
        assert cli(*command, "-o", tmp_path / "out.html").exit_code == 0
        text = (tmp_path / "out.html").read_text()
        assert "private folder" not in text
        assert "KEY=private" not in text
        assert ("cut.csv: is cut off" in text) == (cut in command)


@pytest.mark.parametrize("path", ["/home/a b/run.csv", "runs/first/run.csv", "C:\\Users\\ann\\run.csv"])
def test_a_message_keeps_only_the_names_of_its_files(path):
    assert without_folders(f"{path}: moves 3 GB/s (n/a).", [path]) == "run.csv: moves 3 GB/s (n/a)."


def test_folders_do_not_reach_the_page_through_a_baseline_a_rank_or_the_profilers_words(cli, tmp_path):
    (folder := tmp_path / "secret").mkdir()
    (failed := folder / "0.csv").write_bytes(unpacked(FOUR_FLAWS) + b"==ERROR== no /home/secret/train.py\n")
    (folder / "1.csv").write_text("")
    cli("analyze", failed, "-o", baseline := tmp_path / "baseline.json")
    for command in (["analyze", folder], ["compare", baseline, fixture(FOUR_FLAWS)]):
        cli(*command, "-o", tmp_path / "out.html")
        text = (tmp_path / "out.html").read_text()
        assert "no train.py" in text and "secret" not in text
