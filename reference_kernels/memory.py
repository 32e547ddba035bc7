"""Cases for the rules on global, shared and local memory, and on atomics."""

from collections.abc import Iterator

import torch

from . import nvrtc
from .pairs import blank, launching, normal, sm_count
from .work import Form, Work

_SIDE = 8192  # 256 MB of floats, well beyond any L2


def _over_tiles(x: torch.Tensor, slow: str, fixed: str) -> dict[str, Form]:
    kernels = zip(("slow", "fixed"), nvrtc.load("memory.cu", slow, fixed), strict=True)
    grid = (_SIDE // 32, _SIDE // 32)
    return {form: launching(kernel, grid, (32, 8), blank(_SIDE, _SIDE), x, _SIDE) for form, kernel in kernels}


def scale_matrix() -> Iterator[Work]:
    x = normal(_SIDE, _SIDE)
    yield Work(_over_tiles(x, "scale_by_columns", "scale_by_rows"), lambda: 2 * x, 0, bytes=2 * x.nbytes)


def transpose() -> Iterator[Work]:
    x = normal(_SIDE, _SIDE)
    yield Work(_over_tiles(x, "transpose_unpadded", "transpose_padded"), lambda: x.T, 0, bytes=2 * x.nbytes)


def mix_state() -> Iterator[Work]:
    blocks, rounds, words = 32 * sm_count(), 48, 48
    x = normal(blocks * 256)
    slow, fixed = nvrtc.load("memory.cu", "mix_state_capped", "mix_state_uncapped")

    def expected() -> torch.Tensor:
        # The mixing is linear, so mixing the identity gives the weight of each starting word in the total.
        state = torch.eye(words, dtype=torch.float64)
        for i in list(range(words)) * rounds:
            state[i] = state[i] * 0.5 + state[(i + 7) % words]
        weights = state.sum(0)
        return x.double() * float(weights.sum()) + float((weights * torch.arange(words)).sum())

    forms = {
        "slow": launching(slow, blocks, 256, blank(len(x)), x, rounds),
        "fixed": launching(fixed, blocks, 256, blank(len(x)), x, rounds),
    }
    yield Work(forms, expected, 1e-5, flops=2 * words * rounds * len(x))


def _summing(kernel: nvrtc.Kernel, blocks: int, *inputs: nvrtc.Argument) -> Form:
    """The form in which blocks of 256 threads add to one total."""
    total = blank(1)

    def form() -> torch.Tensor:
        nvrtc.clear(total)
        kernel.launch(blocks, 256, total, *inputs)
        return total

    return form


def total_loss() -> Iterator[Work]:
    losses = normal(1 << 20).abs()
    slow, fixed = nvrtc.load("memory.cu", "total_by_threads", "total_by_blocks")
    blocks = len(losses) // 256
    forms = {"slow": _summing(slow, blocks, losses), "fixed": _summing(fixed, blocks, losses)}
    # A million additions to one float each round to its last place.
    yield Work(forms, lambda: losses.double().sum(0, keepdim=True), 1e-3)


def gradient_norm() -> Iterator[Work]:
    count = _SIDE * _SIDE
    gradient = normal(count)
    slow, fixed = nvrtc.load("memory.cu", "norm_by_small_blocks", "norm_by_resident_blocks")
    forms = {
        "slow": _summing(slow, count // 256, gradient, count),
        "fixed": _summing(fixed, fixed.blocks_per_sm(256) * sm_count(), gradient, count),
    }
    yield Work(forms, lambda: gradient.double().square().sum(0, keepdim=True), 1e-3, bytes=gradient.nbytes)
