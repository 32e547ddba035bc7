"""Nsight Systems' SQLite export, and its own report files through an installed nsys.

Only the tables of GPU activity, API calls, NVTX ranges and devices are read. The machine's environment, command
lines and process list, which an export also holds, never leave the file.
"""

import re
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from profadvisor.readers import records, tools
from profadvisor.readers.ncu.log import TRACE
from profadvisor.readers.nsys import database, nccl, nvtx
from profadvisor.readers.nsys.gpus import Gpus
from profadvisor.readers.nsys.tables import CUPTI, ON_GPU, ON_HOST, SPAN, Export
from profadvisor.readers.profile import BLOCK, GRID, Profile, table
from profadvisor.readers.reconciling import GRAPH_LAUNCH, reconcile
from profadvisor.readers.source import Source
from profadvisor.support.wording import clipped, count

_CAPTURE = f"Capture it with: {TRACE}"
_IN_GRAPH = {"graph": "graphNodeId >> 32"}  # a node's id is its graph's, and then its own number
_COPY_KINDS = {1: "htod", 3: "htod", 2: "dtoh", 4: "dtoh", 10: "peer", 11: "htod", 12: "dtoh"}  # others stay on the GPU
_MIGRATIONS = (11, 12, 13)  # the kinds of copy that unified memory makes
_KINDS = pd.CategoricalDtype(["dtod", "dtoh", "htod", "memset", "peer"])
_PAGEABLE = 0
# Calls that neither launch, wait nor load. They can be half of all, with a cuKernelGetName for each launch.
_QUESTION = re.compile(r"cu(da)?(Kernel|Func|Stream)?(Get|SetAttribute|IsCapturing)")
_LOADING = re.compile("load|jit|compil", re.I)


def read_report(source: Source) -> Profile:
    export = f"Export it where nsys is installed: nsys export --type sqlite {shlex.quote(source.label)}"
    if not (nsys := tools.find("nsys")):
        raise source.fail(f"reading a .nsys-rep needs nsys on the PATH. {export}")
    with source.on_disk(".nsys-rep") as path, tempfile.TemporaryDirectory(prefix="profadvisor-") as folder:
        target = Path(folder, "export.sqlite")
        tools.run(source, [nsys, "export", "--type", "sqlite", "--output", str(target), str(path)], export)
        return _read(source, target, "nsys report")


def read(source: Source) -> Profile:
    with source.on_disk("") as path:
        return _read(source, path, "nsys SQLite export")


def _read(source: Source, path: Path, layout: str) -> Profile:
    try:
        with database.opened(path) as db:
            return _profile(source, Export(source, db), layout)
    except database.DamageError as error:
        raise source.fail(
            f"the database is damaged or cut off ({clipped(str(error), 120)}). Copy or export it again. {_CAPTURE}"
        ) from None
    except MemoryError:
        raise source.too_large() from None


def _profile(source: Source, export: Export, layout: str) -> Profile:
    if "StringIds" not in export.tables:
        if "StringTable" in export.tables and any(name.startswith(CUPTI) for name in export.tables):
            raise source.fail(f"is an nvprof database, which profadvisor does not read. {_CAPTURE}")
        raise source.fail(f"is an SQLite database, but not an export from nsys. {_CAPTURE}")
    gpus = Gpus(export)
    calls = _api_calls(export)
    launches = _launches(source, export, gpus, calls)
    graphs = export.spans(CUPTI + "GRAPH_TRACE", {**ON_GPU, "graph": "graphId"})
    if launches.empty and graphs.empty:
        if calls.empty:
            raise source.fail(f"has no CUDA activity: CUDA was not traced, or the program did not use it. {_CAPTURE}")
        raise source.fail(
            "has CUDA API calls but no kernel: none ran in the captured stretch, or this nsys is older than the "
            f"GPU and its driver. {_CAPTURE}"
        )
    annotations = nvtx.read(export)
    profile = Profile(
        source.label,
        layout,
        "nsys",
        launches,
        copies=table("copies", gpus.renumbered(_copies(export))),
        graphs=table("graphs", gpus.renumbered(graphs)),
        api_calls=calls,
        ranges=annotations.ranges,
        operators=annotations.operators,
        samples=gpus.samples(),
        page_faults=table("page_faults", gpus.renumbered(_page_faults(export))),
        overheads=_overheads(export, calls),
        devices=gpus.devices(),
        notices=source.notices,
        epoch_s=_epoch_s(export),
        cut_short="range-open" if annotations.is_open else None,
    )
    nccl.annotate(profile, export)
    reconcile(profile, source, skipped=export.left_out[CUPTI + "KERNEL"])
    return profile


def _epoch_s(export: Export) -> float | None:
    starts = [row.get("utcEpochNs") for row in export.records("TARGET_INFO_SESSION_START_TIME")]
    return starts[0] / 1e9 if starts and isinstance(starts[0], int) else None


def _launches(source: Source, export: Export, gpus: Gpus, calls: pd.DataFrame) -> pd.DataFrame:
    name = "demangledName" if "demangledName" in export.columns(CUPTI + "KERNEL") else "shortName"
    wanted = {
        **ON_GPU,
        **dict(zip(GRID + BLOCK, ("gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ"), strict=True)),
        "name": name,
        "registers": "registersPerThread",
        "static_shared_bytes": "staticSharedMemory",
        "dynamic_shared_bytes": "dynamicSharedMemory",
    }
    # Each column costs a tenth of a second for a million launches, so these are read only where they can say something.
    if calls.empty or records.is_named(calls, GRAPH_LAUNCH).any():
        wanted |= _IN_GRAPH
    if gpus.green_shares:
        wanted["green_context"] = "greenContextId"
    kernels = gpus.renumbered(export.spans(CUPTI + "KERNEL", wanted))
    if skipped := export.left_out[CUPTI + "KERNEL"]:
        if kernels.empty:
            raise source.fail(f"is damaged: no kernel has a possible start and end. {_CAPTURE}")
        source.warn(f"skipped {count(skipped, 'launch')} without a possible start and end.", "skipped")
    static, dynamic = kernels["static_shared_bytes"].to_numpy(), kernels["dynamic_shared_bytes"].to_numpy()
    shared = np.where((static >= 0) & (dynamic >= 0), np.add(static, dynamic, dtype=np.float32), np.float32(np.nan))
    more = {"name": export.strings(kernels["name"]), "shared_bytes": shared, "sms": gpus.green_sms(kernels)}
    return table("launches", {name: kernels[name] for name in kernels.columns} | more)


def _api_calls(export: Export) -> pd.DataFrame:
    questions = export.ids_of(_QUESTION, start="cu") if "nameId" in export.columns(CUPTI + "RUNTIME") else []
    no_question = f"(nameId in ({','.join(map(str, questions))})) is not true" if questions else ""
    calls = export.spans(CUPTI + "RUNTIME", {**ON_HOST, "correlation": "correlationId", "name": "nameId"}, no_question)
    columns = {name: calls[name].to_numpy() for name in calls.columns}
    return table("api_calls", columns | {"name": export.strings(columns["name"])})


def _copies(export: Export) -> pd.DataFrame:
    sized = {**ON_GPU, **_IN_GRAPH, "bytes": "bytes"}
    copies = export.spans(CUPTI + "MEMCPY", {**sized, "kind": "copyKind", "from": "srcKind", "to": "dstKind"})
    codes, used = pd.factorize(copies["kind"].to_numpy())
    kind = pd.Categorical([_COPY_KINDS.get(each, "dtod") for each in used.tolist()], dtype=_KINDS).take(codes)
    managed = copies["kind"].isin(_MIGRATIONS)
    pageable = ((kind == "htod") & (copies["from"] == _PAGEABLE)) | ((kind == "dtoh") & (copies["to"] == _PAGEABLE))
    fills = export.spans(CUPTI + "MEMSET", sized).assign(pageable=False, managed=False)
    fills["kind"] = pd.Categorical(["memset"], dtype=_KINDS).repeat(len(fills))
    return records.stacked([copies.assign(kind=kind, pageable=pageable & ~managed, managed=managed), fills])


def _page_faults(export: Export) -> pd.DataFrame:
    wanted = {**SPAN, "device": "deviceId", "process": ON_GPU["process"], "faults": "numberOfPageFaults"}
    return export.spans("CUDA_UM_GPU_PAGE_FAULT_EVENTS", wanted)


def _overheads(export: Export, calls: pd.DataFrame) -> pd.DataFrame:
    """What CUPTI reports of itself, and what nsys does."""
    cupti = export.spans(CUPTI + "OVERHEAD", {**ON_HOST, "name": "nameId"})
    names = export.strings(cupti["name"]).astype(str)
    kinds = ["loading" if _LOADING.search(name) else "profiler" for name in names]
    # A full command buffer is the host waiting for a busy GPU, and no cost of tracing.
    cupti = cupti.assign(kind=kinds)[np.array(["command buffer" not in name.lower() for name in names], dtype=bool)]
    own = export.spans("PROFILER_OVERHEAD", ON_HOST).assign(kind="profiler")
    # nsys also works on threads of its own, where it keeps no launch waiting.
    own = own[own["thread"].isin(calls["thread"].unique())]
    return table("overheads", records.stacked([cupti, own]))
