"""The gate judges like with like: by phase, by shape and place, over all steps, and with trade-offs."""

import functools
import json

import pytest
from made_up_steps import GEMM, STEP, grid, scaled, trace

import profadvisor

pytestmark = pytest.mark.usefixtures("shared_reports")

FUSED = [("alpha", 100), ("beta", 230), ("delta", 400)]  # gamma's work has moved into beta


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    """A side has one file for each trace, so that a trace which many tests use is analysed once."""

    @functools.cache
    def write(side, text):
        (path := tmp_path_factory.mktemp("trace") / f"{side}.json").write_text(text)
        return path

    return lambda side, steps: write(side, steps if isinstance(steps, str) else trace(steps))


@pytest.fixture
def gate(file_of, save):
    """Takes each side as its steps, or as the text of a trace."""

    def run(before, after, policy=None):
        files = file_of("before", before), file_of("after", after)
        return profadvisor.gate(*files, policy=policy and save(policy, "policy.toml"))

    return run


def regressed(result):
    return [each.title for each in result.changes if each.verdict == "regressed" and not each.trade_off]


def generation(prefill, decode):
    marks = ["execute_context_1(512)_generation_0(0)"] + ["execute_context_0(0)_generation_1(1)"] * 8
    return trace([prefill] + [decode] * 8 if decode else [prefill] * 2, marks if decode else marks[:1] * 2)


def test_a_long_prefill_does_not_dilute_decode(gate):
    prefill = scaled(STEP, 30)
    result = gate(generation(prefill, STEP), generation(prefill, scaled(STEP, 1.3, only="delta")))
    assert not result.passed
    assert (result.headline.name, result.headline.phase) == ("whole step", "decode")
    assert (result.headline.before, result.headline.after) == pytest.approx((754, 874))
    assert {each.phase for each in result.changes if each.verdict == "regressed"} == {"decode"}


def test_a_candidate_that_never_reached_decode_cannot_pass(gate):
    result = gate(generation(STEP, STEP), generation(STEP, None))
    assert (result.verdict, result.passed) == ("not-comparable", False)
    assert "no decode phase" in result.summary


def test_two_sizes_on_one_grid_are_two_things(gate):
    def layers(small):
        return [[("norm", 20), (GEMM, 900), ("act", 30), (GEMM, small)] * 2] * 6

    result = gate(layers(100), layers(120))  # 2% of that kernel's time
    (slower,) = [each for each in result.kernels if each.verdict == "regressed"]
    assert (slower.before, slower.after, slower.detail) == (200, 240, "between act and norm")


def test_a_changed_shape_hides_nothing_in_the_others(gate):
    def shapes(first, last_grid):
        return [
            [("mm", first, grid(16)), ("mm", 400, grid(17)), ("mm", 400, grid(18)), ("mm", 400, grid(last_grid))]
        ] * 6

    result = gate(shapes(400, 19), shapes(460, 119))
    assert (regressed(result), result.headline.detail) == (["mm"], "16 blocks of 128")


def test_dependent_launch_is_no_regression(gate):
    early = [(GEMM, 100), ("norm", 95, {"gap": -90})]  # it waits inside the GEMM, and ends 5 us after it
    assert gate([[(GEMM, 100), ("norm", 6)]] * 8, [early] * 8).passed


def test_a_step_means_the_same_whatever_ranges_mark_it(gate):
    before = trace([STEP * 4] * 6, marks="forward ")
    assert gate(before, trace([STEP] * 24, marks="micro_batch ")).verdict == "unchanged"
    assert gate(before, trace([scaled(STEP, 2)] * 24, marks="micro_batch ")).ratio == pytest.approx(2)


def test_a_wait_in_one_part_of_a_step_counts_the_same_under_finer_ranges(gate):
    waiting = [("alpha", 100, {"gap": 3000}), *STEP[1:]]
    parts = [STEP, waiting, STEP, STEP] * 6
    whole = trace([STEP + waiting + STEP * 2] * 6, marks="forward ")
    finer = trace(parts, marks="micro_batch ")
    assert (gate(whole, finer).verdict, gate(finer, whole).verdict) == ("unchanged", "unchanged")
    assert not gate(whole, trace([scaled(part, 1.3) for part in parts], marks="micro_batch ")).passed


def test_a_kernel_that_runs_once_a_step_does_not_keep_finer_ranges_from_being_aligned(gate):
    head = [("head", 300), ("pick", 10)]
    whole = trace([STEP * 4 + head] * 3, marks="forward ")
    slower = [scaled(part, 1.3) for part in [STEP, STEP, STEP, STEP + head] * 3][:-1]
    result = gate(whole, trace(slower, marks="micro_batch "))
    assert (result.passed, result.ratio) == (False, pytest.approx(1.3, rel=0.01))


def test_less_work_is_not_called_an_improvement(gate):
    half = [(name, 0.7 * time, grid(512)) for name, time in STEP]
    result = gate([STEP] * 6, [half] * 6)
    assert result.verdict == "inconclusive" and "0.5 times the size" in result.summary
    fewer_layers = gate([[(GEMM, 100), ("norm", 20)] * 4] * 6, [[(GEMM, 100), ("norm", 20)] * 3] * 6)
    assert fewer_layers.verdict == "inconclusive" and "3 launches of matrix kernels" in fewer_layers.summary
    assert gate([STEP] * 6, [[*STEP[:3], ("delta", 280, grid(512))]] * 6).verdict == "improved"


def test_work_that_moved_between_kernels_is_a_trade_off(gate):
    result = gate([STEP] * 6, [FUSED] * 6)
    assert (result.verdict, result.passed) == ("improved", True)
    assert [each.name for each in result.changes if each.trade_off] == ["beta"]


@pytest.mark.parametrize(
    ("after", "policy"),
    [
        (FUSED, 'trade_offs = "fail"'),
        (FUSED, '[[kernel]]\nmatch = "beta"\ntolerance_pct = 10'),
        (FUSED, '[[kernel]]\nmatch = "beta"\nbudget_us = 220'),
        (scaled(FUSED, 1.15, only="beta"), None),  # the fusion costs more than it saves
        (scaled(scaled(STEP, 0.5, only="delta"), 1.15, only="beta"), None),  # the same launches
    ],
)
def test_what_is_no_trade_off(gate, after, policy):
    result = gate([STEP] * 6, [after] * 6, policy)
    assert not result.passed and "beta" in result.failures[0]


def test_a_quick_host_does_not_excuse_a_new_kernel(gate):
    def host_bound(step, gap):
        return [[(name, time, {"gap": gap}) for name, time in step]] * 6

    result = gate(host_bound(STEP, 2000), host_bound([*STEP, ("new", 150)], 1450))
    assert result.steps[0].ratio < 1 and "kernel time" in regressed(result)


@pytest.mark.parametrize(("slow", "caught_by"), [({7}, []), ({7, 17}, ["mean of all steps", "slow steps"])])
def test_slow_steps_count_if_they_recur(gate, slow, caught_by):
    steps = [scaled(STEP, 20 if number in slow else 1) for number in range(20)]
    assert regressed(gate([STEP] * 20, steps)) == caught_by


@pytest.mark.parametrize(("slow", "passes"), [(2, True), (4, True), (9, False)])
def test_a_slow_start_is_warm_up_unless_it_lasts(gate, slow, passes):
    assert gate([STEP] * 20, [scaled(STEP, 2)] * slow + [STEP] * (20 - slow)).passed == passes


def test_one_slow_step_does_not_count_where_every_step_has_its_own_shape(gate):
    def growing(times):
        return [[*STEP, ("append", time, grid(100 + at))] for at, time in enumerate(times)]

    assert gate(growing([20] * 5), growing([20, 20, 60, 20, 20])).verdict == "unchanged"
    assert regressed(gate(growing([20] * 5), growing([28] * 4))) == ["append"]


def test_a_cache_of_another_length_is_no_change_of_launches(gate):
    def growing(step, first):
        return [[*step, ("append", 20, grid(first + at))] for at in range(5)]

    mixed = scaled(scaled(STEP, 0.5, only="delta"), 1.15, only="beta")
    assert regressed(gate(growing(STEP, 100), growing(mixed, 103))) == ["beta"]


def test_one_slow_layer_in_every_step_counts_under_a_growing_cache(gate):
    def steps(slow_us):
        layers = [20] * 15 + [slow_us]
        return [[*STEP, *(("append", time, grid(100 + at)) for time in layers)] for at in range(3)]

    (slower,) = [each for each in gate(steps(20), steps(80)).kernels if each.verdict == "regressed"]
    assert (slower.before, slower.after) == pytest.approx((320, 380))


def test_the_longest_prompt_is_no_stray_step(gate):
    def prompts(longest_us):
        return [[*STEP, ("flash", time, grid(blocks))] for time, blocks in ((10, 8), (40, 32), (longest_us, 512))]

    assert "flash" in regressed(gate(prompts(600), prompts(900)))


def test_layers_that_differ_are_no_noise_in_a_capture_of_two_steps(gate):
    layers = [kernel for layer in range(12) for kernel in (("experts", 100 + 12 * layer), ("norm", 20))]
    assert "experts" in regressed(gate([layers] * 2, [scaled(layers, 1.08, only="experts")] * 2))
    stray = [("experts", 2000), *layers[1:]]
    assert gate([layers] * 2, [layers, stray]).passed


def test_a_short_kernel_that_is_launched_often_is_judged_closely(gate):
    def layers(norm_us):
        return [[(GEMM, 200), ("norm", norm_us)] * 30] * 4

    assert gate(layers(2), layers(2.2)).passed
    assert regressed(gate(layers(2), layers(2.5))) == ["norm"]


def test_a_kernel_that_is_launched_more_often_says_so(gate):
    result = gate([STEP] * 6, [[*STEP, *[("gamma", 50)] * 2]] * 6)
    assert "gamma went from 50 us to 150 us (3x higher; launches from 1 to 3)" in result.summary


def test_the_tail_counts_where_the_mean_hardly_moves(gate):
    stalled = [("alpha", 100, {"gap": 250}), *STEP[1:]]
    result = gate([STEP] * 40, [stalled if number % 10 == 5 else STEP for number in range(40)])
    assert regressed(result) == ["slow steps"]
    assert (result.headline.before, result.headline.after) == pytest.approx((754, 1003))


def test_time_that_a_faster_kernel_leaves_idle_is_no_regression(gate):
    result = gate([STEP] * 6, [[*STEP[:3], ("delta", 240, {"gap": 161})]] * 6)
    assert (result.passed, result.steps[0].ratio) == (True, pytest.approx(1))


def test_a_capture_that_stops_early_never_passes_in_silence(gate):
    died = gate([STEP] * 10, [STEP[:2]])
    assert (died.verdict, died.passed) == ("not-comparable", False)
    shorter = gate([STEP] * 10, [STEP] * 4)
    assert shorter.passed and "4 steady steps" in shorter.warnings[0]
    cut = gate([STEP] * 10, [STEP] * 9 + [STEP[:1]])
    assert cut.verdict == "unchanged" and "ends inside a step" in cut.warnings[0]


def test_a_noisy_file_against_itself_is_unchanged(gate):
    steps = [scaled(STEP, factor) for factor in (1, 1.4, 0.8, 1.3, 0.7, 1.1)]
    assert gate(steps, steps, 'inconclusive = "fail"').passed
    other = gate(steps, [scaled(step, 1.08, only="delta") for step in steps])
    assert other.verdict == "inconclusive" and "delta" in other.summary


def test_a_baseline_without_step_times_still_gates(gate, analyze):
    saved = json.loads(
        analyze(trace([STEP] * 6)).model_dump_json(exclude={"step_times": True, "kernels": {"__all__": {"places"}}})
    )
    assert gate(json.dumps(saved), [FUSED] * 6).passed
    assert regressed(gate(json.dumps(saved), [scaled(STEP, 1.2, only="gamma")] * 6)) == ["gamma"]
