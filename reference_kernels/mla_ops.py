"""A paged latent cache, the launcher of MLA decode over it, and its PyTorch twin."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton

from . import gluon_forms
from .decode_triton import merge_attn_splits
from .mla_triton import HEADS, mla_decode_attn

_ON_HOPPER = 64, 576, 512  # the page, the row and its latent part, as DeepSeek's engines have them


@dataclass(frozen=True)
class LatentCache:
    rows: torch.Tensor  # [pages, page, latent + rotary]; the three are powers of two, from 16
    table: torch.Tensor  # [batch, most pages], int32: each sequence's pages, in order
    lengths: torch.Tensor  # [batch], int32: at least 1
    latent: int


class Tiles(NamedTuple):
    tokens: int
    blocks_an_sm: int
    warps: int
    stages: int


PLAIN = Tiles(32, 2, 4, 5)


def mla_decode(q: torch.Tensor, cache: LatentCache, scale: float, tiles: Tiles | None = None) -> torch.Tensor:
    """`q` is [batch, heads, latent + rotary], with the keys' weights folded in. The result is [batch, heads, latent].

    Without `tiles`, the fastest kernel that this GPU can run is chosen.
    """
    batch, heads, width = q.shape
    if width != cache.rows.shape[2] or len(cache.table) != batch or not cache.rows.is_contiguous():
        raise ValueError("the cache must be contiguous, with the queries' width and a row of its table for each")
    q, scale, page = q.contiguous(), scale * math.log2(math.e), cache.rows.shape[1]
    gpu = torch.cuda.get_device_properties(q.device)
    if tiles is None and gpu.major == 9 and (page, width, cache.latent) == _ON_HOPPER:
        parts = _Parts.among(gpu.multi_processor_count, q, cache)
        if gluon_forms.launched("MLA", lambda: _launch_on_hopper(q, cache, scale, parts)):
            return parts.merged(q.dtype)
    tiles = tiles or PLAIN
    parts = _Parts.among(tiles.blocks_an_sm * gpu.multi_processor_count, q, cache)
    mla_decode_attn[parts.grid](
        *(q, cache.rows, cache.table, cache.lengths, *parts, scale, cache.table.stride(0), heads),
        *(page, min(page, tiles.tokens), cache.latent, width - cache.latent),
        num_warps=tiles.warps,
        num_stages=tiles.stages,
    )
    return parts.merged(q.dtype)


def mla_decode_twin(q: torch.Tensor, cache: LatentCache, scale: float) -> torch.Tensor:
    """In FP32."""
    results = []
    for queries, pages, length in zip(q, cache.table, cache.lengths.tolist(), strict=True):
        rows = cache.rows[pages].flatten(0, 1)[:length].float()
        results.append((queries.float() @ rows.T * scale).softmax(-1) @ rows[:, : cache.latent])
    return torch.stack(results)


class _Parts(NamedTuple):
    """What each split of the tokens gives."""

    means: torch.Tensor  # [batch, heads, splits, latent]
    log_sums: torch.Tensor  # [batch, heads, splits]

    @staticmethod
    def among(blocks: int, q: torch.Tensor, cache: LatentCache) -> "_Parts":
        batch, heads, _ = q.shape
        splits = max(1, min(blocks // (batch * triton.cdiv(heads, HEADS.value)), cache.table.shape[1]))
        means = q.new_empty(batch, heads, splits, cache.latent, dtype=torch.float32)
        return _Parts(means, means.new_empty(batch, heads, splits))

    @property
    def grid(self) -> tuple[int, int, int]:
        """Blocks that differ only in their heads are neighbours, so they find each other's pages in L2."""
        batch, heads, splits = self.log_sums.shape
        return triton.cdiv(heads, HEADS.value), splits, batch

    def merged(self, dtype: torch.dtype) -> torch.Tensor:
        batch, heads, splits, latent = self.means.shape
        out = self.means.new_empty(batch, heads, latent, dtype=dtype)
        merge_attn_splits[(batch * heads,)](*self, out, splits, triton.next_power_of_2(splits), latent)
        return out


def _launch_on_hopper(q: torch.Tensor, cache: LatentCache, scale: float, parts: _Parts) -> None:
    # Gluon is experimental and has no interpreter, so other GPUs never import it.
    from triton.experimental.gluon.language import NVMMASharedLayout
    from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

    from .mla_hopper_triton import LATENT, PAGE, ROTARY, mla_decode_attn_hopper

    layout = NVMMASharedLayout(128, 16, rank=3)
    views = (TensorDescriptor.from_tensor(cache.rows, [1, PAGE.value, part.value], layout) for part in (LATENT, ROTARY))
    mla_decode_attn_hopper[parts.grid](
        *(q, *views, cache.table, cache.lengths, *parts, scale, cache.table.stride(0), q.shape[1]), num_warps=4
    )
