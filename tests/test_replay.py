"""Playing a step against its host, and what each fix to the host's side is forecast to gain."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import finding, span, trace_json
from made_up_steps import GEMM, grid, trace

from profadvisor.replay.script import Script

pytestmark = pytest.mark.quick


def script(gpu_us, host_us, waits=()):
    size = len(gpu_us)
    gpu, nothing, ones = 1e3 * np.array(gpu_us, dtype=float), np.zeros(size), np.ones(size)
    return Script(
        event=np.arange(size),
        launch=np.arange(size),
        phase=np.zeros(size, dtype=int),
        stands_for=ones,
        launches=ones,
        traced_ns=gpu,
        gpu_ns=gpu,
        floor_ns=nothing,
        gap_ns=nothing,
        dispatch_ns=1e3 * np.array(host_us, dtype=float),
        work_ns=nothing,
        loading_ns=nothing,
        allocation_ns=nothing,
        waits=np.isin(np.arange(size), waits),
        frees=np.zeros(size, dtype=bool),
        rest_ns=nothing,
    )


def played_us(script):
    return script.times(1)[0] / 1e3


def test_the_slower_side_sets_the_pace():
    assert played_us(script([100] * 4, [10] * 4)) == 10 + 400
    assert played_us(script([2] * 4, [10] * 4)) == 40 + 2


def test_the_host_runs_ahead_behind_a_long_kernel_unless_it_waits():
    gpu, host = [100, 1, 1, 1], [10, 10, 10, 10]
    assert played_us(script(gpu, host)) == 10 + 103
    assert played_us(script(gpu, host, waits=[1])) == (10 + 100) + 8 + (30 + 1)  # the result takes 8 us to arrive


def test_the_play_is_that_of_a_queue_taken_one_launch_at_a_time():
    gpu, host = np.random.default_rng(0).exponential(10, (2, 200))
    waits, issued, done = {50, 51, 120}, 0, 0
    for at in range(200):
        issued = (done + 8 if at in waits else issued) + host[at]
        done = max(issued, done) + gpu[at]
    assert played_us(script(gpu, host, list(waits))) == pytest.approx(done)


def test_two_fixes_to_one_kernel_overlap_and_stop_at_its_floor():
    one, floor = script([100], [0]), np.array([40e3])
    once = one.towards_floor(np.array([0]), np.array([2.0]), floor)
    twice = once.towards_floor(np.array([0]), np.array([2.0]), floor)
    assert (played_us(once), played_us(twice)) == pytest.approx((50, 40 + 10 / 6))
    assert played_us(one.towards_floor(np.array([0]), np.array([9.0]), floor)) == 40


def test_with_no_floor_the_larger_of_two_gains_stands():
    one = script([100], [0])
    for gain in (4.0, 2.0):
        one = one.towards_floor(np.array([0]), np.array([gain]), np.zeros(1))
    assert played_us(one) == 25


def test_a_launch_that_goes_takes_its_dispatch_along():
    fused = script([1, 1, 1, 1], [10] * 4).with_launches_scaled(np.full(4, 0.25))
    assert played_us(replace(fused, gpu_ns=np.zeros(4))) == 10


def marked(kernels, length, steps=6, extra=()):
    """Repeats one step of (name, start, time)."""
    all_kernels = [(name, 20 + length * at + start, time) for at in range(steps) for name, start, time in kernels]
    spans = [span("user_annotation", f"ProfilerStep#{at}", length * at, length - 0.5) for at in range(steps)]
    spans += [span(kind, name, length * at + start, time) for at in range(steps) for kind, name, start, time in extra]
    return trace_json(all_kernels, spans)


def test_a_graph_leaves_the_kernels_and_a_little_between_them(analyze):
    report = analyze(marked([(f"kernel{at}", 50 * at, 4) for at in range(40)], 2000))
    evidence = {each.signal: each.value for each in finding(report, "launch-overhead").evidence}
    assert (evidence["launch_idle"], evidence["launches_per_step"]) == (pytest.approx(92, abs=0.1), 40)
    assert report.plan[0].step_us == pytest.approx(40 * (4 + 0.3))


def test_host_work_is_named_and_the_step_is_forecast_without_most_of_it(analyze):
    loading = [("user_annotation", "load batch", 1100, 3800)]
    report = analyze(marked([("first", 0, 500), ("second", 500, 500)], 5000, extra=loading))
    assert "load batch" in [each.value for each in finding(report, "host-gaps").evidence]
    (line,) = report.plan
    assert line.rule == "host-gaps" and 1000 < line.low_us < line.step_us < 1400  # the kernels take 1,000 us


def test_loading_in_the_only_step_is_named_but_not_taken_to_recur(analyze):
    loading = [("cuda_driver", "cuModuleLoadData", 1100, 3800)]
    report = analyze(marked([("first", 0, 500), ("second", 5000, 500)], 6000, steps=1, extra=loading))
    assert [(each.rule, each.kind) for each in report.findings] == [("cold-start", "option")]


@pytest.mark.parametrize("elements_per_block", [512, 1024])
def test_fusion_is_forecast_from_the_bytes_that_stay_whichever_block_size_pytorch_has(analyze, elements_per_block):
    def over_a_tensor(functor):
        return (
            f"void at::native::vectorized_elementwise_kernel<4, {functor}<c10::BFloat16>, std::array<char*, 2ul>>(int)"
        )

    # Each pass reads and writes 2**26 values of 2 bytes, at 3 TB/s.
    chain = [over_a_tensor(name) for name in ("CUDAFunctorOnSelf_add", "AUnaryFunctor", "BUnaryFunctor")]
    step = [*((name, 90, grid(2**26 // elements_per_block)) for name in chain), (GEMM, 100)]
    assert analyze(trace([step] * 4)).plan[0].step_us == pytest.approx(100 + 90, rel=0.03)


def test_the_gaps_of_a_start_up_promise_nothing(analyze):
    kernels = [(f"kernel{at}", 30_000 + 2000 * at, 50) for at in range(30)]
    report = analyze(trace_json([("first", 0, 50), *kernels], [span("cuda_driver", "cuModuleLoadData", 100, 29_000)]))
    assert report.plan == [] and [each.rule for each in report.findings] == ["cold-start"]
