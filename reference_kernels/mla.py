"""Cases of latent attention (MLA) in decode, at DeepSeek's sizes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

from .mla_ops import PLAIN, LatentCache, mla_decode, mla_decode_twin
from .pairs import normal
from .work import Work, graphed

_LATENT, _ROTARY, _DIM, _PAGE = 512, 64, 128, 64  # _DIM is a head's value, and its key without the rotary part
_HEADS, _HIDDEN = 16, 2048
_SCALE = (_DIM + _ROTARY) ** -0.5
_TOLERANCE = 1.2e-2  # BF16 rounds the expanded keys or the folded queries, and the softmax's weights


def _normal(*shape: int, seed: int) -> torch.Tensor:
    return normal(*shape, seed=seed, dtype=torch.bfloat16)


def _weights(*shape: int, seed: int) -> torch.Tensor:
    return _normal(*shape, seed=seed).mul_(shape[-1] ** -0.5)


def _paged(dense: torch.Tensor, lengths: list[int]) -> LatentCache:
    """The same rows in shuffled pages, as they are in a server that has run for a while."""
    pages = dense.view(-1, _PAGE, _LATENT + _ROTARY)
    table = torch.randperm(len(pages), device=dense.device)
    rows = torch.empty_like(pages).index_copy_(0, table, pages)
    return LatentCache(rows, table.view(len(dense), -1).int(), table.new_tensor(lengths, dtype=torch.int32), _LATENT)


@dataclass(frozen=True)
class _Attention:
    """Three ways to one result, for queries [batch, heads, dim + rotary]."""

    expansion: torch.Tensor  # [heads, 2 x dim, latent]: from a latent vector to each head's key and value
    dense: torch.Tensor  # [batch, length, latent + rotary]
    paged: LatentCache

    @staticmethod
    def of(batch: int, length: int, seed: int = 0) -> "_Attention":
        dense = _normal(batch, length, _LATENT + _ROTARY, seed=seed + 1)
        return _Attention(_weights(_HEADS, 2 * _DIM, _LATENT, seed=seed + 2), dense, _paged(dense, [length] * batch))

    def expanded(self, q: torch.Tensor) -> torch.Tensor:
        """Each head's keys and values are written out, which is nine times the cache, and the keys copied again."""
        latent, rotary = torch.split(self.dense, [_LATENT, _ROTARY], -1)
        both = latent.flatten(0, 1) @ self.expansion.flatten(0, 1).T
        keys, values = both.view(len(q), -1, _HEADS, 2 * _DIM).transpose(1, 2).split(_DIM, -1)
        whole_keys = keys.new_empty(*keys.shape[:3], _DIM + _ROTARY)
        whole_keys[..., :_DIM], whole_keys[..., _DIM:] = keys, rotary[:, None]
        return scaled_dot_product_attention(q[:, :, None], whole_keys, values)[:, :, 0]

    def absorbed(self, q: torch.Tensor) -> torch.Tensor:
        return self._around(mla_decode, q)

    def twin(self, q: torch.Tensor) -> torch.Tensor:
        return self._around(mla_decode_twin, q.float())

    def _around(
        self, attend: Callable[[torch.Tensor, LatentCache, float], torch.Tensor], q: torch.Tensor
    ) -> torch.Tensor:
        """The keys' weights go into the queries, and the values' are applied to the mean of the latent vectors."""
        for_keys, for_values = self.expansion.to(q.dtype).chunk(2, 1)
        folded = (q[..., :_DIM].transpose(0, 1) @ for_keys).transpose(0, 1)
        means = attend(torch.cat((folded, q[..., _DIM:]), -1), self.paged, _SCALE)
        return (means.transpose(0, 1) @ for_values.mT).transpose(0, 1)


def _kernels_alone(heads: int, cache: LatentCache, label: str) -> Work:
    q, tokens = _normal(len(cache.table), heads, _LATENT + _ROTARY, seed=9).mul_(0.6), int(cache.lengths.sum())
    return Work(
        {"ours": lambda: mla_decode(q, cache, _SCALE), "plain": lambda: mla_decode(q, cache, _SCALE, PLAIN)},
        expected=lambda: mla_decode_twin(q, cache, _SCALE),
        tolerance=_TOLERANCE,
        label=label,
        flops=2 * heads * tokens * (2 * _LATENT + _ROTARY),
        bytes=tokens * cache.rows[0, 0].nbytes,
        precision="fp16",
    )


def mla_kernels() -> Iterator[Work]:
    attention = _Attention.of(batch=32, length=8192)
    yield _kernels_alone(_HEADS, attention.paged, "over the cache")

    q = _normal(32, _HEADS, _DIM + _ROTARY, seed=9)
    forms = {"ours": lambda: attention.absorbed(q), "expanded": lambda: attention.expanded(q)}
    yield Work(forms, lambda: attention.twin(q), _TOLERANCE, label="with the projections")

    lengths = [1, 63, 64, 777, 1021]
    dense = _normal(len(lengths), 1024, _LATENT + _ROTARY, seed=1)
    for rows, length in zip(dense, lengths, strict=True):
        rows[length:] = torch.nan  # a kernel that touches a row which is not in use fails the check
    yield _kernels_alone(20, _paged(dense, lengths), "awkward sizes")


def latent_decode() -> Iterator[Work]:
    """Three layers of a model as a CUDA graph, so that the timeline shows where in a layer the cache is expanded."""
    batch, length, inner, vocabulary = 8, 8192, 4096, 8192
    widths = [(_HEADS * (_DIM + _ROTARY), _HIDDEN), (_LATENT + _ROTARY, _HIDDEN), (_HIDDEN, _HEADS * _DIM)]
    widths += [(2 * inner, _HIDDEN), (_HIDDEN, inner)]
    layers = [
        (_Attention.of(batch, length, seed), [_weights(*shape, seed=seed + at) for at, shape in enumerate(widths, 3)])
        for seed in (10, 20, 30)
    ]
    x, head = _normal(batch, _HIDDEN, seed=0), _weights(vocabulary, _HIDDEN, seed=1)
    sequences, newest = torch.arange(batch, device=x.device), torch.full((batch,), -1, device=x.device)

    def step(h: torch.Tensor, attend: Callable[[_Attention, torch.Tensor], torch.Tensor]) -> torch.Tensor:
        for attention, weights in layers:
            query, compress, output, gate_up, down = (weight.to(h.dtype).T for weight in weights)
            normed = rms_norm(h, (_HIDDEN,))
            q, row = (normed @ query).view(batch, _HEADS, -1), (normed @ compress).to(x.dtype)
            if attend is _Attention.expanded:
                attention.dense[sequences, newest] = row
            else:
                attention.paged.rows[attention.paged.table[:, -1], newest] = row
            h = h + attend(attention, q).flatten(1) @ output
            gate, up = (rms_norm(h, (_HIDDEN,)) @ gate_up).chunk(2, 1)
            h = h + (silu(gate) * up) @ down
        return rms_norm(h, (_HIDDEN,)) @ head.to(h.dtype).T

    yield Work(
        {"slow": graphed(lambda: step(x, _Attention.expanded)), "fixed": graphed(lambda: step(x, _Attention.absorbed))},
        expected=lambda: step(x.float(), _Attention.twin),
        tolerance=2e-2,
        on_host=True,
    )
