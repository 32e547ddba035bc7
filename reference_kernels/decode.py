"""Cases of decoding: one new token for each sequence."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .decode_ops import PagedCache, decode, decode_by_head, decode_twin, dense_twin
from .work import Work, graphed

_HEADS, _KV_HEADS, _DIM = 32, 8, 128
_BATCH, _LENGTH, _PAGE = 4, 32_768, 64
_PAGED = f"attention batch={_BATCH},heads={_HEADS},kv_heads={_KV_HEADS},seq=1,kv_seq={_LENGTH},dim={_DIM},page={_PAGE}"


def _randn(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.float16)


def _flash(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return functional.scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=q.shape[1] != k.shape[1])[
            :, :, 0
        ]


def _paged() -> tuple[torch.Tensor, PagedCache]:
    """The pages are shuffled, as they are in a server that has run for a while."""
    torch.manual_seed(0)
    pages = _BATCH * _LENGTH // _PAGE
    keys, values = (_randn(pages, _KV_HEADS, _PAGE, _DIM) for _ in range(2))
    table = torch.randperm(pages, device="cuda", dtype=torch.int32).view(_BATCH, -1)
    return _randn(_BATCH, _HEADS, _DIM), PagedCache(keys, values, table, table.new_full((_BATCH,), _LENGTH))


def _bytes(q: torch.Tensor, cache: PagedCache) -> int:
    return 2 * q.nbytes + sum(part.nbytes for part in vars(cache).values() if part is not None)


def _against_split_kv(slow: Callable[[torch.Tensor, PagedCache], torch.Tensor]) -> Work:
    q, cache = _paged()
    return Work(
        {"slow": lambda: slow(q, cache), "fixed": lambda: decode(q, cache)},
        expected=lambda: decode_twin(q, cache),
        tolerance=2e-3,
        shape=_PAGED,
        flops=4 * q.numel() * _LENGTH,
        bytes=_bytes(q, cache),
        precision="fp16",
    )


def decode_attention() -> Iterator[Work]:
    yield _against_split_kv(partial(decode, splits=1))


def gqa_decode() -> Iterator[Work]:
    yield _against_split_kv(partial(decode_by_head, splits=16))


def kv_cache_int8() -> Iterator[Work]:
    q, cache = _paged()
    narrow = cache.in_int8()
    yield Work(
        {"slow": lambda: decode(q, cache), "fixed": lambda: decode(q, narrow)},
        expected=lambda: decode_twin(q, cache),
        tolerance=2e-2,  # rounding to INT8 costs about 1%
        shape=f"{_PAGED},kv_dtype=int8",
        slow_shape=_PAGED,
        flops=4 * q.numel() * _LENGTH,
        bytes=_bytes(q, narrow),
        precision="fp16",
    )


def kv_cache_copy() -> Iterator[Work]:
    """Appending reads and writes the cache, and repeating its heads makes it four times as large."""
    torch.manual_seed(0)
    batch, length = 32, 4096  # so large that a slow host does not set the pace of the fixed form
    q = _randn(batch, _HEADS, _DIM)
    past = [_randn(batch, _KV_HEADS, length - 1, _DIM) for _ in range(2)]
    new = [_randn(batch, _KV_HEADS, 1, _DIM) for _ in range(2)]
    static = [functional.pad(part, (0, 0, 0, 1)) for part in past]

    def grown() -> list[torch.Tensor]:
        return [torch.cat(parts, 2) for parts in zip(past, new, strict=True)]

    def copied() -> torch.Tensor:
        k, v = (part[:, :, None].expand(-1, -1, _HEADS // _KV_HEADS, -1, -1).flatten(1, 2) for part in grown())
        return _flash(q, k, v)

    def in_place() -> torch.Tensor:
        for cache, token in zip(static, new, strict=True):
            cache[:, :, -1:] = token
        return _flash(q, *static)

    yield Work(
        {"slow": copied, "fixed": in_place},
        expected=lambda: dense_twin(q, *grown()),
        tolerance=2e-3,
        shape=f"attention batch={batch},heads={_HEADS},kv_heads={_KV_HEADS},seq=1,kv_seq={length},dim={_DIM}",
        slow_shape=f"attention batch={batch},heads={_HEADS},seq=1,kv_seq={length},dim={_DIM}",
        flops=4 * q.numel() * length,
        bytes=2 * (q.nbytes + static[0].nbytes),
        precision="fp16",
    )


def decode_loop() -> Iterator[Work]:
    """Eight small layers: about 80 kernels, each shorter than the time that Python takes to launch it."""
    torch.manual_seed(0)
    heads, hidden = 8, 8 * _DIM
    x, k, v = _randn(1, hidden), _randn(1, heads, 4096, _DIM), _randn(1, heads, 4096, _DIM)
    layers = [[_randn(hidden, hidden) / hidden**0.5 for _ in range(3)] for _ in range(8)]

    def step(h: torch.Tensor, weights: list[list[torch.Tensor]]) -> torch.Tensor:
        attend = dense_twin if h.dtype == torch.float32 else _flash
        for query, output, mlp in weights:
            q = (functional.rms_norm(h, (hidden,)) @ query).view(1, heads, _DIM)
            h = h + attend(q, k, v).view(1, hidden) @ output
            h = h + functional.silu(functional.rms_norm(h, (hidden,)) @ mlp)
        return h

    yield Work(
        {"slow": lambda: step(x, layers), "fixed": graphed(lambda: step(x, layers))},
        expected=lambda: step(x.float(), [[weight.float() for weight in layer] for layer in layers]),
        tolerance=5e-3,
        on_host=True,
    )
