"""Cases of a whole MoE layer. With many tokens its floor is the arithmetic, and with few the weights that are hit."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

import torch

from .moe_layer_ops import MANY_TOKENS, Layer, moe_layer, moe_layer_twin
from .pairs import normal
from .work import Form, Work

_TOLERANCE = 1.2e-2  # BF16 rounds the logits, the inner rows, the slots and the result
_CLEAR_CHOICE = 0.04  # between two logits: rounding them to BF16 cannot change their order


def problem(tokens: int, hidden: int, intermediate: int, experts: int, top_k: int) -> tuple[torch.Tensor, Layer]:
    """Tokens whose last choice is a near tie are left out, since two right forms could route them differently."""
    shapes = (experts, hidden), (experts, 2 * intermediate, hidden), (experts, hidden, intermediate)
    router, gate_up, down = (
        normal(*shape, seed=seed, dtype=torch.bfloat16).mul_(shape[-1] ** -0.5) for seed, shape in enumerate(shapes, 1)
    )
    drawn = normal(2 * tokens + 64, hidden, dtype=torch.bfloat16)
    best = (drawn.float() @ router.float().T).topk(top_k + 1).values
    return drawn[best[:, -2] - best[:, -1] > _CLEAR_CHOICE][:tokens], Layer(router, gate_up, down, top_k)


def _in_transformers(x: torch.Tensor, layer: Layer) -> dict[str, Form]:
    """Qwen3's MoE block with `grouped_mm` over the same weights, if Transformers is installed and has that."""
    if not find_spec("transformers") or not find_spec("transformers.integrations.moe"):
        return {}
    qwen = import_module("transformers.models.qwen3_moe.modeling_qwen3_moe")
    experts, hidden, intermediate = layer.down.shape
    config = qwen.Qwen3MoeConfig(
        hidden_size=hidden,
        moe_intermediate_size=intermediate,
        num_experts=experts,
        num_experts_per_tok=layer.top_k,
        norm_topk_prob=True,
        experts_implementation="grouped_mm",
    )
    with torch.device("meta"):
        block = qwen.Qwen3MoeSparseMoeBlock(config)
    weights = {"gate.weight": layer.router, "experts.gate_up_proj": layer.gate_up, "experts.down_proj": layer.down}
    block.load_state_dict(weights, assign=True)
    return {"transformers": lambda: block(x[None])[0]}


def _work(x: torch.Tensor, layer: Layer, label: str, **rivals: Form) -> Work:
    hit = (x.float() @ layer.router.float().T).topk(layer.top_k).indices.unique().numel()
    weights_of_one = layer.gate_up[0].numel() + layer.down[0].numel()
    return Work(
        {"ours": lambda: moe_layer(x, layer), **rivals},
        expected=lambda: moe_layer_twin(x, layer),
        tolerance=_TOLERANCE,
        label=label,
        flops=2 * len(x) * layer.top_k * weights_of_one,
        bytes=2 * hit * weights_of_one,
        precision="fp16",
    )


def prefill() -> Iterator[Work]:
    x, layer = problem(tokens=32_768, hidden=4096, intermediate=2048, experts=64, top_k=4)
    yield _work(x, layer, "32,768 tokens", plain=lambda: moe_layer(x, layer, MANY_TOKENS), **_in_transformers(x, layer))
    yield _work(*problem(tokens=1001, hidden=1040, intermediate=208, experts=7, top_k=4), "awkward sizes")


def decode() -> Iterator[Work]:
    """A form is timed as a CUDA graph, whose capture would fail at any wait for the GPU."""
    x, layer = problem(tokens=16, hidden=2048, intermediate=768, experts=128, top_k=8)
    yield _work(x, layer, "16 tokens", **_in_transformers(x, layer))
    yield _work(*problem(tokens=5, hidden=1040, intermediate=208, experts=100, top_k=8), "awkward sizes")
