"""The page's views of one step, in Chromium: the first screen, the tree and the strip."""

import pytest
from browser import MARKUP, on_a_phone, resize
from conftest import FIXTURES, report_of, trace_json
from playwright.sync_api import expect

from profadvisor.schema.report import Idle, Strip, StripEvent
from profadvisor.support import wording

LLAMA, GPT2 = "models/llama8b-decode.graph.sqlite", "models/gpt2-train.fused-adam.stack.json"
WITH_MODEL = {"model": FIXTURES / "models/llama8b-decode.config.json", "batch": 1, "seq": 1024}
SHOWN = "(({start, end}) => [start, end])(plots.drawn['strip-0'].model.x_range)"
LANES = "[...plots.drawn['strip-0'].model.y_range.factors].reverse()"
# Where a time, in the unit of the axis, lies on the screen in one lane.
PLACE = """([time, lane]) => {
  const {el, frame} = plots.drawn["strip-0"], box = el.getBoundingClientRect();
  return [box.left + frame.x_scale.compute(time), box.top + frame.y_scale.compute(lane)];
}"""
# How many pixels are painted along the middle of a lane, from just outside the frame's one edge to its other.
PAINTED = """lane => {
  const {canvas_view, frame} = plots.drawn["strip-0"], {left, width} = frame.bbox;
  const {canvas} = canvas_view.primary;
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d", {willReadFrequently: true});
  copy.drawImage(canvas, 0, 0);
  const {data} = copy.getImageData(left - 2, Math.round(frame.y_scale.compute(lane)), width + 4, 1);
  const isColoured = at => data[at + 3] && Math.abs(data[at] - data[at + 2]) + Math.abs(data[at] - data[at + 1]) > 60;
  return [...Array(width + 4).keys()].filter(pixel => isColoured(4 * pixel)).length;
}"""


@pytest.fixture
def made_up(analyze):
    """A step of 10 ms: a long GEMM, a softmax of a tenth of a pixel, a gap of 2 ms, and another GEMM."""
    report = analyze(trace_json([("plain", 0, 400)]))
    events = [("first", "gemm", 0, 4000), ("tiny", "softmax", 4000, 1), ("last", "gemm", 6001, 3999)]
    drawn = [
        StripEvent(name=name, family=family, stream=7, start_us=start, duration_us=length)
        for name, family, start, length in events
    ]
    idle = [Idle(cause="sync", start_us=4001, duration_us=2000)]
    report.strips = [Strip(device=0, phase="steps", events=drawn, idle=idle, left_out=0)]
    return report


def point_at(page, time, lane):
    page.locator("#strip-0 .plot").scroll_into_view_if_needed()
    x, y = page.evaluate(PLACE, [time, lane])
    page.mouse.move(x, y, steps=2)
    return x, y


@pytest.mark.parametrize("name", [LLAMA, GPT2, "mixtral-generate.before.sqlite", "four-flaw-gemm.before.raw.csv"])
def test_the_first_screen_says_what_to_do_and_what_time_to_expect(show, name):
    report = report_of(name)
    page = on_a_phone(show, report)
    expect(page.locator("h1")).to_have_text(report.summary.verdict)
    expect(page.locator(".now .when")).to_have_text(wording.duration(report.base.now_us))
    fix = page.locator(".waterfall .fix").first
    expect(fix.locator(".action")).to_have_text(report.plan[0].action)
    expect(fix.locator(".when b")).to_have_text(wording.duration(report.plan[0].step_us))
    for width in (375, 1280):
        resize(page, width)
        expect(fix).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_waterfall_is_drawn_to_scale_from_now_to_the_floor(show):
    report = report_of(LLAMA, **WITH_MODEL)
    page = show(report, plots=False)
    widths = [each.bounding_box()["width"] for each in page.locator(":is(.now, .fix, .floor) .stays").all()]
    times = [report.base.now_us, *(each.step_us for each in report.plan), report.base.floor_us]
    assert [each / widths[0] for each in widths] == pytest.approx([each / times[0] for each in times], abs=0.002)
    expect(page.locator("#spent tfoot")).to_be_in_viewport(ratio=1)


def test_a_fix_leads_to_its_finding(show):
    page = show(report_of(LLAMA, **WITH_MODEL), plots=False)
    link = page.locator(".beyond a").first
    link.click()
    expect(page.locator(".finding:target[open] > summary")).to_contain_text(link.text_content())


def test_a_what_if_stands_beside_the_present(show):
    report = report_of(LLAMA, **WITH_MODEL, what_if="batch=32")
    row = show(report, plots=False).locator("#what-if tbody tr").first
    expect(row).to_be_in_viewport(ratio=1)
    assert row.locator("b").all_text_contents() == [
        wording.duration(time) for time in (report.base.now_us, report.what_if.step_us)
    ]
    now, then = (each.bounding_box()["width"] for each in row.locator(".against > :first-child").all())
    assert now / then == pytest.approx(report.what_if.speedup, rel=0.02)


def test_a_part_opens_in_the_tree_down_to_its_python_line_and_its_kernels(show):
    page = show(report_of(GPT2), plots=False)
    page.locator("#spent").get_by_role("link", name="cross-entropy").click()
    part = page.locator(".tree :target")
    expect(part.locator(".facts")).to_be_in_viewport()
    expect(part.locator(".facts")).to_contain_text("loss_utils.py:32 fixed_cross_entropy")
    kernel = part.locator(".depth-3", has_text="cunn_SoftMaxForward")
    expect(kernel).to_contain_text("aten::_log_softmax")
    kernel.get_by_role("button").click()
    expect(page.locator(".opener")).to_have_text(["cunn_SoftMaxForward"])


def test_the_trees_blocks_add_up_to_the_step(show):
    tree = show(report_of(LLAMA, **WITH_MODEL), plots=False).locator("#tree-0")
    times = [
        float(each.split()[0].lstrip("<"))
        for each in tree.locator(".depth-1 > summary > :nth-child(3)").all_text_contents()
    ]
    total = float(tree.locator(".total > :nth-child(3)").text_content().split()[0])
    assert sum(times) == pytest.approx(total, abs=0.005 * (len(times) + 1))
    expect(tree.locator(".depth-1 > summary .name").first).to_have_text("MLP")


def test_a_block_has_no_floor_if_some_of_its_work_is_of_unknown_size(show):
    report = report_of(LLAMA, **WITH_MODEL).model_copy(deep=True)
    phase = report.phases[report.base.phase]
    phase.floor_us = next(each for each in phase.breakdown if each.role == "down").floor_us = None
    expect(
        show(report, plots=False).locator(".depth-1 > summary", has_text="MLP").locator("> :nth-child(4)")
    ).to_be_empty()


def test_a_kernel_on_the_first_screen_opens_in_the_table(show):
    page = show(report_of("eager-attention.before.raw.csv"), plots=False)
    page.locator("#spent").get_by_role("link", name="MulFunctor").click()
    expect(page.locator(".opener[aria-expanded=true]")).to_have_text("elementwise<MulFunctor>")
    expect(page.locator(".distance")).to_be_in_viewport()


def test_the_strip_is_grouped_by_block_by_family_or_by_layer(show):
    page = show(report_of(LLAMA))
    assert page.evaluate(LANES)[:3] == ["MLP", "attention", "norms"]
    page.get_by_role("button", name="By family").click()
    assert page.evaluate(LANES)[:2] == ["gemm", "elementwise"]
    page.get_by_role("button", name="By layer").click()
    assert page.evaluate(LANES) == ["no layer", *(f"layer {each}" for each in range(32)), "idle"]
    expect(page.locator("#strip-0 .legend")).to_contain_text("attention")
    longest = max(
        (each for each in report_of(LLAMA).strips[0].events if each.layer == 7), key=lambda each: each.duration_us
    )
    page.wait_for_function("() => plots.drawn['strip-0'].frame.bbox.height > 400")
    point_at(page, (longest.start_us + longest.duration_us / 2) / 1e3, "layer 7")
    expect(page.get_by_role("tooltip")).to_contain_text("MLP \u00b7 layer 7")


def test_the_strip_zooms_by_its_buttons(show, made_up):
    page = show(made_up)
    page.get_by_label("Zoom in").press("Enter")
    assert page.evaluate(SHOWN) == pytest.approx([3, 7])
    page.get_by_label("Later").click()
    assert page.evaluate(SHOWN) == pytest.approx([5, 9])
    page.get_by_role("button", name="Whole").click()
    assert page.evaluate(SHOWN) == pytest.approx([0, 10])


def test_a_drag_zooms_however_long_the_press_was_held(show, made_up):
    page = show(made_up)
    for held_ms, start, end in ((0, 1, 8), (700, 2, 5)):
        point_at(page, start, "gemm")
        page.mouse.down()
        page.wait_for_timeout(held_ms)
        point_at(page, end, "gemm")
        page.mouse.up()
        assert page.evaluate(SHOWN) == pytest.approx([start, end], abs=0.02), held_ms


def test_a_zoomed_strip_draws_nothing_for_kernels_outside_it(show, made_up):
    page = show(made_up)
    page.wait_for_function(f"() => ({PAINTED})('softmax') > 0")
    point_at(page, 7, "gemm")
    page.mouse.down()
    point_at(page, 9, "gemm")
    page.mouse.up()
    page.wait_for_function(f"() => ({PAINTED})('gemm') > 0.98 * plots.drawn['strip-0'].frame.bbox.width")
    assert page.evaluate(PAINTED, "softmax") == 0


def test_a_bar_under_a_pixel_wide_has_a_tooltip(show, made_up):
    page = show(made_up)
    x, y = point_at(page, 4, "softmax")
    page.mouse.move(x - 3, y)
    expect(page.get_by_role("tooltip").locator("b")).to_have_text("tiny")
    page.mouse.move(x - 30, y)
    expect(page.get_by_role("tooltip")).to_have_count(0)


def test_the_longest_gaps_are_named_and_can_be_zoomed_to(show, made_up):
    page = show(made_up)
    expect(page.locator(".gaps li")).to_have_text(["2 ms after synchronisations, before last"])
    page.locator(".gaps button").click()
    assert page.evaluate(SHOWN) == pytest.approx([2.001, 8.001])


def test_markup_in_the_views_of_a_step_stays_text(show, made_up):
    report = report_of(GPT2).model_copy(deep=True, update={"strips": made_up.strips})
    part = report.phases[report.base.phase].breakdown[0]
    part.name = part.module = part.line = part.kernels[0].name = part.kernels[0].operator = MARKUP
    report.plan[0].action = report.strips[0].events[2].name = MARKUP
    page = show(report)
    point_at(page, 8, "gemm")
    for place in (".tip b", ".gaps code", ".fix .action", "#spent tbody a", "[data-find]"):
        expect(page.locator(place).first).to_have_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
