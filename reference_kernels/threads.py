"""Cases for the rules on how much a thread does with each access, instruction and pass."""

from collections.abc import Iterator

import torch

from . import nvrtc
from .pairs import blank, integers, launching, normal
from .work import Work

_COUNT = 1 << 26  # of the values in an array: well beyond any L2


def add_shorts() -> Iterator[Work]:
    a, b = (integers(-9999, 9999, _COUNT, seed=seed, dtype=torch.int16) for seed in (0, 1))
    slow, fixed = nvrtc.load("threads.cu", "add_one_short", "add_eight_shorts")
    forms = {
        "slow": launching(slow, _COUNT // 256, 256, blank(_COUNT, dtype=a.dtype), a, b),
        "fixed": launching(fixed, _COUNT // 256 // 8, 256, blank(_COUNT, dtype=a.dtype), a, b),
    }
    yield Work(forms, lambda: a + b, 0, bytes=3 * a.nbytes)


def sum_segments() -> Iterator[Work]:
    x = normal(_COUNT // 1024, 1024)
    slow, fixed = nvrtc.load("threads.cu", "sum_one_value_each", "sum_eight_values_each")
    forms = {
        "slow": launching(slow, len(x), 1024, blank(len(x)), x),
        "fixed": launching(fixed, len(x), 1024 // 8, blank(len(x)), x),
    }
    yield Work(forms, lambda: x.double().sum(1), 1e-5, bytes=x.nbytes)


def channel_bias() -> Iterator[Work]:
    images, channels, pixels = 128, 160, 56 * 56
    x = integers(-9999, 9999, images, channels, pixels, dtype=torch.int16)
    bias = integers(-9999, 9999, channels, seed=1, dtype=x.dtype)
    kernels = zip(("slow", "fixed"), nvrtc.load("threads.cu", "bias_by_element", "bias_by_vector"), strict=True)
    forms = {
        form: launching(kernel, x.numel() // 8 // 256, 256, blank(*x.shape, dtype=x.dtype), x, bias, channels, pixels)
        for form, kernel in kernels
    }
    yield Work(forms, lambda: x + bias[:, None], 0, bytes=2 * x.nbytes)


def debug_stencil() -> Iterator[Work]:
    n = 8192
    x = normal(n, n)
    forms = {
        form: launching(nvrtc.load("threads.cu", "diffuse", debug=debug)[0], (n // 256, n // 4), 256, blank(n, n), x, n)
        for form, debug in (("slow", True), ("fixed", False))
    }

    def expected() -> torch.Tensor:
        return x / 2 + (x.roll(1, 0) + x.roll(-1, 0) + x.roll(1, 1) + x.roll(-1, 1)) / 8

    yield Work(forms, expected, 1e-6, bytes=2 * x.nbytes)


def long_softmax() -> Iterator[Work]:
    x = normal(4096, 32_768)  # the length of a row is fixed in threads.cu
    kernels = nvrtc.load("threads.cu", "softmax_from_memory", "softmax_from_registers")
    forms = {
        form: launching(kernel, len(x), 512, blank(*x.shape), x)
        for form, kernel in zip(("slow", "fixed"), kernels, strict=True)
    }
    yield Work(forms, lambda: x.softmax(1), 1e-5, bytes=2 * x.nbytes)
