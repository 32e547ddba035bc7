"""A persistent GEMM whose tiles are uneven: the gradient of each expert's weights, a sum over that expert's tokens.

A block stays on its SM and takes one tile after another. If it takes them in fixed turns, the blocks that got a popular
expert's tiles also get their full share of the rest, and the others wait for them. If it takes each next tile from a
counter, those blocks take fewer. Blocks never wait for each other, so no order of running them can hang.
"""

import triton
import triton.language as tl


@triton.jit
def expert_gradient_gemm(
    DY, X, Out, Bounds, Taken, experts, n, k, BN: tl.constexpr, BK: tl.constexpr, BT: tl.constexpr
):
    """`Out[e] = DY[rows].T @ X[rows]`, for the rows between two `Bounds`. Without `Taken`, turns are fixed."""
    down, across = tl.cdiv(n, BN), tl.cdiv(k, BK)
    tile = tl.program_id(0)
    while tile < experts * down * across:
        expert = tile // (down * across)
        outputs, inputs = tile // across % down * BN + tl.arange(0, BN), tile % across * BK + tl.arange(0, BK)
        first, last = tl.load(Bounds + expert), tl.load(Bounds + expert + 1)
        acc = tl.zeros([BN, BK], tl.float32)
        for start in range(first, last, BT):
            tokens = (start + tl.arange(0, BT)[:, None]).to(tl.int64)
            dy = tl.load(DY + tokens * n + outputs[None, :], (tokens < last) & (outputs[None, :] < n), 0.0)
            x = tl.load(X + tokens * k + inputs[None, :], (tokens < last) & (inputs[None, :] < k), 0.0)
            acc = tl.dot(tl.trans(dy), x, acc)
        at = (expert.to(tl.int64) * n + outputs[:, None]) * k + inputs[None, :]
        tl.store(Out + at, acc, (outputs[:, None] < n) & (inputs[None, :] < k))
        if Taken is None:
            tile += tl.num_programs(0)
        else:
            tile = tl.num_programs(0) + tl.atomic_add(Taken, 1, sem="relaxed")
