"""The tables of an nsys export, read as whole numbers. Versions of nsys differ in their tables and columns."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from profadvisor.readers.nsys import database
from profadvisor.readers.profile import LATEST_NS, LONGEST_NS, NO_ID
from profadvisor.readers.source import Source
from profadvisor.support.arrays import Array, categorical, frame, narrow
from profadvisor.support.wording import clipped

CUPTI = "CUPTI_ACTIVITY_KIND_"
SPAN = {"start_ns": "start", "duration_ns": '"end" - start'}
# A global id packs the machine, the process and the thread, with 24 bits for each of the last two.
ID_MASK = 2**24 - 1
ON_HOST = {**SPAN, "global_thread": "globalTid"}  # `spans` gives it as `process` and `thread`
ON_GPU = {
    **SPAN,
    "device": "deviceId",
    "stream": "streamId",
    "process": "globalPid >> 24",
    "correlation": "correlationId",
}

_READ = re.compile(
    f"{CUPTI}|(NVTX_EVENTS|StringIds|PROFILER_OVERHEAD|GPU_METRICS|CUDA_UM_GPU_PAGE_FAULT_EVENTS)$"
    "|TARGET_INFO_(GPU|GPU_METRICS|CUDA_GPU|CUDA_DEVICE|CUDA_CONTEXT_INFO|SESSION_START_TIME)$",
    re.I,
)
_MOST_RECORDS = 1 << 16  # of a table that describes the machine: 256 processes that each see 256 GPUs


def _first_column(sql: str) -> str:
    return sql.split()[0].strip('"')


class Export:
    def __init__(self, source: Source, db: database.Database) -> None:
        self.db, self.tables, self.columns = db, db.tables, db.columns
        self.left_out: dict[str, int] = {}  # rows with impossible times, by table
        for name in filter(_READ.match, db.views):
            raise source.fail(
                f"{clipped(name, 60)} is a view or a virtual table, where nsys writes a plain one. Export it again."
            )

    def numbers(self, name: str, wanted: dict[str, str]) -> pd.DataFrame:
        """Whole numbers by expression. One that is NULL, or whose column this version lacks, is NO_ID."""
        return frame(self._numbers(name, wanted))

    def _numbers(self, name: str, wanted: dict[str, str], where: str = "") -> dict[str, Array]:
        have = self.columns(name)
        given = {key: sql for key, sql in wanted.items() if _first_column(sql) in have}
        if not given:
            return dict.fromkeys(wanted, np.empty(0, np.int64))
        read = self._integers(name, list(given.values()), where)
        return dict.fromkeys(wanted, np.full(len(read[0]), NO_ID, np.int8)) | dict(zip(given, read, strict=True))

    def _integers(self, name: str, expressions: list[str], where: str) -> list[Array]:
        """Mending each cell takes a fifth of the time, so a long table is first read as if it were sound."""
        if self.db.is_long(name):
            required = self.db.required_columns(name)
            plain = [sql if _first_column(sql) in required else f"coalesce({sql}, {NO_ID})" for sql in expressions]
            with suppress(database.DamageError):
                return self.db.integers(name, plain, where)
        return self.db.integers(name, [f"coalesce(cast({sql} as integer), {NO_ID})" for sql in expressions], where)

    def spans(self, name: str, wanted: dict[str, str], where: str = "") -> pd.DataFrame:
        """`numbers` without the rows whose times are impossible. The index tells which are left.

        `where` is a condition in SQL that the rows have to meet.
        """
        if (have := self.columns(name)) and not {"start", "end"} <= have:
            raise database.DamageError(f"{name} has no start or no end")
        rows = self._numbers(name, wanted, where)
        if "global_thread" in wanted:
            ids = rows.pop("global_thread").astype(np.int64, copy=False)
            rows["process"], rows["thread"] = narrow(ids >> 24), narrow(ids & ID_MASK)
        starts, lengths = rows["start_ns"], rows["duration_ns"]
        sound = (starts >= -LATEST_NS) & (starts <= LATEST_NS) & (lengths >= 0) & (lengths <= LONGEST_NS)
        self.left_out[name] = len(sound) - int(sound.sum())
        return frame(rows)[sound] if self.left_out[name] else frame(rows)

    def records(self, name: str) -> list[dict[str, object]]:
        """The rows of a short table."""
        if name not in self.tables:
            return []
        cursor = self.db.execute(f"select * from {name} limit {_MOST_RECORDS}")
        return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]

    def texts(self, ids: Array) -> list[str | None]:
        listed = ",".join(map(str, ids.tolist()))
        found = dict(self.db.execute(f"select id, cast(value as text) from StringIds where id in ({listed})"))
        return [found.get(key) for key in ids.tolist()]

    def ids_of(self, pattern: re.Pattern[str], start: str) -> list[int]:
        """The ids of the strings that begin with `start` and match the pattern."""
        query = "select id, cast(value as text) from StringIds where value like ? and typeof(id) = 'integer'"
        return [key for key, text in self.db.execute(query, [start + "%"]) if pattern.match(text)]

    def strings(self, ids: "pd.Series[int] | Array") -> "pd.Categorical[str]":
        codes, used = pd.factorize(np.asarray(ids))
        return categorical([text or "(unnamed)" for text in self.texts(used)], codes)
