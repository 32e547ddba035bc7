"""The grouped GEMM for Hopper, in Gluon, for experts with many tokens.

A tile of 128 x 256 fills an SM's registers, so no second block hides its first loads. Here a block stays on its SM,
and one warp fetches with TMA, running on into the next tile while the other eight store the last.

At this rate the GPU runs at its power limit, so each byte that misses L2 lowers the clock. SMs differ in speed by a few
percent, and with fixed turns they drift so far apart that they no longer share their weights. So a block takes its
next tile from a counter, and the tiles go down a band of columns whose weights fit L2.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from .watchdog_triton import report_done, take_tile, watch

BM, BN, BK = gl.constexpr(128), gl.constexpr(256), gl.constexpr(64)
STAGES = gl.constexpr(4)
BAND = gl.constexpr(4)  # tiles wide: 8 MB of weights at a depth of 4,096


@gluon.jit
def ring_of(xs, ws, FILLERS: gl.constexpr):
    """The slots of tokens and of weights, each with a barrier that says it is full and one that says it is free.

    A tile's first slot comes with a note, which tells the multiplying warps where the tile lies.
    """
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    notes = gl.allocate_shared_memory(gl.int32, [STAGES, 4], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    for slot in gl.static_range(STAGES):
        mbarrier.init(full.index(slot), count=FILLERS)
        mbarrier.init(free.index(slot), count=1)
    hopper.fence_async_shared()
    return xs, ws, full, free, notes


@gluon.jit
def place_in_bands(tile, first, down, across):
    """A tile's first row, and its column among its expert's `down` by `across` tiles, whose rows start at `first`."""
    left = tile // (BAND * down) * BAND
    width, within = gl.minimum(BAND, across - left), tile - left * down
    return first + within // width * BM, left + within % width


@gluon.jit
def _fields():
    return gl.arange(0, 4, gl.BlockedLayout([4], [32], [gl.num_warps()], [0]))  # each thread has all of a note


@gluon.jit
def announce(ring, turn, row, last, col):
    """Leave the note for the tile that starts at this turn. `last` is where its expert's rows end."""
    _, _, _, free, notes = ring
    mbarrier.wait(free.index(turn % STAGES), (turn // STAGES & 1) ^ 1)  # a new barrier lets phase 1 pass
    field = _fields()
    notes.index(turn % STAGES).store(gl.where(field == 0, row, gl.where(field == 1, last, col)))
    gl.thread_barrier()


@gluon.jit
def announce_end(ring, turn, FILLERS: gl.constexpr):
    """A tile without rows says that none is left."""
    announce(ring, turn, 0, 0, 0)
    mbarrier.arrive(ring[2].index(turn % STAGES), count=FILLERS)


@gluon.jit
def next_tile(ring, turn):
    """The row, the end and the column that were announced for this turn."""
    _, _, full, _, notes = ring
    mbarrier.wait(full.index(turn % STAGES), turn // STAGES & 1)
    field = _fields()
    note = notes.index(turn % STAGES).load(field.type.layout)
    return gl.sum(note * (field == 0), 0), gl.sum(note * (field == 1), 0), gl.sum(note * (field == 2), 0)


@gluon.jit
def _fetch(X, W, Ends, Progress, ring, experts, n, k):
    xs, ws, full, free, _ = ring
    across = gl.cdiv(n, BN)
    tile, before, first, turn = gl.program_id(0), 0, 0, 0
    for expert in range(experts):
        last = gl.load(Ends + expert)
        down = gl.cdiv(last - first, BM)
        while tile < before + down * across:
            row, col = place_in_bands(tile - before, first, down, across)
            announce(ring, turn, row, last, col)
            for start in range(0, k, BK):
                slot = turn % STAGES
                mbarrier.wait(free.index(slot), (turn // STAGES & 1) ^ 1)
                mbarrier.expect(full.index(slot), X.block_type.nbytes + W.block_type.nbytes)
                tma.async_copy_global_to_shared(X, [row, start], full.index(slot), xs.index(slot))
                tma.async_copy_global_to_shared(W, [expert * n + col * BN, start], full.index(slot), ws.index(slot))
                turn += 1
            tile = take_tile(Progress)
        before, first = before + down * across, last
    announce_end(ring, turn, 1)


@gluon.jit
def tile_product(ring, turn, k):
    """The sums of one tile, and the ring's next turn. A slot is freed while the product of the next one runs."""
    xs, ws, full, free, _ = ring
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
def _multiply(Out, Order, Progress, ring, n, k, SCATTER: gl.constexpr):
    wide: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [8, 1], [1, 0])  # 16 bytes a thread
    turn = 0
    row, last, col = next_tile(ring, turn)
    while row < last:
        # A tile may reach into the next expert's rows. They are multiplied, but not stored.
        rows = row + gl.arange(0, BM, gl.SliceLayout(1, wide))[:, None]
        cols = col * BN + gl.arange(0, BN, gl.SliceLayout(0, wide))[None, :]
        targets = gl.load(Order + rows, rows < last, 0) if SCATTER else rows
        acc, turn = tile_product(ring, turn, k)
        result = gl.convert_layout(acc.to(Out.dtype.element_ty), wide)
        at = Out + targets.to(gl.int64) * n + cols
        gl.store(at, result, (rows < last) & (cols < n), eviction_policy="evict_first")  # L2 is for the weights
        row, last, col = next_tile(ring, turn)
    report_done(Progress)


@gluon.jit(do_not_specialize=["experts"])
def moe_expert_gemm_hopper(X, W, Out, Ends, Order, Progress, experts, n, k, SCATTER: gl.constexpr):
    """With SCATTER, a sorted row's result goes to the row of `Out` that `Order` gives."""
    xs = gl.allocate_shared_memory(X.dtype, [STAGES, BM, BK], X.layout)
    ws = gl.allocate_shared_memory(W.dtype, [STAGES, BN, BK], W.layout)
    ring = ring_of(xs, ws, 1)
    gl.warp_specialize(
        [
            (_multiply, (Out, Order, Progress, ring, n, k, SCATTER)),
            (_fetch, (X, W, Ends, Progress, ring, experts, n, k)),
            (watch, (Progress,)),
        ],
        worker_num_warps=[1, 1],
        worker_num_regs=[40, 40],
    )
