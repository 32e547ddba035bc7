import gc
import gzip
import struct
import subprocess
import sys
import tempfile

import pytest
from conftest import ROOT, as_csv, diagnosis, metrics_csv, trace_json
from damage import database, seed

from profadvisor import InputError
from profadvisor.readers import source
from profadvisor.readers.nsys import database as sqlite_file

MIB = 1 << 20
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
ONLY_QUESTIONS = f"update StringIds set value = 'cuKernelGetName' where id in (select nameId from {CALLS})"
TIME = "gpu__time_duration.sum"
ENDLESS = (
    "with recursive n(i) as (select 1 union all select i + 1 from n) select i as start, i as 'end', i as id from n"
)


def with_view(name):
    with database(seed("SQLite")) as db:
        db.executescript(f"drop table {name}; create view {name} as {ENDLESS}")
        return db.serialize()


def with_endless_pages(table=KERNELS, script=""):
    """Twelve levels of pages, in each of which all 100 children are the next one."""
    with database(seed("SQLite")) as db:
        db.executescript(script)
        (root,) = db.execute("select rootpage from sqlite_master where name = ?", [table]).fetchone()
        (size,) = db.execute("pragma page_size").fetchone()
        content = db.serialize()
    pages = [content[at : at + size] for at in range(0, len(content), size)]
    pages.append(pages[root - 1])
    for _ in range(12):
        child, places = struct.pack(">I", len(pages)), range(size - 500, size, 5)
        head = struct.pack(">BHHHB", 5, 0, 100, places[0], 0) + child + struct.pack(">100H", *places)
        pages.append(head.ljust(places[0], b"\0") + (child + b"\1") * 100)
    pages[root - 1] = pages.pop()
    pages[0] = pages[0][:28] + struct.pack(">I", len(pages)) + pages[0][32:]
    return b"".join(pages)


HOSTILE = {
    "endless pages": (with_endless_pages, "a table does not end"),
    "endless calls, none of them wanted": (lambda: with_endless_pages(CALLS, ONLY_QUESTIONS), "a table does not end"),
    "gzip bomb": (lambda: gzip.compress(b"a" * 16 * MIB) * 2048, "more than 500 times its size"),
    "endless kernels": (lambda: with_view(KERNELS), "is a view"),
    "endless names": (lambda: with_view("StringIds"), "is a view"),
    "long line": (lambda: b"a," * 9 * MIB, "line of more than 16 MiB"),
    "deep JSON": (lambda: b'{"traceEvents": ' + b"[" * MIB, "nested"),
    "deep report": (lambda: b'{"schema_version": 1, "summary": ' + b"[" * MIB, "recursion limit"),
    "wide table": (lambda: "ID,Kernel Name" + ",a__b.sum" * 100_000 + "\n0,k\n", "more than 100,000 columns"),
    "ragged table": (
        lambda: f"Function Name,k\n{TIME} [us]" + ",1" * 90_000 + "\n" + "a,1\n" * 90_000,
        "rows differ widely",
    ),
    "open quote": (lambda: metrics_csv({}) + '0,"k\n' + "more of the name\n" * 100_000, "cut off"),
    "many headings": (lambda: "Kernel Name,a\n" * 20_000, "not a profile"),
}


@pytest.fixture(scope="module")
def capped():
    command = [sys.executable, ROOT / "tests/capped.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.parametrize("kind", HOSTILE)
def test_past_a_limit_comes_a_refusal_in_bounded_time_and_memory(capped, save, kind):
    make, cause = HOSTILE[kind]
    path = save(make())
    print(path, file=capped.stdin, flush=True)
    code = int(capped.stdout.readline())
    out, err = (path.with_suffix(suffix).read_text() for suffix in (".out", ".err"))
    assert (code, out, err.count("\n")) == (2, "", 1), err
    assert cause in err


def test_a_database_has_a_budget_of_work(analyze, monkeypatch):
    monkeypatch.setattr(sqlite_file, "_STEPS_A_BYTE", 0)
    monkeypatch.setattr(sqlite_file, "_STEPS_A_CHECK", 10)
    with pytest.raises(InputError, match="a table does not end"):
        analyze(seed("SQLite"))


@pytest.mark.parametrize("name", ["SQLite", "details"])
def test_a_large_gzip_goes_through_a_temporary_file_that_is_removed(analyze, monkeypatch, tmp_path, name):
    content, scratch = seed(name), tmp_path / "scratch"
    expected = diagnosis(analyze(content))
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(source, "_IN_MEMORY", 5000)
    assert diagnosis(analyze(gzip.compress(content[:999]) + gzip.compress(content[999:]) + bytes(9))) == expected
    gc.collect()
    assert not list(scratch.iterdir())
    scratch.rmdir()
    with pytest.raises(InputError, match="TMPDIR"):
        analyze(gzip.compress(content))


@pytest.mark.parametrize(("limit", "cause"), [("UNPACKED_LIMIT", "unpacks to more"), ("TEXT_LIMIT", "GiB of text")])
def test_limits_on_size(analyze, monkeypatch, limit, cause):
    monkeypatch.setattr(source, "_IN_MEMORY", 5000)
    monkeypatch.setattr(source, limit, 10_000)
    with pytest.raises(InputError, match=cause):
        analyze(gzip.compress(seed("raw")))


def test_a_trace_on_one_line_has_no_limit_on_its_length(analyze, monkeypatch):
    monkeypatch.setattr(source, "LINE_LIMIT", 100)
    assert analyze(trace_json([("a", 0, 10)])).summary.kernel_time_us == 10


def test_too_many_gpus(analyze):
    with pytest.raises(InputError, match="more than 256 GPUs"):
        analyze(trace_json([("a", 0, 10, {"device": device}) for device in range(257)]))


ESCAPES = "a\x1b]0;title\x07\x1b[2J\x9b2J\u202e"


def renamed_export():
    with database(seed("SQLite")) as db:
        for table, column in (("StringIds", "value"), ("NVTX_EVENTS", "text"), ("TARGET_INFO_GPU", "name")):
            db.execute(f"update {table} set {column} = {column} || ?", [ESCAPES])
        db.commit()
        return db.serialize()


NAMED = {
    "ncu": (0, lambda: metrics_csv({TIME: ("us", 50)}, name=ESCAPES) + f"==ERROR== {ESCAPES}\n"),
    "stats": (0, lambda: as_csv([["Time", "Total Time (ns)", "Instances", "Name"], *[[50, 900, 1, ESCAPES]] * 2])),
    "SQLite": (0, renamed_export),
    "saved report": (0, lambda: seed("saved report").replace(b'_name": "', b'_name": "\\u001b[2J\\u009b')),
    "refusal": (2, lambda: f"==ERROR== {ESCAPES}\n" + "and so on\n" * 20),
}


@pytest.mark.parametrize("form", ["text", "markdown"])
@pytest.mark.parametrize("kind", NAMED)
def test_escape_sequences_do_not_reach_the_terminal(cli, save, kind, form):
    code, make = NAMED[kind]
    result = cli("analyze", save(make()), "--format", form, "--verbose", color=True)
    assert result.exit_code == code and not set("\x1b\x07\x9b\u202e") & set(result.stdout + result.stderr)
