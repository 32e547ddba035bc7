"""Triton kernels that pass over their data once."""

import triton
import triton.language as tl

from .decode_triton import widen


@triton.jit
def _row_sum_squares(
    out_ptr: tl.tensor, x_ptr: tl.tensor, row: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * WIDTH + columns, columns < WIDTH, 0.0)
        sums += x * x
    tl.store(out_ptr + row, tl.sum(sums))


@triton.jit
def sum_squares_few_programs(
    out_ptr: tl.tensor, x_ptr: tl.tensor, rows: int, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """However few the programs are, they share the rows among them."""
    row = tl.program_id(0)
    while row < rows:
        _row_sum_squares(out_ptr, x_ptr, row, WIDTH, BLOCK)
        row += tl.num_programs(0)


@triton.jit
def sum_squares_program_per_row(out_ptr: tl.tensor, x_ptr: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    _row_sum_squares(out_ptr, x_ptr, tl.program_id(0), WIDTH, BLOCK)


@triton.jit
def _scale_span(
    out_ptr: tl.tensor, x_ptr: tl.tensor, scale: tl.tensor, start: tl.tensor, end: tl.tensor, BLOCK: tl.constexpr
) -> None:
    while start < end:
        at = start + tl.arange(0, BLOCK)
        tl.store(out_ptr + at, scale * tl.load(x_ptr + at, at < end), at < end)
        start += BLOCK


@triton.jit
def scale_whole_rows(
    out_ptr: tl.tensor, x_ptr: tl.tensor, scales_ptr: tl.tensor, starts_ptr: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """A program scales one ragged row, so the longest row sets the time. `starts` ends with the total length."""
    row = tl.program_id(0)
    start, end = tl.load(starts_ptr + row), tl.load(starts_ptr + row + 1)
    _scale_span(out_ptr, x_ptr, tl.load(scales_ptr + row), start, end, BLOCK)


@triton.jit
def scale_row_pieces(
    out_ptr: tl.tensor, x_ptr: tl.tensor, scales_ptr: tl.tensor, pieces_ptr: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """A program scales one piece of a row, given as the row, its first element and its end."""
    piece = pieces_ptr + 3 * tl.program_id(0)
    row, start, end = tl.load(piece), tl.load(piece + 1), tl.load(piece + 2)
    _scale_span(out_ptr, x_ptr, tl.load(scales_ptr + row), start, end, BLOCK)


@triton.jit
def fused_pointwise(out_ptr: tl.tensor, x_ptr: tl.tensor, count: int, BLOCK: tl.constexpr) -> None:
    """Five PyTorch operations, with one read and one write where they make five of each."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < count)
    tl.store(out_ptr + at, tl.maximum(x * 1.5 + 0.25, 0.0) * 0.5 - 1.0, at < count)


@triton.jit
def int8_weight_gemv(
    out_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    tokens: int,
    width: int,
    DEPTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """`x @ (weights * scales[:, None]).T` for up to 16 FP16 tokens. The weights are widened after they leave DRAM."""
    token, column = tl.arange(0, 16)[None, :], tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[:, None]
    # The product is built transposed: a tensor-core tile may have few columns, but not few rows.
    sums = tl.zeros([BLOCK_N, 16], tl.float32)
    for start in range(0, DEPTH, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        weights = tl.load(weights_ptr + column * DEPTH + k[None, :], (column < width) & (k[None, :] < DEPTH), 0)
        x = tl.load(x_ptr + token * DEPTH + k[:, None], (token < tokens) & (k[:, None] < DEPTH), 0.0)
        sums = tl.dot(widen(weights), x, sums)
    scales = tl.load(scales_ptr + column, column < width)
    tl.store(out_ptr + token * width + column, sums * scales, (token < tokens) & (column < width))


@triton.jit
def gather_and_scale(
    out_ptr: tl.tensor, x_ptr: tl.tensor, scales_ptr: tl.tensor, order_ptr: tl.tensor, count: int, BLOCK: tl.constexpr
) -> None:
    """Reads `x` in the given order. Whether that coalesces depends on the order alone."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    source = tl.load(order_ptr + at, at < count, 0)
    scales = tl.load(scales_ptr + at, at < count)
    x = tl.load(x_ptr + source, at < count)
    tl.store(out_ptr + at, x * scales, at < count)


@triton.jit
def _sum_prefix(out_ptr: tl.tensor, x_ptr: tl.tensor, length: int, WIDTH: tl.constexpr) -> None:
    columns = tl.arange(0, WIDTH)
    tl.store(
        out_ptr + tl.program_id(0), tl.sum(tl.load(x_ptr + tl.program_id(0) * WIDTH + columns, columns < length, 0.0))
    )


@triton.jit
def sum_constant_length(out_ptr: tl.tensor, x_ptr: tl.tensor, LENGTH: tl.constexpr, WIDTH: tl.constexpr) -> None:
    """Every new length is a new kernel."""
    _sum_prefix(out_ptr, x_ptr, LENGTH, WIDTH)


@triton.jit(do_not_specialize=["length"])
def sum_any_length(out_ptr: tl.tensor, x_ptr: tl.tensor, length: int, WIDTH: tl.constexpr) -> None:
    _sum_prefix(out_ptr, x_ptr, length, WIDTH)
