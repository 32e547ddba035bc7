"""The first GEMM of an MoE layer for Hopper, in Gluon, with the gather before it and SwiGLU after it fused in.

Read moe_hopper_triton.py first. Done apart, the gather writes and rereads a copy of each token for each of its experts,
and SwiGLU does so with twice the result. Here neither reaches DRAM. Hopper's TMA cannot gather rows, so two warps
fetch the tokens with cp.async, 16 bytes a thread, while TMA brings the weights. A tile of weights is 128 gate rows and
the 128 up rows that go with them, so each thread ends with both factors of its outputs in its own registers.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma

from .moe_hopper_triton import (
    BK,
    BM,
    BN,
    STAGES,
    announce,
    announce_end,
    next_tile,
    place_in_bands,
    ring_of,
    tile_product,
)
from .watchdog_triton import report_done, take_tile, watch

OUTPUTS = gl.constexpr(BN // 2)  # of a tile, after SwiGLU
GATHERING_THREADS = gl.constexpr(64)
FILLERS = gl.constexpr(GATHERING_THREADS + 1)  # of a slot: each thread's copies, and TMA's


@gluon.jit
def _gather(X, W, Ends, Order, Progress, ring, experts, n, k, TOP_K: gl.constexpr):
    xs, ws, full, free, _ = ring
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [2, 1], [1, 0])
    ks = gl.arange(0, BK, gl.SliceLayout(0, layout))[None, :]
    across = gl.cdiv(n, OUTPUTS)
    tile, before, first, turn = gl.program_id(0), 0, 0, 0
    for expert in range(experts):
        last = gl.load(Ends + expert)
        down = gl.cdiv(last - first, BM)
        while tile < before + down * across:
            row, col = place_in_bands(tile - before, first, down, across)
            # Rows past the expert's end repeat its last token. They are multiplied, but not stored.
            rows = gl.minimum(row + gl.arange(0, BM, gl.SliceLayout(1, layout)), last - 1)
            tokens = X + (gl.load(Order + rows) // TOP_K).to(gl.int64)[:, None] * k + ks
            announce(ring, turn, row, last, col)
            for start in range(0, k, BK):
                slot = turn % STAGES
                mbarrier.wait(free.index(slot), (turn // STAGES & 1) ^ 1)
                mbarrier.expect(full.index(slot), W.block_type.nbytes)
                at = [2 * expert, col * OUTPUTS, start]
                tma.async_copy_global_to_shared(W, at, full.index(slot), ws.index(slot))
                async_copy.async_copy_global_to_shared(xs.index(slot), tokens + start, start + ks < k)
                async_copy.mbarrier_arrive(full.index(slot), increment_count=False)  # once this thread's bytes are in
                turn += 1
            tile = take_tile(Progress)
        before, first = before + down * across, last
    announce_end(ring, turn, FILLERS)
    async_copy.commit_group()
    async_copy.wait_group(0)


@gluon.jit
def _silu(x):
    """By way of tanh it takes three instructions. With an exponential and a division it takes a dozen."""
    half = 0.5 * x
    tanh = gl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [half], gl.float32, is_pure=True, pack=1)
    return half * tanh + half


@gluon.jit
def _multiply(Out, Progress, ring, n, k):
    wide: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [8, 1], [1, 0])  # 16 bytes a thread
    turn = 0
    row, last, col = next_tile(ring, turn)
    while row < last:
        acc, turn = tile_product(ring, turn, k)
        gate, up = gl.split(gl.permute(gl.reshape(acc, [BM, 2, OUTPUTS]), (0, 2, 1)))
        result = gl.convert_layout((_silu(gate) * up).to(Out.dtype.element_ty), wide)
        rows = row + gl.arange(0, BM, gl.SliceLayout(1, wide))[:, None]
        cols = col * OUTPUTS + gl.arange(0, OUTPUTS, gl.SliceLayout(0, wide))[None, :]
        gl.store(Out + rows.to(gl.int64) * n + cols, result, (rows < last) & (cols < n), eviction_policy="evict_first")
        row, last, col = next_tile(ring, turn)
    report_done(Progress)


@gluon.jit(do_not_specialize=["experts"])
def moe_gated_gemm_hopper(X, W, Out, Ends, Order, Progress, experts, n, k, TOP_K: gl.constexpr):
    """`W` is [2 x experts, n, k]: gate and up in turn. The rows of `Out` are sorted by expert."""
    xs = gl.allocate_shared_memory(W.dtype, [STAGES, BM, BK], gl.NVMMASharedLayout(128, 16))
    ws = gl.allocate_shared_memory(W.dtype, [STAGES, 2, OUTPUTS, BK], W.layout)
    ring = ring_of(xs, ws, FILLERS)
    gl.warp_specialize(
        [
            (_multiply, (Out, Progress, ring, n, k)),
            (_gather, (X, W, Ends, Order, Progress, ring, experts, n, k, TOP_K)),
            (watch, (Progress,)),
        ],
        worker_num_warps=[GATHERING_THREADS // 32, 1],
        worker_num_regs=[88, 88],
    )
