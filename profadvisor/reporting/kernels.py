"""The report's table of kernels."""

import math
from typing import Any

import numpy as np

from profadvisor.hardware.metrics import STALLS
from profadvisor.reporting.kernel_findings import KernelFindings
from profadvisor.reporting.timing import timings
from profadvisor.schema.floor import Unexplained
from profadvisor.schema.report import Kernel, Roofline
from profadvisor.schema.step_times import Place
from profadvisor.scopes.case import Case
from profadvisor.scopes.kernel.arithmetic import (
    fp32_flops,
    fp64_flops,
    half_flops,
    tensor_flops_by_precision,
)
from profadvisor.scopes.kernel.floor import (
    at_limit,
    floor_basis,
    floor_leaves_out,
    floor_set_by,
    floor_us,
    over_all_launches,
)
from profadvisor.scopes.kernel.loads import (
    dram_bytes,
    loads,
    shared_load,
)
from profadvisor.scopes.kernel.matrix import tensor_work
from profadvisor.scopes.kernel.stalls import stall_share
from profadvisor.support.arrays import Array


def table(
    case: Case, unexplained: dict[int, Unexplained], found: KernelFindings, placed: dict[int, list[Place]]
) -> list[Kernel]:
    k = case.kernel
    if not k.size:
        return []
    resources = loads(k) | {"shared": shared_load(k)}
    with np.errstate(all="ignore"):
        stalls = {reason: stall_share(k, reason) for reason in STALLS}
    flops = {"fp32": fp32_flops(k), "fp64": fp64_flops(k), "half": half_flops(k)}
    flops |= {f"{precision} tensor": values for precision, values in tensor_flops_by_precision(k).items()}
    timed = timings(case)
    limits = case.kernel_limits
    shown = [name for name, signal in k.catalogue.signals.items() if signal.unit != "flag" and case.kernel.has_counters]
    used, stalled, counted, signals = (
        _by_row(columns, k.size) for columns in (resources, stalls, flops, {name: k.values(name) for name in shown})
    )
    floors_us = over_all_launches(k, floor_us(k))
    grids, blocks = k.table.grid.tolist(), k.table.block.tolist()

    return [
        Kernel(
            name=k.table.name[row],
            short_name=k.table.short_name[row],
            family=k.table.family[row],
            library=k.table.kind[row].library,
            stack=k.table.stack[row],
            grid=grids[row] if all(grids[row]) else None,
            block=blocks[row] if all(blocks[row]) else None,
            launches=int(k.table.launches[row]),
            total_us=k.table.total_ns[row] / 1e3,
            exclusive_us=k.table.exclusive_ns[row] / 1e3,
            steady_us=k.table.weights.steady_ns[row] / 1e3 if case.execution.analysed_ns else None,
            timing=timed.get(row),
            places=placed.get(row, []),
            regime=limits.regime[row],
            limiter=limits.limiter[row] or None,
            regime_basis=None if limits.regime[row] == "unknown" else limits.basis[row],
            resources=used[row],
            stalls=stalled[row],
            roofline=_roofline(case, counted[row], row),
            signals=signals[row],
            floor_us=floors_us[row],
            floor_set_by=floor_set_by(k)[row] or None,
            floor_basis=floor_basis(k)[row] or None,
            floor_leaves_out=floor_leaves_out(k)[row] or None,
            at_limit=bool(at_limit(k).true[row]) if at_limit(k).known[row] else None,
            explained_us=found.explained_us[row],
            unexplained=unexplained.get(row),
            findings=found.places[row],
        )
        for row in np.lexsort((-case.kernel.shares, -np.nan_to_num(k.table.total_ns))).tolist()
    ]


def _by_row(columns: dict[str, Array], size: int) -> list[dict[str, Any]]:
    """The values that are known."""
    rows: list[dict[str, Any]] = [{} for _ in range(size)]
    for name, values in columns.items():
        is_text = values.dtype.kind not in "fiub"
        for row, value in zip(rows, values.tolist(), strict=True):
            if value if is_text else math.isfinite(value):
                row[name] = value if is_text else float(value)
    return rows


def _roofline(case: Case, flops: dict[str, float | None], row: int) -> Roofline | None:
    """The point of the pipe that the kernel uses most, by share of its peak."""
    k, gpu = case.kernel, case.gpu
    if tensor_work(k).true[row] and not any(count for name, count in flops.items() if "tensor" in name):
        return None  # its real arithmetic was not counted
    peaks = {name: gpu.peak(name.removesuffix(" tensor")) for name in flops} | {
        "half": gpu.peak("half"),
        "fp64 tensor": gpu.peak("fp64_tensor"),
    }
    counts = {name: count for name, count in flops.items() if count}
    size, time = dram_bytes(k)[row], k.counter("duration_ns")[row]
    if not counts or not size > 0 or not time > 0:
        return None
    weighed = all(peaks[name] > 0 for name in counts)
    precision = max(counts, key=lambda name: counts[name] / (peaks[name] if weighed else 1))
    intensity = counts[precision] / size
    by_memory = intensity * gpu.dram_gbps * 1e9
    ceiling = float(np.minimum(by_memory, peaks[precision]))
    return Roofline(
        precision=precision,
        flops=counts[precision],
        dram_bytes=size,
        intensity=intensity,
        tflops=counts[precision] / time / 1e3,
        ceiling_tflops=ceiling / 1e12,
        bound=None if math.isnan(ceiling) else "memory" if by_memory < peaks[precision] else "compute",
    )
