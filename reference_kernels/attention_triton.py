"""Fused attention for any GPU.

Eager attention writes the S x S scores, scales them, takes their softmax and reads them once more: 12 S^2 bytes a
head, where Q, K, V and the result are 8 S D. Keeping a tile of scores in registers, with a running maximum and sum,
leaves only the matrix work. Each tile of queries reads all of K and V through shared memory, so that traffic falls
as the tile grows: 128 rows are about 3x as fast as 32.
"""

import triton
import triton.language as tl


@triton.jit
def _absorb(scores, v, top, total, acc, scale):
    """Add a tile of keys to the running softmax. `scale` includes log2(e), so an element costs one FMA and one exp2."""
    new_top = tl.maximum(top, tl.max(scores, 1) * scale)
    # FP8 has few small numbers, so its weights are kept 2^8 times as large. The division by their sum undoes that.
    offset = new_top - 8 if v.dtype.is_fp8() else new_top
    p = tl.exp2(scores * scale - offset[:, None])
    decay = tl.exp2(top - new_top)
    return new_top, total * decay + tl.sum(p, 1), tl.dot(p.to(v.dtype), v, acc * decay[:, None])


@triton.jit(do_not_specialize=["group"])
def attn_forward(
    Q,
    K,
    V,
    Out,
    scale,
    seq,
    group,
    v_head_stride,
    v_key_stride,
    v_dim_stride,
    D: tl.constexpr,
    CAUSAL: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    MASK_ALL: tl.constexpr,
):
    """Only the last tiles of keys need a mask. MASK_ALL puts one on all of them, to show what that costs."""
    # Under a causal mask the last queries have the most keys, so they start first.
    first = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM
    head = tl.program_id(1).to(tl.int64)
    rows, cols, dims = first + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, D)
    q_at = (head * seq + rows[:, None]) * D + dims[None, :]
    q = tl.load(Q + q_at, rows[:, None] < seq, 0.0)
    keys = K + head // group * seq * D + cols[:, None] * D + dims[None, :]
    values = V + head // group * v_head_stride + cols[:, None] * v_key_stride + dims[None, :] * v_dim_stride

    top = tl.full([BM], float("-inf"), tl.float32)
    total, acc = tl.zeros([BM], tl.float32), tl.zeros([BM, D], tl.float32)
    unmasked = 0 if MASK_ALL else (first if CAUSAL else seq) // BN * BN
    for start in range(0, unmasked, BN):
        scores = tl.dot(q, tl.trans(tl.load(keys + start * D)))
        top, total, acc = _absorb(scores, tl.load(values + start * v_key_stride), top, total, acc, scale)
    end = tl.minimum(first + BM, seq) if CAUSAL else seq
    for start in tl.range(unmasked, end, BN, num_stages=None if MASK_ALL else 1):
        present = start + cols < seq
        scores = tl.dot(q, tl.trans(tl.load(keys + start * D, present[:, None], 0.0)))
        seen = start + cols[None, :] <= rows[:, None] if CAUSAL else present[None, :]
        v = tl.load(values + start * v_key_stride, present[:, None], 0.0)
        top, total, acc = _absorb(tl.where(seen, scores, float("-inf")), v, top, total, acc, scale)
    tl.store(Out + q_at, acc * (1 / total)[:, None], rows[:, None] < seq)
