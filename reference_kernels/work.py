"""What a case builds: several ways to compute one result, and how to check and time them."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

Form = Callable[[], torch.Tensor]

_SAMPLES = 11
_SAMPLE_US = 3_000  # calls are repeated until a sample lasts this long
_MOST_CALLS = 40


@dataclass
class Work:
    """A pair has the forms `slow` and `fixed`; any others are rivals or steps between them."""

    forms: dict[str, Form]
    expected: Form  # the result by plain PyTorch, in at least the forms' precision
    tolerance: float  # of the error's norm over the result's; 0 asks for equality
    label: str = ""  # tells apart the works of one case
    shape: str = ""  # such as "attention batch=1,heads=32,seq=2048,dim=128", for the NVTX range
    slow_shape: str = ""  # if the slow form's differs
    flops: float = 0  # useful arithmetic of one call
    bytes: float = 0  # least DRAM traffic of one call of the fixed form
    precision: str = "fp32"  # the peak that `flops` is held against: fp32, tf32, fp16 or fp8
    on_host: bool = False  # time by the wall clock, because the flaw is on the host or a form synchronises


def errors(result: torch.Tensor, expected: torch.Tensor) -> tuple[float, float]:
    """The relative error of the norm, and the largest error of an element."""
    if result.shape != expected.shape:
        raise ValueError(f"the result has shape {tuple(result.shape)}, not {tuple(expected.shape)}")
    wide = torch.float32 if expected.is_floating_point() and expected.dtype != torch.float64 else torch.float64
    truth = expected.to(wide)
    difference = result.to(truth) - truth
    return float(difference.norm() / truth.norm().clamp_min(1e-30)), float(difference.abs().max())


def time_us(form: Form, on_host: bool = False) -> tuple[float, float]:
    """The median time of a warm call, and the spread of the samples (their quartiles' distance over the median)."""
    form()
    once = _wall_us(form, 1)
    calls = max(1, min(_MOST_CALLS, int(_SAMPLE_US / once)))
    if on_host:
        samples = [_wall_us(form, max(3, calls)) for _ in range(_SAMPLES)]
    else:
        # Replaying a graph leaves the host out, so that the events measure the GPU's time alone.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                form()
        graph.replay()
        samples = [_events_us(graph.replay) / calls for _ in range(_SAMPLES)]
    low, middle, high = statistics.quantiles(samples, n=4)
    return middle, (high - low) / middle


def graphed(form: Form) -> Form:
    """The form as one CUDA graph. A graph cannot be captured in another, so its work is timed `on_host`."""
    form()  # libraries set themselves up in their first call, which a capture forbids
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = form()

    def replay(captured: Form) -> torch.Tensor:
        graph.replay()
        return result

    return partial(replay, form)  # the graph holds only addresses; the form keeps the tensors at them alive


def _wall_us(form: Form, calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        form()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / calls


def _events_us(launch: Callable[[], object]) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    launch()
    stop.record()
    stop.synchronize()
    return float(1e3 * start.elapsed_time(stop))
