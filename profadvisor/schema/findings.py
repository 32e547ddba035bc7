"""The part of a report that the rules make."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from profadvisor.schema.parts import Figure, Part, Value

Stack = Literal["cuda", "triton", "library"]
FindingKind = Literal["flaw", "masked", "option"]
# What hides a flaw: a resource that is full without it too, the tracer's cost, the host, or the rest of the profile.
MaskKind = Literal["resource", "tracer", "launch-overhead", "negligible"]
NeedKind = Literal["counter", "timeline", "order", "option", "compiler-output"]

# Reports that were saved with words alone are read through these.
_MASKS_BY_WORDS: dict[str, MaskKind] = {
    "the tracer's own cost": "tracer",
    "launch overhead": "launch-overhead",
    "the rest of the profile": "negligible",
}
_NEEDS_BY_WORDS: dict[str, NeedKind] = {
    "a timeline (nsys or the PyTorch profiler)": "timeline",
    "launches in their order, not a summary": "order",
    "tokens for each expert (--moe counts=...,tile=...)": "option",
    "the GPU's name (--gpu)": "option",
    "the PTX": "compiler-output",
    "the output of ptxas -v": "compiler-output",
}


class Speedup(Part):
    low: float
    expected: float
    high: float
    basis: Literal["model", "prior"]


class Evidence(Part):
    signal: str
    value: Value
    unit: str
    comparison: Literal["above", "below", "is"] | None = Field(
        description="Null for a figure shown beside the conditions."
    )
    threshold: bool | float | str | list[str] | None
    metrics: list[str] = Field(description="The counters behind the value, as the file names them.")
    text: str
    quiet: bool = Field(description="A condition that only keeps the rule from firing in the wrong place.")


class SourceLine(Part):
    file: str = Field(description="Its name, without the folders of the profiled machine.")
    line: int
    text: str | None
    share_pct: float
    of: str = Field(description="What the share is of, within the kernel.")


class Proof(Part):
    """A fix of this kind that was really made and measured."""

    case: str
    gpu: str
    speedup: float
    command: str


class Finding(Part):
    rule: str
    title: str
    kind: FindingKind
    scope: Literal["kernel", "run", "timeline", "static"]
    subject: str = Field(description="Where it is, in a few words. The evidence is that of the costliest place.")
    kernels: list[str]
    speedup: Speedup | None = Field(description="Of the whole profile, from this fix alone.")
    local_speedup: Speedup | None = Field(description="Of the kernels or the phase concerned.")
    time_us: Figure = Field(description="The steady time that the subject takes.")
    saves_us: Figure
    masked_by: str | None = Field(description="What hides it, in words.")
    mask: MaskKind | None = None
    headline: int | None = Field(default=None, description="Its place among the findings worth a paragraph, from 1.")
    evidence: list[Evidence]
    lines: list[SourceLine] = []
    why: str
    note: str | None
    stack: Stack
    steps: list[str]
    check: str
    proof: Proof | None = None

    @model_validator(mode="after")
    def _mask_of_an_older_report(self) -> Self:
        if self.masked_by and not self.mask:
            self.mask = _MASKS_BY_WORDS.get(self.masked_by, "resource")
        return self


class Need(Part):
    model_config = ConfigDict(frozen=True)  # reports share them

    kind: NeedKind
    text: str = Field(description="For a counter, its name in `ncu --metrics`.")


class NotEvaluated(Part):
    rule: str
    needs: list[str] = Field(description="What it lacks, in words.")
    lacks: list[Need] = []

    @classmethod
    def of(cls, rule: str, lacks: list[Need]) -> Self:
        return cls(rule=rule, needs=[each.text for each in lacks], lacks=lacks)

    @property
    def counters(self) -> list[str]:
        return [each.text for each in self.lacks if each.kind == "counter"]

    @model_validator(mode="after")
    def _lacks_of_an_older_report(self) -> Self:
        if not self.lacks:
            self.lacks = [Need(kind=_NEEDS_BY_WORDS.get(text, "counter"), text=text) for text in self.needs]
        return self
