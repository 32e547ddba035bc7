"""How a kernel uses global, shared and local memory."""

import numpy as np

from profadvisor.scopes.kernel.launch import shared_bytes, sms
from profadvisor.scopes.kernel.loads import SECTOR_BYTES, dram_bytes, lsu_load
from profadvisor.scopes.kernel.matrix import tensor_work
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.values import (
    Flag,
    Floats,
    Mask,
    certain,
    first,
    highest,
    known,
    share,
    where,
)

SECTORS_PER_LINE = 4  # a line of L1, and a wavefront of shared memory, are 128 bytes
_USUAL_LSU_RATE = 0.5  # instructions a cycle, on every architecture but Hopper
_LEAST_REQUEST_BYTES = 64  # a warp's load of 16-bit values, or of 32-bit ones where half are broadcast


@KERNEL.number("%", "{} of the bytes fetched are not asked for")
def global_sector_waste(k: KernelScope) -> Floats:
    """Share of global sectors beyond the fewest that would hold what each warp asks for."""
    load_use, store_use = (
        first(100 * k.counter(f"{side}_bytes_per_sector") / SECTOR_BYTES, k.counter(f"{side}_sector_use_pct"))
        for side in ("load", "store")
    )
    loads, stores = k.counter("global_load_sectors"), k.counter("global_store_sectors")
    weighted_use = where(loads + stores > 0, (load_use * loads + store_use * stores) / (loads + stores))
    # Without counts to weigh them by, the mean of the two. A use of 0 means that there is no such access.
    load_use, store_use = where(load_use > 0, load_use), where(store_use > 0, store_use)
    stated_use = where(k.counter("sector_use_pct") > 0, k.counter("sector_use_pct"))
    # Bytes used of a sector also look low when all threads read one word, so that figure comes last.
    by_bytes = 100 - first(weighted_use, stated_use, (load_use + store_use) / 2, load_use, store_use)
    return first(
        share(k.counter("global_sectors") - k.counter("global_sectors_ideal"), k.counter("global_sectors")),
        k.counter("global_excess_pct"),
        by_bytes,
    )


@KERNEL.number("sectors", "a request takes {} sectors")
def sectors_per_request(k: KernelScope) -> Floats:
    return np.asarray(
        (k.counter("global_load_sectors") + k.counter("global_store_sectors"))
        / (k.counter("global_load_requests") + k.counter("global_store_requests"))
    )


@KERNEL.number("sectors", "{} would do")
def ideal_sectors_per_request(k: KernelScope) -> Floats:
    """Sectors that a request would take if it were coalesced: 4 for 4-byte words, 16 for 16-byte vectors."""
    return sectors_per_request(k) * (1 - global_sector_waste(k) / 100)


@KERNEL.number("bytes", "its warps ask for {} bytes")
def requested_bytes(k: KernelScope) -> Floats:
    """Global traffic of a launch if every access were coalesced."""
    counted = (k.counter("global_load_sectors") + k.counter("global_store_sectors")) * (
        1 - global_sector_waste(k) / 100
    )
    return SECTOR_BYTES * first(k.counter("global_sectors_ideal"), counted)


@KERNEL.number("instructions", "a launch runs {} load/store instructions")
def memory_instructions(k: KernelScope) -> Floats:
    """From the load of the load/store pipe, and the instructions that it takes in a cycle on this architecture."""
    return lsu_load(k) / 100 * sms(k) * k.counter("elapsed_cycles") * lsu_rate(k)


def lsu_rate(k: KernelScope) -> float:
    """The warp instructions that an SM's load/store pipe takes in a cycle."""
    return k.gpu.chip.lsu_instructions_per_cycle if k.gpu.chip else _USUAL_LSU_RATE


def _all_global(k: KernelScope) -> Mask:
    """Where every load and store goes to global memory."""
    return np.asarray((shared_bytes(k) == 0) & ~(k.counter("local_memory_seen") > 0))


@KERNEL.number("x", "it loads {} as many bytes as come from DRAM")
def reload_factor(k: KernelScope) -> Floats:
    """Bytes asked for from global memory over DRAM traffic: how often the caches serve the same data again."""
    all_global = _all_global(k)
    return first(requested_bytes(k), where(all_global, _LEAST_REQUEST_BYTES * memory_instructions(k))) / dram_bytes(k)


@KERNEL.number("%", "{} of its instructions are global loads and stores")
def global_instruction_share(k: KernelScope) -> Floats:
    all_global = _all_global(k)
    return share(
        first(
            k.counter("global_load_requests") + k.counter("global_store_requests"),
            where(all_global, memory_instructions(k)),
        ),
        k.counter("instructions"),
    )


@KERNEL.number("x", "DRAM moves {} the bytes that it asks for")
def dram_overfetch(k: KernelScope) -> Floats:
    """Loads by TMA bypass the counters of global loads, but not the count of what arrives from L2."""
    stored = SECTOR_BYTES * k.counter("global_store_sectors")
    by_warps = first(
        SECTOR_BYTES * k.counter("global_sectors"), SECTOR_BYTES * k.counter("global_load_sectors") + stored
    )
    tma_loaded, tma_stored = k.counter("tma_load_bytes"), first(k.counter("tma_store_bytes"), 0)
    arrived = k.counter("l1_fill_bytes")
    asked = highest(by_warps + first(tma_loaded, 0), arrived + first(stored, 0)) + tma_stored
    may_miss_tma = ("tma" in k.gpu.features) & ~(shared_bytes(k) == 0) & ~known(tma_loaded) & ~known(arrived)
    return where((by_warps > 0) & ~may_miss_tma & ~tensor_work(k).true, dram_bytes(k) / asked)


@KERNEL.number("%", "{} of its L1 lookups hit")
def l1_hit_rate(k: KernelScope) -> Floats:
    return k.counter("l1_hit_rate_pct")


@KERNEL.number("%", "{} of its L2 lookups hit")
def l2_hit_rate(k: KernelScope) -> Floats:
    return np.minimum(100, k.counter("l2_hit_rate_pct"))


@KERNEL.number("%", "bank conflicts add {} of its shared-memory wavefronts")
def shared_wavefront_waste(k: KernelScope) -> Floats:
    """The hardware's conflict counter comes last: it also counts clashes with other L1 traffic."""
    exact = share(k.counter("shared_wavefronts") - k.counter("shared_wavefronts_ideal"), k.counter("shared_wavefronts"))
    return first(
        exact,
        k.counter("shared_excess_pct"),
        share(k.counter("l1_shared_conflicts"), k.counter("l1_shared_wavefronts")),
        share(
            k.counter("l1_shared_load_conflicts") + k.counter("l1_shared_store_conflicts"),
            k.counter("l1_shared_load_wavefronts") + k.counter("l1_shared_store_wavefronts"),
        ),
        where(shared_bytes(k) == 0, 0),
    )


@KERNEL.number("%", "{} of its instructions move local memory")
def local_instruction_share(k: KernelScope) -> Floats:
    """Spills and arrays in local memory. A details page counts only the spills."""
    uncounted = (k.counter("local_memory_seen") > 0) & ~(k.counter("spill_requests") > 0)
    by_sectors = k.counter("local_sector_pct") / 100 * memory_instructions(k)
    return share(
        first(
            k.counter("local_loads") + k.counter("local_stores"),
            where(~uncounted, k.counter("spill_requests")),
            by_sectors,
        ),
        k.counter("instructions"),
    )


@KERNEL.number("%", "local memory is {} of its L1 traffic")
def local_traffic_share(k: KernelScope) -> Floats:
    local = k.counter("local_load_sectors") + k.counter("local_store_sectors")
    total = (
        local
        + k.counter("global_load_sectors")
        + k.counter("global_store_sectors")
        + SECTORS_PER_LINE * first(k.counter("shared_wavefronts"), 0)
    )
    by_instructions = np.minimum(100, local_instruction_share(k) * k.counter("instructions") / memory_instructions(k))
    return first(share(local, total), k.counter("local_sector_pct"), by_instructions)


@KERNEL.flag("ncu's rules saw local memory in use, with no spill counted")
def uncounted_local_memory(k: KernelScope) -> Flag:
    return certain((k.counter("local_memory_seen") > 0) & ~known(local_instruction_share(k)))


@KERNEL.number("%", "{} of its instructions are loads and stores")
def memory_instruction_share(k: KernelScope) -> Floats:
    return share(memory_instructions(k), k.counter("instructions"))
