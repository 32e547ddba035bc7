"""The one command that would collect what the undecided rules lack."""

import re
import shlex

import numpy as np

from profadvisor.engine.hits import Undecided
from profadvisor.naming import names
from profadvisor.readers import TRACE
from profadvisor.schema.report import NextCapture
from profadvisor.scopes.case import Case

_WORTH_PROFILING, _WORTH_A_LAUNCH = 0.03, 0.01  # of the kernel time
_SHORT_LIST = 6  # metrics; more would not be read, and cost nearly as many passes as the full set
_KERNELS = 8
_MOST_LAUNCHES = 24
_STARTS = 600  # places at which a window is tried
_LAUNCH_COST = 0.002  # of the kernel time: what one more profiled launch has to reveal


def next_capture(case: Case, undecided: list[Undecided]) -> NextCapture | None:
    execution, k = case.execution, case.kernel
    if execution.profile.vendor != "nvidia":
        return None
    if len(execution.profile.graphs):
        return NextCapture(purpose="To see the kernels inside the CUDA graphs", command=TRACE, launches=[])
    concerned = {row for each in undecided if each.scope is k and each.report.counters for row in each.rows}
    # A collective's counters mean little under replay, and replaying it can hang the other ranks.
    rows = [
        row
        for row in np.argsort(-case.kernel.shares, kind="stable")
        if row in concerned and k.table.family[row] != "communication"
    ]
    rows = [row for row in rows[:_KERNELS] if case.kernel.shares[row] >= _WORTH_PROFILING] or rows[:1]
    wanted = list(dict.fromkeys(counter for each in undecided for counter in each.report.counters))
    if not rows or not wanted:
        return None
    few = case.kernel.has_counters and len(wanted) <= _SHORT_LIST
    what = "--metrics " + ",".join(dict.fromkeys(["gpu__time_duration.sum", *wanted])) if few else "--set full"
    functions, skip, count = _window(
        case, list(dict.fromkeys(names.function(case.kernel.table.name[row]) for row in rows))
    )
    cut = ("\u2026", "...")
    patterns = (re.sub(r"\W", ".", name.rstrip("\u2026.")) + ".*" * name.endswith(cut) for name in functions)
    launches = [
        "--kernel-name",
        f"regex:^({'|'.join(patterns)})$",
        *["--launch-skip", str(skip)] * bool(skip),
        "--launch-count",
        str(count),
    ]
    together = few or execution.profile.tool != "ncu"
    purpose = "To collect what is missing" if case.kernel.has_counters else "To see what limits the costliest kernels"
    if together:
        purpose += " (then analyse both files together)"
    elif "raw" not in execution.profile.format and np.isfinite(k.counter("warp_cycles_per_issue")).any():
        # Only the full set has that counter.
        purpose += " (a details page hides most counters, so the .ncu-rep behind it may do as well)"
    return NextCapture(
        purpose=purpose,
        command=(
            f"ncu {what} --clock-control none --page raw --csv --log-file counters.csv {shlex.join(launches)} PROGRAM"
        ),
        launches=launches,
    )


def _window(case: Case, wanted: list[str]) -> tuple[list[str], int, int]:
    """The functions to match, and how many of their launches to skip and to take, to see the most kernel time.

    ncu matches a function whatever its template arguments. One with very many launches can crowd the others out of
    the window, and is then left out.
    """
    launches = case.execution.launches
    function = np.array([names.function(name) for name in case.kernel.table.name], dtype=object)
    if not case.execution.profile.in_order:
        return wanted, 0, int(min(_MOST_LAUNCHES, case.kernel.table.launches[np.isin(function, wanted)].sum()))
    here = launches.device == launches.device[(launches.exclusive_ns * launches.steady).argmax()]
    kernel, steady = launches.kernel[here], launches.steady[here]
    best: tuple[float, list[str], int, int] = (0, [], 0, 1)
    for candidate in wanted:
        chosen = [*best[1], candidate]
        own = np.flatnonzero(np.isin(function, chosen)[kernel])
        first_starts: dict[tuple[int, ...], int] = {}  # steps repeat, and so do most windows
        starts = np.flatnonzero(steady[own])[:_STARTS].tolist()
        in_order = tuple(kernel[own[: max(starts, default=0) + _MOST_LAUNCHES]].tolist())
        for start in starts:
            first_starts.setdefault(in_order[start : start + _MOST_LAUNCHES], start)
        for window, start in first_starts.items():
            seen = {row: place for place, row in reversed(list(enumerate(window, 1)))}
            seen = {row: place for row, place in seen.items() if case.kernel.shares[row] >= _WORTH_A_LAUNCH} or seen
            count = max(seen.values())
            worth = case.kernel.shares[list(seen)].sum() - _LAUNCH_COST * count
            if worth > best[0] or not best[1]:
                best = worth, chosen, start, count
    return best[1] or wanted, best[2], best[3]
