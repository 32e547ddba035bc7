"""Attention over [batch, heads, seq, dim] tensors: the fused kernels' launchers, and their PyTorch twin."""

import math
from functools import partial
from typing import NamedTuple

import torch
import triton

from . import gluon_forms
from .attention_triton import attn_forward

FP8 = torch.float8_e4m3fn


class Tiles(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int
    mask_all: bool = False


# By the most shared memory that a block may need, in KiB, for 16-bit heads of 128.
_TILES = ((224, Tiles(128, 128, 8, 3)), (128, Tiles(128, 64, 8, 3)), (80, Tiles(64, 64, 4, 2)))
_SMALLEST = Tiles(64, 32, 4, 2)


def tiles_for(shared_bytes: int) -> Tiles:
    return next((tiles for kib, tiles in _TILES if kib * 1024 <= shared_bytes), _SMALLEST)


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False, tiles: Tiles | None = None
) -> torch.Tensor:
    """K and V may have fewer heads than Q. FP8 takes its values from `keys_last`, and gives FP16.

    Without `tiles`, the fastest kernel that this GPU can run is chosen.
    """
    _check(q, k, v)
    batch, heads, seq, dim = q.shape
    out = torch.empty_like(q, dtype=torch.float16 if q.dtype == FP8 else q.dtype)
    scale, group = math.log2(math.e) / math.sqrt(dim), heads // k.shape[1]
    if tiles is None:
        gpu = torch.cuda.get_device_properties(q.device)
        on_hopper = partial(_launch_on_hopper, q, k, v, out, scale, causal, gpu.multi_processor_count)
        if gpu.major == 9 and gluon_forms.launched("attention", on_hopper):
            return out
        tiles = tiles_for(getattr(gpu, "shared_memory_per_block_optin", 0))
    attn_forward[triton.cdiv(seq, tiles.queries), batch * heads](
        *(q, k, v, out, scale, seq, group, *v.flatten(0, 1).stride()),
        *(dim, causal, tiles.queries, tiles.keys, tiles.mask_all),
        num_warps=tiles.warps,
        num_stages=tiles.stages,
    )
    return out


def keys_last(v: torch.Tensor) -> torch.Tensor:
    """The same values, stored as 8-bit tensor cores read them: along the keys, in rows padded to 16 bytes."""
    *outer, seq, dim = v.shape
    return v.new_empty(*outer, dim, triton.cdiv(seq, 16) * 16)[..., :seq].mT.copy_(v)


def attention_twin(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False) -> torch.Tensor:
    """In FP32, a head at a time so that the scores stay small."""
    out = torch.empty_like(q, dtype=torch.float32)
    group, seq = q.shape[1] // k.shape[1], q.shape[2]
    hidden = torch.ones(seq, seq, dtype=torch.bool, device=q.device).triu(1) if causal else None
    for head in range(q.shape[1]):
        scores = q[:, head].float() / math.sqrt(q.shape[3]) @ k[:, head // group].float().mT
        if hidden is not None:
            scores.masked_fill_(hidden, -math.inf)
        out[:, head] = scores.softmax(-1) @ v[:, head // group].float()
    return out


def _check(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    if k.shape != v.shape or (q.shape[0], *q.shape[2:]) != (k.shape[0], *k.shape[2:]) or q.shape[1] % k.shape[1]:
        raise ValueError("K and V need Q's batch, length and head size, and a number of heads that divides Q's")
    if q.shape[3] not in (32, 64, 128):
        raise ValueError(f"the head size must be 32, 64 or 128, not {q.shape[3]}")
    if not (q.is_contiguous() and k.is_contiguous() and (v.stride(2) == 1 if v.dtype == FP8 else v.is_contiguous())):
        raise ValueError("Q, K and V must be contiguous, except that FP8 values come from keys_last()")


def _launch_on_hopper(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, out: torch.Tensor, scale: float, causal: bool, sms: int
) -> None:
    # Gluon is experimental and has no interpreter, so other GPUs never import it.
    from triton.experimental.gluon.language import NVMMASharedLayout
    from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

    from .attention_hopper_triton import KEYS, ROWS, attn_forward_hopper

    def tiled(x: torch.Tensor, height: int, width: int) -> object:
        """With heads as a dimension of their own, TMA reads zeros past a sequence's end and writes nothing there."""
        layout = NVMMASharedLayout(min(128, width * x.itemsize), 8 * x.itemsize, rank=3)
        return TensorDescriptor.from_tensor(x.flatten(0, 1), [1, height, width], layout)

    batch, heads, seq, dim = q.shape
    jobs = batch * heads * triton.cdiv(seq, KEYS.value)
    values = tiled(v.mT, dim, KEYS.value) if v.dtype == FP8 else tiled(v, KEYS.value, dim)
    attn_forward_hopper[(min(jobs, sms),)](
        *(tiled(q, ROWS.value, dim), tiled(k, KEYS.value, dim), values, tiled(out, ROWS.value, dim)),
        *(scale, jobs, seq, heads // k.shape[1], causal),
        num_warps=4,
        maxnreg=168,  # 65,536 registers among three warpgroups, before the fetching one gives its share away
    )
