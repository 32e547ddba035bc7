"""The commands that need a GPU: profile, run reference and doctor."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from profadvisor.commands import common
from profadvisor.commands.common import PATH, emit, format_option, output_option, say
from profadvisor.errors import InputError
from profadvisor.support import output

out_option = click.option(
    "--out", "folder", type=PATH, metavar="DIR", help="Where the profiles are kept; by default a new folder here."
)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND...")
@out_option
@click.option(
    "--delay", type=click.IntRange(min=0), metavar="SECONDS", help="Start capturing this long after the program starts."
)
@click.option(
    "--duration", type=click.IntRange(min=1), metavar="SECONDS", help="Capture for this long, then stop the program."
)
@click.option("--nvtx", metavar="NAME", help="Capture the first NVTX range of this name, then stop the program.")
@click.option(
    "--profiler-api", is_flag=True, help="Capture from cudaProfilerStart to cudaProfilerStop, then stop the program."
)
@click.option("--counters/--no-counters", default=True, help="Run the program again, under ncu.")
@click.option("--operators/--no-operators", default=True, help="Run a PyTorch program again, for its shapes.")
@click.option("--sampling/--no-sampling", default=True, help="Sample the GPU's metrics, where that is permitted.")
@click.option("--timeout", type=click.IntRange(min=1), metavar="SECONDS", help="Stop any one run after this long.")
@click.option("--print-only", is_flag=True, help="Print the commands for another machine, and run nothing.")
@format_option
@output_option
@common.top_option
@common.verbose_option
@common.calibration_option
@common.rules_option
def profile(
    program: tuple[str, ...],
    folder: Path | None,
    counters: bool,
    operators: bool,
    sampling: bool,
    timeout: int | None,
    print_only: bool,
    form: str,
    outputs: tuple[Path, ...],
    top: int,
    verbose: bool,
    **options: Any,
) -> None:
    """Capture COMMAND's timeline, its PyTorch operators and its costly kernels' counters, and analyse them."""
    from profadvisor import api
    from profadvisor.capture import profilers
    from profadvisor.capture import program as capture
    from profadvisor.schema import reference_run

    window = profilers.Window(*(options.pop(name) for name in ("delay", "duration", "nvtx", "profiler_api")))
    if sum(map(bool, (window.delay, window.nvtx, window.profiler_api))) > 1:
        raise InputError("--delay, --nvtx and --profiler-api each open the window. Give one of them.")
    folder = folder or common.new_folder("profile")
    if print_only:
        click.echo(capture.commands(list(program), window, folder))
        return
    # Find a mistake in the options before the program runs, not after.
    output.check(outputs, common.files_in(options))
    api.load_rules(options["rules"])
    if options["calibration"]:
        reference_run.load(options["calibration"])
    request = capture.Request(list(program), window, folder, counters, operators, sampling, timeout)
    report = capture.run(request, say, **options)
    say(f"The profiles are in {folder}")
    common.emit_report(report, form, outputs, top, verbose)


@click.group()
def run() -> None:
    """Run the kernels that ship with profadvisor."""


@run.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--list", "only_list", is_flag=True, help="List the cases. This needs no GPU and no torch.")
@out_option
@format_option
@output_option
def reference(
    names: tuple[str, ...], only_list: bool, folder: Path | None, form: str, outputs: tuple[Path, ...]
) -> None:
    """Check, time, profile and diagnose the reference kernels on this GPU. Exits 1 if any is wrong."""
    from profadvisor.capture import manifest
    from profadvisor.render.blocks import Table

    output.check(outputs, [], output.USUAL[1:] if only_list else output.USUAL)
    entries = manifest.choose(names)
    if only_list:
        table = Table(
            ["case", "rule", "what is compared"],
            [[each.name, each.rule or "-", each.summary] for each in entries],
            "lll",
        )
        emit(
            form,
            outputs,
            lambda: json.dumps([each.model_dump(exclude={"build"}) for each in entries], indent=2),
            lambda: [table],
        )
        return

    from profadvisor.capture import reference as runner
    from profadvisor.render.reference import outline

    folder = folder or common.new_folder("reference")
    result = runner.run(entries, folder, say)
    common.warn(result.warnings)
    say(f"Profiles and results are in {folder}; pass it to `analyze --calibration`.")
    emit(form, outputs, lambda: result.model_dump_json(indent=2), lambda: outline(result), html=common.page(result))
    click.get_current_context().exit(0 if result.passed else 1)


@click.command()
@format_option
def doctor(form: str) -> None:
    """Say what is installed, what is permitted, and how to mend what is not."""
    from profadvisor.capture.doctor import checks
    from profadvisor.render.blocks import Table

    found = list(checks())
    rows = [[each.name, each.status, f"{each.detail}. {each.remedy}" if each.remedy else each.detail] for each in found]
    emit(
        form,
        (),
        lambda: json.dumps({"schema_version": 1, "checks": list(map(asdict, found))}, indent=2),
        lambda: [Table(["check", "status", "detail"], rows, "lll")],
    )
