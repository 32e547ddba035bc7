"""Rates by size and shape from the user's own `run reference`. Where there is a choice, the faster one is taken, so
that a floor stays a floor.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from profadvisor.schema.reference_run import AttentionTime, Ceilings

_LEAST_LAUNCH_NS = 1000.0  # a fit that gives less has fitted noise
_MOST_LAUNCH = 0.5  # of a timed kernel's time: no more is taken off for its launch
HEAD_DIM = 128  # at which attention is timed for several numbers of keys


def streaming_gbps(timed: Ceilings) -> float:
    """From the two largest streams, so that a launch's cost cancels out."""
    if len(timed.streams) < 2:
        return timed.dram_gbps
    smaller, larger = sorted(timed.streams, key=lambda each: each.bytes)[-2:]
    longer_ns = 1e3 * (larger.time_us - smaller.time_us)
    return max(timed.dram_gbps, (larger.bytes - smaller.bytes) / longer_ns if longer_ns > 0 else 0)


def launch_ns(timed: Ceilings) -> float:
    """The least that a streaming kernel of any size takes beyond its bytes at the bandwidth of a large one."""
    gbps = streaming_gbps(timed)
    return max(_LEAST_LAUNCH_NS, min(1e3 * each.time_us - each.bytes / gbps for each in timed.streams))


def _rate(flops: float, time_us: float, launch: float) -> float:
    return 1e9 * flops / max(1e3 * time_us - launch, 1e3 * time_us * (1 - _MOST_LAUNCH))


def gemm_flops_per_second(timed: Ceilings, flops: ArrayLike, launch: float) -> Any:
    """The best FP16 rate of the timed products up to the first that is as large. A long one may be throttled."""
    sizes, times_us = np.array(sorted((2 * each.m * each.n * each.k, each.time_us) for each in timed.gemms)).T
    best = np.maximum.accumulate([_rate(*each, launch) for each in zip(sizes, times_us, strict=True)])
    return best[np.minimum(np.searchsorted(sizes, np.asarray(flops, float)), len(sizes) - 1)]


def unmasked_attention(timed: Ceilings) -> list[AttentionTime]:
    return sorted(
        (each for each in timed.attention if each.head_dim == HEAD_DIM and not each.causal),
        key=lambda each: each.keys,
    )


def attention_flops_per_second(timed: Ceilings, keys_met: ArrayLike, launch: float) -> Any:
    """The FP16 rate with no mask at a head size of 128, for this many keys; the best one where they are unknown."""
    points = unmasked_attention(timed)
    rates = np.maximum.accumulate([_rate(each.flops, each.time_us, launch) for each in points])
    return np.nan_to_num(np.interp(np.asarray(keys_met, float), [each.keys for each in points], rates), nan=rates[-1])


def attention_ratio(timed: Ceilings, head_dim: float, causal: bool, launch: float) -> float:
    """A timed shape's rate over that with no mask at a head size of 128 and as many keys; NaN if it was not timed."""
    for each in timed.attention:
        if (each.head_dim, each.causal) == (head_dim, causal):
            plain = attention_flops_per_second(timed, each.keys / (2 if causal else 1), launch)
            return _rate(each.flops, each.time_us, launch) / float(plain)
    return math.nan
