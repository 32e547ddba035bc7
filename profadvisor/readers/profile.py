"""What a reader returns: tables with fixed columns and base units, whatever file they came from."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from profadvisor.errors import InputError
from profadvisor.schema.notices import Notice
from profadvisor.support.arrays import Array, coded, frame, narrow

Tool = Literal["ncu", "nsys", "torch", "compiler"]
# How a capture that ended in the middle of the work shows it. A program that stops the profiler without waiting for the
# GPU, or from inside a range, leaves the same signs as one that died.
CutShort = Literal["launches-pending", "range-open"]

NO_ID = -1
UNNUMBERED_GRAPH = 1  # stands for any CUDA graph, where the file gives them no ids
DEVICE_LIMIT = 256
GRID = ["grid_x", "grid_y", "grid_z"]
BLOCK = ["block_x", "block_y", "block_z"]

# What can be charged to a line of source, and its name in a report.
LINE_COSTS = {
    "samples": "stall samples",
    "excess_sectors": "wasted sectors",
    "excess_wavefronts": "replays",
    "local_accesses": "local loads and stores",
    "fp64_instructions": "FP64 instructions",
    "atomics": "atomics",
    "global_loads": "global loads",
    "idle_lanes": "idle lanes",
    "barrier_waits": "barrier stalls",
    "load_waits": "waits for loads",
    "queue_waits": "throttle stalls",
    "dependency_waits": "dependency stalls",
}
INSTRUCTION_COUNTS = (
    "local_accesses",
    "fp64_arithmetic",
    "widenings",
    "warp_mma",
    "async_mma",
    "scalar_loads",
    "vector_loads",
    "shared_accesses",
    "loop_barriers",
    "loop_atomics",
    "loop_fp32",
)
_COMPILED = (
    "registers",
    "block_threads",
    "static_shared_bytes",
    "dynamic_shared_bytes",
    "stack_bytes",
    "spill_bytes",
    "local_bytes",
    "library_locals",
    *INSTRUCTION_COUNTS,
)

# Each column with the value that stands for "the file does not say". A row of a summary stands for `calls` events,
# and its `duration_ns` is their sum.
_SPAN = {"start_ns": np.nan, "duration_ns": np.nan, "calls": 1}
_ON_GPU = {**_SPAN, "device": 0, "stream": 0, "process": 0, "correlation": NO_ID}
_ON_HOST = {"name": "", **_SPAN, "process": 0, "thread": 0}
_API_CALL = {**_ON_HOST, "correlation": NO_ID}
_ROUGH = np.float32(np.nan)  # for a column that single precision holds well enough
SAMPLED = ("dram_pct", "tensor_pct", "sm_active_pct", "issue_pct")

# A `device` is one physical GPU, and a `thread` is unique in the file. `stream` and `correlation` belong to `process`.
COLUMNS: dict[str, dict[str, Any]] = {
    "launches": {
        "name": "",
        **_ON_GPU,
        **dict.fromkeys(GRID + BLOCK, 0),
        "registers": 0,  # for each thread
        "static_shared_bytes": _ROUGH,
        "shared_bytes": _ROUGH,  # static and dynamic together, which is all that PyTorch records
        "sms": 0,  # a green context's share of the GPU
        "graph": 0,  # the CUDA graph that launched it
        "place_in_graph": 0,  # from 1, where operators are borrowed: it counts as issued that many ns into its call
        "collective": "",  # in lower case and one word: allreduce, allgather, alltoall
        "bytes": np.nan,  # of a collective: the larger of this rank's input and output
        "group_size": 0,  # the ranks that take part in a collective
    },
    "copies": {
        "kind": "",  # htod, dtoh, dtod, peer or memset
        **_ON_GPU,
        "bytes": np.nan,
        "pageable": False,
        "managed": False,  # a migration of unified memory
        "graph": 0,
    },
    "graphs": {**_ON_GPU, "graph": 0},  # CUDA graphs traced whole, whose kernels are hidden
    "page_faults": {**_SPAN, "device": 0, "process": 0, "faults": 1},  # the GPU's, in unified memory
    "samples": {"start_ns": np.nan, "device": 0, **dict.fromkeys(SAMPLED, _ROUGH)},  # in order of device and time
    "api_calls": _API_CALL,
    # Launch calls whose kernel the file lacks, or has no times for. Those `at_end` follow the last that has a kernel.
    "lost_calls": {**_API_CALL, "at_end": False},
    "ranges": _ON_HOST,  # NVTX ranges and record_function scopes, on the host
    "operators": {
        **_ON_HOST,
        "inputs": "",  # see OperatorInputs
        "sequence": NO_ID,  # autograd's number, which a backward operator shares with its forward one
    },
    # Spans of Python's stack: the call of an nn.Module, which has `module` and `instance`, or of a function.
    "frames": {
        **_SPAN,
        "process": 0,
        "thread": 0,
        "module": "",
        "instance": NO_ID,
        "file": "",
        "line": 0,  # where the function is defined; PyTorch does not record the line that was running
        "function": "",
        "package": "",
        "library": False,  # PyTorch, the standard library, a built-in or generated code
    },
    "source_lines": {"kernel": "", "file": "", "line": 0, "text": "", **dict.fromkeys(LINE_COSTS, 0.0)},
    "compiled": {"name": "", "target": "", "triton": False, **dict.fromkeys(_COMPILED, np.nan)},
    # "profiler", or "loading" for modules and just-in-time compilation
    "overheads": {"kind": "", **_SPAN, "process": NO_ID},
}

# What a sound file can hold. Any other value is damage, and counts as not given.
LATEST_NS = 4e18  # a clock may count from 1970
LONGEST_NS = 1e16  # about four months
_DIMS_DEPTH = 3  # an operator's arguments, a list of tensors among them, and each tensor's sizes
_POSSIBLE: dict[str, tuple[float, float]] = {
    "start_ns": (-LATEST_NS, LATEST_NS),
    "duration_ns": (0, LONGEST_NS),
    "calls": (1, 1e12),
    "bytes": (0, 1e18),
    "static_shared_bytes": (0, 1e9),
    "shared_bytes": (0, 1e9),
    "registers": (0, 1024),
    "sms": (0, 2**15),
    "group_size": (0, 2**24),
    "faults": (1, 2**40),
    "sequence": (0, 2**62),
    **dict.fromkeys(SAMPLED, (0, 100)),
    "device": (0, 2**32),
    "grid_x": (0, 2**31 - 1),
    **dict.fromkeys(GRID[1:], (0, 65535)),
    **dict.fromkeys(BLOCK, (0, 2048)),
    **dict.fromkeys(("stream", "process", "thread", "correlation"), (-(2**62), 2**62)),
    "graph": (0, 2**62),
}


def table(kind: str, data: Mapping[str, Any] | pd.DataFrame) -> pd.DataFrame:
    """The table `kind` from the columns at hand. Text is stored as categories, since names repeat."""
    size = len(data[str(next(iter(data)))]) if len(data) else 0
    return _filled_in(kind, data, size) if size else _empty(kind).copy(deep=False)


def _filled_in(kind: str, data: Mapping[str, Any] | pd.DataFrame, size: int) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name, default in COLUMNS[kind].items():
        is_given = size > 0 and name in data
        if isinstance(default, str):
            columns[name] = _as_categories(data[name]) if is_given else _no_texts(size)
            continue
        values = np.asarray(data[name] if is_given else np.broadcast_to(default, size))
        if is_given and name in _POSSIBLE:
            least, most = _POSSIBLE[name]
            if not least <= values.min() <= values.max() <= most:
                values = np.where((values >= least) & (values <= most), values, default)
        columns[name] = narrow(values) if type(default) is int else np.asarray(values, dtype=type(default))
    return frame(columns)


def _as_categories(texts: Any) -> "pd.Categorical[str]":
    texts = texts.array if isinstance(texts, pd.Series) else texts
    return texts if isinstance(texts, pd.Categorical) else pd.Categorical(texts)


def _no_texts(size: int) -> "pd.Categorical[str]":
    return _blank(min(size, 1)).repeat(size)


@cache
def _blank(size: int) -> "pd.Categorical[str]":
    return pd.Categorical([""] * size)


@cache
def _empty(kind: str) -> pd.DataFrame:
    return _filled_in(kind, {}, 0)


def capability(major: object, minor: object) -> str | None:
    """A compute capability, if these two make one."""
    return f"{major}.{minor}" if major in range(1, 100) and minor in range(10) else None


@dataclass(frozen=True)
class OperatorInputs:
    """What was recorded of an operator's arguments. The lists have an entry for each argument, as PyTorch wrote it.

    An argument that is no tensor has the dims `[]`, and a list of tensors has a list of dims. Under `emit_nvtx`, only
    `dims` is recorded.
    """

    dims: list[Any] | None = None
    types: list[Any] | None = None
    values: list[Any] | None = None  # of scalars, as text
    strides: list[Any] | None = None
    kernel: dict[str, Any] | None = None  # of a Triton kernel from Inductor: kwargs, num_warps, num_stages

    @classmethod
    def parse(cls, text: str) -> Self:
        """From the column `inputs`. A part that is damaged counts as not recorded."""
        try:
            parts = json.loads(text or "{}")
        except (ValueError, RecursionError):
            return cls()
        wanted = {"dims": list, "types": list, "values": list, "strides": list, "kernel": dict}
        given = {name: parts[name] for name, kind in wanted.items() if isinstance(parts.get(name), kind)}
        if not _are_sizes(given.get("dims", []), _DIMS_DEPTH):
            del given["dims"]
        return cls(**given)


def _are_sizes(dims: object, depth: int) -> bool:
    """Whether these are lists, no deeper than `depth`, of whole numbers that a tensor can have as its sizes."""
    if isinstance(dims, list):
        return depth > 0 and all(_are_sizes(each, depth - 1) for each in dims)
    return type(dims) is int and 0 <= dims < 2**63


@dataclass(frozen=True)
class Device:
    """What a file says of one GPU."""

    name: str | None = None
    cc: str | None = None
    sms: int | None = None
    dram_gbps: float | None = None
    l2_bytes: int | None = None


@dataclass
class Profile:
    """One file. `counters` has a row for each row of `launches`, and a column for each metric that was found."""

    source: str
    format: str
    tool: Tool
    launches: pd.DataFrame
    counters: pd.DataFrame | None = None
    copies: pd.DataFrame = field(default_factory=partial(_empty, "copies"))
    graphs: pd.DataFrame = field(default_factory=partial(_empty, "graphs"))
    api_calls: pd.DataFrame = field(default_factory=partial(_empty, "api_calls"))
    ranges: pd.DataFrame = field(default_factory=partial(_empty, "ranges"))
    operators: pd.DataFrame = field(default_factory=partial(_empty, "operators"))
    frames: pd.DataFrame = field(default_factory=partial(_empty, "frames"))
    samples: pd.DataFrame = field(default_factory=partial(_empty, "samples"))
    page_faults: pd.DataFrame = field(default_factory=partial(_empty, "page_faults"))
    lost_calls: pd.DataFrame = field(default_factory=partial(_empty, "lost_calls"))
    overheads: pd.DataFrame = field(default_factory=partial(_empty, "overheads"))
    source_lines: pd.DataFrame = field(default_factory=partial(_empty, "source_lines"))
    compiled: pd.DataFrame = field(default_factory=partial(_empty, "compiled"))
    devices: dict[int, Device] = field(default_factory=dict)
    spelled: dict[str, str] = field(default_factory=dict)  # each counter as this file names it
    in_order: bool = True  # False for a summary, whose rows are not in the order of launch
    notices: list[Notice] = field(default_factory=list)
    vendor: Literal["nvidia", "amd"] = "nvidia"
    rank: int | None = None
    world_size: int | None = None
    epoch_s: float | None = None  # when `start_ns` is 0, in seconds since 1970
    cut_short: CutShort | None = None
    from_python: bool | None = None  # whether the process was Python, if the file names it
    operators_borrowed: bool = False  # they and the frames are from another run, and cost this one no time

    def __post_init__(self) -> None:
        on_gpu = [each for each in (self.launches, self.copies, self.graphs) if len(each)]
        devices = {int(device) for each in on_gpu for device in each["device"].unique()}
        if len(devices) > DEVICE_LIMIT:
            raise InputError(f"{self.source}: names more than {DEVICE_LIMIT} GPUs, so it is damaged. Export it again.")

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.notices))

    @property
    def records_shapes(self) -> bool:
        """Whether the operators have their arguments' sizes."""
        return any(text.startswith('{"dims"') for text in coded(self.operators, "inputs").categories.tolist())

    @property
    def python_calls(self) -> Array:
        """When each Python call that the profiler recorded began, in order. Each of them cost the host time."""
        if self.operators_borrowed or not len(self.frames):
            return np.empty(0)
        return np.sort(self.frames["start_ns"].dropna().to_numpy())

    @property
    def is_timeline(self) -> bool:
        return len(self.graphs) > 0 or not np.isnan(self.launches["start_ns"].to_numpy()).all()
