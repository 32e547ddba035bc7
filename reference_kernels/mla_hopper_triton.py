"""Latent attention for Hopper, in Gluon. Read mla_triton.py first.

A page of the cache is 72 KB, so an SM holds two. TMA refills one while the other is worked on, with no instruction
for each row. wgmma needs 64 rows on its left but takes 16 on its right, so both products are formed transposed: the
page is the left operand of each, and is read straight from shared memory.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

HEADS, PAGE, LATENT, ROTARY = gl.constexpr(16), gl.constexpr(64), gl.constexpr(512), gl.constexpr(64)
SLOTS = gl.constexpr(2)


@gluon.jit
def _unused_rows(index, length):
    return gl.maximum(0, (index + 1) * PAGE - length)


@gluon.jit
def _fetch(Latent, Rotary, ring, slot, page, unused, wanted):
    """The last page is read from before its start. TMA puts zeros there, and never reads its unused rows."""
    latents, rotaries, full = ring
    mbarrier.expect(full.index(slot), Latent.block_type.nbytes + Rotary.block_type.nbytes, pred=wanted)
    tma.async_copy_global_to_shared(Latent, [page, -unused, 0], full.index(slot), latents.index(slot), pred=wanted)
    tma.async_copy_global_to_shared(
        Rotary, [page, -unused, LATENT], full.index(slot), rotaries.index(slot), pred=wanted
    )


@gluon.jit
def _staged_queries(Q, first_query, heads_left, START: gl.constexpr, WIDTH: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    own = gl.arange(0, HEADS, gl.SliceLayout(1, layout))[:, None]
    dims = START + gl.arange(0, WIDTH, gl.SliceLayout(0, layout))[None, :]
    q = gl.load(Q + (first_query + own) * (LATENT + ROTARY) + dims, own < heads_left, 0.0)
    return gl.allocate_shared_memory(q.dtype, [HEADS, WIDTH], gl.NVMMASharedLayout(128, 16), q).permute((1, 0))


@gluon.jit(do_not_specialize=["table_width", "heads"])
def mla_decode_attn_hopper(Q, Latent, Rotary, Table, Lengths, Parts, LogSums, scale, table_width, heads):
    split, splits, sequence = gl.program_id(1), gl.num_programs(1), gl.program_id(2)
    length = gl.load(Lengths + sequence)
    pages, table = gl.cdiv(length, PAGE), Table + sequence * table_width
    first, end = split * pages // splits, (split + 1) * pages // splits

    latents = gl.allocate_shared_memory(Latent.dtype, [SLOTS, 1, PAGE, LATENT], Latent.layout)
    rotaries = gl.allocate_shared_memory(Rotary.dtype, [SLOTS, 1, PAGE, ROTARY], Rotary.layout)
    full = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    ring = latents, rotaries, full
    for empty in gl.static_range(SLOTS):
        mbarrier.init(full.index(empty), count=1)
    hopper.fence_async_shared()
    for ahead in gl.static_range(SLOTS):
        early = first + ahead
        early_page = gl.load(table + early, early < end, 0)
        _fetch(Latent, Rotary, ring, ahead, early_page, _unused_rows(early, length), early < end)

    first_head = gl.program_id(0) * HEADS
    first_query = sequence * heads + first_head
    q_latent = _staged_queries(Q, first_query, heads - first_head, 0, LATENT)
    q_rotary = _staged_queries(Q, first_query, heads - first_head, LATENT, ROTARY)
    weights = gl.allocate_shared_memory(Latent.dtype, [HEADS, PAGE], gl.NVMMASharedLayout(128, 16))
    hopper.fence_async_shared()
    gl.thread_barrier()

    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, HEADS, 16])
    tokens = gl.arange(0, PAGE, gl.SliceLayout(1, layout))[:, None]
    top = gl.full([HEADS], float("-inf"), gl.float32, gl.SliceLayout(0, layout))
    totals, acc = gl.zeros([PAGE, HEADS], gl.float32, layout), gl.zeros([LATENT, HEADS], gl.float32, layout)
    for index in range(first, end):
        slot, later = (index - first) % SLOTS, index + SLOTS
        later_page = gl.load(table + later, later < end, 0)
        mbarrier.wait(full.index(slot), (index - first) // SLOTS & 1)
        latent, rotary = latents.index(slot).reshape([PAGE, LATENT]), rotaries.index(slot).reshape([PAGE, ROTARY])
        product = hopper.warpgroup_mma(rotary, q_rotary, gl.zeros([PAGE, HEADS], gl.float32, layout), is_async=True)
        product = hopper.warpgroup_mma(latent, q_latent, product, is_async=True)
        scores = hopper.warpgroup_mma_wait(0, deps=[product])
        scores = gl.where(tokens >= _unused_rows(index, length), scores * scale, float("-inf"))
        new_top = gl.maximum(top, gl.max(scores, 0))
        p, decay = gl.exp2(scores - new_top[None, :]), gl.exp2(top - new_top)[None, :]
        top, totals = new_top, totals * decay + p
        weights.store(gl.permute(p.to(Latent.dtype), (1, 0)))
        hopper.fence_async_shared()
        gl.thread_barrier()
        next_acc = hopper.warpgroup_mma(latent.permute((1, 0)), weights.permute((1, 0)), acc * decay, is_async=True)
        acc = hopper.warpgroup_mma_wait(0, deps=[next_acc])
        gl.thread_barrier()
        _fetch(Latent, Rotary, ring, slot, later_page, _unused_rows(later, length), later < end)

    total = gl.maximum(gl.sum(totals, 0), 1.0)  # the largest score adds 1, so this only changes an empty split
    own = gl.arange(0, HEADS, gl.SliceLayout(0, layout))
    slots, is_head = (first_query + own) * splits + split, first_head + own < heads
    dims = gl.arange(0, LATENT, gl.SliceLayout(1, layout))[:, None]
    gl.store(Parts + slots[None, :] * LATENT + dims, acc * (1 / total)[None, :], is_head[None, :])
    gl.store(LogSums + slots, top + gl.log2(total), is_head)
