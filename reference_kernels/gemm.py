"""FP32 GEMMs in CUDA C++: two pairs, and the ladder from a naive kernel to one that rivals cuBLAS."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from . import nvrtc
from .gemm_library import matmul_fp32
from .pairs import blank, launching, normal
from .work import Form, Work, time_us


class Tiling(NamedTuple):
    """The template arguments of the kernels in gemm_tiles.cu."""

    block_m: int
    block_n: int
    block_k: int
    thread_m: int
    thread_n: int


# For each kernel of gemm_steps.cu: a block's extent along the grid's x and y, in outputs, and its threads.
_STEPS: dict[str, tuple[int, int, nvrtc.Extent]] = {
    "sgemm_naive": (32, 8, (32, 8)),
    "sgemm_coalesced": (32, 8, (32, 8)),
    "matmul_four_flaws": (32, 8, (32, 8)),
    "matmul_three_flaws": (32, 8, (32, 8)),
    "sgemm_shared_tiles": (32, 32, (32, 32)),
    "sgemm_block_tiles_1d": (64, 64, 512),
    "sgemm_block_tiles_2d": (128, 128, 256),
}
_FIRST_GUESS = Tiling(128, 128, 8, 8, 8)
_CANDIDATES = (
    _FIRST_GUESS,
    Tiling(128, 128, 16, 8, 8),
    Tiling(128, 128, 32, 8, 8),
    Tiling(64, 128, 16, 8, 8),
    Tiling(128, 128, 16, 16, 8),
)
_WARP_TILING, _WARP_BLOCKS_PER_SM = Tiling(128, 128, 8, 16, 8), 2


def _steps(a: torch.Tensor, b: torch.Tensor, kernels: dict[str, str]) -> dict[str, Form]:
    n, forms = len(a), {}
    for form, kernel in zip(kernels, nvrtc.load("gemm_steps.cu", *kernels.values()), strict=True):
        across, down, threads = _STEPS[kernel.name]
        forms[form] = launching(kernel, (n // across, n // down), threads, blank(n, n), a, b, n)
    return forms


def _tiled(a: torch.Tensor, b: torch.Tensor, template: str, tiling: Tiling, *more: int) -> Form:
    (kernel,) = nvrtc.load("gemm_tiles.cu", f"{template}<{', '.join(map(str, (*tiling, *more)))}>")
    n, threads = len(a), tiling.block_m * tiling.block_n // (tiling.thread_m * tiling.thread_n)
    return launching(kernel, (n // tiling.block_n, n // tiling.block_m), threads, blank(n, n), a, b, n)


def _product(a: torch.Tensor, b: torch.Tensor, forms: dict[str, Form]) -> Work:
    n = len(a)
    shape = f"gemm m={n},n={n},k={n},dtype=fp32"
    return Work(forms, lambda: a.double() @ b.double(), 1e-5, shape=shape, flops=2 * n**3, bytes=3 * a.nbytes)


def sgemm() -> Iterator[Work]:
    a, b = normal(2048, 2048), normal(2048, 2048, seed=1)
    yield _product(a, b, _steps(a, b, {"slow": "sgemm_coalesced", "fixed": "sgemm_block_tiles_2d"}))


def shared_tiles() -> Iterator[Work]:
    a, b = normal(2048, 2048), normal(2048, 2048, seed=1)
    yield _product(a, b, _steps(a, b, {"slow": "sgemm_shared_tiles", "fixed": "sgemm_block_tiles_2d"}))


def four_flaw_gemm() -> Iterator[Work]:
    a, b = normal(1024, 1024), normal(1024, 1024, seed=1)
    yield _product(a, b, _steps(a, b, {"slow": "matmul_four_flaws", "fixed": "matmul_three_flaws"}))


def gemm_ladder() -> Iterator[Work]:
    a, b = normal(4096, 4096), normal(4096, 4096, seed=1)
    first_steps = ("naive", "coalesced", "shared-tiles", "block-tiles-1d", "block-tiles-2d")
    forms = _steps(a, b, {form: f"sgemm_{form.replace('-', '_')}" for form in first_steps})
    candidates = (_tiled(a, b, "sgemm_vectorised", tiling) for tiling in _CANDIDATES)
    forms["vectorised"] = _tiled(a, b, "sgemm_vectorised", _FIRST_GUESS)
    forms["autotuned"] = min(candidates, key=time_us)
    forms["warp-tiles"] = _tiled(a, b, "sgemm_warp_tiles", _WARP_TILING, _WARP_BLOCKS_PER_SM)
    forms["cublas"] = lambda: matmul_fp32(a, b, tf32=False)
    yield _product(a, b, forms)
