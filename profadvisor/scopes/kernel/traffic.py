"""How many of the bytes that a kernel moves through DRAM it has to move."""

import numpy as np

from profadvisor.floors import attainable
from profadvisor.scopes.catalogue import once
from profadvisor.scopes.kernel.launch import blocks, family, sms, stack, waves
from profadvisor.scopes.kernel.loads import (
    MATRIX_FAMILIES,
    SECTOR_BYTES,
    dram_bytes,
    dram_load,
    fp32_load,
    l2_load,
    lsu_load,
    special_function_load,
    tensor_load_bound,
)
from profadvisor.scopes.kernel.matrix import matrix_work, streams_kv_cache, tensor_work
from profadvisor.scopes.kernel.memory import (
    dram_overfetch,
    global_sector_waste,
    l1_hit_rate,
    l2_hit_rate,
    local_instruction_share,
    local_traffic_share,
    lsu_rate,
    requested_bytes,
)
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.kernel.work import WARP_THREADS, shared_tile_product, uses_shared_memory
from profadvisor.scopes.values import Flag, Floats, above, below, certain, first, known, where

# A product of few rows reads its large operand once, and at most as much again of the small one. A tenth is slack.
_THIN_PRODUCT_FETCHES = 2.2
_THIN_PRODUCT_HIT_RATE = 45  # % in L2, which two fetches of each byte stay under
_THIN_PRODUCT_L2_POINTS = 10  # by which L2's load may exceed DRAM's; at the DRAM limit it is the lower one
_MANY_TILES = 8  # along both axes of a grid: neither side of such a product is thin
_THIN_DRAM_OVER_TENSOR = 1.5
_ONCE, _ONCE_HIT_RATE = 1.2, 15  # fetches of each byte, and the percent of hits in L2 that go with them
_SPILLS_MATTER = 4  # % of the instructions, as in the rule register-spills
_WASTE_MATTERS = 30  # % of the sectors, as in the rule uncoalesced-global
_REFETCH_MATTERS = 1.5  # as in the rule cache-thrashing
_ONE_ROW_A_BLOCK = 1.5  # waves: a smaller grid may be a persistent one, whose blocks each take many rows
_ROW_ON_CHIP_BYTES = 256 * 1024  # traffic of a row that is read and written once, if half an SM's registers hold it
_READ_TWICE, _READ_THRICE = 1.4, 2.6  # DRAM's reads over its writes; a softmax writes as much as it has to read
_MOSTLY_READS = 4.5  # more than any number of passes over a row that is written once
_EXPONENTIALS = 1  # % of the special-function pipe; one for each value that DRAM brings is 2 to 12
_WORD_BYTES = 4
_L1_MISSES_ALL = 5  # % of hits
_REFETCH_L2_POINTS = 3  # over DRAM's load; streams on an H100 stay 2 to 8 points under it
_WRITES_SHOW = 4  # times the size of L2: with less traffic, many of the writes never reach DRAM


@KERNEL.number("x", "the SMs fetch each byte from L2 {} for each time that DRAM reads it")
def l2_reuse(k: KernelScope) -> Floats:
    """What L2 sends to the SMs over what DRAM sends to L2."""
    loaded = SECTOR_BYTES * k.counter("global_load_sectors") + first(k.counter("tma_load_bytes"), 0)
    fetched = first(k.counter("l1_fill_bytes"), where(loaded > 0, loaded), requested_bytes(k))
    return np.asarray(fetched / first(k.counter("dram_read_bytes"), dram_bytes(k)))


@KERNEL.flag("several tiles read the same operand", "each operand is read about once")
def tiles_share_operands(k: KernelScope) -> Flag:
    """A matrix product whose blocks read the same bytes. What L2 has lost in between comes from DRAM again."""
    product = matrix_work(k) | tensor_work(k) | shared_tile_product(k)
    shared = above(l2_reuse(k), _THIN_PRODUCT_FETCHES).otherwise(above(l2_hit_rate(k), _THIN_PRODUCT_HIT_RATE))
    shared = shared.otherwise(above(l2_load(k), dram_load(k) + _THIN_PRODUCT_L2_POINTS))
    rows_and_columns = certain((k.table.grid[:, :2] >= _MANY_TILES).all(axis=1) & ~reads_once(k).true)
    return product & (shared | rows_and_columns) & ~streams_kv_cache(k)


@KERNEL.flag("it has few rows, and mostly streams its other operand", "it is no product of few rows")
def thin_product(k: KernelScope) -> Flag:
    """Such a product is bound by DRAM at best, so faster tensor instructions gain it nothing."""
    streams = above(dram_load(k), _THIN_DRAM_OVER_TENSOR * tensor_load_bound(k))
    return streams & ~tiles_share_operands(k)


@KERNEL.number("bytes", "a block moves {} bytes of DRAM")
def block_dram_bytes(k: KernelScope) -> Floats:
    return dram_bytes(k) / blocks(k)


@KERNEL.number("x", "DRAM reads {} what it writes")
def reads_over_writes(k: KernelScope) -> Floats:
    return k.counter("dram_read_bytes") / k.counter("dram_write_bytes")


@KERNEL.flag("it is a softmax", "it is no forward softmax")
def forward_softmax(k: KernelScope) -> Flag:
    """By its name. Unlike a norm or a backward pass, it has one input, and an output of the same size."""
    return certain((family(k) == "softmax") & (k.table.operation != "several-inputs"))


@KERNEL.flag("it is a normalisation", "it is no forward normalisation")
def forward_norm(k: KernelScope) -> Flag:
    """By its name."""
    return certain((family(k) == "normalization") & (k.table.operation != "several-inputs"))


@once
def _rows_overflow(k: KernelScope) -> Flag:
    """Each block moves more than one row that an SM holds, and the rows in work do not fit L2."""
    in_work_bytes = dram_bytes(k) / np.maximum(1, waves(k))
    long_rows = above(block_dram_bytes(k), _ROW_ON_CHIP_BYTES) & above(waves(k), _ONE_ROW_A_BLOCK)
    return long_rows & above(in_work_bytes, 2 * k.gpu.l2_bytes)


def _reads_for_each_write(k: KernelScope) -> Floats:
    """L2 counts every write as a hit, so its misses over its hits are at most the reads over the writes."""
    return first(reads_over_writes(k), (100 - l2_hit_rate(k)) / l2_hit_rate(k))


@KERNEL.flag("it reduces long rows, and reads more than it writes", "it reduces no long rows")
def reduces_long_rows(k: KernelScope) -> Flag:
    """Whatever its name: a block reduces a row in shared memory, takes exponentials, and writes as long a row. A loss
    over a vocabulary with its gradient is such a kernel. The profile does not show whether it has one input or two.
    """
    ratio = _reads_for_each_write(k)
    exponentials = ~(special_function_load(k) < _EXPONENTIALS)
    no_product = ~np.isin(family(k), MATRIX_FAMILIES) & ~tensor_work(k).true & ~shared_tile_product(k).true
    passes = above(ratio, _READ_TWICE) & below(ratio, _MOSTLY_READS)
    return _rows_overflow(k) & uses_shared_memory(k) & passes & certain(exponentials & no_product)


@KERNEL.flag("each pass reads its rows from DRAM again", "its rows stay on the chip")
def rereads_rows(k: KernelScope) -> Flag:
    """A softmax goes over a row two or three times. If the rows in work overflow L2, each pass reads DRAM."""
    read_once = certain(below(reads_over_writes(k), _READ_TWICE).true)
    by_name = forward_softmax(k) & (_reads_thrice(k) | (_rows_overflow(k) & ~read_once))
    return by_name | certain((reduces_long_rows(k) & _reads_thrice(k)).true)


@KERNEL.flag("its blocks gather from a table that L2 holds only a part of", "it gathers from no such table")
def gathers_beyond_l2(k: KernelScope) -> Flag:
    """Other blocks' reads hit in L2 now and then, its own never in L1, and it writes little. A stream has no hits."""
    by_chance = above(l2_reuse(k), _ONCE) & below(l1_hit_rate(k), _L1_MISSES_ALL) & ~uses_shared_memory(k)
    streams = above(reads_over_l2(k), _WRITES_SHOW) & above(reads_over_writes(k), _MOSTLY_READS)
    return by_chance & streams & certain(~np.isin(family(k), MATRIX_FAMILIES))


@KERNEL.flag("L2 is fuller than DRAM although L1 has no hits", "L2's load shows no rereads")
def may_reread(k: KernelScope) -> Flag:
    """On a page that does not count what the SMs fetch. A stream loads L2 less than DRAM. A gather, or a product that
    is not known for one, fetches bytes again, and some of those come from DRAM again.
    """
    fetches_again = above(l2_load(k), dram_load(k) + _REFETCH_L2_POINTS) & below(l1_hit_rate(k), _L1_MISSES_ALL)
    beyond_l2 = above(reads_over_l2(k), _WRITES_SHOW)
    return certain((fetches_again & beyond_l2).true & ~np.isin(family(k), MATRIX_FAMILIES) & ~known(l2_reuse(k)))


@once
def _reads_thrice(k: KernelScope) -> Flag:
    return above(_reads_for_each_write(k), _READ_THRICE) & above(dram_bytes(k), _WRITES_SHOW * k.gpu.l2_bytes)


def _written_bytes(k: KernelScope) -> Floats:
    """Where they were not counted: one of the passes over a row, beside three reads or two."""
    return first(k.counter("dram_write_bytes"), dram_bytes(k) / np.where(_reads_thrice(k).true, 4, 3))


@KERNEL.flag("an SM could hold a row that it reads again", "it rereads no row that an SM could hold")
def could_keep_rows(k: KernelScope) -> Flag:
    """A block's row is taken to be as long as what it writes."""
    return rereads_rows(k) & below(2 * _written_bytes(k) / blocks(k), _ROW_ON_CHIP_BYTES)


@once
def _bytes_of_fewer_passes(k: KernelScope) -> Floats:
    """Three reads and a write become two and one, or one each if the row stays on its SM. Twice as many reads as writes
    may be four and two, and become one each.
    """
    return np.where(_reads_thrice(k).true & ~could_keep_rows(k).true, 3, 2) * _written_bytes(k)


@KERNEL.number("x", "it loads each element {}")
def passes_over_input(k: KernelScope) -> Floats:
    """Bytes that the warps load over those that DRAM reads."""
    loaded = SECTOR_BYTES * k.counter("global_load_sectors") * (1 - global_sector_waste(k) / 100)
    return np.asarray(loaded / k.counter("dram_read_bytes"))


@once
def cached_write_bytes(k: KernelScope) -> Floats:
    """Stores that were still in L2 when the kernel ended, and so are missing from DRAM's count."""
    stored = SECTOR_BYTES * k.counter("global_store_sectors") * (1 - global_sector_waste(k) / 100)
    # One address may be stored many times, so no more is believed than the kernel reads, or than L2 holds.
    most = np.minimum(k.counter("dram_read_bytes"), k.gpu.l2_bytes)
    return first(np.maximum(0, np.minimum(stored, most) - k.counter("dram_write_bytes")), 0)


def most_cached_write_bytes(k: KernelScope) -> Floats:
    """The same where stores were not counted. Each is a hit in L2, so the hits bound them."""
    hits = dram_bytes(k) * first(l2_hit_rate(k) / (100 - l2_hit_rate(k)), 1)
    most = np.minimum(np.minimum(hits, dram_bytes(k)), k.gpu.l2_bytes)
    counted = known(k.counter("global_store_sectors") + k.counter("dram_write_bytes"))
    return np.where(counted, cached_write_bytes(k), first(most, 0))


@once
def useful_dram_bytes(k: KernelScope) -> Floats:
    """DRAM's traffic without what is known to be waste: spills, unused sectors, refetches and repeated passes."""
    moved = dram_bytes(k)
    spills = local_instruction_share(k) > _SPILLS_MATTER
    scattered = global_sector_waste(k) > _WASTE_MATTERS
    asked = requested_bytes(k) + first(k.counter("tma_load_bytes"), 0) + first(k.counter("tma_store_bytes"), 0)
    without = (
        where(spills, first(asked, moved * (1 - local_traffic_share(k) / 100))),
        where(scattered, first(asked, moved * (1 - global_sector_waste(k) / 100))),
        where(dram_overfetch(k) > _REFETCH_MATTERS, moved / dram_overfetch(k)),
        where(rereads_rows(k).true, _bytes_of_fewer_passes(k)),
    )
    return where(known(moved), np.fmin.reduce([moved, *without]))


@KERNEL.number("bytes", "it has to move {} bytes")
def least_dram_bytes(k: KernelScope) -> Floats:
    """DRAM's traffic less its waste, and less what may be read more than once. Of operands that tiles share, only what
    fits L2 is surely read just once. A table that is gathered from at random is as large as its hits in L2 show.
    """
    written = first(k.counter("dram_write_bytes"), 0)
    unspilled = np.where(local_instruction_share(k) > _SPILLS_MATTER, 0, written)
    if_reread = (
        where((tiles_share_operands(k) | may_reread(k)).true, first(k.gpu.l2_bytes, 0) + unspilled),
        where(gathers_beyond_l2(k).true, k.gpu.l2_bytes / (1 - 1 / l2_reuse(k)) + written),
        where(reduces_long_rows(k).true, _bytes_of_fewer_passes(k)),
    )
    useful = useful_dram_bytes(k)
    least = where(known(useful), np.fmin.reduce([useful, *if_reread]))
    return np.asarray(least + attainable.cached_write_cost(k.gpu) * cached_write_bytes(k))


@KERNEL.number("x", "DRAM is {} as busy as its arithmetic")
def dram_over_arithmetic(k: KernelScope) -> Floats:
    return dram_load(k) / np.fmax(tensor_load_bound(k), fp32_load(k))


@KERNEL.number("x", "DRAM moves {} what L2 holds")
def reads_over_l2(k: KernelScope) -> Floats:
    return first(k.counter("dram_read_bytes"), dram_bytes(k)) / k.gpu.l2_bytes


@KERNEL.flag("it reads each byte once", "it reads some bytes several times")
def reads_once(k: KernelScope) -> Flag:
    return below(l2_reuse(k), _ONCE).otherwise(below(l2_hit_rate(k), _ONCE_HIT_RATE))


@KERNEL.flag("it is a GEMM of few rows")
def thin_gemm(k: KernelScope) -> Flag:
    return thin_product(k) & certain(family(k) != "attention")


@KERNEL.flag("it is a GEMM whose rows fit one tile", "it is no GEMM of one row of tiles")
def few_rows(k: KernelScope) -> Flag:
    """Unlike thin_gemm, it need not keep DRAM busy: no two of its tiles read the same weights."""
    return tensor_work(k) & ~tiles_share_operands(k) & certain(family(k) != "attention")


@KERNEL.flag("DRAM moves more than its instructions can ask for with one word each")
def may_be_strided(k: KernelScope) -> Flag:
    """On a page that counts no sectors, wide vectors and wide strides look alike. A library's are taken for vectors."""
    busy_cycles = first(lsu_load(k), k.counter("sm_throughput_pct")) / 100 * k.counter("elapsed_cycles")
    most_accesses = busy_cycles * lsu_rate(k) * sms(k) * WARP_THREADS
    few_accesses = dram_bytes(k) / most_accesses > _WORD_BYTES
    own_stream = (stack(k) != "library") & ~np.isin(family(k), MATRIX_FAMILIES)
    return certain(few_accesses & own_stream & ~known(global_sector_waste(k)))
