"""`profile`, `run reference` and `doctor` against stand-ins for the profilers and the GPU, which replay fixtures."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from conftest import as_csv, fixture, rows_of, unpacked

from profadvisor.capture import doctor, process, reference
from profadvisor.capture.profilers import Window
from profadvisor.readers import tools
from profadvisor.schema import reference_run

NSYS = """
import shutil, subprocess
shutil.copy(here / "made.sqlite", arguments[arguments.index("--output") + 1] + ".sqlite")
sys.exit(subprocess.run(arguments[arguments.index("--output") + 2 :], start_new_session=True).returncode)
"""
NCU = """
if "--export" in arguments:
    Path(arguments[arguments.index("--export") + 1]).touch()
elif "raw" in arguments:
    print((here / "made.csv").read_text())
"""
REFUSING = "print('==ERROR== ERR_NVGPUCTRPERM - The user does not have permission')"
WORKER = """
say = lambda **message: print("@reference", json.dumps(message), flush=True)
form = lambda name, time, e=0: dict(name=name, time_us=time, spread_pct=1, error=e, largest_error=e, correct=not e)
if arguments[0] == "machine":
    machine = dict(gpu="NVIDIA A100-SXM4-80GB", cc="8.0", sms=108, memory_gb=85, torch="2", triton="3")
    say(machine=machine, ceilings=dict(dram_gbps=1700, fp16_tflops=250, launch_us=6))
for case in arguments[1:] if arguments[0] == "time" else []:
    name = case.partition("=")[0]
    if name == "saxpy":
        sys.exit("Segmentation fault")
    forms = [form("slow", 300), form("fixed", 150, 0.5 * (name == "sgemm"))]
    say(name=name, works=[dict(label="", flops=0, bytes=2039 * 75e3, precision="fp32", forms=forms)])
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a program in a folder that is then the only place where tools are found. Each logs its arguments."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setattr(tools, "_installed", lambda _: iter(()))
    (folder / "made.sqlite").write_bytes(unpacked("repeats/same-1.sqlite"))
    (folder / "made.csv").write_bytes(unpacked("layer-stack.before.raw.csv"))

    def make(name, body):
        head = "import json, sys\nfrom pathlib import Path\nhere, arguments = Path(__file__).parent, sys.argv[1:]\n"
        log = f"print(json.dumps(arguments), file=open(here / '{name}.log', 'a'), flush=True)\n"
        (folder / name).write_text(f"#!{sys.executable}\n{head}{log}{body}")
        (folder / name).chmod(0o755)
        return folder / name

    return make


def python(code, *arguments):
    return ["--", sys.executable, "-c", code, *arguments]


def test_profile_joins_a_timeline_with_counters_of_the_costly_kernels(cli, install, tmp_path):
    install("nsys", NSYS)
    ncu = install("ncu", NCU)
    echo = python("import sys; print(sys.argv[1])", "a; $(b) c")
    result = cli("profile", "--out", tmp_path / "o", "--format", "json", *echo)
    assert json.loads(result.stdout)["findings"][0]["rule"] == "legacy-tensor-instructions"
    assert "a; $(b) c" in result.stderr
    asked = json.loads(ncu.with_suffix(".log").read_text().splitlines()[0])
    assert asked[:2] == ["--clock-control", "none"] and "--set" not in asked
    assert (
        "flash_fwd_kernel" in asked[asked.index("--kernel-name") + 1]
        and int(asked[asked.index("--launch-count") + 1]) <= 6
    )
    assert {path.name for path in (tmp_path / "o").iterdir()} == {"timeline.sqlite", "counters.csv", "counters.ncu-rep"}
    assert "earlier run" in cli("profile", "--out", tmp_path / "o", *python("")).stderr


@pytest.mark.parametrize(("ncu", "cause"), [(REFUSING, "ERR_NVGPUCTRPERM"), (None, "ncu was not found")])
def test_profile_falls_back_to_the_timeline(cli, install, tmp_path, ncu, cause):
    install("nsys", NSYS)
    if ncu:
        install("ncu", ncu)
    result = cli("profile", "--out", tmp_path / "o", *python(""))
    assert result.exit_code == 0 and "480 launches" in result.stdout
    assert "timeline alone" in result.stderr and cause in result.stderr


def test_profile_passes_on_a_failure_and_needs_nsys(cli, install, tmp_path):
    assert cli("profile", *python("")).exit_code == 3
    install("nsys", NSYS)
    assert cli("profile", "--out", tmp_path / "o", *python("raise SystemExit(7)")).exit_code == 7


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_process_behind(install, tmp_path, stop):
    install("nsys", NSYS)
    marker = tmp_path / "pid"
    server = f"import os, time; open({str(marker)!r}, 'w').write(str(os.getpid())); time.sleep(300)"
    start = "import signal; signal.signal(2, signal.default_int_handler); from profadvisor.__main__ import run; run()"
    with subprocess.Popen([sys.executable, "-c", start, "profile", "--out", tmp_path / "o", *python(server)]) as ours:
        while not (marker.exists() and marker.read_text()):
            assert ours.poll() is None
            time.sleep(0.05)
        os.kill(ours.pid, stop)
    pid = int(marker.read_text())
    assert ours.returncode == 130
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_process_that_has_ended_is_not_waited_for_although_nobody_has_collected_it():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        watched = psutil.Process(child.pid)
        assert process._is_alive(watched)
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert psutil.pid_exists(child.pid) and not process._is_alive(watched)
    assert not process._is_alive(watched)


def calls_of(tool):
    return [json.loads(line) for line in tool.with_suffix(".log").read_text().splitlines()]


def records(name):
    """A program that, when asked for its operators, hands in this real trace and then runs on as a server does."""
    return python(
        "import gzip, json, os, pathlib, sys, time\n"
        "if request := os.environ.get('PROFADVISOR_RECORD'):\n"
        "    print('asked for', request, flush=True)\n"
        "    part = pathlib.Path(json.loads(request)['folder'], '1.part')\n"
        "    part.write_bytes(gzip.open(sys.argv[1]).read())\n"
        "    part.rename(part.with_suffix('.json'))\n"
        "    time.sleep(300)",
        fixture(f"profiled/{name}.operators.json"),
    )


@pytest.mark.parametrize(
    ("timeline", "trace", "asked", "joined"),
    [
        ("train", "train", '"nvtx": "step"', True),
        ("graphed", "graphed", '"nvtx": null', True),  # a graph's operators ran before the window
        ("train", "graphed", '"nvtx": "step"', False),
    ],
)
def test_profile_records_operators_in_a_run_of_their_own(cli, install, tmp_path, timeline, trace, asked, joined):
    install("nsys", NSYS).with_name("made.sqlite").write_bytes(unpacked(f"profiled/{timeline}.sqlite"))
    options = ["--nvtx", "step", "--no-counters", "--format", "json"]
    result = cli("profile", "--out", tmp_path / "o", *options, *records(trace))
    assert [each["tool"] for each in json.loads(result.stdout)["inputs"]] == (["nsys", "torch"] if joined else ["nsys"])
    assert result.stderr.count("asked for") == 1 and asked in result.stderr
    assert ("not those that the timeline repeats" in result.stderr) != joined
    assert (tmp_path / "o" / "operators.json.gz").exists()


def test_profile_samples_where_it_may_and_follows_forks(cli, install, tmp_path):
    refusal = "if '--gpu-metrics-devices' in str(arguments): sys.exit('Illegal --gpu-metrics-devices usage.')"
    nsys = install("nsys", refusal + NSYS)
    result = cli("profile", "--out", tmp_path / "o", "--no-operators", "--no-counters", *python(""))
    first, second = calls_of(nsys)
    assert "--gpu-metrics-frequency=1000" in first and "--trace-fork-before-exec=true" in second
    assert result.exit_code == 0 and "could not sample" in result.stderr


@pytest.mark.parametrize(("said", "code"), [("Capture range ended in the application.", 0), ("Traceback", 1)])
def test_exit_code_1_is_a_failure_only_before_the_window_closes(cli, install, tmp_path, said, code):
    install("nsys", NSYS)
    options = ["--profiler-api", "--no-operators", "--no-counters"]
    result = cli("profile", "--out", tmp_path / "o", *options, *python(f"print({said!r}); raise SystemExit(1)"))
    assert result.exit_code == code


@pytest.mark.parametrize(
    ("stuck", "seconds", "code", "message"),
    [("nsys", 1, 3, "the window had not opened"), ("ncu", 2, 0, "met none of the chosen")],  # nsys must end in time
)
def test_profile_never_waits_for_ever(cli, install, tmp_path, stuck, seconds, code, message):
    install("nsys", NSYS)
    install(stuck, "import signal, time; signal.signal(2, signal.SIG_DFL); time.sleep(300)")
    options = ["--profiler-api", "--no-operators", "--timeout", seconds]
    result = cli("profile", "--out", tmp_path / "o", *options, *python(""))
    assert result.exit_code == code and message in result.stderr


def test_profile_takes_the_counters_that_it_would_ask_for(cli, install, tmp_path):
    """The stand-in returns one optimizer kernel whatever is asked, so the same request comes up again."""
    install("nsys", NSYS).with_name("made.sqlite").write_bytes(unpacked("profiled/train.sqlite"))
    ncu = install("ncu", NCU)
    ncu.with_name("made.csv").write_bytes(unpacked("profiled/train.optimizer.csv"))
    result = cli("profile", "--out", tmp_path / "o", "--no-operators", "--format", "json", *python(""))
    report = json.loads(result.stdout)
    requests = [tuple(call[call.index("--kernel-name") :]) for call in calls_of(ncu) if "--export" in call]
    assert len(set(requests)) == len(requests) <= 3
    assert report["next_capture"] is None and "kernels with counters take 4% of" in result.stderr


@pytest.mark.parametrize(
    ("name", "captured", "included"),
    [
        ("win", "win@*", ["win/", "win", "regex:.*@win/", "regex:.*@win"]),
        ("win@engine", "win@engine", ["engine@win/", "engine@win"]),
        ("step[0]", "step[0]@*", [r"step\[0\]/", r"step\[0\]", "regex:.*@step.0./", "regex:.*@step.0."]),
    ],
)
def test_ncu_gets_the_range_that_nsys_saw(name, captured, included):
    window = Window(nvtx=name)
    flags = window.for_ncu()
    assert f"--nvtx-capture={captured}" in window.for_nsys()
    assert flags[2:-2:2] == included and flags[-2:] == ["--nvtx-push-pop-scope", "process"]
    assert "--nvtx-push-pop-scope" not in window.for_ncu(across_threads=False)


def test_print_only_quotes_the_command_and_gives_both_tools_the_window(cli, install):
    text = cli("profile", "--print-only", "--profiler-api", "--", "python", "my server.py").stdout
    assert "--capture-range=cudaProfilerApi" in text and "--profile-from-start off" in text
    assert text.count("python 'my server.py'") == 2


def test_the_list_needs_no_torch():
    code = "import sys; sys.modules['torch'] = None; from profadvisor.__main__ import run; run()"
    done = subprocess.run(
        [sys.executable, "-c", code, "run", "reference", "--list", "--format", "json"], capture_output=True, check=True
    )
    assert {each["name"]: each["rule"] for each in json.loads(done.stdout)}["transpose"] == "bank-conflicts"


def test_without_a_gpu_a_reference_run_exits_3(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = cli("run", "reference", "--out", tmp_path / "o")
    assert result.exit_code == 3 and "no usable GPU" in result.stderr
    monkeypatch.setattr(reference, "_PACKAGES", ("no_such_package",))
    assert 'pip install ".[gpu]"' in cli("run", "reference").stderr
    assert not (tmp_path / "o").exists()


def test_a_reference_run_goes_on_past_failures(cli, install, monkeypatch, tmp_path):
    worker = install("worker", WORKER)
    monkeypatch.setattr(reference, "WORKER", [str(worker)])
    install("ncu", NCU)
    header, units, row = rows_of("transpose.before.raw.csv")
    marked = [
        [*header, "thread Domain:Push/Pop_Range:PL_Type"],
        [*units, ""],
        [*row, '1 "<default domain>:slow transpose:none"'],
    ]
    worker.with_name("made.csv").write_text(as_csv(marked, quoting=1))
    names = ["saxpy", "transpose", "sgemm", "flash2-attention", "logged-loss"]
    result = cli("run", "reference", *names, "--out", tmp_path / "o")
    run = reference_run.load(tmp_path / "o")
    assert result.exit_code == 1 and [case.status for case in run.cases] == ["failed", "ok", "wrong", "skipped", "ok"]
    assert (run.cases[1].found, run.cases[1].gain, run.cases[1].share_of_peak_pct) == (
        "bank-conflicts",
        2,
        pytest.approx(50),
    )
    assert "no wgmma" in run.cases[3].reason and "nsys was not found: logged-loss" in run.warnings[0]


def test_the_table_says_where_a_plain_form_stood_in_for_gluon(cli, install, monkeypatch, tmp_path):
    worker = WORKER.replace("say(name=name, ", "say(name=name, gluon_error='ImportError: no tma', ")
    monkeypatch.setattr(reference, "WORKER", [str(install("worker", worker))])
    result = cli("run", "reference", "transpose", "--out", tmp_path / "o")
    assert result.exit_code == 0 and "transpose (plain Triton)" in result.stdout
    assert "ImportError: no tma" in " ".join(result.stdout.split())


def test_without_permission_a_reference_run_still_times(cli, install, monkeypatch, tmp_path):
    monkeypatch.setattr(reference, "WORKER", [str(install("worker", WORKER))])
    install("ncu", REFUSING)
    result = cli("run", "reference", "transpose", "--out", tmp_path / "o")
    assert result.exit_code == 0 and "2x" in result.stdout and "Timed but not diagnosed" in result.stderr


@pytest.mark.parametrize(
    ("files", "status", "remedy"),
    [
        ({"proc/driver/nvidia/params": "RmProfilingAdminOnly: 1"}, "problem", "sudo"),
        ({"proc/driver/nvidia/params": "RmProfilingAdminOnly: 1", ".dockerenv": ""}, "problem", "--cap-add=SYS_ADMIN"),
        (
            {"proc/driver/nvidia/params": "RmProfilingAdminOnly: 1", "proc/self/status": "CapEff:\t000001ffffffffff"},
            "ok",
            "",
        ),
        ({"proc/driver/nvidia/params": "RmProfilingAdminOnly: 0"}, "ok", ""),
        ({"proc/version": "Linux 5.15-microsoft-standard-WSL2"}, "unknown", "Control Panel"),
    ],
)
def test_doctor_on_permission_and_the_sm_120_trap(cli, install, monkeypatch, tmp_path, files, status, remedy):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    install("nvidia-smi", "print('580.1, NVIDIA GeForce RTX 5090, 12.0')")
    probed = {
        "torch": "2.5.1",
        "cuda": "12.4",
        "triton": "3.1",
        "chip": "sm_120",
        "built_for": ["sm_90"],
        "error": "no kernel image",
    }
    monkeypatch.setattr(doctor, "ROOT", tmp_path)
    monkeypatch.setattr(doctor, "PROBE", [str(install("probe", f"print(json.dumps({probed!r}))"))])
    checks = {each["name"]: each for each in json.loads(cli("doctor", "--format", "json").stdout)["checks"]}
    assert checks["counter permission"]["status"] == status and remedy in (checks["counter permission"]["remedy"] or "")
    assert checks["torch"]["status"] == "problem" and "CUDA 12.8" in checks["torch"]["remedy"]
