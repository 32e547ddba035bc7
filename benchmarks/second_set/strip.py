"""Removes the machine's environment, processes, host name and paths from the exports under a folder, in place.

usage: strip.py FOLDER

Binary reports (.ncu-rep, .nsys-rep) cannot be edited, and are left as they are.
"""

import csv
import gzip
import json
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

PRIVATE_TABLES = (
    "ANALYSIS_FILE",
    "DIAGNOSTIC_EVENT",
    "META_DATA_CAPTURE",
    "PROCESSES",
    "ProcessStreams",
    "TARGET_INFO_SESSION_START_TIME",
    "TARGET_INFO_SYSTEM_ENV",
    "ThreadNames",
)
STRING_COLUMN = re.compile(r"(?i)name(id)?$|textId$")
PRIVATE_KEYS = ("traceName", "host_name", "trace_id")


def strip_sqlite(path: Path) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        for table in set(tables) & set(PRIVATE_TABLES):
            db.execute(f"DELETE FROM {table}")
        db.execute("DELETE FROM META_DATA_EXPORT WHERE name NOT GLOB 'EXPORT_PRODUCT*' AND name NOT GLOB '*SCHEMA_V*'")
        columns = [(table, *row[1:3]) for table in tables for row in db.execute(f"PRAGMA table_info({table})")]
        for table, column, kind in columns:
            if kind == "TEXT" and column.lower() in ("uuid", "buslocation"):
                db.execute(f"UPDATE {table} SET {column} = ''")
        used = " UNION ".join(
            f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL"
            for table, column, kind in columns
            if kind == "INTEGER" and STRING_COLUMN.search(column)
        )
        db.execute(f"DELETE FROM StringIds WHERE id NOT IN ({used})")
        db.execute("VACUUM")


def strip_trace(path: Path) -> None:
    """Replaces a PyTorch trace with a gzipped one."""
    trace = {key: value for key, value in json.loads(path.read_text()).items() if key not in PRIVATE_KEYS}
    for event in trace["traceEvents"]:
        event.get("args", {}).pop("kernel_file", None)  # a path into torch.compile's cache
    path.with_suffix(".json.gz").write_bytes(gzip.compress(json.dumps(trace, indent=1).encode(), mtime=0))
    path.unlink()


def strip_counters(path: Path) -> None:
    """Also drops the NVTX columns, which name the case, and numbers the launches from 0."""
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    kept = [index for index, name in enumerate(header) if "_Range:" not in name]
    launches = [row for row in rows if row[0]]
    first = int(launches[0][0])
    for row in launches:
        row[0], row[header.index("Host Name")] = str(int(row[0]) - first), "127.0.0.1"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerows([row[index] for index in kept if index < len(row)] for row in (header, *rows))


def strip_console(path: Path) -> None:
    text = re.sub(r"(Connected to process \d+ \().*/", r"\1", path.read_text())
    path.write_text(re.sub(r"(?m)^(\[\d+\] \S+@)\S+", r"\g<1>127.0.0.1", text))


def main(folder: str) -> None:
    for pattern, strip in {
        "timelines/*.sqlite": strip_sqlite,
        "timelines/*.json": strip_trace,
        "counters/*.csv": strip_counters,
        "extras/*.txt": strip_console,
        "extras/*.csv": strip_console,
    }.items():
        for path in sorted(Path(folder).glob(pattern)):
            strip(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
