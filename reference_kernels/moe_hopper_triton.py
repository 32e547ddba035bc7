"""The grouped GEMM for Hopper, in Gluon, for experts with many tokens.

A tile of 128 x 256 fills an SM's registers, so no second block hides its first loads. Here a block stays on its SM,
and one warp fetches with TMA, running on into the next tile while the other eight store the last.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

BM, BN, BK = gl.constexpr(128), gl.constexpr(256), gl.constexpr(64)
STAGES = gl.constexpr(4)


@gluon.jit
def _fetch(X, W, Ends, ring, experts, n, k):
    xs, ws, full, free = ring
    across = gl.cdiv(n, BN)
    tile, first, turn = gl.program_id(0), 0, 0
    for expert in range(experts):
        last = gl.load(Ends + expert)
        tiles = gl.cdiv(last - first, BM) * across
        while tile < tiles:
            row, col = first + tile // across * BM, expert * n + tile % across * BN
            for start in range(0, k, BK):
                slot = turn % STAGES
                mbarrier.wait(free.index(slot), (turn // STAGES & 1) ^ 1)  # a new barrier lets phase 1 pass
                mbarrier.expect(full.index(slot), X.block_type.nbytes + W.block_type.nbytes)
                tma.async_copy_global_to_shared(X, [row, start], full.index(slot), xs.index(slot))
                tma.async_copy_global_to_shared(W, [col, start], full.index(slot), ws.index(slot))
                turn += 1
            tile += gl.num_programs(0)
        tile, first = tile - tiles, last


@gluon.jit
def tile_product(ring, turn, k):
    """The sums of one tile, and the ring's next turn. A slot is freed while the product of the next one runs."""
    xs, ws, full, free = ring
    acc = gl.zeros([BM, BN], gl.float32, gl.NVMMADistributedLayout([3, 0], [8, 1], [16, BN, 16]))
    for start in range(0, k, BK):
        slot = turn % STAGES
        mbarrier.wait(full.index(slot), turn // STAGES & 1)
        weights = ws.index(slot).reshape([BN, BK]).permute((1, 0))
        acc = hopper.warpgroup_mma(xs.index(slot), weights, acc, is_async=True)
        acc = hopper.warpgroup_mma_wait(1, deps=[acc])
        mbarrier.arrive(free.index((turn + STAGES - 1) % STAGES), pred=start > 0)
        turn += 1
    acc = hopper.warpgroup_mma_wait(0, deps=[acc])
    mbarrier.arrive(free.index((turn - 1) % STAGES))
    return acc, turn


@gluon.jit
def ring_of(xs, ws, FILLERS: gl.constexpr):
    """The slots of tokens and of weights, each with a barrier that says it is full and one that says it is free."""
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(STAGES):
        mbarrier.init(full.index(slot), count=FILLERS)
        mbarrier.init(free.index(slot), count=1)
    hopper.fence_async_shared()
    return xs, ws, full, free


@gluon.jit
def _multiply(Out, Ends, Order, ring, experts, n, k, SCATTER: gl.constexpr):
    wide: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [8, 1], [1, 0])  # 16 bytes a thread
    across = gl.cdiv(n, BN)
    tile, first, turn = gl.program_id(0), 0, 0
    for expert in range(experts):
        last = gl.load(Ends + expert)
        tiles = gl.cdiv(last - first, BM) * across
        while tile < tiles:
            # A tile may reach into the next expert's rows. They are multiplied, but not stored.
            rows = first + tile // across * BM + gl.arange(0, BM, gl.SliceLayout(1, wide))[:, None]
            cols = tile % across * BN + gl.arange(0, BN, gl.SliceLayout(0, wide))[None, :]
            targets = gl.load(Order + rows, rows < last, 0) if SCATTER else rows
            acc, turn = tile_product(ring, turn, k)
            result = gl.convert_layout(acc.to(Out.dtype.element_ty), wide)
            gl.store(Out + targets.to(gl.int64) * n + cols, result, (rows < last) & (cols < n))
            tile += gl.num_programs(0)
        tile, first = tile - tiles, last


@gluon.jit(do_not_specialize=["experts"])
def moe_expert_gemm_hopper(X, W, Out, Ends, Order, experts, n, k, SCATTER: gl.constexpr):
    """With SCATTER, the result of a sorted row goes to the row of `Out` that `Order` gives for it."""
    xs = gl.allocate_shared_memory(X.dtype, [STAGES, BM, BK], X.layout)
    ws = gl.allocate_shared_memory(W.dtype, [STAGES, BN, BK], W.layout)
    ring = ring_of(xs, ws, 1)
    gl.warp_specialize(
        [(_multiply, (Out, Ends, Order, ring, experts, n, k, SCATTER)), (_fetch, (X, W, Ends, ring, experts, n, k))],
        worker_num_warps=[1],
        worker_num_regs=[40],
    )
