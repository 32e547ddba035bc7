"""The table of kernels: what is known of each without any counter."""

import re
from dataclasses import dataclass

import numpy as np

from profadvisor.execution.patterns.fusable import Runs
from profadvisor.execution.patterns.moe import ROLES
from profadvisor.execution.program import runs_python
from profadvisor.execution.table import Execution, PhaseName
from profadvisor.floors.workloads import Modelled, Rates
from profadvisor.naming import names
from profadvisor.readers.profile import BLOCK, GRID
from profadvisor.schema.findings import Stack
from profadvisor.scopes import pace
from profadvisor.scopes.values import ratio, where
from profadvisor.support.arrays import Array, columns_at, first_rows, sums, texts_at
from profadvisor.support.table import Floats, Ints, Mask, Table, Texts

# Bare names that other compilers give: mangled C++ and Numba, the CuTe DSL, TileLang and Warp.
_OF_OTHER_COMPILERS = re.compile(r"^_Z|^kernel_cutlass_|^main_kernel$|_cuda_kernel_(forward|backward)$")
_UNEVEN = 0.15  # the standard deviation of a kernel's launches, over their mean


@dataclass(frozen=True)
class Kernels(Table):
    name: Texts
    short_name: Texts
    kind: Array  # of Kind: what the name says
    family: Texts
    operation: Texts
    stack: Texts
    grid: Ints  # three sizes in each row, which are 0 if the file does not give them
    block: Ints
    launches: Floats
    total_ns: Floats
    exclusive_ns: Floats
    launch_ns: Floats  # the mean of its launches
    uneven: Mask  # its launches differ so much in length that they do different work, as on a persistent grid
    in_decode: Mask
    on_whole_sequences: Mask  # by its step or its shape: a prompt, an encoder's input or a training batch
    short_sequences: Floats  # of attention over whole sequences: 1 or 0, where shapes tell
    in_expert_role: Mask
    weights: pace.Weights
    work: Rates  # from shapes, where they are known for most of its launches

    @property
    def is_sum_of_kernels(self) -> Mask:
        """ncu's result for a whole range or graph, by the name that the reader gave it."""
        return np.array([name.startswith(("(range", "(graph", "(cmdlist")) for name in self.name], dtype=bool)

    def has_trait(self, name: str) -> Mask:
        return np.array([name in kind.traits for kind in self.kind], dtype=bool)

    def is_from(self, *libraries: str) -> Mask:
        return np.array([kind.library in libraries for kind in self.kind], dtype=bool)


def tabulate(execution: Execution, runs: Runs, modelled: Modelled, stack: Stack | None) -> Kernels:
    launches = execution.launches
    group, duration = launches.kernel.astype(np.intp), launches.duration_ns
    leads = first_rows(launches.kernel)
    size, recorded, lead_rows = len(leads), execution.profile.launches, launches.row[leads]
    kinds = [execution.kinds[code] for code in launches.name[leads]]
    full_names = texts_at(recorded, lead_rows, "name")
    short = names.shorten(full_names)
    blocks = columns_at(recorded, lead_rows, BLOCK)
    shaped = map(
        _shaped_like_triton, full_names, blocks.tolist(), recorded["static_shared_bytes"].to_numpy()[lead_rows]
    )
    may_be_triton = execution.profile.from_python is not False or runs_python(execution)
    guesses = ["triton" if may_be_triton and each else "cuda" for each in shaped]

    timed_calls, total = sums(group, launches.calls * ~np.isnan(duration), size), sums(group, duration, size)
    weight = np.where(np.isnan(duration), launches.calls, duration)
    half = sums(group, weight, size) / 2

    launch_ns = ratio(total, timed_calls)
    mean_square = ratio(sums(group, duration * (duration / launches.calls), size), timed_calls)

    def mostly(chosen: Mask) -> Mask:
        return np.asarray(sums(group[chosen], weight[chosen], size) > half)

    takes_whole_sequences = np.isin(execution.phases.kind, ("prefill", "forward", "training"))
    rows = np.flatnonzero(modelled.call >= 0)

    def mean_over_calls(figures: Floats) -> Floats:
        values = figures[modelled.call[rows]]
        covered = sums(group[rows], ~np.isnan(values) * weight[rows], size)
        return where(covered > half, ratio(sums(group[rows], values * weight[rows], size), covered))

    return Kernels(
        name=_texts(full_names),
        short_name=_texts([short[name] for name in full_names]),
        kind=np.array(kinds, dtype=object),
        family=_texts([kind.family for kind in kinds]),
        operation=_texts([kind.operation for kind in kinds]),
        stack=_texts([stack or kind.stack or guess for kind, guess in zip(kinds, guesses, strict=True)]),
        grid=columns_at(recorded, lead_rows, GRID),
        block=blocks,
        launches=sums(group, launches.calls, size),
        total_ns=where(timed_calls > 0, total),
        exclusive_ns=where(timed_calls > 0, sums(group, launches.exclusive_ns, size)),
        launch_ns=launch_ns,
        uneven=mean_square > (1 + _UNEVEN**2) * launch_ns**2,
        in_decode=mostly(execution.in_phase(PhaseName.DECODE) | modelled.decodes),
        on_whole_sequences=mostly(takes_whole_sequences[launches.phase] | modelled.prompts),
        short_sequences=where(mostly(modelled.prompts), mostly(modelled.short).astype(float)),
        in_expert_role=mostly(runs.layers.roles == ROLES.index("experts")),
        weights=pace.weights(execution, group, size),
        work=Rates(**{name: mean_over_calls(figures) for name, figures in modelled.rates.columns().items()}),
    )


def _texts(values: list[str]) -> Texts:
    return np.array(values, dtype=object)


def _shaped_like_triton(name: str, block: list[int], static_shared: float) -> bool:
    """Triton's kernels have a bare name, one row of a power of two of warps, and only dynamic shared memory."""
    warps = block[0] // 32
    shaped = not any(block) or (block[1:] == [1, 1] and block[0] % 32 == 0 and warps & (warps - 1) == 0)
    return (
        bool(re.fullmatch(r"\w+", name)) and not _OF_OTHER_COMPILERS.search(name) and shaped and not static_shared > 0
    )
