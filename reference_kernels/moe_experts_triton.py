"""All experts' GEMMs in one launch, for any GPU, and the quantiser that feeds an FP8 GEMM.

A loop over experts pays for a launch each, and none fills the GPU. Here the tokens lie sorted by expert, and each
block finds its own tile from the experts' ends, so the host never learns the counts. With few tokens an expert, the
time is that of reading the weights once, and INT8 weights nearly halve it.
"""

import triton
import triton.language as tl


@triton.jit
def _rows_of_block(Ends, experts, E: tl.constexpr, BM: tl.constexpr, BY_EXPERT: tl.constexpr):
    """This block's expert, first row and end: one tile, or with BY_EXPERT all of an expert. Spare blocks get none."""
    each, block = tl.arange(0, E), tl.program_id(1)
    ends = tl.load(Ends + each, each < experts, 0)
    starts = tl.load(Ends + each - 1, (each > 0) & (each < experts), 0)
    if BY_EXPERT:
        mine = each == block
    else:
        tiles = tl.cdiv(ends - starts, BM)
        place = block - (tl.cumsum(tiles, 0) - tiles)
        mine = (place >= 0) & (place < tiles)
        starts += place * BM
        ends = tl.minimum(ends, starts + BM)
    return tl.sum(tl.where(mine, each, 0)), tl.sum(tl.where(mine, starts, 0)), tl.sum(tl.where(mine, ends, 0))


@triton.jit(do_not_specialize=["experts"])
def moe_expert_gemm(
    X,
    W,
    Scales,
    Order,
    Out,
    Ends,
    experts,
    n,
    k,
    TOP_K: tl.constexpr,
    E: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BY_EXPERT: tl.constexpr,
    GATED: tl.constexpr,
):
    """With GATED, an expert has `n` rows of gate weights and then `n` of up weights, and the result is their SwiGLU."""
    expert, first, last = _rows_of_block(Ends, experts, E, BM, BY_EXPERT)
    cols, ks = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, BK)
    channels = expert.to(tl.int64) * (2 * n if GATED else n) + cols % n
    for start in range(first, last, BM):
        slots = start + tl.arange(0, BM)
        present = slots < last
        rows = (slots if Order is None else tl.load(Order + slots, present, 0)).to(tl.int64)
        # The weights are the left operand: wgmma needs 64 rows there, but takes as few as 8 tokens on the right.
        acc, up = tl.zeros([BN, BM], tl.float32), tl.zeros([BN, BM], tl.float32)
        for at in range(0, k, BK):
            inside = at + ks[None, :] < k
            x = tl.load(X + rows[:, None] // TOP_K * k + at + ks[None, :], present[:, None] & inside, 0.0)
            w = tl.load(W + channels[:, None] * k + at + ks[None, :], inside, 0.0)
            acc = tl.dot(w.to(x.dtype), tl.trans(x), acc)
            if GATED:
                up = tl.dot(tl.load(W + (channels[:, None] + n) * k + at + ks[None, :], inside, 0.0), tl.trans(x), up)
        if GATED:
            acc *= tl.sigmoid(acc) * up
        if Scales is not None:
            acc *= tl.load(Scales + channels)[:, None]
        tl.store(Out + rows[None, :] * n + cols[:, None], acc, present[None, :] & (cols[:, None] < n))


@triton.jit
def quantize_rows(X, Out, Scales, k, BK: tl.constexpr):
    """Eager PyTorch moves 17 bytes an element to scale rows into FP8. With a row in registers, 3 are enough."""
    row, ks = tl.program_id(0).to(tl.int64), tl.arange(0, BK)
    x = tl.load(X + row * k + ks, ks < k, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x), 0), 1e-12) / 448  # the largest E4M3 number
    tl.store(Out + row * k + ks, (x / scale).to(tl.float8e4nv), ks < k)
    tl.store(Scales + row, scale)
