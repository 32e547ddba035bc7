"""The kernel scope: one row for each kernel and launch shape. Each module of signals builds on those before it."""

from importlib import import_module

from profadvisor.scopes.kernel.scope import KERNEL, KernelScope

__all__ = ["KERNEL", "KernelScope"]

for _module in (
    "launch",
    "arithmetic",
    "loads",
    "stalls",
    "matrix",
    "memory",
    "atomics",
    "work",
    "traffic",
    "floor",
    "tiles",
    "limiter",
    "forecasts",
    "work_forecasts",
    "matrix_forecasts",
    "short_attention",
):
    import_module(f"{__name__}.{_module}")
