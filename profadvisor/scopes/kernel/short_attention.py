"""Attention over sequences so short that a kernel's time is that of its tiles, however empty they are."""

import numpy as np

from profadvisor.hardware import priors
from profadvisor.scopes.gain import Gain, gain
from profadvisor.scopes.kernel.launch import attention_phase, sms
from profadvisor.scopes.kernel.scope import KERNEL, KernelScope
from profadvisor.scopes.values import Flag, above, certain, known, true_where

_WITH_LARGE_TILES = ("cuDNN", "FlashAttention-2")


@KERNEL.flag("it attends over at most 64 tokens", "it attends over more than 64 tokens")
def short_sequences(k: KernelScope) -> Flag:
    """By its shape, or by the grid of PyTorch's memory-efficient kernel, whose first axis counts tiles of queries."""
    forward = k.table.is_from("memory-efficient attention") & (attention_phase(k) != "backward")
    one_tile = forward & (k.table.grid[:, 0] == 1)
    return above(k.table.short_sequences, 0).otherwise(true_where(one_tile))


@KERNEL.flag("its tiles are for 128 tokens, and SDPA has a kernel with smaller ones for this shape")
def has_smaller_tiles(k: KernelScope) -> Flag:
    """By recorded shapes: heads of at most 64, in 16 bits and not grouped. Only on Hopper, where it is measured."""
    fits = known(k.table.work.small_tiles_per_ns) & ("wgmma" in k.gpu.features)
    return certain(k.table.is_from(*_WITH_LARGE_TILES) & fits)


@KERNEL.forecast
def use_small_tiles(k: KernelScope) -> Gain:
    """Each head of each sequence is one tile of the memory-efficient kernel, which takes an SM a fixed time."""
    forward, backward = priors.value("small_attention_tile_us"), priors.value("small_attention_tile_backward_us")
    tile_ns = 1e3 * np.where(attention_phase(k) == "backward", backward, forward)
    share_left = k.table.work.small_tiles_per_ns * tile_ns / sms(k)
    return gain(1 / (share_left + 1e3 * priors.value("kernel_floor_us") / k.table.launch_ns))
