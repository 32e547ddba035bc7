"""A bound on the waits of a persistent Gluon kernel.

Gluon's `mbarrier.wait` has no time limit, so one missed arrival would hang the GPU. Each block therefore has a warp
that only watches. If no block takes a tile for about two seconds, that warp traps, and the launch ends in an error.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

PATIENCE = gl.constexpr(4_000_000_000)  # cycles


@gluon.jit
def take_tile(Progress):
    """`Progress` starts as zeros: the count of tiles taken, then a flag for each block."""
    return gl.num_programs(0) + gl.atomic_add(Progress, 1, sem="relaxed")


@gluon.jit
def report_done(Progress):
    gl.store(Progress + 1 + gl.program_id(0), 1)


@gluon.jit
def _cycles_after_a_nap():
    return gl.inline_asm_elementwise("nanosleep.u32 500; mov.u64 $0, %clock64;", "=l", [], gl.int64, False, 1)


@gluon.jit
def watch(Progress):
    seen, since = 0, _cycles_after_a_nap()
    while gl.load(Progress + 1 + gl.program_id(0), volatile=True) == 0:
        taken, now = gl.load(Progress, volatile=True), _cycles_after_a_nap()
        if taken != seen:
            seen, since = taken, now
        if now - since > PATIENCE:
            gl.inline_asm_elementwise("trap; // $0", "=r", [], gl.int32, False, 1)
