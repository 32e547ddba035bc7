"""An SQLite file, opened so that it stays untouched and so that damage cannot make a query endless."""

import os
import sqlite3
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from itertools import chain, pairwise, repeat
from operator import methodcaller
from pathlib import Path, PurePath
from urllib.parse import quote

import numpy as np

from profadvisor.readers.source import LINE_LIMIT
from profadvisor.support import progress
from profadvisor.support.arrays import THREADS, Array, Growing

_ENDLESS = "a table does not end"
_STEPS_A_BYTE = 50  # of SQLite's virtual machine; reading a real export takes less than 1
_STEPS_A_CHECK = 100_000
_LEAST_ROW_BYTES = 6
_BATCH_ROWS = 1 << 15
_PROGRESS_S = 0.2
_THREAD_ROWS = 100_000  # fewer are not worth a thread


class DamageError(Exception):
    pass


@contextmanager
def opened(path: Path) -> Iterator["Database"]:
    # `immutable` keeps SQLite from making journal or lock files beside the input.
    uri, size = f"file://{_uri_path(path)}?mode=ro&immutable=1", path.stat().st_size
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.text_factory = methodcaller("decode", "utf-8", "replace")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, LINE_LIMIT)
            # Pages that point at each other make a table all but endless. A Python function here would swallow Ctrl-C.
            checks = 100 + _STEPS_A_BYTE * size // _STEPS_A_CHECK
            connection.set_progress_handler(chain(repeat(0, checks), repeat(1)).__next__, _STEPS_A_CHECK)
            yield Database(connection, uri, size // _LEAST_ROW_BYTES)
    except (sqlite3.Error, UnicodeError) as error:  # SQLite's message may quote damaged bytes
        raise DamageError(_ENDLESS if str(error) == "interrupted" else str(error)) from None


def _uri_path(path: PurePath) -> str:
    """`as_uri` would name the host of a Windows share, which SQLite refuses."""
    text = path.as_posix()
    return quote(os.fsencode(text if text.startswith("/") else f"/{text}"), safe="/:")


def _shares(last_row: int | None) -> list[str]:
    """A condition for each thread."""
    threads = min((last_row or 0) // _THREAD_ROWS, THREADS)
    if not last_row or threads < 2:
        return [""]
    edges = [-(2**63), *(last_row * part // threads for part in range(1, threads)), 2**63]
    return [f"and _rowid_ between {low} and {high - 1}" for low, high in pairwise(edges)]


def _has_failed(future: Future[list[Array]]) -> bool:
    return future.done() and future.exception() is not None


class Database:
    """Small queries go through `execute`. Long columns come through ADBC, which makes no Python object for a cell."""

    def __init__(self, connection: sqlite3.Connection, uri: str, most_rows: int) -> None:
        self.execute, self._uri, self._most_rows = connection.execute, uri, most_rows
        query = "select cast(name as text), type = 'table' and rootpage > 0 from sqlite_master where type in (?, ?)"
        listed = self.execute(query, ("table", "view")).fetchall()
        self.tables = {name or "" for name, stored in listed if stored}
        self.views = [name or "" for name, stored in listed if not stored]

    def columns(self, table: str) -> set[str]:
        return {row[1] for row in self.execute(f"pragma table_info({table})")} if table in self.tables else set()

    def required_columns(self, table: str) -> set[str]:
        """Those that are declared NOT NULL."""
        return {row[1] for row in self.execute(f"pragma table_info({table})") if row[3]}

    def is_long(self, table: str) -> bool:
        return (self._last_row(table) or 0) >= _THREAD_ROWS

    def integers(self, table: str, expressions: list[str], where: str = "") -> list[Array]:
        """A column for each expression, of the rows that meet `where`. Anything but a whole number is a DamageError."""
        # A limit counts only the rows that a query gives, so it cannot end one that passes over rows for ever.
        if where and self.execute(f"select 1 from {table} not indexed limit 1 offset {self._most_rows}").fetchone():
            raise DamageError(_ENDLESS)
        select = f"select {', '.join(expressions)} from {table} not indexed where {where or 'true'}"
        last = self._last_row(table)
        queries = [f"{select} {share} limit {self._most_rows + 1}" for share in _shares(last)]
        if last is not None and last < _THREAD_ROWS:
            shares = [self._read(queries[0], threading.Event(), deque())]
        else:
            shares = self._read_in_threads(table, queries, last)
        if sum(len(share[0]) for share in shares) > self._most_rows:
            raise DamageError(_ENDLESS)
        return [np.concatenate([share.pop(0) for share in shares]) for _ in expressions]

    def _read_in_threads(self, table: str, queries: list[str], rows: int | None) -> list[list[Array]]:
        """The columns of each query. Meanwhile this thread shows the progress, and takes a Ctrl-C."""
        stop, batches = threading.Event(), deque[int]()
        with ThreadPoolExecutor(len(queries)) as pool, progress.meter(f"Reading {table}", rows) as advance:
            try:
                futures = [pool.submit(self._read, query, stop, batches) for query in queries]
                while wait(futures, _PROGRESS_S, FIRST_EXCEPTION).not_done and not any(map(_has_failed, futures)):
                    while batches:
                        advance(batches.popleft())
            finally:
                stop.set()
        return [future.result() for future in futures]

    def texts(self, table: str, column: str) -> Iterator[list[str | None]]:
        """In batches, and in the order that `integers` gives."""
        cursor = self.execute(f"select cast({column} as text) from {table} not indexed limit {self._most_rows}")
        while rows := cursor.fetchmany(_BATCH_ROWS):
            yield [text for (text,) in rows]

    def _last_row(self, table: str) -> int | None:
        """The highest row id, if the table has them."""
        try:
            (last,) = self.execute(f"select max(_rowid_) from {table}").fetchone()
        except sqlite3.OperationalError:
            return None
        is_hidden = "_rowid_" in {name.lower() for name in self.columns(table)}
        return last if isinstance(last, int) and not is_hidden else None

    def _read(self, query: str, stop: threading.Event, batches: deque[int]) -> list[Array]:
        """The query's columns. The size of each batch goes to `batches`, for the progress line."""
        import adbc_driver_manager as adbc
        import adbc_driver_sqlite
        import pyarrow as pa

        try:
            with (
                adbc_driver_sqlite.connect(self._uri) as database,
                adbc.AdbcConnection(database) as connection,
                adbc.AdbcStatement(connection) as statement,
            ):
                statement.set_options(**{adbc_driver_sqlite.StatementOptions.BATCH_ROWS.value: str(_BATCH_ROWS)})
                statement.set_sql_query(query)
                with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                    if any(each.type != pa.int64() for each in reader.schema):
                        raise DamageError("a cell holds no whole number")
                    columns = [Growing() for _ in reader.schema]
                    for batch in reader:
                        if stop.is_set():
                            break
                        for column, values in zip(columns, batch.columns, strict=True):
                            column.extend(values.to_numpy())
                        batches.append(len(batch))
        except MemoryError:
            raise
        except (adbc.Error, pa.ArrowException, OSError) as error:
            raise DamageError(str(error).split("\n")[0].rpartition(": ")[2]) from None
        return [column.values() for column in columns]
