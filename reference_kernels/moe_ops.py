"""The parts of an MoE layer: the kernels' launchers, and their PyTorch twins. None waits for the GPU but the twins."""

from typing import NamedTuple

import torch
import triton

from . import gluon_forms
from .moe_experts_triton import moe_expert_gemm, quantize_rows
from .moe_routing_triton import moe_regroup, moe_scan_counts, moe_topk_gate

_SLOTS_A_BLOCK = 128  # ranking compares all pairs of a block's slots
_SCAN_WIDTH = 512


class Routing(NamedTuple):
    ids: torch.Tensor  # [tokens, top_k]
    weights: torch.Tensor  # [tokens, top_k]: the softmax at those experts
    order: torch.Tensor  # the slots (token x top_k + choice), sorted by expert
    ends: torch.Tensor  # where each expert's slots end in `order`


class Tiles(NamedTuple):
    tokens: int
    outputs: int
    depth: int
    warps: int
    stages: int


FEW_TOKENS = Tiles(16, 64, 128, 4, 4)
MANY_TOKENS = Tiles(128, 128, 64, 8, 3)


def route(logits: torch.Tensor, top_k: int) -> Routing:
    """Of equal logits, the lower expert wins."""
    tokens, experts = logits.shape
    if not (tokens and 0 < top_k <= min(experts, _SLOTS_A_BLOCK)):
        raise ValueError(f"cannot route {tokens} tokens to {top_k} of {experts} experts")
    width, height = triton.next_power_of_2(experts), _SLOTS_A_BLOCK // triton.next_power_of_2(top_k)
    blocks, slots = triton.cdiv(tokens, height), tokens * top_k
    ids, order, counts, totals, ends = (
        logits.new_empty(size, dtype=torch.int32) for size in (slots, slots, experts * blocks, experts, experts)
    )
    weights = logits.new_empty(tokens, top_k, dtype=torch.float32)
    moe_topk_gate[(blocks,)](logits.contiguous(), ids, weights, counts, tokens, experts, top_k, width, height)
    moe_scan_counts[(experts,)](counts, totals, blocks, _SCAN_WIDTH)
    moe_regroup[(blocks,)](ids, counts, totals, order, ends, slots, experts, height * top_k, width, _SLOTS_A_BLOCK)
    return Routing(ids.view(tokens, top_k), weights, order, ends)


def order_twin(logits: torch.Tensor, top_k: int) -> torch.Tensor:
    return torch.argsort(torch.topk(torch.softmax(logits, -1), top_k).indices.flatten(), stable=True)


def grouped_gemm(
    x: torch.Tensor,
    weights: torch.Tensor,
    ends: torch.Tensor,
    *,
    scales: torch.Tensor | None = None,
    order: torch.Tensor | None = None,
    tiles: Tiles | None = None,
    by_expert: bool = False,
    gated: bool = False,
) -> torch.Tensor:
    """Rows of `x`, sorted by expert, times the transposes of `weights`, which is [experts, outputs, inputs].

    INT8 weights have `scales`, one for each output. With the `order` of a routing, `x` holds the tokens unsorted, and
    the result has a row for each slot. `by_expert` gives a block all of an expert's tokens, not one tile of them.
    `gated` takes an expert's outputs as a gate and an up half, and gives their SwiGLU.
    """
    experts, n, k = weights.shape
    n = n // 2 if gated else n
    if x.shape[1] != k or len(ends) != experts or not (x.is_contiguous() and weights.is_contiguous()):
        raise ValueError(f"the tokens need {k} columns and {experts} ends; they and the weights must be contiguous")
    rows = len(x if order is None else order)
    out = x.new_empty(rows, n)
    if tiles is None:
        tiles = MANY_TOKENS if has_many_tokens(rows, experts) else FEW_TOKENS
        plain = scales is None and order is None and not by_expert and not gated
        fits = tiles == MANY_TOKENS and plain and suits_hopper(x)
        if fits and gluon_forms.launched("grouped GEMM", lambda: launch_on_hopper(x, weights, out, ends)):
            return out
    # The counts stay on the GPU, so the grid allows for a partial tile in every expert.
    blocks = experts if by_expert else min(rows, rows // tiles.tokens + experts)
    moe_expert_gemm[triton.cdiv(n, tiles.outputs), blocks](
        *(x, weights, scales, order, out, ends, experts, n, k, rows // len(x), triton.next_power_of_2(experts)),
        *(tiles.tokens, tiles.outputs, tiles.depth, by_expert, gated),
        num_warps=tiles.warps,
        num_stages=tiles.stages,
    )
    return out


def has_many_tokens(rows: int, experts: int) -> bool:
    return rows > 2 * FEW_TOKENS.tokens * experts


def suits_hopper(x: torch.Tensor) -> bool:
    """TMA needs rows that start on 16 bytes."""
    return x.itemsize == 2 and x.shape[1] % 8 == 0 and x.is_cuda and torch.cuda.get_device_capability(x.device)[0] == 9


def grouped_gemm_twin(x: torch.Tensor, weights: torch.Tensor, counts: list[int]) -> torch.Tensor:
    return torch.cat(
        [rows.float() @ weight.float().T for rows, weight in zip(torch.split(x, counts), weights, strict=True)]
    )


def to_fp8(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows in FP8, and a column of their scales."""
    rows, k = x.shape
    out, scales = x.new_empty(rows, k, dtype=torch.float8_e4m3fn), x.new_empty(rows, 1, dtype=torch.float32)
    quantize_rows[(rows,)](x.contiguous(), out, scales, k, triton.next_power_of_2(k))
    return out, scales


def to_fp8_twin(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = x.abs().amax(1, keepdim=True).float() / 448
    return (x / scales).to(torch.float8_e4m3fn), scales


def launch_on_hopper(
    x: torch.Tensor, weights: torch.Tensor, out: torch.Tensor, ends: torch.Tensor, order: torch.Tensor | None = None
) -> None:
    """`x` is sorted by expert. With the `order` of a routing, `out` has a row for each slot."""
    # Gluon is experimental and has no interpreter, so other GPUs never import it.
    from triton.experimental.gluon.language import NVMMASharedLayout
    from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

    from .moe_hopper_triton import BK, BM, BN, moe_expert_gemm_hopper

    layout = NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16)
    blocks = torch.cuda.get_device_properties(x.device).multi_processor_count
    moe_expert_gemm_hopper[(blocks,)](
        TensorDescriptor.from_tensor(x, [BM.value, BK.value], layout),
        TensorDescriptor.from_tensor(weights.flatten(0, 1), [BN.value, BK.value], layout),
        *(out, ends, ends if order is None else order, ends.new_zeros(1 + blocks), *weights.shape, order is not None),
        num_warps=8,
        maxnreg=168,  # 65,536 registers among three warpgroups, before the fetching one gives its share away
    )
