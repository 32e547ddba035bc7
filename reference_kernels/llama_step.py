"""A Llama's decode step at batch 1 in PyTorch, written as a serving engine would: the megakernel's rival."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

from .pairs import normal

DIM = 64  # of a head
_EPSILON, _ROTARY_BASE = 1e-5, 500_000


class Sizes(NamedTuple):
    layers: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    vocabulary: int


@dataclass(frozen=True)
class Llama:
    """Each matrix is [layers, outputs, inputs]."""

    sizes: Sizes
    embedding: torch.Tensor  # [vocabulary, hidden]; also the head
    qkv: torch.Tensor
    output: torch.Tensor
    gate_up: torch.Tensor  # each gate row is followed by its up row
    down: torch.Tensor
    gains: torch.Tensor  # [2 x layers + 1, hidden]: of each RMSNorm, in order

    @property
    def weights(self) -> tuple[torch.Tensor, ...]:
        return self.embedding, self.qkv, self.output, self.gate_up, self.down, self.gains


class Cache(NamedTuple):
    turns: torch.Tensor  # [capacity, DIM], FP32: the cosines of each position's angles, then their sines
    keys: torch.Tensor  # [layers, kv_heads, capacity, DIM]
    values: torch.Tensor


def random_llama(sizes: Sizes) -> Llama:
    layers, hidden, inner, heads, kv_heads, vocabulary = sizes
    shapes = [(vocabulary, hidden), (layers, (heads + 2 * kv_heads) * DIM, hidden), (layers, hidden, heads * DIM)]
    shapes += [(layers, 2 * inner, hidden), (layers, hidden, inner)]
    embedding, qkv, output, gate_up, down = (
        normal(*shape, seed=seed, dtype=torch.bfloat16).mul_(shape[-1] ** -0.5) for seed, shape in enumerate(shapes)
    )
    gains = 1 + normal(2 * layers + 1, hidden, seed=5, dtype=torch.bfloat16) / 8
    return Llama(sizes, embedding, qkv, output, gate_up, down, gains)


def random_cache(sizes: Sizes, capacity: int) -> Cache:
    keys, values = normal(2, sizes.layers, sizes.kv_heads, capacity, DIM, seed=6, dtype=torch.bfloat16)
    angles = torch.outer(torch.arange(capacity), _ROTARY_BASE ** -(torch.arange(0, DIM, 2) / DIM))
    return Cache(torch.cat((angles.cos(), angles.sin()), 1).to(keys.device), keys, values)


def decoder_layer(
    residual: torch.Tensor, update: torch.Tensor, weights: list[torch.Tensor], cache: Cache, position: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The last addition is left to the next layer, so that a compiler can fuse it with that layer's norm."""
    qkv, output, gate_up, down, gains = (weight.to(residual.dtype) for weight in weights)
    kv_heads = len(cache.keys)
    residual = residual + update
    projected = (_normed(residual, gains[0]) @ qkv.T).view(-1, DIM)
    low, high = projected[:-kv_heads].chunk(2, 1)
    cosines, sines = cache.turns[position].chunk(2)
    rotated = torch.cat((low * cosines - high * sines, high * cosines + low * sines), 1).to(residual.dtype)
    cache.keys[:, position], cache.values[:, position] = rotated[-kv_heads:], projected[-kv_heads:]
    keys, values = (part[None, :, : position + 1].to(residual.dtype) for part in (cache.keys, cache.values))
    attended = scaled_dot_product_attention(rotated[None, :-kv_heads, None], keys, values, enable_gqa=True)
    residual = residual + attended.reshape(1, -1) @ output.T
    both = _normed(residual, gains[1]) @ gate_up.T
    return residual, (silu(both[:, 0::2]) * both[:, 1::2]) @ down.T


def stepper(
    model: Llama,
    cache: Cache,
    token: torch.Tensor,
    layer: Callable[..., tuple[torch.Tensor, torch.Tensor]] = decoder_layer,
    dtype: torch.dtype = torch.bfloat16,
) -> Callable[[int], torch.Tensor]:
    """A function from the position of `token` to the logits after it. `layer` may be a compiled one."""
    matrices = model.qkv, model.output, model.gate_up, model.down, model.gains[:-1].unflatten(0, (-1, 2))
    weights = [list(own) for own in zip(*matrices, strict=True)]
    # Copies, since a compiled function that writes to a view has to write back all that it is a view of.
    caches = [Cache(cache.turns, k.clone(), v.clone()) for k, v in zip(cache.keys, cache.values, strict=True)]
    nothing = torch.zeros_like(model.embedding[:1], dtype=dtype)

    def step(position: int) -> torch.Tensor:
        residual, update = model.embedding[token].to(dtype), nothing
        for own_weights, own_cache in zip(weights, caches, strict=True):
            residual, update = layer(residual, update, own_weights, own_cache, position)
        return (_normed(residual + update, model.gains[-1].to(dtype)) @ model.embedding.to(dtype).T)[0]

    return step


def _normed(x: torch.Tensor, gains: torch.Tensor) -> torch.Tensor:
    return rms_norm(x, gains.shape, gains, _EPSILON)
