"""Work on a second core. numpy lets go of the interpreter, so passes over long columns can run side by side."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

Result = TypeVar("Result")

_WORTH_A_THREAD = 100_000  # rows


def meanwhile(work: Callable[[], Result], rows: int) -> Callable[[], Result]:
    """Starts work on a table of so many rows. Call what it returns, once, to get the result.

    Until then, nothing that the work reads may change.
    """
    if rows < _WORTH_A_THREAD:
        return work
    pool = ThreadPoolExecutor(1)
    future = pool.submit(copy_context().run, work)  # the context holds np.errstate
    pool.shutdown(wait=False)
    return future.result
