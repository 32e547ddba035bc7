import contextlib
import csv
import functools
import gc
import gzip
import inspect
import io
import json
import os
import sqlite3
from pathlib import Path

import pytest
from click.testing import CliRunner

import profadvisor
from profadvisor.cli import main

pytest_plugins = ["browser"]

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "fixtures"
# test_first_screen analyses every fixture, and the others use many of those reports.
OVER_ALL_FIXTURES = (
    "test_advice",
    "test_borrowed",
    "test_compare",
    "test_compare_models",
    "test_eager_attention",
    "test_first_screen",
    "test_gate_in_ci",
    "test_h200",
    "test_measured",
    "test_output",
    "test_proofs",
    "test_real_kernels",
    "test_real_models",
    "test_rules",
    "test_timeline",
)
# These keep nothing from one test to the next. They run last, in whichever process is free.
UNGROUPED = ("test_capture", "test_ranks", "test_writing")

# The test processes fill the cores already, and a numerical library's idle threads would spin beside them.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Importing and analysing make many objects and little garbage, and the reports that tests share stay to the end.
gc.set_threshold(100_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file stays in one process, which keeps its reports. Files that go over the same fixtures share a process."""
    for item in items:
        file = item.path.stem
        if file not in UNGROUPED:
            item.add_marker(pytest.mark.xdist_group("fixtures" if file in OVER_ALL_FIXTURES else file))


def pytest_collection_finish():
    """Python would search all that torch and pandas have imported for cycles, again and again."""
    gc.freeze()


def pytest_runtest_logfinish():
    """Nor need it search the shared reports. What a test leaves is searched once, while it is young."""
    gc.collect()
    gc.freeze()


def fixture(name):
    folder = (
        "timelines" if name.endswith((".sqlite", ".json")) else "formats" if name.startswith("sample") else "counters"
    )
    return FIXTURES / (name + ".gz" if "/" in name else f"{folder}/{name}.gz")


def unpacked(name):
    return gzip.decompress(fixture(name).read_bytes())


def window(name, first, last):
    """A model's export with only the kernels between these two shares of all launches."""
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.deserialize(unpacked(f"models/{name}"))
        starts = sorted(start for (start,) in db.execute("select start from CUPTI_ACTIVITY_KIND_KERNEL"))
        low, high = starts[int(first * len(starts))], starts[int(last * len(starts)) - 1]
        for (table,) in db.execute("select name from sqlite_master where name like 'CUPTI_ACTIVITY%'").fetchall():
            db.execute(f"delete from {table} where start not between ? and ?", (low if first else 0, high))
        db.commit()
        return db.serialize()


def rows_of(name):
    return list(csv.reader(io.StringIO(unpacked(name).decode())))


def as_csv(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


@functools.cache
def _analysed(paths, versions, options):
    """`versions` tells the contents of a file that is written again."""
    return inspect.unwrap(profadvisor.analyze)(paths, **dict(options))


def _shared_report(paths, options):
    versions = tuple(None if path.is_relative_to(FIXTURES) else path.read_bytes() for path in paths)
    given = sorted((name, value) for name, value in options.items() if value is not None)
    return _analysed(tuple(paths), versions, tuple(given))


def report_of(*names, **options):
    """Each is analysed once for all the tests of a process, so copy a report before you change it."""
    return _shared_report([*map(fixture, names)], options)


def flaws(report):
    return [finding.rule for finding in report.findings if finding.kind == "flaw"]


def finding(report, rule):
    return next(each for each in report.findings if each.rule == rule)


def diagnosis(report):
    gains = [(each.rule, each.kind, each.speedup and round(each.speedup.expected, 1)) for each in report.findings]
    return report.summary.regime, report.summary.launches, round(report.summary.kernel_time_us, 1), gains


def metrics_csv(metrics, name="k(float *)", cc="9.0", grid="(1024, 1, 1)", block="(256, 1, 1)"):
    """A made-up `--metrics` page of one launch; `metrics` maps a name to its unit and value."""
    header = ["ID", "Kernel Name", "Block Size", "Grid Size", "CC", "Metric Name", "Metric Unit", "Metric Value"]
    return as_csv([header, *([0, name, block, grid, cc, metric, *cell] for metric, cell in metrics.items())])


def one_name_at_two_shapes():
    """The page of scale_matrix, with a made-up second launch on another grid that wastes no sector."""
    header, units, flawed = rows_of("scale-matrix.before.raw.csv")
    mended = dict(zip(header, flawed, strict=True)) | {"ID": "1", "Grid Size": "(128, 512, 1)"}
    mended |= {"launch__grid_dim_x": "128", "launch__grid_dim_y": "512"}
    mended["memory_l2_theoretical_sectors_global"] = mended["memory_l2_theoretical_sectors_global_ideal"]
    mended["derived__memory_l2_theoretical_sectors_global_excessive"] = "0"
    return as_csv([header, units, flawed, [mended[name] for name in header]])


def trace_json(kernels, extra=(), gpu="NVIDIA H100 80GB HBM3"):
    """A made-up PyTorch trace from (name, start, duration[, args]), each launched 8 us before it starts."""
    events = list(extra)
    for number, (name, start, length, *more) in enumerate(kernels):
        args = {"device": 0, "stream": 7, "correlation": number, "grid": [1024, 1, 1], "block": [128, 1, 1]}
        args |= more[0] if more else {}
        events.append(span("kernel", name, start, length, **args))
        events.append(span("cuda_runtime", "cudaLaunchKernel", args.get("issued", start - 8), 3, correlation=number))
    return json.dumps({"traceEvents": events, "deviceProperties": [{"id": 0, "name": gpu}]})


def span(category, name, start, length, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": 1,
        "ts": 1000 + start,
        "dur": length,
        "args": args,
    }


@pytest.fixture(scope="session", autouse=True)
def in_an_empty_folder(tmp_path_factory):
    """Each analysis looks for settings in the working directory, and would parse this project's pyproject.toml."""
    with contextlib.chdir(tmp_path_factory.mktemp("working")):
        yield


@pytest.fixture
def save(tmp_path):
    def write(content, name="profile"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def analyze(save):
    return lambda content, **options: profadvisor.analyze(save(content), **options)


@pytest.fixture
def shared_reports(monkeypatch):
    """`compare`, `gate` and the commands analyse a file once, and share the reports of `report_of`.

    It is for tests of what is done with a report. A test that expects two analyses to agree must not use it.
    """
    analyze, folder = profadvisor.analyze, Path.cwd()

    @functools.wraps(analyze)
    def analyze_once(paths, **options):
        files = [Path(paths)] if isinstance(paths, str | Path) else [*map(Path, paths)]
        is_plain = all(value in (None, ()) for value in options.values()) and Path.cwd() == folder
        return _shared_report(files, {}) if is_plain and all(map(Path.is_file, files)) else analyze(paths, **options)

    monkeypatch.setattr("profadvisor.api.analyze", analyze_once)


@pytest.fixture
def without_workers(monkeypatch):
    """A folder's files are analysed in this process, since a worker takes a second to start."""
    monkeypatch.setattr(
        "profadvisor.job.workers._in_pool", lambda task, files, workers: zip(files, map(task, files), strict=True)
    )


@pytest.fixture
def cli():
    return lambda *arguments, **more: CliRunner().invoke(
        main, list(map(str, arguments)), catch_exceptions=False, **more
    )
