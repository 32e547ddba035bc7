"""The rates that floors are made of, against sums done by hand from the published peaks."""

import math
from dataclasses import replace

import numpy as np
import pytest

from profadvisor.floors import attainable, calibration
from profadvisor.hardware import gpus
from profadvisor.schema.reference_run import Ceilings

pytestmark = pytest.mark.quick

H100 = gpus.named("h100")


def test_bytes_take_their_time_at_the_attainable_bandwidth():
    assert attainable.dram_ns(H100, 1e9) == pytest.approx(1e9 / (0.92 * 3350), rel=0.002)


def test_a_gemm_is_held_to_what_the_power_limit_sustains():
    times = attainable.arithmetic_ns(H100, np.array([989e9, 2 * 989e9]), "bf16")
    assert times == pytest.approx([1.25e6, 2.5e6], rel=0.002)


def test_attention_is_slower_with_few_keys_a_mask_and_small_heads():
    large = attainable.arithmetic_ns(H100, 1e12, "fp16", "attention")
    small = attainable.arithmetic_ns(H100, 1e12, "fp16", "attention", head_dim=64, causal=True, keys=1024)
    assert large == pytest.approx(1e9 / (0.7 * 989), rel=0.002)
    assert large / small == pytest.approx(0.76 * 0.75 * 0.96)


def test_a_calibration_replaces_the_table():
    measured = gpus.calibrated(H100, dram_gbps=2500, fp16_tflops=600)
    assert attainable.dram_ns(measured, 2500e3) == pytest.approx(1000)
    assert attainable.arithmetic_ns(measured, 600e6, "fp16") == pytest.approx(1000)


# Round figures, not measured: 2,500 GB/s after 3 us; GEMMs at 400, 700 and 600 TFLOP/s after those 3 us.
TIMED = Ceilings(
    dram_gbps=2400,
    fp16_tflops=600,
    launch_us=10,
    streams=[{"bytes": size, "time_us": 3 + size / 2500e3} for size in (1e7, 1e8, 1e9)],
    gemms=[
        {"m": n, "n": n, "k": n, "time_us": 3 + 2 * n**3 / tflops / 1e6}
        for n, tflops in ((1000, 400), (2000, 700), (8000, 600))
    ],
    attention=[
        {"head_dim": dim, "keys": keys, "causal": causal, "flops": 1e12, "time_us": 3 + 1e6 / tflops}
        for dim, keys, causal, tflops in (
            (128, 1000, False, 400),
            (128, 3000, False, 600),
            (64, 3000, False, 300),
            (128, 6000, True, 540),
        )
    ],
)
OWN = replace(gpus.calibrated(H100, 2500, 600), timed=TIMED)


def test_streams_of_several_sizes_give_the_bandwidth_and_the_cost_of_a_launch():
    assert calibration.streaming_gbps(TIMED) == pytest.approx(2500)
    assert attainable.launch_ns(OWN) == pytest.approx(3000)
    assert attainable.launch_ns(H100) == 2000


def test_a_gemm_gets_the_best_rate_timed_up_to_its_size():
    flops = np.array([1e9, 3e9, 5e12])
    assert flops / attainable.arithmetic_ns(OWN, flops, "bf16") == pytest.approx([400e3, 700e3, 700e3])


@pytest.mark.parametrize(
    ("shape", "tflops"),
    [
        ({}, 600),
        ({"keys": 2000, "head_dim": 128}, 500),
        ({"keys": 1000, "head_dim": 64}, 200),
        ({"keys": 2000, "causal": True}, 360),
        ({"keys": 3000, "head_dim": 256, "backward": True}, 600 * 1.08 * 0.86),
    ],
)
def test_attention_gets_the_rate_timed_for_its_shape(shape, tflops):
    assert 1e9 / attainable.arithmetic_ns(OWN, 1e12, "fp16", "attention", **shape) == pytest.approx(tflops)


def test_an_unknown_peak_gives_no_time():
    assert math.isnan(attainable.dram_ns(gpus.Gpu(), 1e9))
    assert math.isnan(attainable.arithmetic_ns(gpus.named("a100"), 1e9, "fp8"))
