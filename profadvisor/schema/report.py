"""The result of an analysis. Every output is made from it. Times are microseconds; what is not known is null."""

from typing import Literal, Self

from pydantic import Field, model_validator

from profadvisor.schema.breakdown import StepPart
from profadvisor.schema.findings import Finding, NotEvaluated, Stack
from profadvisor.schema.floor import FloorBasis, FloorGap, FloorResource, Unexplained
from profadvisor.schema.job import Collective, CollectiveCalls, FolderBasis, FolderKind, Origin, Stage
from profadvisor.schema.notices import Notice
from profadvisor.schema.parts import Figure, Part, Value
from profadvisor.schema.plan import Base, PlanStep, WhatIf
from profadvisor.schema.step_times import Place, StepTimes
from profadvisor.schema.steps import WORDS, Basis, StepKind, StepSource
from profadvisor.schema.steps import Regime as Regime

Family = Literal[
    "attention",
    "moe-routing",
    "moe-experts",
    "gemm",
    "convolution",
    "softmax",
    "normalization",
    "elementwise",
    "reduction",
    "sort",
    "indexing",
    "quantization",
    "communication",
    "optimizer",
    "other",
]


class Input(Part):
    path: str
    format: str
    tool: Literal["ncu", "nsys", "torch", "compiler"]
    origin: Origin | None = None


class GpuInfo(Part):
    name: str | None
    identified: Literal["profile", "inferred", "option", "unknown"]
    compute_capability: str | None
    architecture: str | None
    sms: Figure
    clock_mhz: Figure = Field(description="The SM clock that ncu measured.")
    dram_gbps: Figure
    tflops: dict[str, Figure] = Field(description="Dense peak rates by precision.")
    from_profile: list[str] = Field(description="The ceilings that the profile gave; the rest are from the table.")
    source: str | None


class Summary(Part):
    regime: Regime
    limiter: str | None
    verdict: str
    launches: int
    kernel_time_us: Figure = Field(description="The sum of kernel durations.")
    analysed_us: Figure = Field(
        description=(
            "What speed-ups are relative to: kernel time, or a timeline's steady steps without the tracer's cost."
        )
    )
    regime_us: dict[Regime, Figure] = Field(description="Where the steady time goes, idle time included.")
    floor_us: Figure = Field(default=None, description="The least time for this work, on the base of `analysed_us`.")
    at_limit: bool | None = Field(default=None, description="Whether the time is within 1.2x of the floor.")


class Roofline(Part):
    precision: str
    flops: Figure = Field(description="For one launch.")
    dram_bytes: Figure
    intensity: Figure = Field(description="FLOP for each byte of DRAM traffic.")
    tflops: Figure
    ceiling_tflops: Figure = Field(description="The roof above this intensity.")
    bound: Literal["memory", "compute"] | None = Field(
        description="The side of the ridge, which need not be the kernel's regime."
    )


class Timing(Part):
    """A kernel's steady launches, over all phases. A baseline that has no `places` is compared by these."""

    launch_us: Figure = Field(description="A trimmed mean, which one slow launch does not move.")
    spread_pct: Figure
    samples: int = Field(description="Steps, or launches where there are few steps.")
    launches_per_step: Figure = Field(description="Without a timeline, the launches in the file.")


class Kernel(Part):
    """One kernel at one launch shape."""

    name: str
    short_name: str
    family: Family
    library: str | None
    stack: Stack
    grid: tuple[int, int, int] | None
    block: tuple[int, int, int] | None
    launches: int
    total_us: Figure
    exclusive_us: Figure = Field(description="What it adds to the GPU's busy time, where kernels overlap.")
    steady_us: Figure = Field(description="The exclusive time outside warm-up and the capture's edges.")
    timing: Timing | None
    places: list[Place] = Field(default=[], description="Its steady time by phase and by place in the step.")
    regime: Regime
    limiter: str | None
    regime_basis: Basis | None
    resources: dict[str, Figure] = Field(description="How full each resource is, in percent of its peak.")
    stalls: dict[str, Figure] = Field(description="Percent of the warps' time, by reason.")
    roofline: Roofline | None
    signals: dict[str, Value]
    floor_us: Figure = Field(default=None, description="The least time for all its launches, at this precision.")
    floor_set_by: FloorResource | None = None
    floor_basis: FloorBasis | None = None
    floor_leaves_out: FloorGap | None = Field(default=None, description="If set, the true floor may be much higher.")
    at_limit: bool | None = Field(default=None, description="Whether it is within 1.2x of its floor.")
    explained_us: Figure = Field(default=None, description="Of its time above the floor, what its largest fix saves.")
    unexplained: Unexplained | None = None
    findings: list[int] | None = Field(default=None, description="The places in `findings` of those that concern it.")


class Compiled(Part):
    """What the compiler's output says of one kernel. Counts are of instructions in the code."""

    name: str
    short_name: str
    compute_capability: str | None
    registers: Figure
    occupancy_pct: Figure = Field(description="What registers and shared memory allow.")
    shared_bytes: Figure
    local_bytes: Figure
    spilled_bytes: Figure
    fp64_instructions: Figure
    tensor_instructions: str | None
    scalar_loads: Figure
    vector_loads: Figure
    barriers_in_loops: Figure
    atomics_in_loops: Figure


class NextCapture(Part):
    purpose: str
    command: str
    launches: list[str] = Field(description="The arguments in the command that choose ncu's launches.")


class Phase(Part):
    """A stretch of one device's timeline. Times are sums over its steps."""

    device: int
    name: Literal["prefill", "decode", "steps", "capture", "warm-up", "edges"]
    kind: StepKind | None = None
    layers: int | None = Field(default=None, description="Of the model, where the order of kernels shows them.")
    model: str | None = Field(default=None, description="The `model_type` of --model.")
    precision: str | None = Field(default=None, description="Of the weights, by --model or by recorded shapes.")
    steady: bool
    steps: int
    found_by: str | None = Field(description="What showed the steps, in words.")
    step_source: StepSource | None = None
    launches: int
    wall_us: Figure
    step_us: Figure = Field(description="In decode, the time for each token of a sequence.")
    untraced_step_us: Figure = Field(description="Modelled: the step without the tracer's cost on the host.")
    busy_us: Figure
    family_us: dict[str, Figure] = Field(description="Exclusive time; `communication` is the exposed part.")
    copy_us: Figure
    graph_us: Figure = Field(description="CUDA graphs traced whole, whose kernels are hidden.")
    idle_us: dict[str, Figure]
    typical_idle_us: Figure = Field(description="In one step: the median over the steps.")
    typical_copy_us: Figure = Field(default=None, description="Likewise, the copies that no kernel hides.")

    # For one step of a steady phase:
    untraced_idle_us: dict[str, Figure] = Field(
        default={}, description="With the breakdown, it makes the untraced step."
    )
    breakdown: list[StepPart] = []
    stage_us: dict[str, Figure] = Field(default={}, description="In training: forward, backward and optimizer.")
    regime: Regime = "unknown"
    regime_basis: Basis | None = None
    flops: Figure = Field(default=None, description="The model's least work on this GPU. Causal attention counts half.")
    bytes: Figure = None
    floor_us: Figure = None
    floor_basis: Basis | None = None
    floor_set_by: Literal["dram", "arithmetic"] | None = Field(default=None, description="For most of it.")
    mfu_pct: Figure = Field(default=None, description="The FLOPs over the untraced step, of the dense peak.")
    mbu_pct: Figure = Field(default=None, description="The bytes over the untraced step, of DRAM's peak.")
    sequences: Figure = None
    tokens: Figure = None
    tokens_per_second: Figure = None

    @model_validator(mode="after")
    def _source_of_an_older_report(self) -> Self:
        if self.found_by and not self.step_source:
            self.step_source = next((source for source, words in WORDS.items() if words == self.found_by), "range")
        return self


class StripEvent(Part):
    name: str
    family: str  # a kernel's family, "copy" or "graph"
    block: str | None = None
    layer: int | None = None
    stream: int
    start_us: float
    duration_us: float


class Idle(Part):
    cause: str
    start_us: float
    duration_us: float


class Strip(Part):
    """The step of median length in one phase."""

    device: int
    phase: str
    events: list[StripEvent]
    idle: list[Idle]
    left_out: int  # events past the most that are drawn


class Range(Part):
    name: str
    count: int
    host_us: Figure
    launches: int
    gpu_us: Figure


class Workload(Part):
    """Useful work modelled from shapes, over time that was measured. Figures are for one call."""

    kind: Literal["attention", "moe", "gemm"]
    shape: str
    origin: Literal["option", "annotation", "operator"]
    phase: str | None
    calls: int
    time_us: Figure
    flops: Figure
    bytes: Figure
    tflops: Figure
    tbps: Figure
    compute_pct: Figure
    dram_pct: Figure
    regime: Regime
    plausible: bool = Field(description="False if the result is above the chip's peak, so an assumption is wrong.")
    tokens_per_expert: list[int] | None = None
    imbalance: Figure = None
    padding_pct: Figure = None
    experts_read_at_most: Figure = None
    text: str


class Attention(Part):
    implementation: str
    kernels: list[str]
    phase: str | None
    calls: int
    time_us: Figure
    share_pct: Figure = Field(description="Of the GPU's busy time in that phase.")
    regime: Regime
    basis: Basis | None
    behind_best: Figure = Field(
        description="The best known rate on this architecture over the rate reached; at most its time over its floor."
    )
    best_known: str | None


class MoePart(Part):
    name: str
    launches: int
    time_us: Figure
    share_of_experts_pct: Figure


class Moe(Part):
    phase: str | None
    form: str
    layers: int = Field(description="How often an MoE layer ran.")
    steps: int
    share_pct: Figure = Field(description="The expert GEMMs' share of the GPU's busy time in that phase.")
    parts: list[MoePart]


class Rank(Part):
    """One file of a job. Times are for one step of each steady phase; without a timeline, for the whole file."""

    name: str
    error: str | None = Field(default=None, description="Why the file could not be analysed.")
    rank: int | None = Field(default=None, description="Where the file or its name gives it.")
    stage: Stage | None = Field(default=None, description="Where the ranks have a file for each stage.")
    run: int = Field(default=0, description="Counts the files of one rank and stage.")
    regime: Regime = "unknown"
    step_us: Figure = None
    communication_us: Figure = Field(default=None, description="The exposed part.")
    waiting_us: Figure = Field(default=None, description="Inferred: the time in collectives spent waiting for a rank.")
    expert_us: Figure = None


class JobFinding(Part):
    rule: str
    title: str
    ranks: list[str]


class Job(Part):
    kind: FolderKind = Field(default="ranks", description="`runs` if the files repeat one process's work.")
    basis: FolderBasis = "assumed"
    ranks: list[Rank]
    slowest: str = Field(description="The rank with the most time outside communication. The report is of this one.")
    why: str
    findings: list[JobFinding] = Field(description="Each flaw once, the commonest first.")


class Report(Part):
    schema_version: Literal[1] = 1
    inputs: list[Input]
    gpu: GpuInfo
    summary: Summary
    kernels: list[Kernel] = []
    findings: list[Finding]
    base: Base | None = None
    plan: list[PlanStep] = Field(default=[], description="The fixes of flaws in the order in which to make them.")
    beyond: list[PlanStep] = Field(
        default=[], description="Changes to the work, which lower the floor. Each is made alone, after the whole plan."
    )
    what_if: WhatIf | None = None
    not_evaluated: list[NotEvaluated]
    next_capture: NextCapture | None = None
    phases: list[Phase] = []
    step_times: list[StepTimes] = Field(default=[], description="What a comparison needs of each steady phase.")
    ranges: list[Range] = []
    attention: list[Attention] = []
    moe: list[Moe] = []
    workloads: list[Workload] = []
    compiled: list[Compiled] = []
    job: Job | None = None
    collectives: list[Collective] = []
    collective_calls: list[CollectiveCalls] = Field(default=[], exclude=True)  # for matching with other ranks only
    strips: list[Strip] = Field(default=[], exclude=True)  # for drawing only, so that a saved report stays small
    warnings: list[str] = Field(default=[], description="The notices as sentences.")
    notices: list[Notice] = []

    @model_validator(mode="after")
    def _both_forms_of_notices(self) -> Self:
        if self.notices:
            self.warnings = list(map(str, self.notices))
        else:
            self.notices = [Notice(kind="unsorted", text=warning) for warning in self.warnings]
        return self

    @model_validator(mode="after")
    def _headlines_of_an_older_report(self) -> Self:
        shown = (each for each in self.findings if each.kind != "masked" and "headline" not in each.model_fields_set)
        for place, finding in enumerate(shown, 1):
            finding.headline = place
        return self

    @property
    def headlines(self) -> list[Finding]:
        """The findings worth a paragraph, in the order in which to read them."""
        return sorted((each for each in self.findings if each.headline), key=lambda each: each.headline or 0)

    def with_notices(self, *more: Notice) -> Self:
        """A copy that also has these notices."""
        notices = list(dict.fromkeys([*self.notices, *more]))
        return self.model_copy(update={"notices": notices, "warnings": list(map(str, notices))})
