"""A whole MoE layer: gate, regroup, the two GEMMs and combine. The host never learns how many tokens an expert has."""

from dataclasses import dataclass

import torch
import triton
from torch.nn.functional import silu

from . import gluon_forms
from .moe_ops import Routing, Tiles, grouped_gemm, has_many_tokens, launch_on_hopper, route, suits_hopper
from .moe_routing_triton import moe_combine

# The tiles of the gated GEMM and of the one after it, for the plain kernel.
FEW_TOKENS = Tiles(16, 64, 128, 4, 3), Tiles(16, 64, 128, 4, 3)
MANY_TOKENS = Tiles(128, 64, 64, 4, 3), Tiles(128, 128, 64, 8, 3)
_COMBINED_COLUMNS = 1024


@dataclass(frozen=True)
class Layer:
    """The weights, laid out as Transformers keeps them. The chosen experts' probabilities are scaled to a sum of 1."""

    router: torch.Tensor  # [experts, hidden]
    gate_up: torch.Tensor  # [experts, 2 x intermediate, hidden]: the gate's rows, then up's
    down: torch.Tensor  # [experts, hidden, intermediate]
    top_k: int


def moe_layer(x: torch.Tensor, layer: Layer, tiles: tuple[Tiles, Tiles] | None = None) -> torch.Tensor:
    """`x` is [tokens, hidden]. Without `tiles`, the fastest kernels that this GPU can run are chosen."""
    routing = route(x @ layer.router.T, layer.top_k)
    slots = _through_experts(x, layer, routing, tiles)
    out = torch.empty_like(x)
    grid = len(x), triton.cdiv(x.shape[1], _COMBINED_COLUMNS)
    moe_combine[grid](slots, routing.weights, out, x.shape[1], layer.top_k, _COMBINED_COLUMNS)
    return out


def _through_experts(
    x: torch.Tensor, layer: Layer, routing: Routing, tiles: tuple[Tiles, Tiles] | None
) -> torch.Tensor:
    """A row for each slot, which is a token's choice of an expert."""
    experts, hidden, intermediate = layer.down.shape
    rows = len(routing.order)
    many = has_many_tokens(rows, experts)
    if tiles is None and many and suits_hopper(x) and intermediate % 8 == 0:
        slots = x.new_empty(rows, hidden)
        if gluon_forms.launched("MoE layer", lambda: launch_experts_on_hopper(x, layer, routing, slots)):
            return slots
    first, second = tiles or (MANY_TOKENS if many else FEW_TOKENS)
    inner = grouped_gemm(x, layer.gate_up, routing.ends, order=routing.order, tiles=first, gated=True)
    return grouped_gemm(inner, layer.down, routing.ends, order=routing.order, tiles=second)


def launch_experts_on_hopper(x: torch.Tensor, layer: Layer, routing: Routing, slots: torch.Tensor) -> None:
    """Between the GEMMs the rows stay sorted by expert, so that the second can fetch them with TMA."""
    # Gluon is experimental and has no interpreter, so other GPUs never import it.
    from triton.experimental.gluon.language import NVMMASharedLayout
    from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

    from .moe_gated_hopper_triton import OUTPUTS, moe_gated_gemm_hopper
    from .moe_hopper_triton import BK

    experts, hidden, intermediate = layer.down.shape
    inner = x.new_empty(len(slots), intermediate)
    halves = layer.gate_up.view(2 * experts, intermediate, hidden)
    weights = TensorDescriptor.from_tensor(halves, [2, OUTPUTS.value, BK.value], NVMMASharedLayout(128, 16, rank=3))
    blocks = torch.cuda.get_device_properties(x.device).multi_processor_count
    moe_gated_gemm_hopper[(blocks,)](
        *(x.contiguous(), weights, inner, routing.ends, routing.order, routing.ends.new_zeros(1 + blocks)),
        *(experts, intermediate, hidden, layer.top_k),
        num_warps=8,
        maxnreg=168,  # 65,536 registers among three warpgroups, before the gathering one gives some away
    )
    launch_on_hopper(inner, layer.down, slots, routing.ends, routing.order)


def moe_layer_twin(x: torch.Tensor, layer: Layer) -> torch.Tensor:
    """In FP32, an expert at a time."""
    best = (x.float() @ layer.router.float().T).topk(layer.top_k)
    weights, out = best.values.softmax(-1), torch.zeros_like(x, dtype=torch.float32)
    for expert, (gate_up, down) in enumerate(zip(layer.gate_up, layer.down, strict=True)):
        tokens, choices = torch.where(best.indices == expert)
        gate, up = (x[tokens].float() @ gate_up.float().T).chunk(2, 1)
        out[tokens] += weights[tokens, choices, None] * ((silu(gate) * up) @ down.float().T)
    return out
