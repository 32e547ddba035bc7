"""Which GPU a profile came from, and its ceilings: from the profile where it has them, else from the table."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from profadvisor.errors import InputError
from profadvisor.hardware import catalogue, evidence, priors
from profadvisor.hardware.catalogue import Architecture, Product
from profadvisor.hardware.evidence import Evidence
from profadvisor.readers.profile import Device, Profile
from profadvisor.schema.notices import Notice
from profadvisor.schema.reference_run import Ceilings
from profadvisor.support.wording import suggestion

Row = dict[str, Any]
Identified = Literal["profile", "inferred", "option", "unknown"]

FEATURES = catalogue.FEATURES
WARP_THREADS = 32

_AMPERE_OR_LATER = re.compile(r"sm(8\d|90|1[0-2]\d)_|ampere_|cutlass_80_|nvjet_")
_HALVED_ON_GEFORCE = ("tf32", "fp16", "fp8")  # the rates that accumulate in FP32
_IN_PROPORTION_TO = {"half": "fp32", "fp64_tensor": "fp64"}  # rates that no row states
_ALIKE = 1.2  # ceilings within this factor are as good as equal; an H100 SXM and an H100 NVL differ by 1.18


@dataclass(frozen=True)
class Gpu:
    """NaN stands for a figure that neither the profile nor the table gives."""

    name: str | None = None
    identified: Identified = "unknown"
    cc: str | None = None
    architecture: str | None = None
    sms: float = math.nan
    clock_mhz: float = math.nan
    dram_gbps: float = math.nan
    pcie_gbps: float = math.nan
    l2_bytes: float = math.nan
    fp32_lanes: float = math.nan
    tflops: dict[str, float] = field(default_factory=dict)
    features: frozenset[str] = frozenset()  # without `cc`, only those that the kernels' names prove
    measured: tuple[str, ...] = ()  # the ceilings that came from the profile
    source: str | None = None
    attainable_dram_pct: float = 88  # what a plain copy draws of the peak
    best_gemm_share: float = field(default_factory=lambda: priors.value("best_gemm_share_of_peak"))
    id: str | None = None  # its row in the table; None if it has none, or if several fit
    chip: Architecture | None = None
    memory_gb: float = math.nan  # in units of 2^30 bytes
    fits: tuple[Product, ...] = ()  # every product that it may be; none if it is not in the table
    rated_mhz: float = math.nan
    is_calibrated: bool = False  # whether `attainable_dram_pct` and `best_gemm_share` were measured on it
    timed: Ceilings | None = None  # the calibration, with its kernels by size and shape

    def peak(self, precision: str) -> float:
        """Dense FLOP/s. BF16 runs at the rate of FP16.

        Besides the keys of `tflops` it knows "half" (FP16 outside the tensor cores) and "fp64_tensor".
        """
        if self.chip and (base := _IN_PROPORTION_TO.get(precision)):
            return self.peak(base) * self.chip.flops_per_cycle(precision) / self.chip.flops_per_cycle(base)
        return 1e12 * self.tflops.get("fp16" if precision == "bf16" else precision, math.nan)

    def highest_peak(self, precision: str) -> float:
        """The FLOP/s that nothing can exceed, whichever of the fitting products this is: the peak for a floor.

        It is at the profile's clock, where ncu measured one: a T4 runs at 585 MHz under ncu and is rated at 1,590.
        """
        if precision not in self._highest_peaks:
            self._highest_peaks[precision] = self._highest_peak("fp16" if precision == "bf16" else precision)
        return self._highest_peaks[precision]

    @cached_property
    def _highest_peaks(self) -> dict[str, float]:
        """Those that were asked for so far. Floors ask some hundred times."""
        return {}

    def _highest_peak(self, rate: str) -> float:
        if rate in self.measured or not self.chip:
            return self.peak(rate)
        if self.fits:
            return max(self._peak_as(product, self.chip, rate) for product in self.fits)
        per_cycle = self.sms * self.chip.flops_per_cycle(rate)
        if self.halves_fp32_accumulation and rate in _HALVED_ON_GEFORCE:
            per_cycle /= 2
        return _known(1e6 * per_cycle * _known(self.clock_mhz, self.rated_mhz), self.peak(rate))

    def _peak_as(self, product: Product, chip: Architecture, rate: str) -> float:
        per_cycle = _known(self.sms, product.sms) * chip.flops_per_cycle(rate) * _enabled_share(product, chip, rate)
        return _known(
            1e6 * per_cycle * self.clock_mhz,
            1e12 * product.rated_tflops(rate),
            1e6 * per_cycle * (product.boost_mhz or self.rated_mhz),
        )

    @property
    def highest_dram_gbps(self) -> float:
        """The bandwidth for a floor: the profile's own, or else the highest of the fitting products."""
        if "dram_gbps" in self.measured or not self.fits:
            return self.dram_gbps
        return max(product.dram_gbps for product in self.fits)

    @property
    def halves_fp32_accumulation(self) -> bool:
        """Whether it is known to be a GeForce, whose tensor cores run at half rate when they accumulate in FP32."""
        if self.fits:
            return all(product.halves_fp32_accumulation for product in self.fits)
        return "GeForce RTX" in (self.name or "")

    @cached_property
    def has_cut_tensor_rate(self) -> bool:
        """Whether it is known to be sold with less than its architecture's FP16 tensor rate, as an L20 or H20 is."""
        if self.fits and self.chip:
            return all(_enabled_share(product, self.chip, "fp16") < 1 for product in self.fits)
        return self.halves_fp32_accumulation


def _enabled_share(product: Product, chip: Architecture, rate: str) -> float:
    """The part of its architecture's rate that a product is sold with: 1, a half, a quarter, and so on.

    Published rates are rounded, and Hopper's are stated below the boost clock, so the nearest power of two is taken.
    """
    stated_as = _IN_PROPORTION_TO.get(rate, rate)
    if rate == "fp16_acc16" and rate not in product.tflops:
        stated_as = "fp16"
    full_tflops = product.sms * chip.flops_per_cycle(stated_as) * (product.boost_mhz or math.nan) / 1e6
    share = product.rated_tflops(stated_as) / full_tflops
    return 2.0 ** round(math.log2(share)) if share > 0 else 1


def _known(*choices: float) -> float:
    """The first that is not NaN."""
    return next((choice for choice in choices if not math.isnan(choice)), math.nan)


def table() -> dict[str, list[Row]]:
    """gpus.toml as plain data. `catalogue.load()` gives it as typed objects."""
    catalogue.load()
    return catalogue.as_written()


def architecture(cc: str | None) -> Row:
    """An architecture as plain data. `catalogue.architecture()` gives it as a typed object."""
    return next((entry for entry in table()["architecture"] if entry["cc"] == cc), {})


def by_option(name: str, where: str = "--gpu") -> Row:
    """The row that an id or a name stands for, as plain data."""
    chosen = product(name, where)
    return next(row for row in table()["gpu"] if row["id"] == chosen.id)


def product(name: str, where: str = "--gpu") -> Product:
    """The product that an id or a name stands for. `where` says, in an error, who gave the name."""
    products = catalogue.load().products
    found = next((each for each in products if _plain(name) in (_plain(each.id), _plain(each.name))), None)
    if found := found or _by_name(name):
        return found
    ids = [each.id for each in products]
    raise InputError(f"{where} {name!r} is not in the table.{suggestion(name.lower(), ids)} Known: {', '.join(ids)}.")


def named(name: str, where: str = "--gpu") -> Gpu:
    """The GPU that an id or a name stands for, with the table's ceilings."""
    return _merge(Evidence(), [product(name, where)], "option")


def occupancy(cc: str, threads: float, registers: float, shared_bytes: float) -> float:
    """The percent of an SM's warps that blocks of this kind can fill."""
    if not (chip := catalogue.architecture(cc)) or not threads + registers + shared_bytes > 0:
        return math.nan
    warps = math.ceil(threads / WARP_THREADS)
    warp_registers = _rounded_up(WARP_THREADS * registers, chip.register_unit)
    warps_per_scheduler = chip.registers_per_sm // chip.schedulers_per_sm // warp_registers
    by_registers = chip.schedulers_per_sm * warps_per_scheduler // warps
    block_shared_bytes = _rounded_up(shared_bytes + chip.reserved_shared_bytes, chip.shared_unit_bytes)
    by_shared = 1024 * chip.shared_kib_per_sm // block_shared_bytes
    blocks = min(chip.blocks_per_sm, chip.warps_per_sm // warps, by_registers, by_shared)
    return 100 * blocks * warps / chip.warps_per_sm


def _rounded_up(amount: float, unit: int) -> int:
    """To a whole number of units, and at least one."""
    return unit * max(1, math.ceil(amount / unit))


def _plain(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|[\W_]", "", name.lower())


def _by_name(name: str) -> Product | None:
    return next((each for each in catalogue.load().products if re.search(each.match, name.strip(), re.I)), None)


def identify(profiles: list[Profile], option: str | None, notices: list[Notice], usual: str | None = None) -> Gpu:
    """`option` overrides the profiles; `usual` counts only where they name no GPU and do not contradict it."""
    devices = evidence.devices_of(profiles)
    _note_different_gpus(devices, notices)
    seen = evidence.gather(profiles, devices)
    if usual and not (option or seen.name):
        own = product(usual)
        if seen.cc in (None, own.cc) and _has_its_sms(own, seen):
            option = usual
    if option:
        chosen = product(option)
        if seen.cc and chosen.cc != seen.cc:
            raise InputError(
                f"--gpu {option} has compute capability {chosen.cc}, but the profile is from {seen.cc}. Correct or "
                "drop --gpu."
            )
        return _merge(seen, [chosen], "option")
    gpu = _named_by_profile(seen) if seen.name else _inferred(seen, notices)
    if not gpu.cc and any(
        _AMPERE_OR_LATER.search(each) for one in profiles for each in one.launches["name"].cat.categories
    ):
        return replace(gpu, features=frozenset(("fp16", "bf16", "tf32", "cp.async")))
    return gpu


def of_device(device: Device) -> Gpu:
    row = _by_name(device.name or "")
    fits = [row] if row and row.sms == device.sms else []
    return _merge(Evidence(device.name, device.cc), fits, "profile" if device.name else "unknown")


def _note_different_gpus(devices: list[Device], notices: list[Notice]) -> None:
    for facts in ({device.name for device in devices}, {device.cc for device in devices}):
        if len(kinds := sorted(fact for fact in facts if fact)) > 1:
            text = (
                f"The input comes from different GPUs ({', '.join(kinds)}); the first one's ceilings are used for all."
            )
            notices.append(Notice(text=text))
            return


def _has_its_sms(product: Product, seen: Evidence) -> bool:
    return math.isnan(seen.sms) or seen.sms == product.sms


def _named_by_profile(seen: Evidence) -> Gpu:
    name = seen.name or ""
    if (row := _by_name(name)) and _has_its_sms(row, seen):
        return _merge(seen, [row], "profile")
    # Console text cuts a name short.
    fits = [each for each in evidence.fitting(seen) if _plain(each.name).startswith(_plain(name))]
    return _merge(seen, fits, "profile")


def _inferred(seen: Evidence, notices: list[Notice]) -> Gpu:
    fits = evidence.fitting(seen)
    if not fits:
        return _merge(seen, [], "unknown")
    gpu = _merge(seen, fits, "inferred")
    peaks_differ = _differ([each.rated_tflops("fp16") for each in fits])
    bandwidths_differ = _differ([each.dram_gbps for each in fits]) and not seen.dram_is_idle
    if not gpu.id or peaks_differ or bandwidths_differ:
        used = f"the ceilings of the {gpu.name}" if gpu.id else "the highest of their ceilings"
        ids = ", ".join(each.id for each in fits)
        text = f"The profile names no GPU, and several fit it ({ids}); {used} are used. Say which it is with --gpu."
        notices.append(Notice(text=text))
    return gpu


def _differ(ceilings: list[float]) -> bool:
    return max(ceilings) > _ALIKE * min(ceilings)


def _from_table(fits: list[Product]) -> Gpu:
    """The commonest of the products, unless one has a higher tensor peak: then the highest figures of them all.

    Against too low a peak, a slow kernel would seem to be at its limit.
    """
    commonest = min(fits, key=lambda each: len(each.id))  # a bare name is the commonest variant
    rivals = [
        each
        for each in fits
        if each.sms != commonest.sms or each.rated_tflops("fp16") > _ALIKE * commonest.rated_tflops("fp16")
    ]
    rows = fits if rivals else [commonest]

    def highest(figures: Iterable[float | None]) -> float:
        return max((figure for figure in figures if figure and figure > 0), default=math.nan)

    rates = dict.fromkeys(rate for row in rows for rate in row.tflops if rate != "fp16_acc16" or not rivals)
    return Gpu(
        id=None if rivals else commonest.id,
        name=" or ".join(row.name for row in rows),
        cc=commonest.cc,
        sms=commonest.sms if all(row.sms == commonest.sms for row in rows) else math.nan,
        rated_mhz=highest(row.boost_mhz for row in rows),
        memory_gb=highest(row.memory_gb for row in rows),
        dram_gbps=highest(row.dram_gbps for row in rows),
        pcie_gbps=highest(row.pcie_gbps for row in rows),
        l2_bytes=highest(row.l2_mib for row in rows) * 2**20,
        tflops={rate: highest(row.rated_tflops(rate) for row in rows) for rate in rates},
        source="The highest figures of the GPUs that fit." if rivals else commonest.source,
        fits=tuple(fits),
    )


def _merge(seen: Evidence, fits: list[Product], identified: Identified) -> Gpu:
    """The profile's own figures, then the table's, then those that follow from the architecture."""
    gpu = _from_table(fits) if fits else Gpu(name=seen.name)
    gpu = replace(gpu, identified=identified, cc=seen.cc or gpu.cc)
    if chip := catalogue.architecture(gpu.cc):
        gpu = replace(gpu, chip=chip, architecture=chip.name, fp32_lanes=chip.fp32_lanes, features=chip.features)
    sms = _known(seen.sms, gpu.sms)
    fma_per_cycle = {"fp32": _known(seen.fp32_fma_per_cycle, sms * gpu.fp32_lanes), "fp64": seen.fp64_fma_per_cycle}
    own = {rate: 2 * fma * seen.clock_mhz / 1e6 for rate, fma in fma_per_cycle.items() if fma * seen.clock_mhz > 0}
    gpu = replace(
        gpu,
        sms=sms,
        clock_mhz=seen.clock_mhz,
        rated_mhz=_known(gpu.rated_mhz, seen.rated_mhz),
        dram_gbps=_known(seen.dram_gbps, gpu.dram_gbps),
        l2_bytes=_known(seen.l2_bytes, gpu.l2_bytes),
        memory_gb=_known(seen.memory_bytes / 2**30, gpu.memory_gb),
        tflops=gpu.tflops | own,
        measured=(*(key for key, value in (("sms", seen.sms), ("dram_gbps", seen.dram_gbps)) if value > 0), *own),
    )
    return gpu if fits else _with_derived_peaks(gpu)


def _with_derived_peaks(gpu: Gpu) -> Gpu:
    """For a GPU that is not in the table. Tensor rates differ between products, but not between GeForces."""
    rates = ["fp32"]
    if gpu.halves_fp32_accumulation and gpu.chip:
        rates += ["fp64", *gpu.chip.tensor_flops_per_cycle, "fp16_acc16"]
    peaks = {rate: gpu.highest_peak(rate) / 1e12 for rate in rates if rate not in gpu.tflops}
    if derived := {rate: peak for rate, peak in peaks.items() if peak > 0}:
        source = "Not in the table: the peaks are derived from the architecture, the SMs and the clock."
        return replace(gpu, tflops=derived | gpu.tflops, source=source)
    return gpu


def calibrated(gpu: Gpu, dram_gbps: float, fp16_tflops: float) -> Gpu:
    """The GPU with what it was measured to attain. Where a peak is unknown, the usual share of it is assumed."""
    dram = gpu.dram_gbps if gpu.dram_gbps > 0 else 100 * dram_gbps / gpu.attainable_dram_pct
    tflops = {"fp16": fp16_tflops / gpu.best_gemm_share} | gpu.tflops
    return replace(
        gpu,
        dram_gbps=dram,
        tflops=tflops,
        attainable_dram_pct=min(100, 100 * dram_gbps / dram),
        best_gemm_share=min(1, fp16_tflops / tflops["fp16"]),
        is_calibrated=True,
    )
