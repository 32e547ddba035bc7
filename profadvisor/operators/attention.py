"""Attention with a key and a value for each token and KV head."""

import math
from typing import Any, Self

from pydantic import model_validator

from profadvisor.operators.base import BYTES, Call, Dtype, Shape, Size, operator

# Where each of PyTorch's fused forms has its argument is_causal, forward and backward.
_IS_CAUSAL = {"flash": (4, 11), "efficient": (6, 11), "cudnn": (6, 14)}
SMALL_TILE = 64  # queries, keys and width in PyTorch's memory-efficient kernel; the others take 128 tokens at a time


@operator
class AttentionShape(Shape):
    kind = "attention"
    calls = r"aten::_scaled_dot_product_(flash|efficient|cudnn)_attention(_backward)?"
    rated_as = "attention"

    batch: Size = 1
    heads: Size
    seq: Size
    dim: Size
    kv_heads: Size | None = None
    kv_seq: Size | None = None
    kv_dtype: Dtype | None = None
    page: Size | None = None
    causal: bool = False
    window: Size | None = None  # the most keys that a query sees

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.heads % (self.kv_heads or 1):
            raise ValueError(f"kv_heads={self.kv_heads} does not divide heads={self.heads}")
        return self

    @property
    def keys(self) -> int:
        return self.kv_seq or self.seq

    @property
    def has_many_queries(self) -> bool:
        """As a prompt has, and a few drafted tokens over a cache have not."""
        return self.seq > 1 and 2 * self.seq > self.keys

    @property
    def is_short(self) -> bool:
        """Whole sequences, each of which fits one small tile."""
        return self.has_many_queries and max(self.seq, self.keys) <= SMALL_TILE

    @property
    def small_tiles(self) -> float:
        """How many the memory-efficient kernel would need. NaN unless it takes this shape, a head to a tile."""
        takes_it = self.kv_heads in (None, self.heads) and self.dtype in ("fp16", "bf16")
        return self.batch * self.heads if self.is_short and self.dim <= SMALL_TILE and takes_it else math.nan

    @property
    def forward_flops(self) -> float:
        return 4 * self.batch * self.heads * pairs(self.seq, self.keys, self.causal, self.window) * self.dim

    @property
    def forward_bytes(self) -> float:
        keys = min(self.keys, self.seq + self.window - 1) if self.window else self.keys
        queries = 2 * self.heads * self.seq * self.dim * BYTES[self.dtype]  # read, and written as the output
        cache = 2 * (self.kv_heads or self.heads) * keys * self.dim * BYTES[self.kv_dtype or self.dtype]
        page_table = 4 * math.ceil(keys / self.page) if self.page else 0
        return self.batch * (queries + cache + page_table)

    @property
    def rate_depends_on(self) -> dict[str, Any]:
        return {"head_dim": self.dim, "causal": self.causal, "keys": self.keys, "backward": self.backward}

    @classmethod
    def from_call(cls, call: Call) -> Self:
        backward = call.name.endswith("backward")
        query = 1 if backward else 0  # the gradient comes first
        (*batch, heads, seq, dim), (*_, kv_heads, kv_seq, _) = call.dims[query : query + 2]
        # With no values recorded, the mask that leaves the least work is taken, so that the floor stays a floor.
        form = next(form for form in _IS_CAUSAL if form in call.name)
        causal = call.values[_IS_CAUSAL[form][backward]] == "True" if call.values else seq == kv_seq
        return cls(
            batch=math.prod(batch),
            heads=heads,
            seq=seq,
            dim=dim,
            kv_heads=kv_heads,
            kv_seq=kv_seq,
            dtype=call.dtype(query),
            causal=causal,
            backward=backward,
        )


def pairs(queries: int, keys: int, causal: bool, window: int | None) -> float:
    """How many pairs of a query and a key one head scores. The queries are the last of the keys."""
    seen = min(keys, window or keys)
    if not causal:
        return queries * seen
    # The first queries see fewer keys: 1 less than `seen`, 2 less, and so on.
    short = min(seen - 1, max(0, seen - (keys - queries + 1)))
    return queries * seen - short * (short + 1) / 2
