import csv
import json
import random
import re

import pytest
from conftest import as_csv, diagnosis, fixture, metrics_csv, report_of, rows_of, span, trace_json
from damage import BESIDE, COMPILED, COSTLY, EXPORT, SEEDS, WAYS, damaged, database, seed, stats
from odd_options import STEPS, config_of, options

import profadvisor
from profadvisor import InputError, Report
from profadvisor.render import show
from profadvisor.render.analysis import outline
from profadvisor.render.html import page

KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
SLOW = (
    "ncu-rep",
    "SQLite",
    "PyTorch",
    "SQLite, every table",
    "PyTorch, stacks",
    "stats trace",
    "raw",
    "GUI rows",
    "GUI columns",
    "summary by GPU",
    "inner tables",
    "labels and names",
)
TIME = "gpu__time_duration.sum"


def assert_sound(result):
    """It can be saved and shown, and holds no time that cannot be."""
    assert type(result).model_validate_json(result.model_dump_json()).warnings == result.warnings
    if not isinstance(result, Report):
        return
    text = show(outline(result, 3, True), "text", 100, False)
    assert "\x1b" not in text and page(result)
    assert all(phase.floor_us is None or 0 <= phase.floor_us <= 1.05 * phase.step_us for phase in result.phases)
    if (answer := result.what_if) and answer.step_us is not None:
        assert 0 <= answer.low_us <= answer.step_us <= answer.high_us and (answer.floor_us or 0) <= answer.high_us
    elif answer:
        assert answer.notes


def assert_result_or_refusal(path, name, **options):
    try:
        result = BESIDE[name][1](path) if name in BESIDE else profadvisor.analyze(path, **options)
    except InputError as error:
        assert name in BESIDE or str(error).startswith((f"{path}: ", "--"))
    else:
        assert_sound(result)


def edited(script):
    with database(seed("SQLite")) as db:
        db.executescript(script)
        return db.serialize()


@pytest.mark.parametrize("name", [name for name in SEEDS if name not in COMPILED])
def test_each_seed_is_a_sound_profile(analyze, name):
    report = analyze(seed(name))
    assert report.summary.kernel_time_us > 0 and not any(notice.loses_data for notice in report.notices)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", [*SEEDS, *BESIDE])
def test_damage_gives_a_result_or_a_refusal(save, name, way):
    for number in range(1 if name in SLOW or name in COSTLY else 2):
        assert_result_or_refusal(save(damaged(name, way, number)), name)


@pytest.mark.parametrize("step", STEPS)
def test_odd_options_give_a_result_or_a_refusal(step):
    for number in range(2):
        chosen = options(random.Random(f"{step} {number}"), config_of(step))
        assert_result_or_refusal(fixture(f"models/{step}.sqlite"), step, **chosen)


@pytest.mark.parametrize("name", [name for name in BESIDE if name not in COSTLY])
def test_a_file_beside_the_profile_may_come_from_windows(save, name):
    use, text = BESIDE[name][1], seed(name).decode()
    expected = use(save(text, "r\u00e9glage"))
    for encoding in ("utf-8-sig", "utf-16"):
        assert use(save(text.replace("\n", "\r\n").encode(encoding), "r\u00e9glage")) == expected, encoding


@pytest.mark.parametrize("name", [name for name in BESIDE if name not in ("source page", *COSTLY)])
def test_a_file_beside_the_profile_that_is_nested_too_deep(save, name):
    start = '{"a": ' if seed(name).startswith(b"{") else "a = "
    with pytest.raises(InputError, match=r"nested|recursion"):
        BESIDE[name][1](save(start + "[" * 100_000))


@pytest.mark.parametrize("cell", ["1e308", "1e-308", "9" * 30, "-1"])
def test_an_impossible_counter_is_unknown(analyze, cell):
    report = analyze(metrics_csv({TIME: ("us", cell), "sm__cycles_active.avg": ("cycle", "900")}))
    assert report.summary.kernel_time_us is None


@pytest.mark.parametrize("instances", ["0", "-1", "1e19"])
def test_an_impossible_count_of_launches_is_one(analyze, instances):
    summary = analyze(
        as_csv([["Time (%)", "Total Time (ns)", "Instances", "Name"], [100, 5000, instances, "k"]])
    ).summary
    assert (summary.launches, summary.kernel_time_us) == (1, 5)


@pytest.mark.parametrize("length", [-1, 1e308, None, "long"])
def test_a_traced_launch_with_an_impossible_time_is_skipped_with_a_warning(analyze, length):
    report = analyze(trace_json([("a", 0, 10)], [span("kernel", "b", 20, length)]))
    assert report.summary.kernel_time_us == 10 and "skipped 1 launch" in report.warnings[0]


@pytest.mark.parametrize("change", ['"end" = 0', '"end" = 9e18', "start = -9e18"])
def test_an_exported_launch_with_an_impossible_time_is_skipped_with_a_warning(analyze, change):
    report = analyze(edited(f"update {KERNELS} set {change} where rowid = 2"))
    assert report.summary.launches == report_of(EXPORT).summary.launches - 1
    assert "skipped 1 launch" in report.warnings[0]
    with pytest.raises(InputError, match="no kernel has a possible start"):
        analyze(edited(f"update {KERNELS} set {change}"))


def test_half_a_surrogate_pair_in_a_name(analyze):
    report = analyze(trace_json([("a\ud800", 0, 10)], gpu="\udfff"))
    assert json.loads(report.model_dump_json())["kernels"][0]["name"] == "a?"


@pytest.mark.parametrize(
    ("field", "value"), [("samples", 10**70), ("samples", 0), ("launch_us", 1e-308), ("launches_per_step", -1)]
)
def test_a_saved_report_with_an_impossible_value_is_refused(analyze, field, value):
    report = json.loads(seed("saved report"))
    report["kernels"][0]["timing"][field] = value
    with pytest.raises(InputError, match=r"kernels\.0\.timing.* impossible value.*Save it again"):
        analyze(json.dumps(report))


def test_a_saved_report_without_inputs_is_refused(analyze):
    with pytest.raises(InputError, match="inputs has an impossible value"):
        analyze(json.dumps(json.loads(seed("saved report")) | {"inputs": []}))


def test_vertical_bars_and_colour_codes(analyze):
    name = "transpose.before.details.csv"
    text = as_csv(rows_of(name), delimiter="|", lineterminator="\x1b[0m\n")
    assert diagnosis(analyze(text)) == diagnosis(report_of(name))


@pytest.mark.parametrize("mark", [";", "\t", "|"])
def test_the_commas_of_a_kernels_name_are_not_taken_for_the_delimiter(analyze, mark):
    rows = list(csv.reader(seed("GUI columns").decode().splitlines()))
    assert diagnosis(analyze(as_csv(rows, delimiter=mark))) == diagnosis(analyze(seed("GUI columns")))


NUMBER = re.compile(r"\d[\d,]*(\.\d+)?")
STYLES = {
    "plain": lambda value: f"{value:.12f}",
    "grouped": lambda value: f"{value:,.12f}",
    "German": lambda value: f"{value:,.12f}".translate(str.maketrans(",.", ".,")),
    "French": lambda value: f"{value:,.12f}".translate(str.maketrans(",.", "\u202f,")),
    "Swiss": lambda value: f"{value:,.12f}".replace(",", "'"),
    "scientific": lambda value: f"{value:.14E}",
}
UNITS = [
    {"ns": 1, "nsecond": 1, "us": 1e3, "usecond": 1e3, "\u00b5s": 1e3, "ms": 1e6, "msecond": 1e6, "s": 1e9},
    {"hz": 1, "Mhz": 1e6, "Ghz": 1e9, "cycle/second": 1, "cycle/usecond": 1e6, "cycle/nsecond": 1e9},
    *(
        {f"{prefix}byte{per}": 1000**power for power, prefix in enumerate(["", "K", "M", "G", "T"])}
        for per in ("", "/s", "/block")
    ),
]


def restated(unit, cells, style, rng):
    """The same quantities in another unit of their kind."""
    sizes = next((each for each in UNITS if unit in each), {unit: 1})
    other = rng.choice([each for each in sizes if sizes[each] <= 1e6 * sizes[unit]])
    return other, [
        STYLES[style](float(cell.replace(",", "")) * sizes[unit] / sizes[other]) if NUMBER.fullmatch(cell) else cell
        for cell in cells
    ]


@pytest.mark.parametrize("style", STYLES)
def test_units_and_number_format_do_not_change_a_raw_page(analyze, style):
    name, rng = "four-flaw-gemm.before.raw.csv", random.Random(style)
    columns = [list(column) for column in zip(*rows_of(name), strict=True)]
    for column in columns:
        if "__" in column[0] and "attribute" not in column[0]:
            column[1], column[2:] = restated(column[1], column[2:], style, rng)
    assert diagnosis(analyze(as_csv(zip(*columns, strict=True)))) == diagnosis(report_of(name))


@pytest.mark.parametrize("style", STYLES)
def test_units_and_number_format_do_not_change_a_details_page(analyze, style):
    name, rng = "four-flaw-gemm.before.details.csv", random.Random(style)
    header, *rows = rows_of(name)
    unit = header.index("Metric Unit")
    for row in rows:
        row[unit], [row[unit + 1]] = restated(row[unit], [row[unit + 1]], style, rng)
    assert diagnosis(analyze(as_csv([header, *rows]))) == diagnosis(report_of(name))


@pytest.mark.parametrize(("report", "style"), [("kernels", "French"), ("kernels", "scientific"), ("trace", "German")])
def test_units_and_number_format_do_not_change_nsys_stats(analyze, report, style):
    rows, rng = stats(report), random.Random(style)
    columns = [list(column) for column in zip(*rows, strict=True)]
    for column in columns:
        if column[0].endswith("(ns)"):
            unit, column[1:] = restated("ns", column[1:], style, rng)
            column[0] = column[0].replace("(ns)", f"({unit})")
    assert diagnosis(analyze(as_csv(zip(*columns, strict=True)))) == diagnosis(analyze(as_csv(rows)))


@pytest.mark.parametrize("pattern", ["(", "a{99999999999}", "(" * 2000 + ")" * 2000], ids=["open", "long", "deep"])
def test_a_pattern_that_cannot_be_compiled(analyze, save, pattern):
    for name, text in (("families", "[[family]]\nname = 'gemm'\nmatch = ['{}']"), ("policy", "ignore = ['{}']")):
        with pytest.raises(InputError, match="not a regular expression"):
            BESIDE[name][1](save(text.format(pattern)))
    with pytest.raises(InputError, match="not a regular expression"):
        analyze(seed("details"), kernel=pattern)


def test_a_model_config_that_is_not_json_is_refused_with_the_place(save):
    with pytest.raises(InputError, match=r"not valid JSON .*line 2 column"):
        BESIDE["model"][1](save('{"hidden_size": 64,\n// heads\n}'))
