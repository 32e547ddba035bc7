"""Attention for one new token over a paged KV cache.

Each byte of the cache is read once and barely worked on, so the floor is its size over DRAM's bandwidth. One block
for each sequence and KV head leaves most SMs idle, and the rest cannot keep enough loads in flight. Splitting the
keys among blocks and merging their results reaches that floor; an INT8 cache then nearly halves it.
"""

import triton
import triton.language as tl


@triton.jit
def widen(x):
    """INT8 to FP16 without the conversion unit, which is barely as fast as DRAM. The bits 0x6400 + n are 1024 + n."""
    return (x.to(tl.uint8, bitcast=True).to(tl.uint16) ^ 0x6480).to(tl.float16, bitcast=True) - 1152


@triton.jit
def paged_decode_attn(
    Q,
    K,
    V,
    KScales,
    VScales,
    Table,
    Lengths,
    Parts,
    LogSums,
    scale,
    table_width,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    PAGE: tl.constexpr,
    D: tl.constexpr,
):
    """The GROUP queries that share a KV head are the rows of one product, padded to ROWS, so they share its reads."""
    head, split, splits = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    sequence = head // KV_HEADS
    rows, tokens, dims = tl.arange(0, ROWS), tl.arange(0, PAGE), tl.arange(0, D)
    queries = head * GROUP + rows
    q = tl.load(Q + queries[:, None] * D + dims[None, :], rows[:, None] < GROUP, 0.0)
    length = tl.load(Lengths + sequence)
    pages = tl.cdiv(length, PAGE)

    top = tl.full([ROWS], float("-inf"), tl.float32)
    totals, acc = tl.zeros([ROWS, PAGE], tl.float32), tl.zeros([ROWS, D], tl.float32)
    for index in range(split * pages // splits, (split + 1) * pages // splits):
        first = (tl.load(Table + sequence * table_width + index).to(tl.int64) * KV_HEADS + head % KV_HEADS) * PAGE
        present = index * PAGE + tokens < length
        at = first * D + tokens[:, None] * D + dims[None, :]
        k, v = tl.load(K + at, present[:, None], 0.0), tl.load(V + at, present[:, None], 0.0)
        if KScales is None:
            scores = tl.dot(q, tl.trans(k))
        else:
            scores = tl.dot(q, tl.trans(widen(k))) * tl.load(KScales + first + tokens, present, 0.0)[None, :]
        scores = tl.where(present[None, :], scores * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)[:, None]
        top, totals = new_top, totals * decay + p
        if VScales is None:
            acc = tl.dot(p.to(q.dtype), v, acc * decay)
        else:
            p *= tl.load(VScales + first + tokens, present, 0.0)[None, :]
            acc = tl.dot(p.to(q.dtype), widen(v), acc * decay)

    total = tl.maximum(tl.sum(totals, 1), 1.0)  # the largest score adds 1, so this only changes an empty split
    slots = queries * splits + split
    tl.store(Parts + slots[:, None] * D + dims[None, :], acc / total[:, None], rows[:, None] < GROUP)
    tl.store(LogSums + slots, top + tl.log2(total), rows < GROUP)


@triton.jit
def paged_decode_attn_by_head(
    Q, K, V, Table, Lengths, Parts, LogSums, scale, table_width, KV_HEADS, GROUP, PAGE: tl.constexpr, D: tl.constexpr
):
    """The slow form: a block has one query head, so each head of a group loads the cache again, with no tl.dot."""
    query, split, splits = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    sequence, kv_head = query // GROUP // KV_HEADS, query // GROUP % KV_HEADS
    tokens, dims = tl.arange(0, PAGE), tl.arange(0, D)
    q = tl.load(Q + query * D + dims).to(tl.float32) * scale
    length = tl.load(Lengths + sequence)
    pages = tl.cdiv(length, PAGE)

    top, total, acc = float("-inf"), 0.0, tl.zeros([D], tl.float32)
    for index in range(split * pages // splits, (split + 1) * pages // splits):
        first = (tl.load(Table + sequence * table_width + index).to(tl.int64) * KV_HEADS + kv_head) * PAGE
        present = index * PAGE + tokens < length
        at = first * D + tokens[:, None] * D + dims[None, :]
        k, v = tl.load(K + at, present[:, None], 0.0), tl.load(V + at, present[:, None], 0.0)
        scores = tl.where(present, tl.sum(k * q[None, :], 1), float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 0))
        p, decay = tl.exp2(scores - new_top), tl.exp2(top - new_top)
        top, total, acc = new_top, total * decay + tl.sum(p, 0), acc * decay + tl.sum(v * p[:, None], 0)

    total = tl.maximum(total, 1.0)
    tl.store(Parts + (query * splits + split) * D + dims, acc / total)
    tl.store(LogSums + query * splits + split, top + tl.log2(total))


@triton.jit
def merge_attn_splits(Parts, LogSums, Out, splits, SPLITS: tl.constexpr, D: tl.constexpr):
    each, dims = tl.arange(0, SPLITS), tl.arange(0, D)
    slots = tl.program_id(0) * splits + each
    log_sums = tl.load(LogSums + slots, each < splits, float("-inf"))
    weights = tl.exp2(log_sums - tl.max(log_sums, 0))
    parts = tl.load(Parts + slots[:, None] * D + dims[None, :], each[:, None] < splits, 0.0)
    tl.store(Out + tl.program_id(0) * D + dims, tl.sum(parts * weights[:, None], 0) / tl.sum(weights, 0))
