"""Runs inside the profiled program, to record a few steps with the PyTorch profiler, or to keep nsys's records.

The program's Python may be an older one without profadvisor, so this file imports only the standard library.
The two variables below tell it what to do.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

REQUEST = "PROFADVISOR_RECORD"  # JSON: folder, and the window as not_before, nvtx and profiler_api
FLUSH = "PROFADVISOR_FLUSH"
WARM_UP_CALLS = 1  # a model's first call loads kernels, compiles, and makes the optimizer's state
RECORDED_CALLS = 3
LONGEST_S = 20  # in case the module that started the recording is not called again
PAUSE_S = 0.25
MOST_PAUSES = 40  # a thread that polls never falls idle
IDLE_SHARE = 0.02  # of one core


class Recorder:
    """Starts and stops the profiler between steps, on the thread that runs the model, as PyTorch requires.

    A step is taken to begin where an outermost module is called, or a CUDA graph is replayed.
    """

    def __init__(self, request: dict[str, Any]) -> None:
        self.torch: Any = None  # until the program imports it
        self.request = request
        self.calls: Counter[int] = Counter()
        self.profiler: Any = None
        self.thread: int | None = None
        self.deadline = 0.0
        self.finished = False

    def install(self, torch: Any) -> None:
        self.torch = torch
        warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")
        torch.nn.modules.module.register_module_forward_pre_hook(self.before_module)
        _call_first(torch.cuda.CUDAGraph, "replay", self.before_replay)
        if self.request["profiler_api"]:
            _call_first(torch._C._cudart, "cudaProfilerStart", self.start)
            _call_first(torch._C._cudart, "cudaProfilerStop", self.stop)
        if self.request["nvtx"]:
            _call_first(torch._C._nvtx, "rangePushA", self.before_range)
            _call_first(torch._C._nvtx, "rangeStartA", self.before_range)

    def before_module(self, module: object, inputs: object) -> None:
        if self.torch.compiler.is_compiling() or self.finished or _modules_running() > 1:
            return
        if self.profiler:
            self.count_step(module)
            return
        opened_by_program = self.request["profiler_api"] or self.request["nvtx"]
        if opened_by_program or not self.torch.cuda.is_initialized():
            return
        self.calls[id(module)] += 1
        if self.calls[id(module)] > WARM_UP_CALLS and time.time() >= self.request["not_before"]:
            self.start()
            self.calls[id(module)] = 1

    def before_replay(self, graph: object) -> None:
        if self.profiler and not _modules_running():
            self.count_step(graph)

    def before_range(self, name: str) -> None:
        if name == self.request["nvtx"]:
            self.start()

    def count_step(self, owner: object) -> None:
        if threading.get_ident() != self.thread:
            return
        self.calls[id(owner)] += 1
        if self.calls[id(owner)] > RECORDED_CALLS or time.monotonic() > self.deadline:
            self.stop()

    def start(self) -> None:
        torch = self.torch
        if torch is None or self.profiler or self.finished or torch.autograd._profiler_enabled():
            return
        if torch.cuda.is_current_stream_capturing():  # to wait for the GPU now would break the capture
            return
        torch.cuda.synchronize()
        # One recompilation makes many millions of Python calls, and their stacks would fill the memory.
        compiles = "torch._inductor.compile_fx" in sys.modules
        self.profiler = torch.profiler.profile(record_shapes=True, with_stack=not compiles)
        self.thread = threading.get_ident()
        self.deadline = time.monotonic() + LONGEST_S
        self.calls.clear()
        # Unlike atexit, this also runs at the end of a worker that multiprocessing has forked.
        importlib.import_module("multiprocessing.util").Finalize(None, self.stop, exitpriority=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about profiling in cycles, which is not done here
            self.profiler.start()

    def stop(self) -> None:
        if not self.profiler or threading.get_ident() != self.thread or self.torch.cuda.is_current_stream_capturing():
            return
        profiler, self.profiler, self.finished = self.profiler, None, True
        self.torch.cuda.synchronize()
        profiler.stop()
        unfinished = Path(self.request["folder"], f"{os.getpid()}.part")
        profiler.export_chrome_trace(str(unfinished))
        unfinished.rename(unfinished.with_suffix(".json"))


def _modules_running() -> int:
    """How many calls of a module are on this thread's stack."""
    frame: Any = sys._getframe()
    count = 0
    while frame:
        count += frame.f_code.co_name == "_call_impl"
        frame = frame.f_back
    return count


def _preceded(function: Callable[..., Any], first: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def both(*arguments: Any, **options: Any) -> Any:
        first(*arguments, **options)
        return function(*arguments, **options)

    return both


def _call_first(owner: object, name: str, first: Callable[..., None]) -> None:
    setattr(owner, name, _preceded(getattr(owner, name), first))


def _watch_nvtx_package(nvtx: Any, wanted: str, start: Callable[[], None]) -> None:
    """Call `start` where NVIDIA's `nvtx` package opens the wanted range. With no tool attached, it would do nothing."""

    def before_range(message: object = None, *others: Any, **options: Any) -> None:
        if message == wanted:
            start()

    def remember(annotation: Any, message: object = None, *others: Any, **options: Any) -> None:
        annotation.profadvisor_message = message

    def decorate(annotation: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        name = annotation.profadvisor_message or getattr(function, "__name__", None)
        return _preceded(function, lambda *arguments, **options: start()) if name == wanted else function

    _call_first(nvtx, "push_range", before_range)
    _call_first(nvtx, "start_range", before_range)
    _call_first(nvtx.annotate, "__init__", remember)
    _call_first(nvtx.annotate, "__enter__", lambda annotation: before_range(annotation.profadvisor_message))
    nvtx.annotate.__call__ = decorate


class AfterImport:
    """An import finder that calls `then` when the program imports a module, and never imports it itself."""

    def __init__(self, name: str, then: Callable[[Any], None]) -> None:
        self.name = name
        self.then = then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_tell(module: Any) -> None:
            execute(module)
            self.then(module)

        spec.loader.exec_module = execute_and_tell
        return spec


def _record_on_request(request: dict[str, Any]) -> None:
    recorder = Recorder(request)

    def watch_nvtx(nvtx: Any) -> None:
        if request["nvtx"] and hasattr(nvtx, "annotate"):  # a program's own module may have this name
            _watch_nvtx_package(nvtx, request["nvtx"], recorder.start)

    sys.meta_path[:0] = [AfterImport("torch", recorder.install), AfterImport("nvtx", watch_nvtx)]


def _flush_at_exit() -> None:
    """A forked worker ends with os._exit, which skips the handler in which nsys saves its kernels."""
    leave = os._exit

    def flush_and_leave(status: int) -> NoReturn:
        try:
            driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD | os.RTLD_LAZY)
            context = ctypes.c_void_p()
            if driver.cuCtxGetCurrent(ctypes.byref(context)) == 0 and context:  # a data loader's worker has none
                _save_records(driver)
        finally:  # also where CUDA was never loaded
            leave(status)

    os._exit = flush_and_leave


def _save_records(driver: ctypes.CDLL) -> None:
    """Twice, because nsys keeps its last batch of records until a later one arrives."""
    for _ in range(2):
        driver.cuCtxSynchronize()  # leaves a record
        driver.cuProfilerStop()
        _wait_for_other_threads()


def _wait_for_other_threads() -> None:
    """A thread of nsys writes the records out after the flush has returned. It is done when the process falls idle."""
    for _ in range(MOST_PAUSES):
        before = time.process_time()
        time.sleep(PAUSE_S)
        if time.process_time() - before < IDLE_SHARE * PAUSE_S:
            return


def _run_hidden_sitecustomize() -> None:
    """Python runs only the first sitecustomize on its path, and the program may rely on the next."""
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    if REQUEST in os.environ:
        _record_on_request(json.loads(os.environ[REQUEST]))
    if FLUSH in os.environ:
        os.register_at_fork(after_in_child=_flush_at_exit)
    _run_hidden_sitecustomize()
