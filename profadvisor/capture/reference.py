"""`run reference`: check and time the cases, profile their slow forms, and diagnose those.

The cases run in child processes, so that one which crashes or spoils the CUDA context does not end the run.
"""

import csv
import importlib.util
import json
import math
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from profadvisor import api
from profadvisor.capture import process, profilers
from profadvisor.capture.manifest import Entry
from profadvisor.capture.profilers import COUNTERS, REPORT, TIMELINE
from profadvisor.capture.program import prepare_folder
from profadvisor.errors import CannotRunError, InputError
from profadvisor.hardware import gpus
from profadvisor.readers import tools
from profadvisor.readers.profile import Device
from profadvisor.schema import reference_run
from profadvisor.schema.reference_run import Case, Ceilings, Machine, ReferenceRun
from profadvisor.support import output
from profadvisor.support.wording import clipped, factor, quoted

WORKER = [sys.executable, "-m", "profadvisor.reference_kernels.worker"]
_PACKAGES = ("torch", "triton", "cuda")
_MESSAGE = "@reference "
_SPARE_GB = 1  # for the CUDA context

Say = Callable[[str], None]


def run(entries: list[Entry], folder: Path, say: Say) -> ReferenceRun:
    started = time.monotonic()
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        raise CannotRunError(
            f"the reference kernels need the `gpu` extra, and {missing[0]} is not installed. In a clone: pip "
            'install ".[gpu]"'
        )
    said, log = _work("machine", [])
    if "machine" not in said:
        raise CannotRunError(
            f"no usable GPU: {said.get('error') or clipped(log[-1] if log else 'the check crashed', 200)}. "
            "`profadvisor doctor` says what is missing."
        )
    machine, ceilings = Machine.model_validate(said["machine"]), Ceilings.model_validate(said["ceilings"])
    prepare_folder(folder, (reference_run.FILE, TIMELINE, REPORT))
    gpu = gpus.of_device(Device(machine.gpu, machine.cc, machine.sms))
    cases = {entry.name: case for entry in entries if (case := _skipped(entry, machine, gpu))}
    _compile([entry for entry in entries if entry.name not in cases], say)
    _time(entries, cases, gpu, say)
    run = ReferenceRun(
        machine=machine, ceilings=ceilings, seconds=0, cases=[cases[each.name] for each in entries], warnings=[]
    )
    _save(run, folder, started)  # the timings outlast a profiler that hangs

    ready = [entry for entry in entries if cases[entry.name].status == "ok"]
    for tool, capture in (("nsys", _trace), ("ncu", _count)):
        if own := [entry for entry in ready if entry.tool == tool]:
            say(f"Profiling {len(own)} slow forms with {tool}")
            path = tools.find(tool)
            if reason := capture(path, own, folder, machine.cc) if path else f"{tool} was not found":
                run.warnings.append(
                    f"Timed but not diagnosed, because {reason}: {', '.join(each.name for each in own)}."
                )
                ready = [entry for entry in ready if entry not in own]
    for entry in ready:
        if entry.rule:
            diagnose(cases[entry.name], entry, folder / (TIMELINE if entry.tool == "nsys" else f"{entry.name}.csv"))
    _save(run, folder, started)
    return run


def _save(run: ReferenceRun, folder: Path, started: float) -> None:
    run.seconds = round(time.monotonic() - started, 1)
    output.write(folder / reference_run.FILE, run.model_dump_json(indent=1) + "\n")


def _arguments(mode: str, entries: list[Entry]) -> list[str]:
    return [*WORKER, mode, *(f"{entry.name}={entry.build}" for entry in entries)]


def _work(
    mode: str, entries: list[Entry], on_message: Callable[[dict[str, Any]], None] | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The worker's messages, merged, and whatever else it printed."""
    said: dict[str, Any] = {}
    log: list[str] = []

    def take(line: str) -> None:
        if line.startswith(_MESSAGE):
            (on_message or said.update)(json.loads(line.removeprefix(_MESSAGE)))
        elif line.strip():
            log.append(line.strip())

    process.run(_arguments(mode, entries), take)
    return said, log


def _skipped(entry: Entry, machine: Machine, gpu: gpus.Gpu) -> Case | None:
    lacking = [feature for feature in entry.needs if feature not in gpu.features]
    if not lacking and entry.memory_gb + _SPARE_GB <= machine.memory_gb:
        return None
    reason = (
        f"this GPU has no {lacking[0]}" if lacking else f"it needs {entry.memory_gb + _SPARE_GB:g} GB of GPU memory"
    )
    return Case(name=entry.name, rule=entry.rule, status="skipped", reason=reason)


def _compile(entries: list[Entry], say: Say) -> None:
    """The largest cases take longest, so they start first."""
    if len(entries) > 1:
        say(f"Compiling {len(entries)} cases")
        _work("compile", sorted(entries, key=lambda entry: -entry.memory_gb))


def _time(entries: list[Entry], cases: dict[str, Case], gpu: gpus.Gpu, say: Say) -> None:
    by_name = {entry.name: entry for entry in entries}

    def record(message: dict[str, Any]) -> None:
        case = cases[message["name"]] = _judged(by_name[message["name"]], message, gpu)
        say(
            f"[{len(cases)}/{len(entries)}] {case.name}: "
            f"{case.reason or (factor(case.gain) if case.gain else 'correct')}"
        )

    while waiting := [entry for entry in entries if entry.name not in cases]:
        _, log = _work("time", waiting, record)
        if waiting[0].name not in cases:
            record({"name": waiting[0].name, "error": f"its process crashed ({log[-1] if log else 'no message'})"})


def _judged(entry: Entry, message: dict[str, Any], gpu: gpus.Gpu) -> Case:
    if error := message.get("error"):
        status = "skipped" if error.startswith("OutOfMemoryError") else "failed"
        return Case.model_validate(
            {"name": entry.name, "rule": entry.rule, "status": status, "reason": quoted(error, 200)}
        )
    case = Case(name=entry.name, rule=entry.rule, status="ok", works=message["works"])
    if gluon_error := message.get("gluon_error"):
        case.gluon_error = quoted(gluon_error, 200)
    work = case.works[0]
    if (slow := work.time_us("slow")) and (fixed := work.time_us("fixed")):
        case.gain = slow / fixed
        shares = [
            share for share in (work.flops / gpu.peak(work.precision), work.bytes / gpu.dram_gbps / 1e9) if share > 0
        ]
        case.share_of_peak_pct = 1e8 * max(shares) / fixed if shares else None
    if wrong := [form for each in case.works for form in each.forms if not form.correct]:
        error = math.nan if wrong[0].error is None else wrong[0].error
        case.status, case.reason = "wrong", f"the form {wrong[0].name} differs from PyTorch's result by {error:.1e}"
    return case


def _trace(nsys: str, entries: list[Entry], folder: Path, _: str) -> str | None:
    timeline = folder / TIMELINE
    process.run(
        profilers.nsys_command(nsys, timeline, profilers.Window(), _arguments("trace", entries)), lambda _: None
    )
    if timeline.exists():
        return None
    return (
        "nsys lacks libdw.so.1 or libelf.so.1" if timeline.with_suffix(".qdstrm").exists() else "nsys wrote no timeline"
    )


def _count(ncu: str, entries: list[Entry], folder: Path, cc: str) -> str | None:
    """One process serves all cases; its launches are then dealt out to a file for each, by their NVTX range."""
    log = folder / COUNTERS
    if reason := profilers.count(
        ncu, folder, cc, ["--nvtx", "--profile-from-start", "off"], _arguments("count", entries), quiet=True
    ):
        return reason
    table = csv.reader(line for line in log.read_text(errors="replace").splitlines() if line.startswith('"'))
    header, units, rows = next(table, []), next(table, []), list(table)
    for entry in entries:
        inside = re.compile(f"(?<![\\w-]){re.escape(range_name(entry))}(?![\\w-])").search
        own = [row for row in rows if any(map(inside, row))]
        with (folder / f"{entry.name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows([header, units, *own])
    log.unlink()
    return None


def range_name(entry: Entry) -> str:
    return f"slow {entry.name}"


def diagnose(case: Case, entry: Entry, profile: Path) -> None:
    """The expected rule has to be the first flaw or, with no flaw, the first option."""
    try:
        report = api.analyze_as_shipped(profile, range=range_name(entry) if entry.tool == "nsys" else None)
    except InputError as error:
        case.status, case.reason = "failed", quoted(f"its profile cannot be analysed: {error}", 400)
        return
    case.diagnosed = True
    case.found = next((each.rule for each in report.findings if each.kind != "masked"), None)
    case.forecast = next((each.speedup for each in report.findings if each.rule == entry.rule), None)
    if case.found != entry.rule:
        case.status, case.reason = "wrong", f"{case.found or 'nothing'} came first"
