"""Cases of mixture-of-experts layers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from .decode_ops import to_int8
from .moe_ops import MANY_TOKENS, Tiles, grouped_gemm, grouped_gemm_twin, order_twin, route, to_fp8, to_fp8_twin
from .work import Form, Work, graphed

_HIDDEN = 2048
_BF16_TOLERANCE = 4e-3
_INT8_TOLERANCE = 1.5e-2  # rounding the weights costs about 0.9%


def _randn(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def _logits(tokens: int, experts: int) -> torch.Tensor:
    """Drawn on the CPU, so that every GPU gets the same ones, with no tie that would leave the routing open."""
    return torch.randn(tokens, experts, generator=torch.Generator().manual_seed(0)).to("cuda")


def _counts(rows: int, experts: int, skew: float = 0) -> list[int]:
    """The tokens of each expert, when the r-th is chosen in proportion to r^-skew."""
    shares = torch.arange(1.0, experts + 1) ** -skew
    chosen = torch.multinomial(shares, rows, replacement=True, generator=torch.Generator().manual_seed(0))
    return torch.bincount(chosen, minlength=experts).tolist()


@dataclass
class _Experts:
    """One projection of a layer, with its tokens already sorted by expert."""

    counts: list[int]
    outputs: int

    def __post_init__(self) -> None:
        torch.manual_seed(0)
        self.x = _randn(sum(self.counts), _HIDDEN)
        self.weights = _randn(len(self.counts), self.outputs, _HIDDEN).mul_(_HIDDEN**-0.5)
        self.ends = torch.tensor(self.counts, device="cuda").cumsum(0, dtype=torch.int32)

    def grouped(self, tiles: Tiles | None = None, by_expert: bool = False) -> Form:
        return lambda: grouped_gemm(self.x, self.weights, self.ends, tiles=tiles, by_expert=by_expert)

    def grouped_in_int8(self, tiles: Tiles | None = None) -> Form:
        weights, scales = to_int8(self.weights)
        return lambda: grouped_gemm(self.x, weights, self.ends, scales=scales, tiles=tiles)

    def looped(self) -> torch.Tensor:
        return torch.cat(
            [x @ weight.T for x, weight in zip(torch.split(self.x, self.counts), self.weights, strict=True)]
        )

    def pytorch(self) -> torch.Tensor:
        return torch._grouped_mm(self.x, self.weights.mT, self.ends)

    def shape(self, int8: bool = False) -> str:
        sizes = f"tokens={len(self.x)},experts={len(self.counts)},top_k=1,hidden={_HIDDEN},intermediate={self.outputs}"
        return f"moe {sizes},matrices=1,counts={':'.join(map(str, self.counts))}" + ",weight_dtype=int8" * int8

    def work(self, int8: bool = False, **forms: Form) -> Work:
        weights_read = sum(count > 0 for count in self.counts) * self.outputs * _HIDDEN
        return Work(
            forms,
            expected=lambda: grouped_gemm_twin(self.x, self.weights, self.counts),
            tolerance=_INT8_TOLERANCE if int8 else _BF16_TOLERANCE,
            shape=self.shape(int8),
            flops=2 * self.x.numel() * self.outputs,
            bytes=weights_read * (1 if int8 else 2) + 2 * len(self.x) * (_HIDDEN + self.outputs),
            precision="fp16",
        )


def moe_routing() -> Iterator[Work]:
    """Both forms are CUDA graphs, as in a server, so that the trace and the timing both leave the host out."""
    logits, top_k = _logits(32_768, 64), 2
    yield Work(
        {"slow": graphed(lambda: order_twin(logits, top_k)), "fixed": graphed(lambda: route(logits, top_k).order)},
        expected=lambda: order_twin(logits.double(), top_k),
        tolerance=0,
        bytes=logits.nbytes + 3 * 4 * top_k * len(logits),  # a slot's expert, weight and place
        on_host=True,
    )


def moe_experts() -> Iterator[Work]:
    """Launching one of these GEMMs takes longer than running it, so the host's time counts."""
    layer = _Experts([16] * 32, 1024)
    yield replace(layer.work(slow=layer.looped, fixed=layer.grouped()), on_host=True)


def grouped_gemm_rivals() -> Iterator[Work]:
    for label, skew in (("even", 0), ("skewed", 1.2)):
        layer = _Experts(_counts(32_768, 32, skew), 2048)
        yield replace(layer.work(ours=layer.grouped(), pytorch=layer.pytorch), label=label)


def one_stage_gemm() -> Iterator[Work]:
    layer = _Experts([2048] * 8, 2048)
    tiles = Tiles(128, 256, 64, 8, 3)
    yield layer.work(slow=layer.grouped(tiles._replace(stages=1)), fixed=layer.grouped(tiles))


def expert_skew() -> Iterator[Work]:
    """One expert has half of the tokens. Its blocks work on alone, unless tiles are dealt out in place of experts."""
    layer = _Experts([65 * 128] + [128] * 63, 1024)
    yield layer.work(slow=layer.grouped(MANY_TOKENS, by_expert=True), fixed=layer.grouped(MANY_TOKENS))


def moe_padding() -> Iterator[Work]:
    """The weights are INT8: reading 16-bit ones takes long enough to hide the arithmetic of 128 rows."""
    layer = _Experts(_counts(512, 64), 2048)
    work = layer.work(int8=True, slow=layer.grouped_in_int8(MANY_TOKENS), fixed=layer.grouped_in_int8())
    yield replace(work, shape=f"{work.shape},tile=16", slow_shape=f"{work.shape},tile={MANY_TOKENS.tokens}")


def moe_int8_weights() -> Iterator[Work]:
    layer = _Experts(_counts(512, 64), 2048)
    yield replace(layer.work(int8=True, slow=layer.grouped(), fixed=layer.grouped_in_int8()), slow_shape=layer.shape())


def moe_weight_gather() -> Iterator[Work]:
    """Indexing reads and writes a copy of the weights for each slot, and the product reads that: 3x the bytes."""
    torch.manual_seed(0)
    tokens, experts, top_k, outputs = 16, 64, 2, 8192  # so large that a slow host does not set the pace
    logits, x = _logits(tokens, experts), _randn(tokens, _HIDDEN)
    weights = _randn(experts, outputs, _HIDDEN).mul_(_HIDDEN**-0.5)

    def gathered(dtype: torch.dtype) -> torch.Tensor:
        ids = torch.topk(torch.softmax(logits, -1), top_k).indices.flatten()
        rows = x[:, None].expand(-1, top_k, -1).reshape(-1, _HIDDEN, 1)
        return torch.bmm(weights[ids].to(dtype), rows.to(dtype))[:, :, 0]

    def in_place() -> torch.Tensor:
        routing = route(logits, top_k)
        return grouped_gemm(x, weights, routing.ends, order=routing.order)

    yield Work(
        {"slow": lambda: gathered(x.dtype), "fixed": in_place},
        expected=lambda: gathered(torch.float32),
        tolerance=_BF16_TOLERANCE,
        shape=f"moe tokens={tokens},experts={experts},top_k={top_k},hidden={_HIDDEN},intermediate={outputs},matrices=1",
        flops=2 * top_k * x.numel() * outputs,
        bytes=len(set(logits.topk(top_k).indices.flatten().tolist())) * weights[0].nbytes,
        precision="fp16",
    )


def fp8_linear() -> Iterator[Work]:
    torch.manual_seed(0)
    m, n, k = 16_384, 4096, 4096
    x = _randn(m, k)
    weights, weight_scales = to_fp8_twin(_randn(n, k) * k**-0.5)

    def linear(narrow: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
        return torch._scaled_mm(narrow, weights.T, scales, weight_scales.T, out_dtype=x.dtype)

    def expected() -> torch.Tensor:
        narrow, scales = to_fp8_twin(x)
        return (narrow.float() @ weights.float().T).mul_(scales).mul_(weight_scales.T)

    yield Work(
        {"slow": lambda: linear(*to_fp8_twin(x)), "fixed": lambda: linear(*to_fp8(x))},
        expected,
        tolerance=1e-2,  # a quotient halfway between two FP8 numbers may round either way
        shape=f"gemm m={m},n={n},k={k},dtype=fp8",
        flops=2 * m * n * k,
        bytes=x.nbytes + weights.nbytes + 2 * m * n,
        precision="fp8",
    )
