"""Look-ups in a timeline's tables: by name, by the id of a call, and by time."""

import re

import numpy as np
import pandas as pd

from profadvisor.readers.profile import Profile
from profadvisor.support.arrays import Array, coded


def is_named(rows: pd.DataFrame, pattern: str) -> Array:
    """Whether each row's name starts with the pattern."""
    if not len(rows):
        return np.zeros(0, dtype=bool)
    names, match = coded(rows, "name"), re.compile(pattern).match
    hits = np.array([bool(match(name)) for name in names.categories.tolist()], dtype=bool)
    return np.asarray(hits.take(names.codes))


def named(rows: pd.DataFrame, pattern: str) -> pd.DataFrame:
    """The rows whose name starts with the pattern."""
    return rows[is_named(rows, pattern)] if len(rows) else rows


def is_kind(rows: pd.DataFrame, *kinds: str) -> Array:
    """Whether each copy, or each overhead, is of one of these kinds."""
    own = coded(rows, "kind")
    return np.asarray(np.array([kind in kinds for kind in own.categories.tolist()], dtype=bool)[own.codes])


def stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The rows of all, one table after the other."""
    return pd.concat([each for each in tables if len(each)] or tables[:1], ignore_index=True)


def call_keys(rows: pd.DataFrame) -> Array:
    """One number for each process and correlation id, since an id is unique only within its process."""
    if not len(rows):
        return np.zeros(0, dtype=np.int64)
    keys = rows["process"].to_numpy().astype(np.int64)
    keys &= 0x7FFFFFFF
    keys <<= 32
    keys |= rows["correlation"].to_numpy().astype(np.uint32)
    return keys


def among(keys: Array, known: Array) -> Array:
    """`np.isin`, but quick for ids."""
    if not len(known):
        return np.zeros(len(keys), dtype=bool)
    known = np.sort(known, kind="stable")  # ids come almost in order, which this sort makes use of
    return np.asarray(known.take(np.searchsorted(known, keys), mode="clip") == keys)


def issued(profile: Profile, rows: Array) -> pd.DataFrame:
    """For those of these launches that have a call: their `row`, and the call's `start_ns` and `thread`."""
    calls, keys = profile.api_calls, call_keys(profile.launches)[rows]
    all_keys = call_keys(calls)
    wanted = among(all_keys, keys)
    found = calls.loc[wanted, ["start_ns", "thread"]].assign(key=all_keys[wanted]).drop_duplicates("key")
    return pd.DataFrame({"row": rows, "key": keys}).merge(found)


def holder(starts: Array, ends: Array, times: Array) -> Array:
    """For each time, which of these stretches holds it, or -1. They are in order and apart."""
    last = np.searchsorted(starts, times, side="right") - 1
    return np.where(times <= np.append(ends, -np.inf)[last], last, -1)
