"""The least time for an amount of work: bytes and FLOPs at the rates that the best known kernels attain.

A kernel's floor is `launch_ns(gpu) + max(dram_ns(...), arithmetic_ns(...))`. The rates are in data/attainable.toml,
or in the user's own calibration.
"""

import math
from functools import cache
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, PositiveFloat, model_validator

from profadvisor.floors import calibration
from profadvisor.hardware.gpus import Gpu
from profadvisor.schema.reference_run import Ceilings
from profadvisor.support import tomlfile

PATH = tomlfile.DATA / "attainable.toml"
LAUNCH_NS = 2000.0  # to start a grid and drain it: a kernel that does next to nothing takes 1 to 3 us

Precision = Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8", "fp4"]
Operator = Literal["gemm", "attention", "convolution", "other"]
Amount = TypeVar("Amount", float, NDArray[np.float64])

_ORDINARY_PIPES = ("fp64", "fp32")


class _Sourced(tomlfile.Strict):
    cc: tuple[str, ...] = ()
    source: str = Field(min_length=1)

    def is_for(self, gpu: Gpu) -> bool:
        return not self.cc or gpu.cc in self.cc


class Rate(_Sourced):
    """A share of a peak. The head of attainable.toml explains each key."""

    operators: tuple[Operator, ...] = ()
    precisions: tuple[Precision, ...] = ()
    share: float = Field(gt=0, le=1)
    sustained_share: float | None = Field(default=None, gt=0, le=1)
    cached_write_cost: float = Field(default=0, ge=0, le=1)


class _Factor(_Sourced):
    factor: PositiveFloat


class _Curve(_Sourced):
    at: tuple[PositiveFloat, ...]
    factors: tuple[PositiveFloat, ...]

    @model_validator(mode="after")
    def _has_rising_points(self) -> Self:
        if len(self.at) != len(self.factors) or list(self.at) != sorted(set(self.at)):
            raise ValueError("`at` must rise, and have one of `factors` for each of its points")
        return self

    def factor_at(self, gpu: Gpu, size: ArrayLike) -> Any:
        """The factor for each size; 1 where the size is unknown."""
        if not self.is_for(gpu):
            return 1.0
        factors = np.interp(np.asarray(size, float), self.at, self.factors)
        return np.where(np.isnan(factors), 1.0, factors)


class _Attention(tomlfile.Strict):
    keys: _Curve
    head_dim: _Curve
    causal: _Factor
    backward: _Factor


class Table(tomlfile.Strict):
    dram: list[Rate]
    arithmetic: list[Rate]
    attention: _Attention

    @model_validator(mode="after")
    def _ends_with_a_rate_for_everything(self) -> Self:
        for last in (self.dram[-1], self.arithmetic[-1]):
            if last.cc or last.operators or last.precisions:
                raise ValueError("the last entry of `dram` and of `arithmetic` must fit every chip and operator")
        return self


@cache
def table() -> Table:
    return tomlfile.check(Table, tomlfile.load(PATH), PATH)


def launch_ns(gpu: Gpu) -> float:
    return calibration.launch_ns(gpu.timed) if gpu.timed and gpu.timed.streams else LAUNCH_NS


def dram_share(gpu: Gpu) -> float:
    """The share of the peak bandwidth that the best kernels draw."""
    if gpu.is_calibrated:
        return gpu.attainable_dram_pct / 100
    return next(rate.share for rate in table().dram if rate.is_for(gpu))


def cached_write_cost(gpu: Gpu) -> float:
    """The time for a store that stays in L2, as a share of the time for one that reaches DRAM."""
    return next(rate.cached_write_cost for rate in table().dram if rate.is_for(gpu))


def dram_ns(gpu: Gpu, dram_bytes: Amount) -> Amount:
    """The least time to move these bytes to or from DRAM; NaN if the bandwidth is unknown."""
    return dram_bytes / (gpu.highest_dram_gbps * dram_share(gpu))


def rate_of(gpu: Gpu, precision: str, operator: str = "gemm") -> Rate:
    """The entry that applies to this work on this GPU."""
    return next(
        rate
        for rate in table().arithmetic
        if rate.is_for(gpu)
        and (not rate.operators or operator in rate.operators)
        and (not rate.precisions or precision in rate.precisions)
    )


def flops_per_second(gpu: Gpu, precision: str, operator: str = "gemm") -> float:
    """What the best known kernel attains at a large size; NaN if the peak is unknown."""
    attained = _from_table(gpu, precision, operator)
    if gpu.is_calibrated and precision not in _ORDINARY_PIPES:
        # The calibration timed an FP16 GEMM. Other tensor work is taken to differ from the table as that did.
        measured_over_table = gpu.best_gemm_share * gpu.peak("fp16") / _from_table(gpu, "fp16", "gemm")
        return min(attained * measured_over_table, gpu.highest_peak(precision))
    return attained


def _from_table(gpu: Gpu, precision: str, operator: str) -> float:
    rate = rate_of(gpu, precision, operator)
    at_this_clock = rate.share * gpu.highest_peak(precision)
    sustained = (rate.sustained_share or math.nan) * gpu.peak(precision)
    if gpu.has_cut_tensor_rate or not sustained < at_this_clock:  # cut-down tensor cores stay under the power limit
        return at_this_clock
    return sustained


def attention_factor(
    gpu: Gpu,
    head_dim: ArrayLike = math.nan,
    causal: ArrayLike = False,
    keys: ArrayLike = math.nan,
    backward: ArrayLike = False,
) -> Any:
    """How the best attention kernel's rate at this shape compares with its rate at the shape of the table."""
    factors = table().attention
    keys_met = np.asarray(keys, float) / np.where(causal, 2, 1)
    return (
        factors.keys.factor_at(gpu, keys_met)
        * factors.head_dim.factor_at(gpu, head_dim)
        * np.where(causal, factors.causal.factor, 1)
        * np.where(backward, factors.backward.factor, 1)
    )


def _timed_attention(
    gpu: Gpu, timed: Ceilings, head_dim: ArrayLike, causal: ArrayLike, keys: ArrayLike, backward: ArrayLike
) -> Any:
    """The calibration's rate, with the table's factors for what it did not time."""
    factors, launch = table().attention, launch_ns(gpu)
    of_head_dim = factors.head_dim.factor_at(gpu, head_dim)
    for size in {each.head_dim for each in timed.attention if not each.causal} - {calibration.HEAD_DIM}:
        measured = calibration.attention_ratio(timed, size, False, launch)
        of_head_dim = np.where(np.asarray(head_dim) == size, measured, of_head_dim)
    of_mask = calibration.attention_ratio(timed, calibration.HEAD_DIM, True, launch)
    return (
        calibration.attention_flops_per_second(timed, np.asarray(keys, float) / np.where(causal, 2, 1), launch)
        * of_head_dim
        * np.where(causal, factors.causal.factor if math.isnan(of_mask) else of_mask, 1)
        * np.where(backward, factors.backward.factor, 1)
    )


def arithmetic_ns(
    gpu: Gpu,
    flops: Amount,
    precision: str,
    operator: str = "gemm",
    *,
    head_dim: ArrayLike = math.nan,
    causal: ArrayLike = False,
    keys: ArrayLike = math.nan,
    backward: ArrayLike = False,
) -> Amount:
    """The least time for these FLOPs; NaN if the peak is unknown. Causal attention's FLOPs count the unmasked half."""
    rate: Any = flops_per_second(gpu, precision, operator)
    timed = gpu.timed if precision in ("fp16", "bf16") else None
    if operator == "attention" and timed and calibration.unmasked_attention(timed):
        rate = np.fmin(_timed_attention(gpu, timed, head_dim, causal, keys, backward), gpu.highest_peak(precision))
    elif operator == "attention":
        rate = rate * attention_factor(gpu, head_dim, causal, keys, backward)
    elif operator == "gemm" and timed and timed.gemms:
        rate = np.fmin(calibration.gemm_flops_per_second(timed, flops, launch_ns(gpu)), gpu.highest_peak(precision))
    least_ns: Amount = 1e9 * flops / rate
    return least_ns
