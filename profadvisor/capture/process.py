"""Running a child to its end, with nothing left behind, however it ends."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from profadvisor.errors import CannotRunError, ProgramFailedError

_GRACE_S = 5  # for a profiler to write out what it has
_STOP_S = 2  # for what a child left behind to end, after each signal
_INTERRUPTED = 130
_INTERRUPT = signal.SIGINT if os.name == "posix" else signal.SIGTERM


@dataclass(frozen=True)
class Ending:
    code: int
    seconds: float
    timed_out: bool


def run(
    command: list[str],
    on_line: Callable[[str], None],
    *,
    environment: Mapping[str, str] | None = None,
    limit_s: float | None = None,
    until: Callable[[], bool] = lambda: False,
) -> Ending:
    """The child's output goes line by line to `on_line`. It is stopped after `limit_s`, or once `until` is true."""
    started = time.monotonic()
    try:
        child = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env={**os.environ, **environment} if environment else None,
        )
    except OSError as error:
        raise CannotRunError(f"{command[0]}: did not start ({error.strerror}). Check the name and the PATH.") from None
    reader = threading.Thread(target=_relay, args=(child, on_line), daemon=True)
    reader.start()
    # Profilers start their target in a session of its own, so a process group would miss it.
    family: set[psutil.Process] = set()
    timed_out = False
    try:
        with _terminate_as_interrupt():
            while child.poll() is None and not timed_out:
                _adopt(child, family)
                if until():
                    _ask_to_stop(child, family, signal.SIGTERM)
                    break
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.1)
                timed_out = child.poll() is None and limit_s is not None and time.monotonic() - started > limit_s
        if timed_out:
            _ask_to_stop(child, family, _INTERRUPT)
    except KeyboardInterrupt:
        _ask_to_stop(child, family, _INTERRUPT)
        raise ProgramFailedError("interrupted; what was captured so far is kept.", _INTERRUPTED) from None
    finally:
        _end(child, family)
        reader.join(_GRACE_S)
    code = child.returncode if child.returncode >= 0 else 128 - child.returncode
    return Ending(code, time.monotonic() - started, timed_out)


def _ask_to_stop(child: "subprocess.Popen[str]", family: set[psutil.Process], sent: int) -> None:
    _adopt(child, family)
    child.send_signal(sent)
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        child.wait(_GRACE_S)


def _relay(child: "subprocess.Popen[str]", write: Callable[[str], object]) -> None:
    if child.stdout:
        with child.stdout:
            for line in child.stdout:
                write(line)


def _adopt(child: "subprocess.Popen[str]", family: set[psutil.Process]) -> None:
    with suppress(psutil.Error):
        family.update(psutil.Process(child.pid).children(recursive=True))


def _end(child: "subprocess.Popen[str]", family: set[psutil.Process]) -> None:
    child.kill()
    child.wait()
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in list(family):
            with suppress(psutil.Error):
                family.update(process.children(recursive=True))
        for process in family:
            with suppress(psutil.Error):
                stop(process)
        deadline = time.monotonic() + _STOP_S
        while (family := set(filter(_is_alive, family))) and time.monotonic() < deadline:
            time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    """An orphan that has ended stays a zombie for good in a container whose first process collects none.

    Linux also calls a process a zombie when only its first thread has ended.
    """
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def ask(command: list[str], seconds: float = 120) -> tuple[bool, str]:
    """Whether a short command succeeded, and what it said."""
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            text=True,
            errors="replace",
            timeout=seconds,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, done.stdout + done.stderr
