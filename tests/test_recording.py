"""What runs inside the user's process: the recorder of `profile`, and `trace()`. PyTorch's profiler runs on the CPU."""

import gzip
import html
import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from conftest import fixture

import profadvisor
from profadvisor.capture import operators, startup
from profadvisor.capture.profilers import Window
from profadvisor.errors import CannotRunError

FORKED_SERVER = """
import multiprocessing, torch
torch.cuda.is_initialized = lambda: True
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.synchronize = lambda: None

def serve():
    shared = torch.nn.ReLU()  # called twice in a step, which must not count as two steps
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), shared, shared)
    model(torch.ones(99, 4))
    while True:
        model(torch.ones(2, 4))

worker = multiprocessing.get_context("fork").Process(target=serve)
worker.start()
worker.join()
"""
# Stands in for the driver, in a worker with a CUDA context and in one without. As under nsys, a flush holds its records
# back until the next, and a thread of its own takes a while to write them.
FORKS = """
import ctypes, os, threading, time

class Driver:
    def __init__(self, *arguments):
        self.new, self.held = ["kernels"], []
    def cuCtxGetCurrent(self, context):
        context._obj.value = 1 if name == "engine" else None
        return 0
    def cuCtxSynchronize(self):
        self.new.append("call")
    def cuProfilerStop(self):
        if self.new:
            threading.Thread(target=write_out, args=(self.held,)).start()
            self.new, self.held = [], self.new

def write_out(records):
    if "kernels" in records:
        start = time.monotonic()
        while time.monotonic() < start + 0.3:
            pass
        print("flushed", name, flush=True)

for name in ("no-cuda", "loader", "engine"):
    if not os.fork():
        if name != "no-cuda":
            ctypes.CDLL = Driver
        os._exit(7)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_three_warm_steps_of_a_forked_server_are_recorded(tmp_path):
    pytest.importorskip("torch")
    target = tmp_path / "operators.json.gz"
    assert operators.record([sys.executable, "-c", FORKED_SERVER], Window(), target, limit_s=120) is None
    events = json.loads(gzip.decompress(target.read_bytes()))["traceEvents"]
    assert [event["args"]["Input Dims"][0] for event in events if event["name"] == "aten::linear"] == [[2, 4]] * 3
    assert Counter(event["name"] for event in events)["nn.Module: ReLU_0"] == 6


NVTX_PACKAGE = """
import nvtx, sitecustomize
sitecustomize._watch_nvtx_package(nvtx, "serve", lambda: print("start"))

for name in ("warm", "serve"):
    print(name)
    nvtx.push_range(name, domain="engine"), nvtx.start_range(message=name)
    annotation, decorated = nvtx.annotate(name, color="red"), nvtx.annotate(name)(lambda x: x + 1)
    print("made")
    with annotation:
        print(decorated(x=1))

@nvtx.annotate()
def serve():
    print("served")
serve()
"""


def test_each_way_to_open_a_range_with_the_nvtx_package_starts_the_recording():
    pytest.importorskip("nvtx")
    expected = "warm made 2 serve start start made start start 2 start served"
    assert printed(NVTX_PACKAGE, PROFADVISOR_FLUSH="1") == expected.split()


@pytest.mark.parametrize(("code", "reason"), [("pass", "no nn.Module"), ("raise SystemExit(4)", "exit code 4")])
def test_a_program_with_nothing_to_record_gives_the_reason(tmp_path, code, reason):
    assert reason in operators.record([sys.executable, "-c", code], Window(), tmp_path / "none", limit_s=120)


def printed(code, **variables):
    environment = os.environ | startup.environment(**variables)
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).splitlines()


def test_only_a_forked_worker_that_used_the_gpu_flushes_and_exit_codes_stay():
    assert printed(FORKS, PROFADVISOR_FLUSH="1") == ["7", "7", "flushed engine", "7"]


def test_the_programs_own_sitecustomize_still_runs(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert printed("import sys; print('torch' in sys.modules)", PROFADVISOR_RECORD="{}") == ["own", "False"]


@pytest.fixture
def torch(monkeypatch):
    """With a GPU that only counts how often it is waited for, and a profiler that records the CPU."""
    torch = pytest.importorskip("torch")
    waits = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: waits.append(torch.autograd._profiler_enabled()))
    monkeypatch.setattr(torch.cuda, "waits", waits, raising=False)
    return torch


def test_trace_records_shapes_and_modules_between_two_waits(torch):
    model = torch.nn.Linear(4, 8)
    with profadvisor.trace() as recording:
        model(torch.ones(2, 4))
        with pytest.raises(profadvisor.InputError, match="after the `with` block"):
            _ = recording.report
        with pytest.raises(CannotRunError, match="already running"), profadvisor.trace():
            pass
    events = {event["name"]: event for event in json.loads(recording.path.read_text())["traceEvents"]}
    assert events["aten::linear"]["args"]["Input Dims"][0] == [2, 4] and "nn.Module: Linear_0" in events
    assert torch.cuda.waits == [False, True]


def test_a_failure_in_the_block_stops_the_profiler_and_keeps_the_trace(torch, tmp_path):
    with pytest.raises(ZeroDivisionError), profadvisor.trace(tmp_path / "kept.json"):
        _ = 1 / 0
    assert not torch.autograd._profiler_enabled() and (tmp_path / "kept.json").exists()


def test_the_report_prints_and_shows_itself(torch, tmp_path, cli):
    with profadvisor.trace(tmp_path / "<step>.json.gz", stacks=False) as recording:
        pass
    shutil.copy(fixture("decode-loop.before.json"), recording.path)
    report = recording.report
    assert isinstance(report, profadvisor.Report) and report.findings[0].rule == "launch-overhead"
    assert str(report).split() == repr(report).split() == cli("analyze", recording.path).output.split()
    frame = report._repr_html_()
    assert frame.count("<") == 2 and "Launch overhead" in html.unescape(frame)


def test_trace_refuses_before_the_work_runs(torch, tmp_path, monkeypatch):
    with pytest.raises(profadvisor.InputError, match="folder that exists"):
        profadvisor.trace(tmp_path / "missing" / "trace.json")
    with pytest.raises(TypeError, match="modle"):
        profadvisor.trace(modle="config.json")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(CannotRunError, match="sees no GPU"), profadvisor.trace():
        pass
