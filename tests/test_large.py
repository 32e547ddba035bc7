"""The ways in which large inputs are read give what the plain ways give. Here small inputs are made to take them."""

import functools
import json
import os
import random
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import PureWindowsPath

import numpy as np
import pytest
from conftest import as_csv, metrics_csv, rows_of, trace_json, unpacked
from damage import CELLS, JSON_VALUES, database, seed

from profadvisor import InputError, readers
from profadvisor.readers import delimited, source
from profadvisor.readers.ncu.launches import Launches
from profadvisor.readers.nsys import database as sqlite_file
from profadvisor.readers.numbers import Numbers
from profadvisor.readers.pytorch import json_stream
from profadvisor.support import arrays, progress, threads

RAW = "moe-experts.before.raw.csv"
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
TIME = "gpu__time_duration.sum"


@pytest.mark.parametrize("name", ["details", "summary", "console", "stats text", "PyTorch", "saved report"])
def test_the_size_of_a_block_changes_nothing(analyze, monkeypatch, name):
    text = seed(name).decode()
    expected = analyze(text).model_dump_json()
    monkeypatch.setattr(source, "_BLOCK", 997)
    for encoding in ("utf-8", "utf-16"):
        assert analyze(text.replace("\n", "\r\n").encode(encoding)).model_dump_json() == expected, encoding


@functools.cache
def raw_variants():
    rows = rows_of(RAW)
    lines = unpacked(RAW).decode().splitlines(True)
    german = [[cell.replace(".", ",") if cell[:1].isdigit() else cell for cell in row] for row in rows]
    return {
        "as written": "".join(lines),
        "spreadsheet": as_csv(german, delimiter=";", lineterminator="\r\n"),
        "program output": "".join([*lines[:20], 'loss "0.3\n', "==ERROR== LaunchFailed\n", *lines[20:]]),
        "heading again": "".join([*lines[:20], *lines[:2], *lines[20:]]),
        "broken row": "".join([*lines[:20], lines[20][:999] + "\n", *lines[21:]]),
        "cut off": "".join(lines)[:-4],
    }


@pytest.mark.parametrize("variant", raw_variants())
def test_a_raw_page_by_column_is_the_same_as_by_row(analyze, monkeypatch, variant):
    text, taken, add = raw_variants()[variant], [], Launches.add_column
    monkeypatch.setattr(delimited, "_WORTH_COLUMNS", len(text))
    expected = analyze(text)
    monkeypatch.setattr(delimited, "_WORTH_COLUMNS", 0)
    monkeypatch.setattr("profadvisor.readers.ncu.counters._WORTH_THREADS", 0)
    monkeypatch.setattr(source, "_BLOCK", 70_000)
    monkeypatch.setattr(Launches, "add_column", lambda *arguments: taken.append(add(*arguments)))
    assert analyze(text) == expected and taken


@pytest.mark.parametrize("decimal", ["point", "comma", None])
def test_a_column_of_numbers_is_read_as_its_cells_are(decimal):
    rng = random.Random(0)
    cells = [*CELLS, *("".join(rng.choices("0012345.,", k=rng.randint(1, 24))) for _ in range(20_000))]
    cells += ["1,234,567.5", "1.234.567,5", "0,125", "1,234", "1.234", "9" * 18 + ".5", "0." + "0" * 17 + "1"]
    numbers = Numbers(source.Source("file", None, b"", decimal=decimal), [])
    np.testing.assert_array_equal(numbers.parse_all(cells, [], "%"), [numbers.parse(cell, "%") for cell in cells])


def test_many_launch_shapes_keep_their_own_counters(analyze):
    rows = [
        ["ID", "Kernel Name", "Grid Size", "Block Size", TIME, "launch__registers_per_thread"],
        [*["", "", "", "", "us", ""]],
    ]
    rows += [[at, "k", f"({at + 1}, 1, 1)", "(32, 1, 1)", at + 1, at % 200 + 1] for at in range(300)]
    kernels = analyze(as_csv(rows)).kernels
    assert [(each.grid[0], each.total_us) for each in kernels] == [(size, size) for size in range(300, 0, -1)]
    assert all(each.signals["registers"] == (each.grid[0] - 1) % 200 + 1 for each in kernels)


def test_a_table_shared_among_threads_is_read_whole(analyze, monkeypatch):
    with database(unpacked("mixtral-generate.before.sqlite")) as db:
        db.execute('create index by_end on NVTX_EVENTS ("end" desc, start, globalTid, textId)')
        content = db.serialize()
    expected = analyze(unpacked("mixtral-generate.before.sqlite"))
    for name, value in (("_THREAD_ROWS", 1), ("THREADS", 3), ("_BATCH_ROWS", 50)):
        monkeypatch.setattr(sqlite_file, name, value)
    assert analyze(content) == expected


@pytest.mark.parametrize("row", [1, 9], ids=["first batch", "later batch"])
@pytest.mark.parametrize("cell", ["null", "7.5", "'7 blocks'", "x'37'"])
def test_an_odd_cell_is_read_in_a_long_table_as_in_a_short_one(save, monkeypatch, row, cell):
    with database(seed("SQLite")) as db:
        db.executescript(f"create table t as select * from {KERNELS}; drop table {KERNELS}")  # without its constraints
        db.executescript(f"update t set gridX = {cell} where rowid = {row}; alter table t rename to {KERNELS}")
        path = str(save(db.serialize()))
    expected = readers.read(path).launches
    assert expected["grid_x"][row - 1] == (0 if cell == "null" else 7)
    for name, value in (("_THREAD_ROWS", 1), ("THREADS", 1), ("_BATCH_ROWS", 4)):
        monkeypatch.setattr(sqlite_file, name, value)
    assert readers.read(path).launches.equals(expected)


@pytest.mark.parametrize("name", ["mixtral-generate.before.sqlite", "models/llama8b-decode.graph.sqlite"])
def test_work_on_a_second_core_changes_nothing(analyze, monkeypatch, name):
    expected = analyze(unpacked(name))
    monkeypatch.setattr(threads, "_WORTH_A_THREAD", 0)
    assert analyze(unpacked(name)) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [("C:/runs/a b#1.sqlite", "/C:/runs/a%20b%231.sqlite"), ("//host/share/a.sqlite", "//host/share/a.sqlite")],
)
def test_windows_paths_as_sqlite_takes_them(path, expected):
    assert sqlite_file._uri_path(PureWindowsPath(path)) == expected


def elements(stream):
    return [element for batch in stream.batches(json.loads, lambda parsed: parsed) for element in batch]


def streamed(text, size):
    stream = json_stream.Stream(text[at : at + size] for at in range(0, len(text), size))
    found = {key: elements(stream) if stream.peek() == "[" else stream.value() for key in stream.keys()}  # noqa: SIM118
    stream.end()
    return found


@pytest.mark.parametrize("size", [1, 7, 100])
def test_json_may_be_cut_into_blocks_anywhere(size):
    document = {"a": [*JSON_VALUES, "\u00e9\\" * 99, 1.25e-7] * 3, "b": 123456.5, "c": [], "d": {"e": [1]}}
    text = json.dumps(document, indent=1)
    assert json.dumps(streamed(text, size)) == json.dumps(document)
    for length in range(0, len(text), 37):
        with pytest.raises(ValueError, match="at character"):
            streamed(text[:length], size)


@pytest.mark.parametrize("size", [1, 7, 100])
def test_bare_backslashes_beside_real_escapes(size):
    text = '{"a": [' + ", ".join([r'"C:\dir\users\u00e9\"\\"'] * 30) + "]}"
    assert streamed(text, size) == {"a": ['C:\\dir\\users\u00e9"\\'] * 30}


def test_a_json_value_has_a_limit(analyze, monkeypatch):
    monkeypatch.setattr(json_stream, "VALUE_LIMIT", 1000)
    monkeypatch.setattr(source, "_BLOCK", 100)
    with pytest.raises(InputError, match="A value of more than"):
        analyze(trace_json([("a" * 5000, 0, 10)]))


def test_a_column_widens_as_it_grows():
    column, batches = arrays.Growing(), [[1, -128], [128], [3], [2**31], [-5]]
    for batch in batches:
        column.extend(np.array(batch))
    assert column.values().tolist() == [1, -128, 128, 3, 2**31, -5]


def test_combinations_are_numbered_however_far_apart_their_values_lie():
    wide = np.array([2**62, -(2**62), 2**62, 0, 2**62])
    numbers = arrays.numbered(wide, wide, np.array([-128, 127, -128, 0, 127], dtype=np.int8))
    assert (numbers.tolist(), arrays.first_rows(numbers).tolist()) == ([0, 1, 0, 2, 3], [0, 1, 3, 4])


def test_few_combinations_are_numbered_in_the_order_of_their_first_rows():
    numbers = arrays.numbered(np.array([7, 5, 7, 5, 5, 7, 7, 5]), np.array([0, -1, 0, 0, -1, -1, 0, 0], dtype=np.int8))
    assert numbers.tolist() == [0, 1, 0, 2, 1, 3, 0, 2]


@pytest.mark.parametrize("top", [127, 32767, 2**31 - 1])
def test_ids_at_the_edge_of_a_narrow_type(analyze, top):
    def report(device, stream):
        kernels = [("ab"[at % 2], 20 * at, 10, {"device": device, "stream": stream - at // 9}) for at in range(300)]
        return [(each.steps, each.launches, each.wall_us) for each in analyze(trace_json(kernels)).phases]

    assert report(top, top) == report(0, 40) == [(150, 300, 5990)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("on_terminal", [True, False])
def test_progress_shows_how_much_is_read_and_only_on_a_terminal(save, on_terminal):
    ours, theirs = os.openpty() if on_terminal else os.pipe()
    program = (
        "from profadvisor.readers import source; from profadvisor.support import progress;"
        "progress._QUIET_S = 0; source._BLOCK = 100; from profadvisor.__main__ import run; run()"
    )
    command = [sys.executable, "-c", program, "analyze", save(metrics_csv({TIME: ("us", 50)}))]
    environment = os.environ | {"TQDM_MININTERVAL": "0"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a pseudo-terminal ends
            while more := os.read(ours, 10_000):
                shown += more
        out = process.stdout.read()
    os.close(ours)
    assert b"50 us" in out and b"Reading" not in out
    assert re.search(rb"\rReading profile: +[1-9]\d%.* \r$", shown, re.S) if on_terminal else not shown


def test_progress_moves_in_a_stage_that_counts_less_than_the_one_before(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_QUIET_S", 0)
    with progress.shown("Analysing"):
        progress._line._bar.mininterval = 0
        for label, total in (("calls", 1000), ("kernels", 10)):
            with progress.meter(label, total) as advance:
                advance(total / 2)
    assert "kernels:  50%" in capsys.readouterr().err
