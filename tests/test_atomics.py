"""Contended atomics, on the launches of benchmarks/atomics.cu: a slow form, then the same with a sum in each block."""

import re

import pytest
from conftest import ROOT, as_csv, flaws, rows_of

CASES = re.findall(r'run<\w+>\("([^"]+)"', (ROOT / "benchmarks/atomics.cu").read_text())
SLOW, FIXED = 0, 1


@pytest.fixture(scope="module")
def rows():
    return rows_of("atomics.raw.csv")


def launch(rows, case, form):
    return as_csv([*rows[:2], rows[2 + 2 * CASES.index(case) + form]])


def time_of(rows, case, form):
    return float(rows[2 + 2 * CASES.index(case) + form][rows[0].index("gpu__time_duration.sum")])


@pytest.mark.parametrize("case", ["sum-32", "warp-sum-1", "256-counts-1", "64-columns-1", "waiting-sum-2"])
def test_the_gain_depends_on_the_blocks_and_on_the_addresses_of_each(analyze, rows, case):
    first = analyze(launch(rows, case, SLOW)).findings[0]
    assert first.rule == "atomic-contention"
    assert first.speedup.low <= time_of(rows, case, SLOW) / time_of(rows, case, FIXED) <= first.speedup.high


@pytest.mark.parametrize(("many", "few"), [("sum-1", "sum-32"), ("256-counts-1", "256-counts-32")])
def test_blocks_that_add_up_already_are_told_to_be_fewer(analyze, rows, many, few):
    report = analyze(launch(rows, many, FIXED))
    gain = report.findings[0].speedup
    assert flaws(report) == ["per-block-atomics"]
    assert gain.low <= time_of(rows, many, FIXED) / time_of(rows, few, FIXED) <= gain.high
    assert not {"per-block-atomics", "atomic-contention"} & set(flaws(analyze(launch(rows, few, FIXED))))
