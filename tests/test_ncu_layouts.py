"""What ncu's print options make of one report, and what people paste of it."""

import functools
import re

import numpy as np
import pytest
from conftest import as_csv, diagnosis, fixture, flaws, metrics_csv, report_of, rows_of, unpacked

from profadvisor import InputError, readers
from profadvisor.readers import delimited, source
from profadvisor.readers.kernel_names import without_range
from profadvisor.readers.ncu.launches import Launches

TIME, HIT_RATE = "gpu__time_duration.sum", "lts__t_sector_hit_rate.pct"
CONSOLE = unpacked("sample.full.txt").decode()


@functools.cache
def read(name):
    return readers.read(str(fixture(name)))


@pytest.mark.parametrize(
    ("layout", "only_there"),
    [
        ("all.csv", "tensor_pipe_pct"),
        ("all-label-name.txt", "xu_pipe_pct"),
        ("all-summary.csv", "tensor_pipe_pct"),
        ("names.csv", "shared_excess_pct"),
        ("rule-details.txt", "global_sectors"),
        ("raw-instances.txt", "global_tag_requests"),
        ("raw-per-gpu.txt", "global_tag_requests"),
    ],
)
def test_each_layout_has_the_counters_of_the_report(layout, only_there):
    page, report = read(f"sample.{layout}"), read("sample.ncu-rep")
    assert page.notices == [] and page.counters[only_there].notna().any()
    assert sorted(page.launches["name"]) == sorted(report.launches["name"])
    ours, theirs = (each.counters.sort_values("duration_ns") for each in (page, report))
    # A details page has no figure for this pipe, so the busiest memory pipe stands in.
    for name in set(ours) & set(theirs) - {"lsu_pipe_pct"}:
        known = ours[name].notna().to_numpy()
        np.testing.assert_allclose(ours[name][known], theirs[name][known], rtol=0.03, atol=0.06, err_msg=name)


def test_a_summary_for_each_gpu_gives_its_kernels_that_gpu():
    page = read("sample.raw-per-gpu.txt")
    assert [(each.name, each.cc) for each in page.devices.values()] == [("NVIDIA H100 80GB HBM3", "9.0")]


def test_a_summary_for_each_kernel_gives_the_gpus_whole_name(analyze):
    report = analyze(
        "  k() (8, 1, 1)x(32, 1, 1), Device 0, CC 8.9, Invocations 1\n"
        "  Metric Name                    Metric Unit Minimum Maximum Average                \n"
        "  ------------------------------ ----------- ------- ------- -----------------------\n"
        "  device__attribute_display_name                             NVIDIA RTX 6000 Ada    \n"
        "  gpu__time_duration.sum         us          12.5    12.5    12.5                   \n\n"
    )
    assert "RTX 6000 Ada" in report.gpu.name and report.gpu.identified == "profile"


def test_a_summary_whose_cells_ncu_shifted_is_refused():
    with pytest.raises(InputError, match=r"under the wrong headings.*--print-summary per-kernel"):
        read("sample.raw-per-gpu.csv")


def test_a_summary_by_range_without_ranges_names_the_cause(analyze):
    header = ["Domain", "Range:PL_Type", "Kernel Name", "Invocations", "Metric Name", "Metric Unit", "Average"]
    with pytest.raises(InputError, match="per-nvtx gives without --nvtx"):
        analyze(as_csv([header]))


@pytest.mark.parametrize(
    ("printed", "kernel"),
    [
        ("self_attention/tile(const float *)", "tile(const float *)"),
        ("a/b (x < 3)/void ns::k<4>(int)", "void ns::k<4>(int)"),
        ("aten::mm, sizes = [[4, 4]]/void unnamed>::k<1>(int)", "void unnamed>::k<1>(int)"),
        ("void k<(8 / 2)>(int)", "void k<(8 / 2)>(int)"),
        ("step/void k<T1/2>(int)", "void k<T1/2>(int)"),
    ],
)
def test_a_range_before_a_kernels_name(printed, kernel):
    assert without_range(printed) == kernel


def test_a_renamed_kernel_is_judged_by_its_own_name(analyze):
    report = analyze(CONSOLE.replace("  pick_column(", "  self_attention/pick_column("))
    assert report.kernels == report_of("sample.full.txt").kernels


@pytest.mark.parametrize("kind", ["range", "graph"])
def test_each_range_or_graph_is_a_result_of_its_own(analyze, kind):
    rows = [["ID", "Kernel Name", "Grid Size", "Block Size", "Metric Name", "Metric Unit", "Metric Value"]]
    rows += [[at, kind, "(0, 0, 0)", "(0, 0, 0)", TIME, "us", time] for at, time in enumerate((300, 100))]
    report = analyze(as_csv(rows))
    assert [(each.short_name, each.total_us) for each in report.kernels] == [(f"({kind} 0)", 300), (f"({kind} 1)", 100)]
    assert "whole range or graph" in report.warnings[0] and kind not in " ".join(report.next_capture.launches)


def test_a_kernel_may_be_called_range(analyze):
    assert analyze(metrics_csv({TIME: ("us", 5)}, name="range")).kernels[0].name == "range"


PASTES = {
    "as printed": str,
    "without indentation": lambda text: re.sub(r"(?m)^ +", "", text),
    "with single spaces": lambda text: re.sub(r" +", " ", text),
    "without rules": lambda text: re.sub(r"(?m)^ *-+( -+)+\n", "", text),
    "quoted in a mail": lambda text: re.sub(r"(?m)^", "> ", text),
}


@pytest.mark.parametrize("way", PASTES)
def test_sections_pasted_without_their_kernels_lines(analyze, way):
    report = analyze(PASTES[way](re.sub(r".*, Context 1, .*\n", "", CONSOLE)))
    whole = report_of("sample.full.txt")
    assert [(each.total_us, each.regime) for each in report.kernels] == [
        (each.total_us, each.regime) for each in whole.kernels
    ]
    assert flaws(report) == ["uncoalesced-global"] and "without their kernel's line" in report.warnings[0]


def test_a_green_contexts_attribution_is_no_value(analyze):
    report = analyze(
        "  k() (8, 1, 1)x(32, 1, 1), Context 2 (GC), Stream 7, Device 0, CC 9.0\n"
        "    ----------- ----------- ------------ -----------\n"
        "    Metric Name Metric Unit Metric Value Attribution\n"
        "    ----------- ----------- ------------ -----------\n"
        "    Duration             us        12.50      Device\n"
        "    ----------- ----------- ------------ -----------\n"
    )
    assert (report.kernels[0].name, report.kernels[0].total_us) == ("k()", 12.5)


@pytest.mark.parametrize(
    ("metric", "unit", "value", "counter"),
    [
        (HIT_RATE, "%", "171.46", "l2_hit_rate_pct"),
        ("dram__throughput.avg.pct_of_peak_sustained_elapsed", "%", "240.5", "dram_throughput_pct"),
        ("smsp__thread_inst_executed_per_inst_executed.ratio", "", "47.5", "active_lanes"),
        ("dram__bytes_read.sum", "byte", "-512", "dram_read_bytes"),
        ("lts__t_sectors_srcunit_tex_op_red_lookup_miss.sum", "sector", "-512", "reduction_misses"),
    ],
)
def test_an_impossible_counter_is_set_aside_with_a_warning(save, metric, unit, value, counter):
    profile = readers.read(str(save(metrics_csv({TIME: ("us", "3.07"), metric: (unit, value)}))))
    assert counter not in profile.counters and f"{metric} is " in profile.warnings[0]
    assert not profile.notices[0].loses_data


def test_a_count_of_misses_just_below_zero_is_unknown_without_a_warning():
    """ncu wrote -2 for one launch of this sound profile."""
    profile = readers.read(str(fixture("counters/atomics.raw.csv")))
    assert np.isnan(profile.counters["reduction_misses"]).sum() == 1 and profile.notices == []


def test_a_hit_rate_that_two_passes_round_past_100_is_kept(save):
    profile = readers.read(str(save(metrics_csv({TIME: ("us", "3.07"), HIT_RATE: ("%", "100.4")}))))
    assert (profile.counters["l2_hit_rate_pct"][0], profile.notices) == (100.4, [])


def details_variant(variant):
    name = "pointwise-chain.before.details.csv"
    rows, lines = rows_of(name), unpacked(name).decode().splitlines(True)
    padded = [(row + [""] * 9)[: len(rows[0])] for row in rows]
    return {
        "as written": "".join(lines),
        "spreadsheet": as_csv(padded, delimiter="\t"),
        "program output": "".join([*lines[:200], 'loss "0.3\n', "==ERROR== LaunchFailed\n", *lines[200:]]),
        "broken row": "".join([*lines[:200], lines[200][:150] + "\n", *lines[201:]]),
        "cut off": "".join(lines)[:-9000],
        "inner tables": unpacked("sample.all.csv").decode(),
    }[variant]


@pytest.mark.parametrize(
    "variant", ["as written", "spreadsheet", "program output", "broken row", "cut off", "inner tables"]
)
def test_a_details_page_by_column_is_the_same_as_by_row(analyze, monkeypatch, variant):
    text, taken, add = details_variant(variant), [], Launches.add_column
    monkeypatch.setattr(delimited, "_WORTH_COLUMNS", len(text))
    expected = analyze(text)
    monkeypatch.setattr(delimited, "_WORTH_COLUMNS", 0)
    monkeypatch.setattr("profadvisor.readers.ncu.counters._WORTH_THREADS", 0)
    monkeypatch.setattr(source, "_BLOCK", 20_000)
    monkeypatch.setattr(Launches, "add_column", lambda *arguments: taken.append(add(*arguments)))
    found = analyze(text)
    assert (diagnosis(found), found.kernels, found.notices) == (diagnosis(expected), expected.kernels, expected.notices)
    assert taken
