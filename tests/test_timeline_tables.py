"""The tables that the timeline readers fill, beyond kernels and copies."""

import json
import sqlite3
from contextlib import closing

import pytest
from conftest import span, trace_json, unpacked

import profadvisor
from profadvisor import readers
from profadvisor.readers.profile import OperatorInputs
from profadvisor.readers.pytorch import frames

KERNEL, RUNTIME = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"
THREAD = f"(select max(globalTid) from {RUNTIME})"
PID = f"(select globalPid >> 24 & 16777215 from {KERNEL})"
FIRST_LAUNCH = f"(select min(correlationId) from {KERNEL})"


@pytest.fixture
def export(save):
    """A real export of 10 steps and 200 launches, after a script has changed it."""

    def read(script):
        path = save(unpacked("logged-loss.before.sqlite"))
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)
        return readers.read(str(path))

    return read


@pytest.fixture
def trace(save):
    return lambda kernels, extra=(): readers.read(str(save(trace_json(kernels, extra))))


def nvtx(text, start="10", end="20", payload=None):
    """A range with its text in its own row; with a payload, among the strings, as NCCL has it."""
    columns = 'insert into NVTX_EVENTS (start, "end", eventType, globalTid, '
    if payload is None:
        return f"{columns} text) values ({start}, {end}, 59, {THREAD}, '{text}');"
    return (
        f"insert into StringIds (value) values ('{text}'); {columns} textId, jsonText) values "
        f"({start}, {end}, 59, {THREAD}, (select max(id) from StringIds), '{json.dumps(payload)}');"
    )


def test_emit_nvtx_ranges_become_operators_and_scopes_stay_ranges(export):
    profile = export(
        nvtx("aten::mm, seq = 7, op_id = 12, sizes = [[8, 64], [64, 32]], input_op_ids = [(1,0), (0,-1)]")
        + nvtx("autograd::engine::evaluate_function: MmBackward0, op_id = 13")
        + nvtx("MyFunction, seq = 8, op_id = 14")
        + nvtx("FSDP::pre_forward (blocks.1), op_id = 15")
        + nvtx("cub::DeviceScan")
    )
    operators = profile.operators
    assert list(operators["name"]) == ["aten::mm", "autograd::engine::evaluate_function: MmBackward0", "MyFunction"]
    assert list(operators["sequence"]) == [7, -1, 8]
    assert OperatorInputs.parse(operators["inputs"][0]) == OperatorInputs(dims=[[8, 64], [64, 32]])
    assert set(profile.ranges["name"]) == {"step", "FSDP::pre_forward (blocks.1)", "cub::DeviceScan"}
    assert profile.records_shapes


def test_range_may_name_an_operator(save):
    path = save(trace_json([("a", 10, 5), ("b", 30, 7)], [span("cpu_op", "aten::mm", 20, 6)]))
    assert profadvisor.analyze(path, range="aten::mm").summary.kernel_time_us == 7


def test_a_traces_operators_have_their_arguments(trace):
    shapes = {"Input Dims": [[8, 64], []], "Input type": ["float", "Scalar"], "Concrete Inputs": ["", "2"]}
    triton = {"Input Strides": [[64, 1], []], "kernel_kwargs": "XBLOCK=16", "num_warps": 4, "Sequence number": 3}
    profile = trace(
        [("k", 0, 1)],
        [
            span("cpu_op", "triton_poi_fused_0", 0, 1, **shapes, **triton),
            span("cpu_op", "aten::empty", 2, 1),
            span("gpu_user_annotation", "step", 0, 9),
        ],
    )
    assert list(map(OperatorInputs.parse, profile.operators["inputs"])) == [
        OperatorInputs(
            [[8, 64], []], ["float", "Scalar"], ["", "2"], [[64, 1], []], {"kwargs": "XBLOCK=16", "num_warps": 4}
        ),
        OperatorInputs(),
    ]
    assert list(profile.operators["sequence"]) == [3, -1]
    assert profile.ranges.empty


def test_python_spans_become_frames(trace):
    names = ["train.py(12): step", "nn.Module: Qwen2RMSNorm_31", "<built-in method view of Tensor object at 0x7f3a>"]
    profile = trace([("k", 0, 1)], [span("python_function", name, 9 - at, 1) for at, name in enumerate(names)])
    assert profile.frames[["module", "instance", "file", "line", "function", "library"]].to_numpy().tolist() == [
        ["", -1, "train.py", 12, "step", False],
        ["Qwen2RMSNorm", 31, "", 0, "", False],
        ["", -1, "", 0, "<built-in method view of Tensor object>", True],
    ]
    assert profile.python_calls.tolist() == [15_000, 16_000, 17_000]
    assert not profile.records_shapes


@pytest.mark.parametrize(
    ("file", "package", "library"),
    [
        ("torch/nn/modules/linear.py", "torch", True),
        ("transformers/models/llama/modeling_llama.py", "transformers", False),
        ("/opt/venv/lib/python3.12/site-packages/vllm/worker.py", "vllm", False),
        ("/workspace/sglang/python/sglang/srt/layers.py", "sglang", False),
        ("C:\\Python311\\Lib\\threading.py", "threading", True),
        ("<frozen importlib._bootstrap>", "", True),
        ("/tmp/torchinductor_me/ab/cabc.py", "", True),
        ("/home/me/code/model (copy).py", "", False),
    ],
)
def test_a_frame_knows_whose_code_it_is(file, package, library):
    frame = frames.describe(f"{file}(7): forward")
    assert (frame["file"], frame["package"], frame["library"]) == (file, package, library)


def test_sampled_metrics(export):
    names = ["DRAM Read Bandwidth", "DRAM Write Bandwidth", "SMs Active", "PCIe RX Throughput"]
    described = ", ".join(f"(256, {at}, '{name} [Throughput %]')" for at, name in enumerate(names))
    samples = export(
        "create table TARGET_INFO_GPU_METRICS (typeId, metricId, metricName);"
        "create table GPU_METRICS (timestamp, typeId, metricId, value);"
        f"insert into TARGET_INFO_GPU_METRICS values {described};"
        "insert into GPU_METRICS values (50, 256, 0, 60), (50, 256, 1, 20), (50, 256, 2, 90), (50, 256, 3, 1),"
        "(30, 256, 0, 10), (30, 256, 2, 171);"
    ).samples
    # The earlier sample lacks its writes, and 171% is impossible.
    assert samples.fillna(-1).to_numpy().tolist() == [[30, 0, -1, -1, -1, -1], [50, 0, 80, -1, 90, -1]]


def test_calls_that_only_ask_the_driver_are_left_out(export):
    profile = export(
        "insert into StringIds values (9001, 'cuKernelGetName'), (9002, 'cuLibraryGetKernel');"
        f"update {RUNTIME} set nameId = 9000 + rowid where rowid in (1, 2)"
    )
    names = profile.api_calls["name"].tolist()
    assert (names.count("cuKernelGetName"), names.count("cuLibraryGetKernel")) == (0, 1)


def test_launch_details_of_an_export(export):
    launches = export(
        f"update {KERNEL} set registersPerThread = 168, staticSharedMemory = 1024, dynamicSharedMemory = 65536, "
        "greenContextId = 5, graphNodeId = (3 << 32) + 9 where rowid = 1;"
        "update StringIds set value = 'cudaGraphLaunch' where value like 'cudaLaunchKernel%';"
        "drop table if exists TARGET_INFO_CUDA_CONTEXT_INFO;"
        "create table TARGET_INFO_CUDA_CONTEXT_INFO (processId, contextId, isGreenContext, numMultiprocessors);"
        f"insert into TARGET_INFO_CUDA_CONTEXT_INFO values ({PID}, 5, 1, 16), ({PID} + 1, 5, 1, 64);"
    ).launches
    assert launches[["registers", "shared_bytes", "sms", "graph"]].iloc[0].tolist() == [168, 66560, 16, 3]
    assert not launches[["sms", "graph"]].iloc[1:].to_numpy().any()


def test_a_trace_shows_a_graph_by_the_call_that_launched_it(trace):
    replay = span("cuda_runtime", "cudaGraphLaunch", 0, 1, correlation=9)
    profile = trace([("a", 10, 1, {"correlation": 9}), ("b", 20, 1)], [replay])
    assert profile.launches["graph"].tolist() == [1, 0]


def test_unified_memory(export):
    profile = export(
        "update CUPTI_ACTIVITY_KIND_MEMCPY set copyKind = 11, srcKind = 0 where rowid = 1;"
        'create table CUDA_UM_GPU_PAGE_FAULT_EVENTS (start, "end", globalPid, deviceId, numberOfPageFaults);'
        "insert into CUDA_UM_GPU_PAGE_FAULT_EVENTS values (100, 590, 0, 0, 64);"
    )
    assert profile.copies[profile.copies["managed"]][["kind", "pageable"]].to_numpy().tolist() == [["htod", False]]
    assert profile.page_faults[["start_ns", "duration_ns", "faults"]].to_numpy().tolist() == [[100, 490, 64]]


def test_the_profilers_work_counts_only_on_a_thread_that_launches(export):
    overheads = export(
        "drop table if exists CUPTI_ACTIVITY_KIND_OVERHEAD; drop table if exists PROFILER_OVERHEAD;"
        'create table PROFILER_OVERHEAD (start, "end", globalTid);'
        f"insert into PROFILER_OVERHEAD values (10, 30, {THREAD}), (50, 90, {THREAD} + 1);"
    ).overheads
    assert overheads[["kind", "duration_ns"]].to_numpy().tolist() == [["profiler", 20]]


@pytest.mark.parametrize(
    ("seen", "devices"),
    [
        ("(1, 0, {pid}), (0, 0, {pid} + 1)", [1, 0]),  # each process sees one GPU, as its device 0
        ("(1, 0, {pid}), (1, 0, {pid} + 1)", [0, 0]),  # both see the same one, and keep their name for it
    ],
)
def test_a_device_id_is_its_processs_own(export, seen, devices):
    profile = export(
        "drop table if exists TARGET_INFO_CUDA_DEVICE; create table TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);"
        f"insert into TARGET_INFO_CUDA_DEVICE values {seen.format(pid=PID)};"
        f"update {KERNEL} set globalPid = globalPid + (1 << 24) where rowid > 100;"
        "insert into TARGET_INFO_GPU (vmId, id, name) values (0, 1, 'the second');"
    )
    assert profile.launches["device"].iloc[[0, -1]].tolist() == devices
    assert profile.devices[devices[0]].name == "the second"


def as_nccl(kernel):
    """Renames the first kernel, and gives the times of its launch call."""
    call = f"from {RUNTIME} where correlationId = {FIRST_LAUNCH})"
    script = (
        f"insert into StringIds (value) values ('{kernel}');"
        f"update {KERNEL} set demangledName = (select max(id) from StringIds) where correlationId = {FIRST_LAUNCH};"
    )
    joined = {"NCCL communicator ID": 77, "No. of ranks": 4, "Rank": 3}
    return script + nvtx("ncclCommInitRank", payload=joined), f"(select start {call}", f'(select "end" {call}'


def message(size):
    return {"NCCL communicator ID": 77, "Message size [bytes]": size}


def test_nccl_gives_the_rank_and_one_ranks_share_of_an_all_gather(export):
    script, start, end = as_nccl("ncclDevKernel_AllGather_RING_LL")
    profile = export(script + nvtx("ncclAllGather", f"{start} - 5", f"{end} + 5", message(1000)))
    assert (profile.rank, profile.world_size) == (3, 4)
    assert profile.launches[["collective", "bytes", "group_size"]].dropna().to_numpy().tolist() == [
        ["allgather", 4000, 4]
    ]


def test_a_group_of_sends_inside_pytorchs_range_is_an_all_to_all(export):
    script, start, end = as_nccl("ncclDevKernel_SendRecv")
    script += nvtx("nccl:all_to_all, op_id = 4", f"{start} - 99", f"{end} + 9")
    script += nvtx("ncclGroupStart", f"{start} - 90", f"{start} - 89") + nvtx("ncclGroupEnd", f"{start} - 5", end)
    for before, (name, size) in enumerate([("ncclSend", 100), ("ncclRecv", 50), ("ncclSend", 200)], start=20):
        script += nvtx(name, f"{start} - {2 * before}", f"{start} - {2 * before - 1}", message(size))
    launches = export(script).launches
    assert launches[["collective", "bytes"]].dropna().to_numpy().tolist() == [["alltoall", 300]]


def launch(start, correlation, name="cudaLaunchKernel", length=1):
    return span("cuda_runtime", name, start, length, correlation=correlation)


KERNELS = [("k", start, 5) for start in (10, 110, 210)]


def test_a_launch_without_its_kernel_is_a_dropped_record(trace):
    profile = trace(KERNELS, [launch(150, 8), launch(300, 9)])
    assert profile.lost_calls[["start_ns", "at_end"]].to_numpy().tolist() == [[148_000, False], [298_000, True]]
    assert [notice.kind for notice in profile.notices] == ["dropped-records"]
    assert profile.cut_short == "launches-pending"


@pytest.mark.parametrize(
    "calls",
    [
        [launch(140, 7, "cudaStreamBeginCapture"), launch(150, 8), launch(160, 9, "cudaStreamEndCapture")],
        [launch(103, 8, "cuLaunchKernel")],  # the driver's part of the runtime's call at 102 us
    ],
)
def test_some_launches_have_no_kernel_of_their_own(trace, calls):
    profile = trace(KERNELS, calls)
    assert (len(profile.lost_calls), profile.notices, profile.cut_short) == (0, [], None)


def test_a_range_that_never_closes_shows_that_the_capture_was_cut(export):
    assert export("").cut_short is None
    assert export(nvtx("step", end="null")).cut_short == "range-open"
