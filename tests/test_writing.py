import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import fixture, metrics_csv, trace_json
from damage import seed

import profadvisor
from profadvisor import InputError
from profadvisor.support import output

posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and resource limits")
TRACE = trace_json([("a", 0, 10)])


def run(*arguments, first="pass", **streams):
    program = f"{first}; from profadvisor.__main__ import run; run()"
    return subprocess.run([sys.executable, "-c", program, *arguments], stderr=subprocess.PIPE, timeout=60, **streams)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", ["details", "ncu-rep", "SQLite", "stats text", "PyTorch", "saved report"])
def test_an_input_is_left_as_it_was(save, name, pack):
    content = pack(seed(name))
    path = save(content, f"input.{name}")
    changed = path.stat().st_mtime_ns
    profadvisor.analyze(path)
    assert (path.read_bytes(), path.stat().st_mtime_ns, names(path.parent)) == (content, changed, [path.name])


@posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_known_under_another_name(cli, save, tmp_path, link):
    path = save(TRACE, "trace.json")
    link(path, tmp_path / "other.json")
    result = cli("analyze", path, "-o", tmp_path / "other.json")
    assert (result.exit_code, path.read_text()) == (2, TRACE) and "also an input" in result.stderr


@pytest.mark.parametrize("command", ["compare", "gate"])
def test_a_run_inside_a_folder_is_an_input(cli, save, tmp_path, command):
    path = save(TRACE, "run.json")
    result = cli(command, tmp_path, tmp_path, "-o", path)
    assert (result.exit_code, path.read_text()) == (2, TRACE) and "also an input" in result.stderr


@posix
def test_a_file_on_standard_input_is_an_input(save):
    path = save(TRACE, "trace.json")
    with path.open() as file:
        done = run("analyze", "-", "-o", path, stdin=file)
    assert (done.returncode, path.read_text()) == (2, TRACE) and b"also an input" in done.stderr


@posix
@pytest.mark.parametrize("make", [os.mkdir, getattr(os, "mkfifo", None)])
def test_only_a_plain_file_is_replaced(tmp_path, make):
    make(tmp_path / "r.json")
    with pytest.raises(InputError, match="folder or a device"):
        output.check([tmp_path / "r.json"], [])


def test_a_name_that_is_too_long(cli, save, tmp_path):
    assert cli("analyze", save(TRACE), "-o", tmp_path / ("r" * 300 + ".json")).exit_code == 2


@posix
def test_a_full_disk_leaves_the_old_output(save, tmp_path):
    path, target = save(TRACE), save("old", "r.json")
    small = "import resource, sys; sys.dont_write_bytecode = True; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))"
    done = run("analyze", path, "-o", target, first=small, stdout=subprocess.PIPE)
    assert (done.returncode, done.stdout, target.read_text()) == (2, b"", "old")
    assert b"cannot be written" in done.stderr and names(tmp_path) == ["profile", "r.json"]


def test_ctrl_c_leaves_the_old_output(cli, save, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    path, target = save(TRACE), save("old", "r.json")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert cli("analyze", path, "-o", target).exit_code != 0
    assert (target.read_text(), names(tmp_path)) == ("old", ["profile", "r.json"])


@posix
def test_a_closed_pipe_is_quiet_and_the_files_are_whole(save, tmp_path):
    path = save(metrics_csv({"gpu__time_duration.sum": ("us", 50)}))
    reader, writer = os.pipe()
    os.close(reader)
    done = run("analyze", path, "-o", tmp_path / "r.json", stdout=writer)
    os.close(writer)
    assert done.stderr == b""
    assert json.loads((tmp_path / "r.json").read_text())["summary"]["kernel_time_us"] == 50


def shown_on(stdout):
    program = "from profadvisor import output; output.show('result', 'text')"
    return subprocess.run([sys.executable, "-c", program], stdout=stdout, stderr=subprocess.PIPE, timeout=60)


@posix
def test_a_closed_pipe_does_not_change_the_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    done = shown_on(writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_standard_output_is_an_input_error():
    with Path("/dev/full").open("w") as full:
        assert b"InputError: standard output cannot be written" in shown_on(full).stderr.splitlines()[-1]


def test_printed_json_holds_no_raw_controls(capsys):
    name = "a\x1b\x9b\u202e\u00e9"
    output.show(json.dumps(name, ensure_ascii=False), "json")
    assert capsys.readouterr().out == '"a\\u001b\\u009b\\u202e\u00e9"'


@posix
def test_a_replaced_file_keeps_its_permissions_and_its_links(save, tmp_path):
    target = save("old", "r.json")
    target.chmod(0o600)
    (tmp_path / "link.json").symlink_to(target)
    output.write(tmp_path / "link.json", "new")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


def test_an_output_never_replaces_a_file_that_an_option_names(cli, save):
    calibration = save("mine", "results.json")
    done = cli("analyze", fixture("saxpy.before.raw.csv"), "--calibration", calibration, "-o", calibration)
    assert (done.exit_code, calibration.read_text()) == (2, "mine")
    assert "is also an input" in done.stderr


@pytest.mark.parametrize(("fault", "code"), [(KeyboardInterrupt, 130), (MemoryError, 3)])
def test_an_interrupt_or_a_lack_of_memory_is_no_failed_gate(cli, monkeypatch, fault, code):
    def stop(*_, **__):
        raise fault

    monkeypatch.setattr("profadvisor.api.gate", stop)
    assert cli("gate", "a", "b").exit_code == code


def test_a_name_that_is_too_long_is_bad_input(cli):
    assert cli("analyze", "x" * 300).exit_code == 2
