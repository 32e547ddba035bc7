"""The ranges with which serving engines announce a step, and the tokens that their names count."""

import re
from dataclasses import fields

import numpy as np
import pandas as pd

from profadvisor.execution.events import inside
from profadvisor.execution.table import Tokens
from profadvisor.readers.records import is_named
from profadvisor.support.table import Ints

_N = r"\d{1,18}"
# Each form, with an example. A form that stands for one kind of step gives the other kind's count as 0.
FORMS: tuple[tuple[str, str, dict[str, float]], ...] = (
    (
        rf"execute_\d+_context_(?P<prompts>{_N})\(sq(?P<prompt_tokens>{_N})sk\d+sqsq\d+sqsk(?P<prompt_pairs>{_N})\)"
        rf"_generation_(?P<sequences>{_N})\(sq(?P<decode_tokens>{_N})sk(?P<cached_tokens>{_N})",
        "execute_16_context_0(sq0sk0sqsq0sqsk0)_generation_16(sq16sk8209sqsq16sqsk8209)",
        {},
    ),
    (
        rf"execute_context_(?P<prompts>{_N})\((?P<prompt_tokens>{_N})(?:_(?P<prompt_pairs>{_N}))?\)"
        rf"_generation_(?P<sequences>{_N})\((?P<decode_tokens>{_N})",
        "execute_context_2(6144)_generation_3(3)",
        {},
    ),
    (
        rf"step\[(?:DECODE|TARGET_VERIFY) bs=(?P<sequences>{_N})"
        rf"(?:.*\bg_sq=(?P<decode_tokens>{_N}).*\bg_sk=(?P<cached_tokens>{_N}))?",
        "step[DECODE bs=64 g_sq=128 g_sqsq=256 g_sqsk=262144 g_sk=131072]",
        {"prompts": 0, "prompt_tokens": 0},
    ),
    (
        rf"step\[EXTEND bs=(?P<prompts>{_N})(?: toks=(?P<prompt_tokens>{_N}))?(?:.*\bc_sqsk=(?P<prompt_pairs>{_N}))?",
        "step[EXTEND bs=2 toks=14721]",
        {"sequences": 0, "decode_tokens": 0},
    ),
    (
        rf"step\[MIXED bs=\d+ c=(?P<prompts>{_N}) g=(?P<sequences>{_N})"
        rf"(?: c_sq=(?P<prompt_tokens>{_N}).* c_sqsk=(?P<prompt_pairs>{_N})"
        rf" g_sq=(?P<decode_tokens>{_N}) g_sk=(?P<cached_tokens>{_N}))?",
        "step[MIXED bs=2 c=1 g=1 c_sq=5 c_sk=8 c_sqsq=25 c_sqsk=40 g_sq=1 g_sk=12 g_sqsq=1 g_sqsk=12]",
        {},
    ),
    (
        rf"\[Executor\] _forward_step ?\d*: (?P<prompts>{_N}) ctx reqs, (?:(?P<prompt_tokens>{_N}) ctx tokens, )?"
        rf"(?P<sequences>{_N}) gen reqs",
        "[Executor] _forward_step 65: 1 ctx reqs, 512 ctx tokens, 3 gen reqs",
        {},
    ),
)
# vLLM, SGLang and TensorRT-LLM, then PyTorch's own profiler. The first that a file has marks its steps.
STEP_RANGES = (r"execute_(\d+_)?(context|new)_\d", r"step\[[A-Z]", r"\[Executor\] _forward_step", r"ProfilerStep#\d")
_COLUMNS = [each.name for each in fields(Tokens)]


def counts_in(name: str) -> dict[str, float]:
    """The columns of Tokens that a range's name gives."""
    for pattern, _, implied in FORMS:
        if found := re.match(pattern, name):
            return implied | {key: float(value) for key, value in found.groupdict().items() if value}
    return {}


def announced(events: pd.DataFrame, rows: Ints, ranges: pd.DataFrame) -> Tokens:
    """For each of the events at `rows`, what the engine's ranges around its launch say."""
    found = np.full((len(rows), len(_COLUMNS)), np.nan)
    for pattern in STEP_RANGES if "issued_ns" in events else ():
        if not (chosen := is_named(ranges, pattern)).any():
            continue
        spans = ranges[chosen]
        around = inside(events.iloc[rows], spans)
        names = spans["name"].iloc[around[around >= 0]]
        counts = {name: counts_in(name) for name in names.unique()}
        said = np.array([[counts[name].get(key, np.nan) for key in _COLUMNS] for name in names]).reshape(
            -1, len(_COLUMNS)
        )
        found[around >= 0] = np.where(np.isnan(found[around >= 0]), said, found[around >= 0])
    return Tokens(*found.T)
