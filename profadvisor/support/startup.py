"""What a command or a worker does to start sooner. The Python interface does not, since its process is not ours."""

import ctypes
import os
import sys
from importlib import import_module

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_LARGEST_KEPT_BYTES = 32 << 20  # the most that glibc allows
_MOST_KEPT_BYTES = 256 << 20


def prepare() -> None:
    """Call it before anything imports pandas or pydantic."""
    # pydantic would read the entry points of every installed package, which beside torch are hundreds.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    if "pandas" not in sys.modules:  # or else the command runs inside another program
        _keep_freed_memory()
        _import_pandas_alone()


def _keep_freed_memory() -> None:
    """Has glibc's malloc use again the memory of a column that was freed.

    By itself it hands that memory back, and the next column takes a page fault for every 4 KB. For a million launches
    those faults are a tenth of the time.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT_BYTES)
        mallopt(_M_ARENA_MAX, 1)  # or what a reading thread has freed would be of no use to the analysis


def _import_pandas_alone() -> None:
    """Imports pandas as if pyarrow were not installed, which saves a fifth of a small analysis.

    pandas loads all of pyarrow if it finds it, to hold text in. Our texts are few, as categories, and the readers
    that need pyarrow for a large file import it themselves.
    """
    if "pyarrow" in sys.modules:
        return
    sys.modules["pyarrow"] = None  # type: ignore[assignment]  # Python's own way to make an import fail
    try:
        import_module("pandas")
    finally:
        del sys.modules["pyarrow"]
