"""A paged KV cache, the launcher of decode attention over it, and its PyTorch twin."""

import math
from dataclasses import dataclass, replace

import torch
import triton

from .decode_triton import merge_attn_splits, paged_decode_attn, paged_decode_attn_by_head

_BLOCKS_AN_SM = {2: 2, 1: 4}  # by the bytes of an element, so that as many bytes are in flight


@dataclass(frozen=True)
class PagedCache:
    keys: torch.Tensor  # [pages, kv_heads, page, dim]; page and dim are powers of two, from 16
    values: torch.Tensor
    table: torch.Tensor  # [batch, most pages], int32: each sequence's pages, in order
    lengths: torch.Tensor  # [batch], int32: at least 1
    key_scales: torch.Tensor | None = None  # [pages, kv_heads, page], for INT8
    value_scales: torch.Tensor | None = None

    def in_int8(self) -> "PagedCache":
        (keys, key_scales), (values, value_scales) = to_int8(self.keys), to_int8(self.values)
        return replace(self, keys=keys, values=values, key_scales=key_scales, value_scales=value_scales)


def to_int8(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows along the last dimension in INT8, and their scales."""
    scales = x.abs().amax(-1).float().clamp_min(1e-12) / 127
    return (x / scales[..., None]).round_().to(torch.int8), scales


def decode(q: torch.Tensor, cache: PagedCache, splits: int | None = None) -> torch.Tensor:
    """`q` is [batch, heads, dim]. Without `splits`, there are enough to fill the GPU."""
    batch, heads, dim = q.shape
    _, kv_heads, page, _ = cache.keys.shape
    if heads % kv_heads or (cache.key_scales is not None and q.dtype != torch.float16):
        raise ValueError("the cache's heads must divide the queries', and an INT8 cache needs FP16 queries")
    if splits is None:
        sms = torch.cuda.get_device_properties(q.device).multi_processor_count
        blocks = _BLOCKS_AN_SM[cache.keys.itemsize] * sms
        splits = max(1, min(blocks // (batch * kv_heads), cache.table.shape[1]))
    group, out = heads // kv_heads, q.new_empty(q.shape)
    parts = out if splits == 1 else q.new_empty(batch, heads, splits, dim, dtype=torch.float32)
    log_sums = q.new_empty(batch, heads, splits, dtype=torch.float32)
    paged_decode_attn[batch * kv_heads, splits](
        *(q.contiguous(), cache.keys, cache.values, cache.key_scales, cache.value_scales, cache.table, cache.lengths),
        *(parts, log_sums, math.log2(math.e) / math.sqrt(dim), cache.table.stride(0)),
        *(kv_heads, group, max(16, triton.next_power_of_2(group)), page, dim),
        num_warps=2,
        num_stages=5,  # the page table takes stages too: this leaves two pages in flight
    )
    if splits > 1:
        merge_attn_splits[(batch * heads,)](parts, log_sums, out, splits, triton.next_power_of_2(splits), dim)
    return out


def decode_by_head(q: torch.Tensor, cache: PagedCache, splits: int) -> torch.Tensor:
    """The same result from a block for each query head and split."""
    batch, heads, dim = q.shape
    _, kv_heads, page, _ = cache.keys.shape
    parts, log_sums = (q.new_empty(batch, heads, splits, size, dtype=torch.float32) for size in (dim, 1))
    paged_decode_attn_by_head[batch * heads, splits](
        *(q.contiguous(), cache.keys, cache.values, cache.table, cache.lengths, parts, log_sums),
        *(math.log2(math.e) / math.sqrt(dim), cache.table.stride(0), kv_heads, heads // kv_heads, page, dim),
        num_warps=2,
    )
    out = q.new_empty(q.shape)
    merge_attn_splits[(batch * heads,)](parts, log_sums, out, splits, triton.next_power_of_2(splits), dim)
    return out


def decode_twin(q: torch.Tensor, cache: PagedCache) -> torch.Tensor:
    """In FP32, from a cache that is not quantised."""
    results = []
    for queries, pages, length in zip(q, cache.table, cache.lengths.tolist(), strict=True):
        k, v = (x[pages].transpose(0, 1).flatten(1, 2)[:, :length] for x in (cache.keys, cache.values))
        results.append(dense_twin(queries, k, v))
    return torch.stack(results)


def dense_twin(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """In FP32, for queries [..., heads, dim] over a cache [..., kv_heads, length, dim]."""
    grouped = torch.unflatten(q.float(), -2, (k.shape[-3], -1)) / math.sqrt(q.shape[-1])
    return ((grouped @ k.float().mT).softmax(-1) @ v.float()).flatten(-3, -2)
