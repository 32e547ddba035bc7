"""The case of a persistent GEMM on uneven tiles, with static against dynamic scheduling."""

from collections.abc import Iterator
from itertools import accumulate

import torch

from .moe_ops import Tiles
from .pairs import normal, sm_count
from .scheduling_triton import expert_gradient_gemm
from .work import Work

_TILES = Tiles(tokens=64, outputs=128, depth=256, warps=8, stages=4)


def expert_gradients(
    dy: torch.Tensor, x: torch.Tensor, bounds: torch.Tensor, blocks: int, dynamic: bool, tiles: Tiles = _TILES
) -> torch.Tensor:
    """The rows of `dy` and `x` are sorted by expert, and `bounds` has each one's first row, and then the end."""
    experts, n, k = len(bounds) - 1, dy.shape[1], x.shape[1]
    out = x.new_empty(experts, n, k)
    expert_gradient_gemm[(blocks,)](
        *(dy.contiguous(), x.contiguous(), out, bounds, bounds.new_zeros(1) if dynamic else None, experts, n, k),
        *(tiles.outputs, tiles.depth, tiles.tokens),
        num_warps=tiles.warps,
        num_stages=tiles.stages,
        launch_cooperative_grid=True,
    )
    return out


def expert_gradients_twin(dy: torch.Tensor, x: torch.Tensor, counts: list[int]) -> torch.Tensor:
    return torch.stack([a.float().T @ b.float() for a, b in zip(dy.split(counts), x.split(counts), strict=True)])


def uneven_tiles() -> Iterator[Work]:
    """The r-th of 32 experts has 1/r as many tokens as the first. Both forms start with the longest tiles."""
    counts, width = [32_768 // rank for rank in range(1, 33)], 1024
    dy, x = (normal(sum(counts), width, seed=seed, dtype=torch.bfloat16) for seed in (0, 1))
    bounds, blocks = torch.tensor([0, *accumulate(counts)], dtype=torch.int32, device=x.device), sm_count()
    yield Work(
        {
            "slow": lambda: expert_gradients(dy, x, bounds, blocks, dynamic=False),
            "fixed": lambda: expert_gradients(dy, x, bounds, blocks, dynamic=True),
        },
        expected=lambda: expert_gradients_twin(dy, x, counts),
        tolerance=4e-3,
        flops=2 * dy.numel() * width,
        bytes=2 * x.nbytes + 2 * len(counts) * width**2,
        precision="fp16",
    )
