"""What the profiles say about their GPU, and the products in the table that agree with it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from profadvisor.hardware import catalogue
from profadvisor.hardware.catalogue import Product
from profadvisor.readers.profile import Device, Profile
from profadvisor.support.arrays import sums
from profadvisor.support.table import Floats

_SCHEDULERS_PER_SM = 4
_TRANSFERS_PER_MEMORY_CYCLE = 2  # at the clock that CUDA reports, for HBM and GDDR alike
_LEAST_USABLE_DRAM_PCT = 0.2  # two printed decimals make a smaller percentage too coarse to divide by
_WAVES_ROUNDING = 0.005  # waves are printed with two decimals
_SURE_SMS = 0.3  # how far a derived count of SMs may be from a whole number
_SAME_BANDWIDTH = 0.025  # ncu holds a GeForce's memory 2.4% under its rated clock
_SIMILAR_BANDWIDTH = 0.1  # a Quadro RTX 6000 was measured 8% under it
_SAME_FP64_RATIO = 1.5  # the ratios that products of one architecture have are 32 times apart


@dataclass(frozen=True)
class Evidence:
    """NaN stands for a figure that the profiles do not give."""

    name: str | None = None
    cc: str | None = None
    sms: float = math.nan
    dram_gbps: float = math.nan
    clock_mhz: float = math.nan  # as measured
    rated_mhz: float = math.nan
    l2_bytes: float = math.nan
    memory_bytes: float = math.nan
    fp32_fma_per_cycle: float = math.nan  # of all SMs together
    fp64_fma_per_cycle: float = math.nan
    fp32_over_fp64: float = math.nan
    dram_is_idle: bool = False  # the kernels hardly touch it, so its bandwidth does not matter


def devices_of(profiles: list[Profile]) -> list[Device]:
    """The devices that ran kernels; in each profile the busiest comes first."""
    devices = []
    for profile in profiles:
        own, numbers = pd.factorize(profile.launches["device"].to_numpy(), sort=True)
        busy_ns = sums(own, profile.launches["duration_ns"].to_numpy(), len(numbers))
        busiest = numbers[np.argsort(-busy_ns, kind="stable")].tolist()
        used = [profile.devices[index] for index in busiest if index in profile.devices]
        devices += used or list(profile.devices.values())[:1]
    return devices


def gather(profiles: list[Profile], devices: list[Device]) -> Evidence:
    name = next((device.name for device in devices if device.name), None)
    cc = next((device.cc for device in devices if device.cc), None)
    counters = next((profile.counters for profile in profiles if profile.counters is not None), None)
    seen = Evidence() if counters is None else _from_counters(counters, cc)
    if devices:
        device = devices[0]
        seen = replace(
            seen,
            sms=device.sms or seen.sms,
            dram_gbps=device.dram_gbps or seen.dram_gbps,
            l2_bytes=device.l2_bytes or seen.l2_bytes,
        )
    return replace(seen, name=name, cc=cc)


def fitting(seen: Evidence) -> list[Product]:
    """A details page names no GPU, but few share a compute capability, a count of SMs and a bandwidth."""
    if not (seen.sms > 0 or seen.dram_gbps > 0):
        return []
    products = [each for each in catalogue.load().products if each.cc == seen.cc]
    if seen.sms > 0:
        products = [each for each in products if each.sms == seen.sms]
    if seen.fp32_over_fp64 > 0:
        products = [each for each in products if not _has_other_fp64(each, seen.fp32_over_fp64)] or products
    if not seen.dram_gbps > 0:
        return products

    def within(tolerance: float) -> list[Product]:
        return [each for each in products if abs(seen.dram_gbps / each.dram_gbps - 1) < tolerance]

    if seen.sms > 0:
        return within(_SAME_BANDWIDTH) or within(_SIMILAR_BANDWIDTH)
    return within(_SAME_BANDWIDTH)


def _has_other_fp64(product: Product, fp32_over_fp64: float) -> bool:
    own = product.rated_tflops("fp32") / product.rated_tflops("fp64")
    return max(own / fp32_over_fp64, fp32_over_fp64 / own) > _SAME_FP64_RATIO


@np.errstate(all="ignore")
def _from_counters(counters: pd.DataFrame, cc: str | None) -> Evidence:
    def column(name: str) -> Floats:
        return counters[name].to_numpy() if name in counters else np.full(len(counters), math.nan)

    def column_or(name: str, otherwise: Floats) -> Floats:
        return np.where(np.isnan(column(name)), otherwise, column(name))

    dram_bytes = column_or("dram_total_bytes", column("dram_read_bytes") + column("dram_write_bytes"))
    drawn_gbps = column_or("dram_bytes_per_second", 1e9 * dram_bytes / column("duration_ns")) / 1e9
    drawn_pct = column("dram_throughput_pct")
    most_pct = np.fmax.reduce(drawn_pct, initial=math.nan)
    usable = drawn_pct >= max(_LEAST_USABLE_DRAM_PCT, most_pct / 2)
    dram_gbps = _typical((100 * drawn_gbps / drawn_pct)[usable])
    chip = catalogue.architecture(cc)
    if not dram_gbps > 0 and not (chip and chip.integrated):  # a Jetson reports its SM clock as the memory's
        bus_bytes = _typical(column("memory_bus_bits")) / 8
        dram_gbps = _TRANSFERS_PER_MEMORY_CYCLE * bus_bytes * _typical(column("rated_memory_khz")) / 1e6
    return Evidence(
        sms=_typical(column("sm_count")) if "sm_count" in counters else _derived_sms(counters),
        dram_gbps=dram_gbps,
        clock_mhz=_typical(column("sm_clock_hz")) / 1e6,
        rated_mhz=_typical(column("rated_sm_khz")) / 1e3,
        l2_bytes=_typical(column("l2_size_bytes")),
        memory_bytes=_typical(column("memory_size_bytes")),
        fp32_fma_per_cycle=_typical(column("ffma_peak_per_cycle")),
        fp64_fma_per_cycle=_typical(column("dfma_peak_per_cycle")),
        fp32_over_fp64=_typical(column("fp64_peak_ratio")),
        dram_is_idle=bool(most_pct < _LEAST_USABLE_DRAM_PCT),
    )


def _derived_sms(counters: pd.DataFrame) -> float:
    """An older details page does not print the number of SMs, but some of its ratios give it."""
    limits = ["block_limit_registers", "block_limit_shared", "block_limit_warps", "block_limit_sm"]
    cells = counters.reindex(columns=["instructions", "scheduler_instructions", "grid_size", "waves_per_sm", *limits])
    by_instructions = cells["instructions"] / cells["scheduler_instructions"] / _SCHEDULERS_PER_SM
    by_waves = cells["grid_size"] / cells["waves_per_sm"] / cells[limits].min(axis=1, skipna=False)
    by_waves = by_waves[by_waves * _WAVES_ROUNDING / cells["waves_per_sm"] < _SURE_SMS]
    for estimate in map(_typical, (by_instructions, by_waves)):
        if estimate > 1 and abs(estimate - round(estimate)) < _SURE_SMS:
            return float(round(estimate))
    return math.nan


def _typical(values: "Floats | pd.Series[float]") -> float:
    """The median of the possible values; NaN if there is none."""
    numbers = np.asarray(values)
    possible = numbers[(numbers > 0) & (numbers < math.inf)]
    return float(np.median(possible)) if len(possible) else math.nan
