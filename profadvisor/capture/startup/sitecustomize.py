"""Runs inside the profiled program, to record a few steps with the PyTorch profiler, or to keep nsys's records.

The program's Python may be an older one without profadvisor, so this file imports only the standard library.
The two variables below tell it what to do.
"""

from __future__ import annotations

import ctypes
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

    def __init__(self, torch: Any, request: dict[str, Any]) -> None:
        self.torch = torch
        self.request = request
        self.calls: Counter[int] = Counter()
        self.profiler: Any = None
        self.thread: int | None = None
        self.deadline = 0.0
        self.finished = False

    def install(self) -> None:
        torch = self.torch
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
        if self.profiler or self.finished or torch.autograd._profiler_enabled():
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


def _call_first(owner: object, name: str, first: Callable[..., None]) -> None:
    original = getattr(owner, name)

    def both(*arguments: Any) -> Any:
        first(*arguments)
        return original(*arguments)

    setattr(owner, name, both)


class AfterTorchImport:
    """An import finder that installs the recorder when the program imports torch, and never imports it itself."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_install(torch: Any) -> None:
            execute(torch)
            Recorder(torch, json.loads(os.environ[REQUEST])).install()

        spec.loader.exec_module = execute_and_install
        return spec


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
        sys.meta_path.insert(0, AfterTorchImport())
    if FLUSH in os.environ:
        os.register_at_fork(after_in_child=_flush_at_exit)
    _run_hidden_sitecustomize()
