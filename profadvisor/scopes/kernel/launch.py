"""What a kernel is, and how its blocks fill the GPU."""

import numpy as np

from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.values import (
    Flag,
    Floats,
    Texts,
    above,
    below,
    certain,
    first,
    known,
    one_of,
    where,
)
from profadvisor.support.table import Ints

RAMP_NS = 3_000  # a launch is timed from before its first block starts until after its last has drained
FEWEST_REGISTERS = 64  # seldom does a kernel go below these without spills
_SM_REGISTERS, _MOST_REGISTERS = 65_536, 255  # of an SM and of a thread, on every chip since Maxwell
_REGISTER_UNIT = 8  # a thread gets them in multiples of this
_SPILLING_CAP = 40
_SHORT_NS = 10_000
_UNEVEN_BELOW = 75  # % of the time in which the SMs have work; healthy launches measure 92 to 99


@KERNEL.text("its family is {}")
def family(k: KernelScope) -> Texts:
    """The family that the kernel's name shows."""
    return k.table.family


@KERNEL.text("its source is {}")
def stack(k: KernelScope) -> Texts:
    """Where the kernel was written: cuda, triton, or library if the user cannot edit it."""
    return k.table.stack


@KERNEL.text("it is a {} kernel")
def attention_phase(k: KernelScope) -> Texts:
    """For attention: prefill, decode, split-kv, merge, backward or cache-write by its name; else unnamed."""
    return np.array([kind.attention_phase or "unnamed" for kind in k.table.kind], dtype=object)


@KERNEL.flag("it has one block for each SM", "its blocks are not one for each SM")
def persistent(k: KernelScope) -> Flag:
    """Such a block usually stays on its SM, and loops over tiles."""
    return below(np.abs(blocks(k) - k.gpu.sms), 1)


@KERNEL.number("us", "a launch takes {}")
def duration_us(k: KernelScope) -> Floats:
    return first(k.table.launch_ns, k.counter("duration_ns")) / 1e3


@KERNEL.flag("it runs for under 10 us", "it runs for 10 us or more")
def short_kernel(k: KernelScope) -> Flag:
    """It takes under 10 us, so that starting and draining distort every ratio."""
    return below(first(k.counter("duration_ns"), k.table.launch_ns), _SHORT_NS)


def _product(sizes: Ints) -> Floats:
    product = sizes.prod(axis=1, dtype=float)
    return where(product > 0, product)


@KERNEL.number("blocks", "the grid has {} blocks")
def blocks(k: KernelScope) -> Floats:
    return first(_product(k.table.grid), k.counter("grid_size"))


@KERNEL.number("threads", "a block has {} threads")
def block_threads(k: KernelScope) -> Floats:
    return first(_product(k.table.block), k.counter("block_size"))


@KERNEL.number("SMs", "the GPU has {} SMs")
def sms(k: KernelScope) -> Floats:
    return first(k.counter("sm_count"), k.gpu.sms)


@KERNEL.number("%", "its blocks can occupy {} of the SMs")
def grid_fill(k: KernelScope) -> Floats:
    """Blocks as a share of SMs; 100 and more give each SM one."""
    return np.asarray(100 * blocks(k) / sms(k))


@KERNEL.number("waves", "the grid makes {} waves")
def waves(k: KernelScope) -> Floats:
    """Blocks over the number that the GPU holds at once."""
    return k.counter("waves_per_sm")


def running_ns(k: KernelScope) -> Floats:
    """The duration without its ramp, which is never more than half of it."""
    return np.maximum(k.counter("duration_ns") - RAMP_NS, k.counter("duration_ns") / 2)


@KERNEL.number("%", "the SMs have work for {} of the time")
def sm_active(k: KernelScope) -> Floats:
    """Taken against the duration, because a replay pass with another block order distorts a ratio of cycles."""
    running = running_ns(k)
    by_time = 100 * k.counter("sm_active_cycles") / k.counter("sm_clock_hz") * 1e9 / running
    return np.minimum(100, first(by_time, 100 * k.counter("sm_active_cycles") / k.counter("elapsed_cycles")))


@KERNEL.number("%", "blocks of equal length would keep the SMs {} busy")
def wave_efficiency(k: KernelScope) -> Floats:
    """The share of time with work that the grid's size allows, if the last wave leaves SMs empty."""
    rounds = blocks(k) / sms(k)
    full = np.floor(waves(k))
    last = np.minimum(1, (waves(k) - full) * rounds / waves(k))
    by_waves = where((waves(k) > 1) & (last > 0), (full + last) / (full + 1))
    return 100 * np.fmin(rounds / np.ceil(rounds), by_waves)


@KERNEL.number("%", "{} of the time is lost on SMs that finish early, beyond what the grid's size explains")
def imbalance(k: KernelScope) -> Floats:
    return np.maximum(0, 100 * (1 - sm_active(k) / wave_efficiency(k)))


@KERNEL.number("%", "its resources allow {} occupancy")
def theoretical_occupancy(k: KernelScope) -> Floats:
    return k.counter("theoretical_occupancy_pct")


@KERNEL.number("%", "it reaches {} occupancy")
def achieved_occupancy(k: KernelScope) -> Floats:
    return k.counter("achieved_occupancy_pct")


@KERNEL.text("the limit is {}")
def occupancy_limiter(k: KernelScope) -> Texts:
    """What allows the fewest blocks on an SM: registers, shared memory, block size, or warps (the SM is full)."""
    limits = np.array(
        [
            k.counter("block_limit_warps"),
            k.counter("block_limit_sm"),
            k.counter("block_limit_registers"),
            k.counter("block_limit_shared"),
        ]
    )
    names = np.array(["warps", "block size", "registers", "shared memory"])
    return np.where(known(limits).any(axis=0), names[np.nan_to_num(limits, nan=np.inf).argmin(axis=0)], "")


@KERNEL.number("registers", "a thread uses {} registers")
def registers(k: KernelScope) -> Floats:
    return k.counter("registers_per_thread")


@KERNEL.flag("it has all the registers that a thread can have", "a thread could have more registers")
def out_of_registers(k: KernelScope) -> Flag:
    return above(registers(k), _MOST_REGISTERS - 1)


def _blocks_under_a_cap(k: KernelScope) -> Floats:
    """Twice the blocks that fit now, or as many as leave a thread enough registers; at least one more."""
    now = k.counter("block_limit_registers")
    most = np.floor(_SM_REGISTERS / FEWEST_REGISTERS / block_threads(k))
    return np.asarray(np.maximum(now + 1, np.minimum(2 * now, most)))


@KERNEL.number("registers", "a cap of {} registers would let more blocks share an SM")
def register_cap(k: KernelScope) -> Floats:
    """Unknown where registers are not the limit, or so low a cap would surely spill."""
    cap = _SM_REGISTERS / (_blocks_under_a_cap(k) * block_threads(k)) // _REGISTER_UNIT * _REGISTER_UNIT
    return where((occupancy_limiter(k) == "registers") & (cap >= _SPILLING_CAP), cap)


@KERNEL.text("{} would set that cap")
def launch_bounds(k: KernelScope) -> Texts:
    """The attribute that gives register_cap."""
    pairs = zip(block_threads(k), _blocks_under_a_cap(k), strict=True)
    written = [f"__launch_bounds__({threads:.0f}, {count:.0f})" for threads, count in pairs]
    return np.where(known(register_cap(k)), written, "")


@KERNEL.number("bytes", "a block uses {} bytes of shared memory")
def shared_bytes(k: KernelScope) -> Floats:
    return k.counter("static_shared_bytes") + k.counter("dynamic_shared_bytes")


@KERNEL.flag("shared memory limits its occupancy")
def limited_by_shared_memory(k: KernelScope) -> Flag:
    return one_of(occupancy_limiter(k), "shared memory")


@KERNEL.flag("registers limit its occupancy")
def limited_by_registers(k: KernelScope) -> Flag:
    return one_of(occupancy_limiter(k), "registers")


@KERNEL.flag("the number of blocks that an SM holds limits its occupancy")
def limited_by_block_size(k: KernelScope) -> Flag:
    return one_of(occupancy_limiter(k), "block size")


@KERNEL.flag("the profile shows how evenly the SMs were loaded", "the SMs' loads were not collected")
def imbalance_counted(k: KernelScope) -> Flag:
    return certain(known(imbalance(k)))


@KERNEL.flag("SMs run out of blocks well before the end", "the SMs finish at about the same time")
def ends_unevenly(k: KernelScope) -> Flag:
    return below(sm_active(k), _UNEVEN_BELOW)
