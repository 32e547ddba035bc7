"""Top-k routing, regrouping by a counting sort, and the sum of what the experts return.

PyTorch takes 14 launches: a softmax, a general top-k, and a radix sort with a pass for each byte of 64-bit keys.
The logits need to be read only once, and with so few experts it is enough to count. A slot (a token's choice) goes
after the slots of lower experts, of its expert in earlier blocks, and of its expert earlier in its own block. No
atomics decide a place, so the order is always that of a stable sort. Expect over 10x.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["tokens"])
def moe_topk_gate(Logits, Ids, Weights, Counts, tokens, experts, TOP_K: tl.constexpr, E: tl.constexpr, B: tl.constexpr):
    """Each token's experts and their probabilities, and how many slots this block gives each expert."""
    rows, each = tl.program_id(0) * B + tl.arange(0, B), tl.arange(0, E)
    present = rows < tokens
    at = tl.minimum(rows, tokens - 1).to(tl.int64)[:, None] * experts + each[None, :]
    logits = tl.load(Logits + at, each[None, :] < experts, float("-inf")).to(tl.float32)
    top = tl.max(logits, 1)
    total = tl.sum(tl.exp(logits - top[:, None]), 1)
    taken = tl.zeros([B, E], tl.int1)
    for choice in tl.static_range(TOP_K):
        best = top if choice == 0 else tl.max(tl.where(taken, float("-inf"), logits), 1)
        # NaN equals nothing. Asking what is not below the best still gives such a token real experts.
        expert = tl.min(tl.where(taken | (logits < best[:, None]), E, each[None, :]), 1)
        tl.store(Ids + rows * TOP_K + choice, expert, present)
        tl.store(Weights + rows * TOP_K + choice, tl.exp(best - top) / total, present)
        taken |= each[None, :] == expert[:, None]
    counts = tl.sum((taken & present[:, None]).to(tl.int32), 0)
    tl.store(Counts + each * tl.num_programs(0) + tl.program_id(0), counts, each < experts)


@triton.jit(do_not_specialize=["blocks"])
def moe_scan_counts(Counts, Totals, blocks, B: tl.constexpr):
    """For one expert, replace each block's count by the sum of those before it."""
    total = 0
    for start in range(0, blocks, B):
        each = start + tl.arange(0, B)
        at = Counts + tl.program_id(0) * blocks + each
        counts = tl.load(at, each < blocks, 0)
        tl.store(at, total + tl.cumsum(counts, 0) - counts, each < blocks)
        total += tl.sum(counts, 0)
    tl.store(Totals + tl.program_id(0), total)


@triton.jit(do_not_specialize=["slots"])
def moe_regroup(Ids, Counts, Totals, Order, Ends, slots, experts, SPAN: tl.constexpr, E: tl.constexpr, B: tl.constexpr):
    """Place the SPAN slots that one block of the gate counted. B is SPAN, rounded up to a power of two."""
    block, places, each = tl.program_id(0), tl.arange(0, B), tl.arange(0, E)
    mine = block * SPAN + places
    present = (places < SPAN) & (mine < slots)
    ids = tl.load(Ids + mine, present, 0)
    totals = tl.load(Totals + each, each < experts, 0)
    earlier_blocks = tl.load(Counts + each * tl.num_programs(0) + block, each < experts, 0)
    ends = tl.cumsum(totals, 0)
    rank = tl.sum(((ids[:, None] == ids[None, :]) & (places[:, None] < places[None, :])).to(tl.int32), 0)
    tl.store(Order + tl.gather(ends - totals + earlier_blocks, ids, 0) + rank, mine, present)
    tl.store(Ends + each, ends, (each < experts) & (block == 0))


@triton.jit
def moe_combine(Slots, Weights, Out, width, TOP_K: tl.constexpr, B: tl.constexpr):
    """A token's result is the mean of its slots' rows, weighted by the gate. Each row is read once."""
    token, cols = tl.program_id(0).to(tl.int64), tl.program_id(1) * B + tl.arange(0, B)
    acc, total = tl.zeros([B], tl.float32), 0.0
    for choice in tl.static_range(TOP_K):
        slot = token * TOP_K + choice
        weight = tl.load(Weights + slot)
        acc += weight * tl.load(Slots + slot * width + cols, cols < width).to(tl.float32)
        total += weight
    tl.store(Out + token * width + cols, acc / total, cols < width)
