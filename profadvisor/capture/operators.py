"""Recording a PyTorch program's operators, shapes and modules, with no change to the program.

Recording them makes the host several times slower. So it has a run of its own, from which no time is taken.
"""

import gzip
import json
import tempfile
import time
from pathlib import Path

from profadvisor import readers
from profadvisor.capture import process, profilers, startup
from profadvisor.capture.profilers import Window

OPERATORS = "operators.json.gz"
_MOSTLY = 0.5
_PYTORCH_KERNEL = r"\bat::(?:native|cuda)::|^triton_(?:poi|red|per|tem)_"


def where_to_record(export: Path, window: Window) -> Window | None:
    """The window for the operators of the program that made this timeline, or None if it does not use PyTorch."""
    launches = readers.read(str(export)).launches
    if not launches["name"].cat.categories.str.contains(_PYTORCH_KERNEL).any():
        return None
    # A CUDA graph runs no operators. They ran when it was warmed up, so there the first steps are recorded.
    return Window() if (launches["graph"] > 0).mean() > _MOSTLY else window


def record(program: list[str], window: Window, target: Path, limit_s: float) -> str | None:
    """Run the program until a few steps are recorded in `target`. Returns why there are none, if so."""
    with tempfile.TemporaryDirectory(prefix="profadvisor-") as scratch:
        request = {
            "folder": scratch,
            "not_before": time.time() + (window.delay or 0),
            "nvtx": window.nvtx and window.nvtx.partition("@")[0],
            "profiler_api": window.profiler_api,
        }

        def traces() -> list[Path]:
            return sorted(Path(scratch).glob("*.json"))

        ending = process.run(
            program,
            profilers.relay,
            environment=startup.environment(PROFADVISOR_RECORD=json.dumps(request)),
            limit_s=limit_s,
            until=lambda: bool(traces()),
        )
        if recorded := traces():
            target.write_bytes(gzip.compress(recorded[0].read_bytes(), compresslevel=1))
            return None
    if ending.timed_out:
        return f"the program had not reached its steps after {limit_s:.0f} s"
    if ending.code:
        return f"the program ended with exit code {ending.code} under the PyTorch profiler"
    if window.nvtx or window.profiler_api:
        return (
            "the window was opened neither through torch.cuda nor by the nvtx package. Put "
            "`with profadvisor.trace():` around a few steps"
        )
    return "no nn.Module was called twice. Put `with profadvisor.trace():` around a few steps"
