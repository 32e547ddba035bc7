"""What kind of program was profiled, so that advice names its switches and never asks for what is already so."""

import numpy as np

from profadvisor.execution.table import Execution
from profadvisor.naming.families import Kind
from profadvisor.readers.records import is_kind, is_named
from profadvisor.support.arrays import coded

# Each fact that a step in a rule can ask for with `program`. A fact that is absent was not seen, and may yet be true.
FACTS = {
    "vllm": "it is vLLM",
    "sglang": "it is SGLang",
    "tensorrt-llm": "it is TensorRT-LLM",
    "llama.cpp": "it is llama.cpp",
    "engine": "it is one of those four",
    "pytorch": "it is a PyTorch or other Python program, outside an engine",
    "plain-cuda": "it shows neither an engine nor Python",
    "transformers": "its Python stacks pass through Transformers, outside an engine",
    "ddp": "it trains under DistributedDataParallel",
    "fsdp": "it trains under FSDP",
    "dataloader": "it shows a DataLoader",
    "loader-workers": "its DataLoader has worker processes",
    "no-dataloader": "a PyTorch trace, which would show a DataLoader, shows none",
    "stacks": "the profile has Python stacks",
    "training": "its steps train",
    "decode": "its main phase is decode",
    "prefill": "its main phase is a prefill or a forward pass",
    "compiled": "torch.compile wrote a good part of its kernels",
    "graphed": "CUDA graphs launch some of its kernels",
    "quantised": "it multiplies in 8 bits or fewer, or has weights stored so",
    "pinned": "it copies between host and GPU, and never through pageable memory",
    "newest-attention": "its attention is FlashAttention-3 or -4, FlashMLA, or TensorRT-LLM's",
    "cudnn-attention": "its attention is cuDNN's",
    "fp8-attention": "its attention reads FP8",
    "graph-planned": "an earlier line of the plan puts the step in a CUDA graph",
    "compile-planned": "an earlier line of the plan fuses the elementwise chains",
}
# The fact that holds for a plan's later lines once a rule's fix is in it.
_PLANNED = {"launch-overhead": "graph-planned", "unfused-elementwise": "compile-planned"}
# Engines compile a few small functions even in eager mode: 1 launch in 700 in a vLLM prefill. In a compiled model,
# torch.compile's kernels are 30 to 60% of the launches.
_LEAST_COMPILED_SHARE = 0.05
# Each engine with its Python package, the ranges that mark its steps, and the library of its own kernels. SGLang comes
# before vLLM, whose kernels and marks it borrows.
_ENGINES = (
    ("tensorrt-llm", "tensorrt_llm", r"\[Executor\] ", None),
    ("sglang", "sglang", r"step\[[A-Z]", "SGLang"),
    ("vllm", "vllm", r"execute_(\d+_)?(context|new)_\d|gpu_model_runner: ", "vLLM"),
    ("llama.cpp", None, "(?!)", "llama.cpp"),
)
_NEWEST_ATTENTION = ("FlashAttention-3", "FlashAttention-4", "FlashMLA", "TensorRT-LLM")
_OF_QUANTISED_WEIGHTS = ("Marlin", "Machete")
_DATALOADER = r"enumerate\(DataLoader\)#"  # the name of the iterator's class follows
_LAUNCHED_FROM_PYTHON = ("PyTorch", "torch.compile", "Triton", "Liger", "vLLM", "SGLang", "FlashInfer")


def runs_python(execution: Execution) -> bool:
    """Whether the profile is PyTorch's, is of a Python process, or has kernels that Python launches."""
    own_kernels = any(kind.library in _LAUNCHED_FROM_PYTHON for kind in execution.kinds)
    return execution.profile.tool == "torch" or bool(execution.profile.from_python) or own_kernels


def facts(execution: Execution) -> frozenset[str]:
    profile, kinds = execution.profile, execution.kinds
    packages, libraries = set(coded(profile.frames, "package").categories.tolist()), {kind.library for kind in kinds}
    kind, engine = execution.phases.kind[execution.main_phase], _engine(execution, packages, libraries)
    link_is_pageable = profile.copies["pageable"].to_numpy()[is_kind(profile.copies, "htod", "dtoh")]
    # A range may hold only some of the file's kernels.
    launched = [kinds[name] for name in np.flatnonzero(np.bincount(execution.launches.name))]
    attention = [each for each in launched if each.family == "attention" and each.attention_phase != "cache-write"]

    def has_range(pattern: str) -> bool:
        return bool(is_named(profile.ranges, pattern).any())

    holds = {
        "engine": engine is not None,
        "pytorch": runs_python(execution) and not engine,
        "plain-cuda": not runs_python(execution) and not engine,
        "transformers": "transformers" in packages and not engine,
        "ddp": has_range("DistributedDataParallel"),
        "fsdp": has_range("FSDP::|FullyShardedDataParallel"),
        "dataloader": has_range(_DATALOADER),
        "loader-workers": has_range(_DATALOADER + "_MultiProcessing"),
        "no-dataloader": len(profile.operators) > 0 and profile.tool == "torch" and not has_range(_DATALOADER),
        "stacks": len(profile.frames) > 0,
        "training": kind == "training",
        "decode": kind == "decode",
        "prefill": kind in ("prefill", "forward"),
        "compiled": _is_compiled(execution),
        "graphed": bool(execution.launches.from_graph.any()) or len(profile.graphs) > 0,
        "quantised": any(map(_is_quantised_gemm, launched)),
        "pinned": execution.is_timeline and len(link_is_pageable) > 0 and not link_is_pageable.any(),
        "newest-attention": any(each.library in _NEWEST_ATTENTION for each in attention),
        "cudnn-attention": any(each.library == "cuDNN" for each in attention),
        # The names of vLLM's own attention kernels mention FP8 whatever the cache holds.
        "fp8-attention": any("fp8" in each.traits and each.library != "vLLM" for each in attention),
    }
    return frozenset([*(fact for fact, true in holds.items() if true), *([engine] if engine else [])])


def planned(rules: frozenset[str]) -> frozenset[str]:
    """The facts that hold once the fixes of these rules are made."""
    return frozenset(_PLANNED[rule] for rule in rules if rule in _PLANNED)


def _is_compiled(execution: Execution) -> bool:
    calls = execution.launches.calls
    compiled = execution.by_kind(lambda kind: kind.library == "torch.compile")
    return bool(calls[compiled].sum() > _LEAST_COMPILED_SHARE * calls.sum())


def _is_quantised_gemm(kind: Kind) -> bool:
    """Only a GEMM counts: a model in 16 bits also has kernels that narrow its KV cache."""
    narrow = bool(kind.traits & {"fp8", "fp4", "packed"}) or kind.library in _OF_QUANTISED_WEIGHTS
    return narrow and kind.family in ("gemm", "moe-experts")


def _engine(execution: Execution, packages: set[str], libraries: set[str | None]) -> str | None:
    """Stacks are the best evidence, then marks. Kernels alone count only in a whole model, and not in a benchmark."""
    whole_model = (execution.phases.layers > 1).any() or not execution.profile.in_order
    by_stacks = [name for name, package, _, _ in _ENGINES if package in packages]
    by_marks = [name for name, _, mark, _ in _ENGINES if is_named(execution.profile.ranges, mark).any()]
    by_kernels = [name for name, _, _, library in _ENGINES if library and library in libraries and whole_model]
    return next(iter(by_stacks or by_marks or by_kernels), None)
