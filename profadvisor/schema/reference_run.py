"""The stored result of `run reference`: the proofs that findings quote, and a calibration for one machine."""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from profadvisor.errors import InputError
from profadvisor.schema.findings import Proof, Speedup
from profadvisor.schema.parts import Figure, Part
from profadvisor.support import tomlfile
from profadvisor.support.text import decoded

FILE = "results.json"
_SHIPPED = tomlfile.DATA / FILE
_Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Machine(Part):
    gpu: str
    cc: str
    sms: int
    memory_gb: float
    torch: str
    triton: str


class StreamTime(Part):
    bytes: _Rate = Field(description="Read and written by one launch.")
    time_us: _Rate


class GemmTime(Part):
    m: _Rate
    n: _Rate
    k: _Rate
    time_us: _Rate


class AttentionTime(Part):
    head_dim: _Rate
    keys: _Rate
    causal: bool
    flops: _Rate
    time_us: _Rate


class Ceilings(Part):
    dram_gbps: _Rate = Field(description="A large copy, counting what is read and what is written.")
    fp16_tflops: _Rate = Field(description="A large FP16 matrix product.")
    launch_us: _Rate = Field(description="The host's time for one small PyTorch operator.")
    streams: list[StreamTime] = Field(default=[], description="Elementwise kernels by size, with no input in L2.")
    gemms: list[GemmTime] = Field(default=[], description="The library's FP16 products by shape.")
    attention: list[AttentionTime] = Field(default=[], description="The best FP16 forward kernel by shape.")


class Form(Part):
    name: str
    time_us: float
    spread_pct: Figure = Field(description="The distance of the samples' quartiles over their median.")
    error: Figure = Field(description="The norm of the difference from PyTorch's result over that result's norm.")
    largest_error: Figure
    correct: bool


class Work(Part):
    label: str
    flops: float
    bytes: float
    precision: str
    forms: list[Form]

    def time_us(self, form: str) -> float | None:
        return next((each.time_us for each in self.forms if each.name == form), None)


class Case(Part):
    name: str
    rule: str | None
    status: Literal["ok", "wrong", "failed", "skipped"]
    reason: str | None = None
    gluon_error: str | None = Field(default=None, description="Why the plain Triton form ran in the Gluon one's place.")
    works: list[Work] = []
    gain: Figure = Field(default=None, description="The slow form's time over the fixed form's.")
    share_of_peak_pct: Figure = Field(
        default=None, description="The fixed form's, of arithmetic or DRAM, whichever is higher."
    )
    diagnosed: bool = False
    found: str | None = Field(default=None, description="The first finding on the slow form.")
    forecast: Speedup | None = None


class ReferenceRun(Part):
    schema_version: Literal[1] = 1
    machine: Machine
    ceilings: Ceilings
    seconds: float
    cases: list[Case]
    warnings: list[str]

    @property
    def passed(self) -> bool:
        return all(case.status in ("ok", "skipped") for case in self.cases)


def load(place: Path) -> ReferenceRun:
    path = place / FILE if place.is_dir() else place
    way_out = "Make one with: profadvisor run reference --out DIR"
    try:
        return ReferenceRun.model_validate_json(decoded(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). {way_out}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(f"{path}: is no result of a reference run ({key}: {fault['msg']}). {way_out}") from None


@cache
def shipped() -> ReferenceRun | None:
    return load(_SHIPPED) if _SHIPPED.exists() else None


def proof(name: str | None, own: ReferenceRun | None) -> Proof | None:
    """The user's own measurement of this case if there is one, else the recorded one."""
    for run in (own, shipped()) if name else ():
        for case in run.cases if run else ():
            if (
                run
                and case.name == name
                and case.gain
                and all(form.correct for work in case.works for form in work.forms)
            ):
                gpu = run.machine.gpu.removeprefix("NVIDIA ")
                return Proof(
                    case=case.name, gpu=gpu, speedup=round(case.gain, 2), command=f"profadvisor run reference {name}"
                )
    return None
