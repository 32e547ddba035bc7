"""Triton cases that DRAM should limit, and what keeps each from it."""

import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import triton

from . import streaming_triton as kernels
from .pairs import blank, integers, normal, sm_count
from .work import Form, Work


def sum_squares() -> Iterator[Work]:
    rows, width = 4096, 16384
    x, slow_out, fixed_out = normal(rows, width), blank(rows), blank(rows)
    programs = max(1, sm_count() // 8)

    def slow() -> torch.Tensor:
        kernels.sum_squares_few_programs[programs,](slow_out, x, rows, width, BLOCK=8192, num_warps=16)
        return slow_out

    def fixed() -> torch.Tensor:
        kernels.sum_squares_program_per_row[rows,](fixed_out, x, width, BLOCK=8192, num_warps=16)
        return fixed_out

    yield Work({"slow": slow, "fixed": fixed}, lambda: x.square().sum(1), 1e-5, bytes=x.nbytes)


def cut_rows(starts: list[int], longest: int) -> list[tuple[int, int, int]]:
    """Ragged rows as pieces of bounded length: the row, the first element and the end of each."""
    return [
        (row, at, min(at + longest, end))
        for row, (start, end) in enumerate(itertools.pairwise(starts))
        for at in range(start, end, longest)
    ]


def ragged_rows() -> Iterator[Work]:
    # One row in 500 is a hundred times as long as the rest, like the hubs of a graph.
    lengths = [1024 * (800 if row % 500 == 20 else 4 + row % 9) for row in range(32 * sm_count())]
    offsets = [0, *itertools.accumulate(lengths)]
    x, scales = normal(offsets[-1]), normal(len(lengths), seed=1)
    starts = torch.tensor(offsets, dtype=torch.int32, device=x.device)
    pieces = torch.tensor(cut_rows(offsets, 4096), dtype=torch.int32, device=x.device)
    slow_out, fixed_out = blank(len(x)), blank(len(x))

    def slow() -> torch.Tensor:
        kernels.scale_whole_rows[len(lengths),](slow_out, x, scales, starts, BLOCK=1024)
        return slow_out

    def fixed() -> torch.Tensor:
        kernels.scale_row_pieces[len(pieces),](fixed_out, x, scales, pieces, BLOCK=1024)
        return fixed_out

    yield Work(
        {"slow": slow, "fixed": fixed}, lambda: x * scales.repeat_interleave(starts.diff()), 0, bytes=2 * x.nbytes
    )


def pointwise_chain() -> Iterator[Work]:
    x, out = normal(1 << 26), blank(1 << 26)

    def slow() -> torch.Tensor:
        return torch.relu(x * 1.5 + 0.25) * 0.5 - 1.0

    def fixed() -> torch.Tensor:
        kernels.fused_pointwise[len(x) // 1024,](out, x, len(x), BLOCK=1024)
        return out

    yield Work({"slow": slow, "fixed": fixed}, slow, 1e-6, bytes=2 * x.nbytes)


def decode_gemv() -> Iterator[Work]:
    tokens, width, depth = 4, 28672, 8192
    x, out = normal(tokens, depth, dtype=torch.float16), blank(tokens, width, dtype=torch.float16)
    narrow = integers(-127, 128, width, depth, seed=1, dtype=torch.int8)
    # With these scales, 16 bits hold exactly the same weights as 8.
    scales = integers(1, 16, width, seed=2).half() / 4096
    wide = narrow * scales[:, None]

    def fixed() -> torch.Tensor:
        kernels.int8_weight_gemv[width // 32,](
            out, x, narrow, scales, tokens, width, depth, BLOCK_N=32, BLOCK_K=256, num_warps=2, num_stages=4
        )
        return out

    yield Work(
        {"slow": lambda: x @ wide.T, "fixed": fixed},
        lambda: torch.cat([x.float() @ part.float().T for part in torch.split(wide, 4096)], 1),
        2e-3,
        slow_shape=f"gemm m={tokens},n={width},k={depth},dtype=fp16",
        flops=2 * tokens * width * depth,
        bytes=narrow.nbytes,
        precision="fp16",
    )


def decode_linear() -> Iterator[Work]:
    """With no shape to go by, a timeline has only the kernel's name to show that the weights are the limit."""
    for work in decode_gemv():
        yield replace(work, slow_shape="")


def column_gather() -> Iterator[Work]:
    """One field of each record: among the other fields, or in an array of its own."""
    count, fields = 1 << 23, 8
    records, scales = normal(count, fields), normal(count, seed=1)
    column = records[:, 0].contiguous()
    places = torch.arange(count, dtype=torch.int32, device=records.device)

    def form(x: torch.Tensor, order: torch.Tensor) -> Form:
        out = blank(count)

        def launch() -> torch.Tensor:
            kernels.gather_and_scale[count // 1024,](out, x, scales, order, count, BLOCK=1024)
            return out

        return launch

    forms = {"slow": form(records, places * fields), "fixed": form(column, places)}
    yield Work(forms, lambda: column * scales, 0, bytes=4 * column.nbytes)


def recompilation() -> Iterator[Work]:
    """The rows grow by one with each call, as a KV cache does. They grow by zeros, so the sums stay the same."""
    rows, width = 16384, 8192
    x = normal(rows, width)
    x[:, width // 2 :] = 0
    lengths = itertools.count(width // 2)

    def form(kernel: Any) -> Form:
        out = blank(rows)

        def launch() -> torch.Tensor:
            kernel[rows,](out, x, min(width, next(lengths)), width, num_warps=8)
            return out

        return launch

    forms = {"slow": form(kernels.sum_constant_length), "fixed": form(kernels.sum_any_length)}
    # A cache of its own, so that an earlier run has compiled nothing, and this one leaves nothing behind.
    with tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope():
        triton.knobs.cache.dir = folder
        yield Work(forms, lambda: x.sum(1), 1e-5, bytes=x.nbytes / 2, on_host=True)
