"""Forward convolutions for which cuDNN has no good kernel. Only recorded shapes show them."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from profadvisor.execution import arguments
from profadvisor.execution.patterns.products import Product
from profadvisor.execution.table import NONE, Execution
from profadvisor.operators.base import Call
from profadvisor.operators.convolution import ConvolutionShape
from profadvisor.readers.profile import OperatorInputs
from profadvisor.support.table import Ints

PATTERNS = PATCHES, GROUPED = "patches", "grouped-convolution"
_CALL = "aten::_convolution"
_STRIDE, _PADDING, _DILATION, _TRANSPOSED, _GROUPS = 3, 4, 5, 6, 8  # its arguments
_ALIGNED_CHANNELS = 8  # cuDNN pads fewer to this many, and multiplies the zeros too
_WIDE_GROUP = 16  # channels; narrower groups have little for tensor cores to do


def find(execution: Execution) -> Iterator[tuple[str, Ints, Ints]]:
    """For each pattern, the launches of one call after the other, and how many each has."""
    if not any(kind.family == "convolution" for kind in execution.kinds) or not execution.profile.records_shapes:
        return
    call = arguments.calls_around(execution, np.arange(len(execution.launches)), _CALL + "$")
    rows = np.flatnonzero(call != NONE)
    rows = rows[np.argsort(call[rows], kind="stable")]
    calls, which = np.unique(call[rows], return_inverse=True)
    patterns = np.array([_read(each)[0] for each in arguments.of_calls(execution, calls)], dtype=object)
    off_tensor_cores = execution.by_kind(lambda kind: "direct-convolution" in kind.hints)
    falls_back = np.bincount(which, off_tensor_cores[rows], len(calls)) > 0
    for pattern, chosen in ((PATCHES, patterns == PATCHES), (GROUPED, (patterns == GROUPED) & falls_back)):
        yield pattern, rows[chosen[which]], np.bincount(which, minlength=len(calls))[chosen]


def around(execution: Execution, rows: Ints) -> list[Product | None]:
    """The work of the convolutions that these launches belong to."""
    calls = arguments.calls_around(execution, rows, _CALL + "$")
    return [_read(each)[1] for each in arguments.of_calls(execution, calls)]


@lru_cache(maxsize=1024)
def _read(recorded: str) -> tuple[str, Product | None]:
    inputs = OperatorInputs.parse(recorded)
    if not (inputs.dims and inputs.types and inputs.values):
        return "", None
    call = Call(_CALL, inputs.dims, inputs.types, inputs.values, kernel_dtype="")
    try:
        shape = ConvolutionShape.from_call(call)
        return _pattern(call), Product(shape.dtype, int(shape.flops / 2), shape.bytes)
    except (TypeError, ValueError, LookupError, ArithmeticError):  # damaged, or the arguments of another version
        return "", None


def _pattern(call: Call) -> str:
    _, channels, *window = call.dims[1]  # channels for each group
    if call.values[_TRANSPOSED] == "True":
        return ""
    if int(call.values[_GROUPS]) > 1:
        return GROUPED if channels >= _WIDE_GROUP and call.dtype(0) in ("fp16", "bf16") else ""
    is_plain = not any(call.numbers(_PADDING)) and max(call.numbers(_DILATION)) == 1
    cuts_patches = is_plain and call.numbers(_STRIDE) == window and max(window) > 1
    return PATCHES if cuts_patches and channels < _ALIGNED_CHANNELS else ""
