"""From profiles to a report."""

from dataclasses import dataclass, field, replace

from profadvisor.engine import explain, hits, passes
from profadvisor.engine.hits import Hit
from profadvisor.engine.rulebook import Rule
from profadvisor.execution import program
from profadvisor.execution.build import build
from profadvisor.execution.table import Execution
from profadvisor.floors import calibration, setting, work, workloads
from profadvisor.floors.setting import Given
from profadvisor.hardware import gpus
from profadvisor.naming.families import Classifier
from profadvisor.operators import shapes
from profadvisor.operators.base import Shape
from profadvisor.planning import plan
from profadvisor.planning.changes import Changes
from profadvisor.readers.profile import Device, Profile
from profadvisor.replay.record import record
from profadvisor.reporting import (
    attention_and_moe,
    breakdown,
    collectives,
    compiled,
    floor,
    inputs,
    kernel_findings,
    kernels,
    phases,
    step_times,
    step_verdict,
    timing,
    verdict,
)
from profadvisor.reporting.next_capture import next_capture
from profadvisor.reporting.origins import origin_of
from profadvisor.schema import reference_run
from profadvisor.schema.findings import Finding, Stack
from profadvisor.schema.notices import Notice
from profadvisor.schema.plan import WhatIf
from profadvisor.schema.reference_run import ReferenceRun
from profadvisor.schema.report import GpuInfo, Input, Report, Workload
from profadvisor.scopes.case import Case
from profadvisor.scopes.kernel import KernelScope
from profadvisor.scopes.kernel.table import tabulate
from profadvisor.scopes.run import RunScope
from profadvisor.scopes.static import StaticScope
from profadvisor.scopes.static.scope import of_files
from profadvisor.scopes.timeline import TimelineScope
from profadvisor.support import progress
from profadvisor.support.threads import meanwhile

_SAME_MEMORY = 0.1  # of the bandwidth; the next product with the same chip differs by more


@dataclass(frozen=True)
class Options:
    rules: dict[str, Rule]
    classify: Classifier
    gpu: str | None = None
    kernel: str | None = None
    range: str | None = None
    stack: Stack | None = None
    shapes: dict[str, str] = field(default_factory=dict)  # the text of --attention, --moe and --gemm
    given: Given = field(default_factory=Given)
    calibration: ReferenceRun | None = None
    usual_gpu: str | None = None
    what_if: Changes | None = None


def diagnose(profiles: list[Profile], options: Options, notices: list[Notice]) -> Report:
    notices = [*notices, *(notice for profile in profiles for notice in profile.notices)]
    measured = [each for each in profiles if each.tool != "compiler"]
    gpu = gpus.identify(measured, options.gpu, notices, options.usual_gpu)
    outputs = [each for each in profiles if each.tool == "compiler"]
    code = of_files(outputs, options.classify, gpu, None if measured else options.kernel, options.stack)
    files = [Input(path=each.source, format=each.format, tool=each.tool, origin=origin_of(each)) for each in profiles]
    if code and not measured:
        return _of_compiled_code(code, files, options, notices)

    progress.reached("Finding steps", 0)
    case, modelled = _case(measured, gpu, options, notices)
    places = meanwhile(lambda: step_times.places(case.execution), len(case.execution.launches))
    scopes = case.scopes
    if code:
        scopes["static"] = code
    progress.reached("Applying rules", 0.7)
    found = passes.find(options.rules, scopes, case.execution.analysed_ns, case.script)
    facts = program.facts(case.execution)
    undecided = hits.undecided(options.rules, scopes, found)
    findings, missing = _findings(found, options, facts), [each.report for each in undecided]
    progress.reached("Summing up", 0.8)
    communication, collective_calls = collectives.measure(case.execution)
    steps = phases.phase_list(case)
    by_counters = floor.of_profile(case, found)
    main = case.execution.main_phase
    floor_us = steps[main].floor_us if steps else by_counters.floor_us
    planned = plan.make(case, found, facts, floor_us, breakdown.names(case, main))
    if case.execution.profile.tool == "ncu":
        summary = verdict.summarise(case, findings, missing, by_counters, planned)
    else:
        summary = step_verdict.summarise(case, steps, findings, planned.base, planned.steps, planned.beyond)
    return Report(
        inputs=files,
        gpu=_gpu_info(case.gpu),
        summary=summary,
        base=planned.base,
        plan=planned.steps,
        beyond=planned.beyond,
        what_if=_what_if(case, options.what_if),
        kernels=kernels.table(
            case, floor.unexplained(case, found, options.rules), kernel_findings.link(case, found), places()
        ),
        findings=findings,
        not_evaluated=missing,
        next_capture=next_capture(case, undecided),
        phases=steps,
        step_times=step_times.phases(case.execution),
        ranges=phases.range_list(case),
        attention=attention_and_moe.attention_list(case),
        moe=attention_and_moe.moe_list(case),
        workloads=modelled,
        collectives=communication,
        collective_calls=collective_calls,
        compiled=compiled.table(code) if code else [],
        strips=timing.strips(case),
        notices=notices + _cautions(case.execution),
    )


def _of_compiled_code(code: StaticScope, files: list[Input], options: Options, notices: list[Notice]) -> Report:
    found = passes.find(options.rules, {"static": code})
    return Report(
        inputs=files,
        gpu=_gpu_info(code.gpu),
        summary=compiled.summary(code, len(found)),
        findings=_findings(found, options, frozenset()),
        not_evaluated=[each.report for each in hits.undecided(options.rules, {"static": code}, found)],
        compiled=compiled.table(code),
        what_if=WhatIf(changes=options.what_if.written, notes=["Nothing was measured to start from."])
        if options.what_if
        else None,
        notices=notices,
    )


def _findings(found: list[Hit], options: Options, facts: frozenset[str]) -> list[Finding]:
    return [explain.finding(hit, facts, reference_run.proof(hit.reference, options.calibration)) for hit in found]


def _gpu_info(gpu: gpus.Gpu) -> GpuInfo:
    return GpuInfo(
        name=gpu.name,
        identified=gpu.identified,
        compute_capability=gpu.cc,
        architecture=gpu.architecture,
        sms=gpu.sms,
        clock_mhz=gpu.clock_mhz,
        dram_gbps=gpu.dram_gbps,
        tflops=dict(gpu.tflops),
        from_profile=list(gpu.measured),
        source=gpu.source,
    )


def _case(
    profiles: list[Profile], gpu: gpus.Gpu, options: Options, notices: list[Notice]
) -> tuple[Case, list[Workload]]:
    gpu, launch_ns = _calibrated(gpu, options.calibration, notices)
    main = inputs.primary(profiles, notices)
    execution, runs = build(main, options.classify, options.range, launch_ns)
    if options.kernel is not None:
        main = inputs.only(main, execution.launches.row, options.kernel)
        execution, runs = build(main, options.classify)
    progress.reached("Working out floors", 0.5)
    least = work.find(execution, gpu, options.given, notices)
    listed, modelled = workloads.model(execution, runs, least, _shapes(execution, options, notices), gpu, notices)
    table = tabulate(execution, runs, modelled, options.stack)
    kernel = KernelScope(table, inputs.counters_for(table, profiles, main, notices), gpu, execution, profiles)
    run = meanwhile(lambda: RunScope(runs, kernel, least), len(execution.launches))
    script = record(execution, least)
    timeline = TimelineScope(execution, runs, gpu, script)
    return Case(execution, gpu, runs, kernel, run(), timeline, least, script), listed


def _what_if(case: Case, changes: Changes | None) -> WhatIf | None:
    if changes is None:
        return None
    from profadvisor.planning import what_if  # only now, since every module adds to the time to start

    return what_if.answer(case, changes)


def _shapes(execution: Execution, options: Options, notices: list[Notice]) -> list[Shape]:
    given, model = options.given, options.given.model
    if model and not options.shapes and not execution.phases.kind[execution.main_phase]:
        text = (
            "No step of a whole model was found, so --model gives no floor. Capture a few whole steps. "
            "For single kernels, add --attention batch=B,seq=S "
            "(in decode: seq=1,kv_seq=S) or --moe tokens=T."
        )
        notices.append(Notice(text=text))
    tp = (setting.tensor_ranks(execution, given) or 1) if model else 1
    return [
        shapes.parse(kind, text, f"--{kind}", model.defaults(kind, tp, given.ep or 1) if model else None)
        for kind, text in options.shapes.items()
    ] or workloads.of_announced_steps(execution, given)


def _calibrated(gpu: gpus.Gpu, run: ReferenceRun | None, notices: list[Notice]) -> tuple[gpus.Gpu, float]:
    """The GPU with what it was measured to attain, and the least that a launch costs its host."""
    if not run:
        return gpu, 0
    machine, timed = run.machine, run.ceilings
    # An H100 and an H200 differ only in their memory.
    own_gbps = gpus.of_device(Device(machine.gpu, machine.cc, machine.sms)).dram_gbps
    other_memory = abs(gpu.dram_gbps - own_gbps) > _SAME_MEMORY * own_gbps
    if gpu.cc in (None, machine.cc) and not abs(gpu.sms - machine.sms) > 0 and not other_memory:
        measured = gpus.calibrated(gpu, calibration.streaming_gbps(timed), timed.fp16_tflops)
        return replace(measured, timed=timed), 1e3 * timed.launch_us
    notices.append(
        Notice(text=f"The calibration is from another GPU ({run.machine.gpu}), so its ceilings are not used.")
    )
    return gpu, 0


def _cautions(execution: Execution) -> list[Notice]:
    table, profile = execution.phases, execution.profile
    cautions = []
    if execution.is_timeline and table.steps[table.steady].sum() <= len(set(table.device)):
        cautions.append(
            Notice(
                text=(
                    "One step: capture more, to see what happens between steps. What lies outside it is left out as "
                    "the capture's edges."
                )
                if any(execution.markers.values())
                else "No repeating step was found, so the whole capture is analysed as one, start-up included."
            )
        )
    if len(profile.graphs):
        cautions.append(
            Notice(
                text="CUDA graphs were traced whole: they count as busy time, but their kernels are hidden. Trace with "
                "--cuda-graph-trace=node.",
                kind="hidden-kernels",
            )
        )
    if not execution.analysed_ns > 0:
        cautions.append(
            Notice(
                text="The profile has no durations, so kernels cannot be weighed by time. Add gpu__time_duration.sum "
                "to --metrics, or print the sections whole with --print-details all."
            )
        )
    return cautions
