"""Sampled GPU metrics, and the fit that tells short kernels' loads apart."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT, fixture

from profadvisor import readers
from profadvisor.execution.roles import Role
from profadvisor.floors import unmixing

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "sampled_regimes.py"))


@pytest.fixture(scope="module")
def decode():
    return readers.read(str(fixture("models/llama8b-decode.graph.sampled.sqlite")))


def test_a_period_is_shared_out_among_overlapping_launches():
    starts, ends, edges = np.array([5.0, 8, 25]), np.array([15.0, 9, 30]), np.array([0.0, 10, 20, 30, 40])
    assert unmixing.share_of_periods(starts, ends, edges[:-1], edges[1:]) == pytest.approx([0.6, 0.5, 0.5, 0])


def test_the_fit_finds_loads_that_no_sample_shows_alone():
    shares = np.random.default_rng(0).dirichlet([4, 4, 4], 200)
    fit = unmixing.fit(shares, shares @ np.array([[90.0], [0], [40]]))
    assert fit.loads[:, 0] == pytest.approx([90, 0, 40], abs=0.1)
    assert fit.error.max() < 1


def test_kernels_that_always_come_together_are_not_told_apart():
    first = np.random.default_rng(0).uniform(0, 0.5, 200)
    shares = np.stack([first, first, 1 - 2 * first], axis=1)
    fit = unmixing.fit(shares, shares @ np.array([[90.0], [10], [40]]))
    assert (fit.error[:, 0] > 100).tolist() == [True, True, False]
    assert unmixing.fit(shares[:20], shares[:20, :1]) is None


def test_a_gemm_shorter_than_a_sample_gets_the_load_that_its_weights_make(decode):
    table, sampled, _ = BENCHMARK["loads"](decode)
    queries = np.argmax(table.time_ns * (table.role == Role.QKV))
    launch_ns = table.duration_ns[queries] / table.launches[queries]
    assert launch_ns < np.diff(decode.samples["start_ns"]).min()
    assert sampled.resolved[queries]
    assert sampled.dram_pct[queries] == pytest.approx(100 * 2 * 4096**2 / launch_ns / 3352, rel=0.1)


def test_samples_that_span_a_layer_resolve_none_of_it(decode):
    means = {name: "mean" if name.endswith("pct") else "first" for name in decode.samples}
    coarse = decode.samples.groupby(np.arange(len(decode.samples)) // 25).agg(means)
    assert not BENCHMARK["loads"](replace(decode, samples=coarse))[1].resolved.any()


def test_inferred_regimes_agree_with_the_samples_of_a_decode(decode):
    agreeing, _, differences = BENCHMARK["agreement"](decode)
    assert agreeing > 90
    assert differences.most_common(1)[0][0].startswith("copies of keys and values")
