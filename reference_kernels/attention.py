"""Cases of attention over a whole sequence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .attention_ops import FP8, Tiles, attention, attention_twin, keys_last
from .work import Form, Work

_DIM = 128
_NAMES = {torch.float16: "fp16", torch.bfloat16: "bf16", FP8: "fp8"}
_TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 8e-3, FP8: 4e-2}  # the softmax's weights are rounded to the type


@dataclass(frozen=True)
class _Problem:
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    causal: bool

    def eager(self) -> torch.Tensor:
        return torch.softmax(self.q @ self.k.mT * self.q.shape[3] ** -0.5, -1) @ self.v

    def small_tiles(self) -> torch.Tensor:
        return attention(self.q, self.k, self.v, self.causal, Tiles(32, 32, warps=4, stages=3))

    def always_masked(self) -> torch.Tensor:
        return attention(self.q, self.k, self.v, self.causal, Tiles(128, 64, warps=8, stages=3, mask_all=True))

    def masked_last(self) -> torch.Tensor:
        return attention(self.q, self.k, self.v, self.causal, Tiles(128, 64, warps=8, stages=3))

    def tuned(self) -> torch.Tensor:
        return attention(self.q, self.k, self.v, self.causal)

    def flash2(self) -> torch.Tensor:
        return self._library(SDPBackend.FLASH_ATTENTION)

    def cudnn(self) -> torch.Tensor:
        return self._library(SDPBackend.CUDNN_ATTENTION)

    def _library(self, backend: SDPBackend) -> torch.Tensor:
        grouped = self.q.shape != self.k.shape
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(self.q, self.k, self.v, is_causal=self.causal, enable_gqa=grouped)

    def work(self, label: str = "", **forms: Form) -> Work:
        batch, heads, seq, dim = self.q.shape
        shape = f"batch={batch},heads={heads},kv_heads={self.k.shape[1]},seq={seq},dim={dim}"
        return Work(
            forms,
            expected=lambda: attention_twin(self.q, self.k, self.v, self.causal),
            tolerance=_TOLERANCES[self.q.dtype],
            label=label,
            shape=f"attention {shape},dtype={_NAMES[self.q.dtype]}" + ",causal=true" * self.causal,
            flops=4 * self.q.numel() * ((seq + 1) / 2 if self.causal else seq),
            bytes=self.q.nbytes + self.k.nbytes + self.v.nbytes + 2 * self.q.numel(),
            precision="fp8" if self.q.dtype == FP8 else "fp16",
        )


def _problem(
    batch: int, seq: int, kv_heads: int = 32, causal: bool = False, dtype: torch.dtype = torch.float16
) -> _Problem:
    torch.manual_seed(0)
    q, k, v = (torch.randn(batch, heads, seq, _DIM, device="cuda").to(dtype) for heads in (32, kv_heads, kv_heads))
    return _Problem(q, k, keys_last(v) if dtype == FP8 else v, causal)


def eager_attention() -> Iterator[Work]:
    problem = _problem(1, 2048)
    yield problem.work(slow=problem.eager, fixed=problem.tuned)


def masked_attention() -> Iterator[Work]:
    problem = _problem(2, 4096, causal=True)
    yield problem.work(slow=problem.always_masked, split=problem.masked_last, fixed=problem.tuned)


def triton_attention() -> Iterator[Work]:
    problem = _problem(1, 2048)
    yield problem.work(slow=problem.small_tiles, fixed=problem.tuned)


def flash2_attention() -> Iterator[Work]:
    problem = _problem(4, 4096)
    yield problem.work(slow=problem.flash2, fixed=problem.tuned, cudnn=problem.cudnn)


def attention_sweep() -> Iterator[Work]:
    for batch in (1, 2, 4):
        for seq in (512, 1024, 2048, 4096):
            torch.cuda.empty_cache()
            problem = _problem(batch, seq)
            # Eager attention holds two sets of FP16 scores, and a graph of it two more.
            fits = 5 * 2 * batch * 32 * seq**2 < torch.cuda.mem_get_info()[0]
            eager = {"eager": problem.eager} if fits else {}
            yield problem.work(f"batch {batch}, length {seq}", **eager, tuned=problem.tuned, cudnn=problem.cudnn)


def attention_variants() -> Iterator[Work]:
    def variant(label: str, problem: _Problem) -> Work:
        return problem.work(label, tuned=problem.tuned, cudnn=problem.cudnn)

    yield variant("causal", _problem(2, 4096, causal=True))
    yield variant("8 KV heads", _problem(2, 4096, kv_heads=8))
    yield variant("length 3001", _problem(2, 3001))
    yield variant("causal, 8 KV heads, length 3001", _problem(2, 3001, kv_heads=8, causal=True))
    yield variant("BF16", _problem(2, 4096, dtype=torch.bfloat16))


def attention_fp8() -> Iterator[Work]:
    narrow = _problem(2, 4096, dtype=FP8)
    wide = replace(narrow, q=narrow.q.half(), k=narrow.k.half(), v=narrow.v.half().contiguous())
    yield narrow.work(fp16=wide.tuned, fp8=narrow.tuned)
