"""Latent attention (MLA) for one new token over a paged cache, for any GPU.

The cache holds one short row for each token: a latent vector and a rotary key. Keys and values are linear in the latent
vector, so their weights can go into the query and the result. All heads then attend over the same rows, and a row's
latent part is both its key and its value: it is read once and used twice. The floor is the cache's size over DRAM's
bandwidth. As in decode_triton.py, the tokens are split among blocks, whose results are merged.
"""

import triton
import triton.language as tl

HEADS = tl.constexpr(16)  # of a block: the least that a tensor-core tile takes


@triton.jit
def mla_decode_attn(
    Q,
    Cache,
    Table,
    Lengths,
    Parts,
    LogSums,
    scale,
    table_width,
    heads,
    PAGE: tl.constexpr,
    TOKENS: tl.constexpr,
    LATENT: tl.constexpr,
    ROTARY: tl.constexpr,
):
    """A step takes TOKENS rows, which divide a page."""
    split, splits, sequence = tl.program_id(1), tl.num_programs(1), tl.program_id(2)
    own = tl.program_id(0) * HEADS + tl.arange(0, HEADS)
    queries, is_head = sequence * heads + own, own < heads
    tokens, latent_dims, rotary_dims = tl.arange(0, TOKENS), tl.arange(0, LATENT), LATENT + tl.arange(0, ROTARY)
    q_rows = Q + queries[:, None] * (LATENT + ROTARY)
    q_latent = tl.load(q_rows + latent_dims[None, :], is_head[:, None], 0.0)
    q_rotary = tl.load(q_rows + rotary_dims[None, :], is_head[:, None], 0.0)
    length = tl.load(Lengths + sequence)
    steps = tl.cdiv(length, TOKENS)

    top = tl.full([HEADS], float("-inf"), tl.float32)
    totals, acc = tl.zeros([HEADS, TOKENS], tl.float32), tl.zeros([HEADS, LATENT], tl.float32)
    for step in range(split * steps // splits, (split + 1) * steps // splits):
        start = step * TOKENS
        first = tl.load(Table + sequence * table_width + start // PAGE).to(tl.int64) * PAGE + start % PAGE
        present = start + tokens < length
        rows = Cache + first * (LATENT + ROTARY) + tokens[:, None] * (LATENT + ROTARY)
        latent = tl.load(rows + latent_dims[None, :], present[:, None], 0.0)
        rotary = tl.load(rows + rotary_dims[None, :], present[:, None], 0.0)
        scores = tl.dot(q_latent, tl.trans(latent), tl.dot(q_rotary, tl.trans(rotary)))
        scores = tl.where(present[None, :], scores * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)[:, None]
        top, totals = new_top, totals * decay + p
        acc = tl.dot(p.to(latent.dtype), latent, acc * decay)

    total = tl.maximum(tl.sum(totals, 1), 1.0)  # the largest score adds 1, so this only changes an empty split
    slots = queries * splits + split
    tl.store(Parts + slots[:, None] * LATENT + latent_dims[None, :], acc / total[:, None], is_head[:, None])
    tl.store(LogSums + slots, top + tl.log2(total), is_head)
