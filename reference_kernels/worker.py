"""The process in which cases run: python -m profadvisor.reference_kernels.worker MODE NAME=MODULE:FUNCTION...

`machine` measures the GPU, `compile` fills the compilers' caches, `time` checks and times every form, and `trace` and
`count` run the slow forms for nsys and ncu. Results go to standard output as lines of JSON.
"""

import gc
import json
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from importlib import import_module, metadata
from multiprocessing import get_context
from typing import Any

import torch

from . import gluon_forms, rates
from .work import Work, errors, time_us

_STEPS = 10
_WARM_UP = 3
_BYTES_A_PROCESS = 8e9  # of the GPU's memory, for each process that compiles: more than nearly any case needs


def say(**message: object) -> None:
    print("@reference", json.dumps(message), flush=True)


def machine() -> None:
    if not torch.cuda.is_available():
        say(
            error=f"torch {torch.__version__} "
            + ("sees none" if torch.version.cuda else "is built without CUDA; install a CUDA build")
        )
        return
    gpu = torch.cuda.get_device_properties(0)
    source = torch.rand(1 << 27, device="cuda")
    target, small = torch.empty_like(source), source[:32]
    a, b = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.float16)
    say(
        machine={
            "gpu": gpu.name,
            "cc": f"{gpu.major}.{gpu.minor}",
            "sms": gpu.multi_processor_count,
            "memory_gb": round(gpu.total_memory / 1e9, 1),
            "torch": str(torch.__version__),
            "triton": metadata.version("triton"),
        },
        ceilings={
            "dram_gbps": 2 * source.nbytes / time_us(lambda: torch.neg(source, out=target))[0] / 1e3,
            "fp16_tflops": 2 * 8192**3 / time_us(lambda: a @ b.T)[0] / 1e6,
            "launch_us": time_us(lambda: small + small, on_host=True)[0],
            "streams": list(rates.streams()),
            "gemms": list(rates.gemms()),
            "attention": list(rates.attentions()),
        },
    )


def run_once(name: str, works: Iterator[Work]) -> None:
    for work in works:
        for form in work.forms.values():
            form()
    torch.cuda.synchronize()


def measure(name: str, works: Iterator[Work]) -> None:
    gluon_forms.failures.clear()
    measured = [_measured(work) for work in works]
    say(name=name, works=measured, gluon_error=next(iter(gluon_forms.failures.values()), None))


def _measured(work: Work) -> dict[str, Any]:
    expected, forms = work.expected(), []
    for name, form in work.forms.items():
        error, largest = errors(form(), expected)
        time, spread = time_us(form, work.on_host)
        correct = error <= work.tolerance
        forms.append(
            {
                "name": name,
                "time_us": time,
                "spread_pct": 100 * spread,
                "error": error,
                "largest_error": largest,
                "correct": correct,
            }
        )
    return {"label": work.label, "flops": work.flops, "bytes": work.bytes, "precision": work.precision, "forms": forms}


def _warmed(works: Iterator[Work]) -> Work:
    work = next(works)
    for _ in range(_WARM_UP):
        work.forms["slow"]()
    torch.cuda.synchronize()
    return work


def _step(name: str, work: Work) -> None:
    shape = work.slow_shape or work.shape
    with (
        torch.cuda.nvtx.range("slow {}", name),
        torch.cuda.nvtx.range("profadvisor:{}", shape) if shape else nullcontext(),
    ):
        work.forms["slow"]()


def trace(name: str, works: Iterator[Work]) -> None:
    work = _warmed(works)
    for _ in range(_STEPS):
        _step(name, work)
    torch.cuda.synchronize()


def count(name: str, works: Iterator[Work]) -> None:
    work = _warmed(works)
    torch.cuda.profiler.start()
    try:
        with torch.cuda.nvtx.range("slow {}", name):
            work.forms["slow"]()
        torch.cuda.synchronize()
    finally:
        torch.cuda.profiler.stop()


MODES: dict[str, Callable[[str, Iterator[Work]], None]] = {
    "compile": run_once,
    "time": measure,
    "trace": trace,
    "count": count,
}


def succeeds(mode: str, case: str) -> bool:
    name, _, build = case.partition("=")
    module, _, function = build.partition(":")
    try:
        with torch.no_grad():
            MODES[mode](name, getattr(import_module(f".{module}", __package__), function)())
    except Exception as error:
        say(name=name, error=f"{type(error).__name__}: {' '.join(str(error).split())}")
        return False
    gc.collect()
    torch.cuda.empty_cache()
    return True


def compile_side_by_side(cases: tuple[str, ...]) -> None:
    """Compiling takes longer than measuring, and unlike that it can share the GPU. What fails here is built later."""
    processes = min(len(cases), os.cpu_count() or 1, int(torch.cuda.mem_get_info()[0] / _BYTES_A_PROCESS))
    if processes > 1:
        with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
            list(pool.map(partial(succeeds, "compile"), cases))


def main(mode: str, *cases: str) -> None:
    if mode == "machine":
        machine()
    elif mode == "compile":
        compile_side_by_side(cases)
    else:
        for case in cases:
            if not succeeds(mode, case) and mode == "time":
                return  # the CUDA context may be spoilt; the runner starts a new process


if __name__ == "__main__":
    main(*sys.argv[1:])
