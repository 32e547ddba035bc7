"""What this GPU attains, by size and shape. `analyze --calibration` sets its floors by these rates."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle

import torch
from torch.nn.functional import scaled_dot_product_attention

from .attention_ops import attention
from .work import time_us

_STREAMED_MB = (4, 16, 64, 256, 1024)  # read and written by one launch
# Each is a shape that suits a GPU, so that other GEMMs of as many FLOPs are no faster.
_GEMMS = ((2048, 1024, 1024), (2048, 2048, 2048), (2048, 4096, 4096), (4096, 4096, 4096), (8192, 8192, 8192))
# The head size, the keys, and whether there is a causal mask. Each has 16,384 queries in each of 16 heads.
_ATTENTION = [*((128, keys, False) for keys in (512, 1024, 2048, 4096)), (64, 4096, False), (128, 8192, True)]

Rate = dict[str, float]


def streams() -> Iterator[Rate]:
    """Each launch takes another part of a large array, so that L2 holds none of its input."""
    source = torch.rand(1 << 27, device="cuda")
    target = torch.empty_like(source)
    for megabytes in _STREAMED_MB:
        parts = cycle(zip(*(array.split(megabytes << 17) for array in (source, target)), strict=True))
        yield {"bytes": megabytes << 20, "time_us": time_us(partial(_negate_next, parts))[0]}


def _negate_next(parts: Iterator[tuple[torch.Tensor, ...]]) -> torch.Tensor:
    source, target = next(parts)
    return torch.neg(source, out=target)


def gemms() -> Iterator[Rate]:
    for m, n, k in _GEMMS:
        a, b = (torch.randn(rows, k, device="cuda", dtype=torch.float16) for rows in (m, n))
        yield {"m": m, "n": n, "k": k, "time_us": time_us(partial(torch.mm, a, b.T))[0]}


def attentions() -> Iterator[Rate]:
    """The faster of PyTorch's choice and the reference kernel."""
    for head_dim, keys, causal in _ATTENTION:
        q, k, v = torch.randn(3, 16_384 // keys, 16, keys, head_dim, device="cuda", dtype=torch.float16)
        forms = partial(scaled_dot_product_attention, q, k, v, is_causal=causal), partial(attention, q, k, v, causal)
        flops = 4 * q.numel() * keys / (2 if causal else 1)
        best_us = min(time_us(form)[0] for form in forms)
        yield {"head_dim": head_dim, "keys": keys, "causal": causal, "flops": flops, "time_us": best_us}
