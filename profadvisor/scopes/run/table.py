"""The table of runs. Times are sums over all occurrences, and unknown if they are for any member."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from profadvisor.execution.patterns import convolutions, products
from profadvisor.execution.patterns.fusable import Runs
from profadvisor.execution.patterns.letters import SILENT, WORDS, letter
from profadvisor.execution.roles import Role, Stage
from profadvisor.execution.table import KERNEL, Execution
from profadvisor.floors.setting import widens_attention
from profadvisor.floors.sites import name_of
from profadvisor.floors.work import Work
from profadvisor.readers.records import is_kind, is_named
from profadvisor.scopes import pace
from profadvisor.scopes.kernel import KernelScope
from profadvisor.scopes.kernel.floor import floor_us, highest_floor_us
from profadvisor.scopes.kernel.launch import grid_fill
from profadvisor.scopes.kernel.loads import dram_load, tensor_load_bound
from profadvisor.scopes.kernel.matrix import uses_tensor_cores
from profadvisor.scopes.run import fusion, sdpa
from profadvisor.scopes.values import first, known, where
from profadvisor.support.arrays import Array, first_rows
from profadvisor.support.table import Floats, Ints, Mask, Table, Texts

_WHOLE_PASS = 0.3  # of the longest pass: a shorter one is over a row's statistics, not the tensor
_NARROWING = 0.75  # of a pass's bytes: all are read, and half as many written
CARRIED_NS = 2_500  # a gap or a memset up to this long goes away with its launch
_WORDS_SHOWN = 8


@dataclass(frozen=True)
class RunTable(Table):
    pattern: Texts
    sequence: Texts
    part: Texts
    occurrences: Floats
    launches: Floats
    gemms: Floats
    total_ns: Floats
    gemm_ns: Floats
    lightest_pass_ns: Floats  # of the passes over the whole tensor, the shortest
    one_pass_ns: Floats  # the least that any of them moves, at the peak of DRAM
    fused_ns: Floats  # one kernel that moves only what it has to, by the grids of the passes
    slow_norm_ns: Floats  # in batch norms that go channel by channel
    attention_ns: Floats
    backward: Mask
    updates_with_adam: Mask
    narrowing_ns: Floats  # reading the input and writing it half as wide, likewise
    masked: Mask  # it applies a mask
    concatenates: Mask
    applies_tanh: Mask
    # Of attention: 1 or 0, where recorded shapes tell.
    broadcasts_heads: Floats
    strided_bias: Floats
    short_sequences: Floats
    product_terms: Floats  # of a matrix product that is spelled out, or done as a convolution
    as_gemm_ns: Floats  # that product as a GEMM
    carried_ns: Floats  # the gaps before its launches, and the memsets that prepare them
    tensor_busy_ns: Floats
    gemm_dram_busy_ns: Floats
    gemm_floor_ns: Floats
    gemm_filled_ns: Floats  # the GEMMs' time, times the share of SMs that they occupy
    gemms_stay: Mask  # its GEMMs have few rows or run off the tensor cores; fusing speeds them up only if `widened`
    widened: Mask  # its GEMMs have many rows and run off the tensor cores, in a model whose other GEMMs are narrow
    next_ns: Floats  # of the launch that follows
    concatenating_ns: Floats
    repeats_heads: Mask  # it concatenates a cache and then copies it, for the decode attention that follows
    weights: pace.Weights


def tabulate(execution: Execution, runs: Runs, k: KernelScope, work: Work) -> RunTable:
    launches, size = execution.launches, len(runs.patterns)
    rows, run, occurrence, gemm = (runs.members[name].to_numpy() for name in ("launch", "run", "occurrence", "is_gemm"))
    rows, run = rows.astype(np.intp), run.astype(np.intp)  # or numpy widens them at each use
    in_attention, in_product = runs.are_of("attention")[run], runs.are_of("product")[run]
    in_convolution = runs.are_of(*convolutions.PATTERNS)[run]
    # cuDNN runs the groups of one convolution side by side, on streams of its own.
    time = np.where(in_convolution, launches.exclusive_ns[rows], launches.duration_ns[rows])
    kernel = launches.kernel[rows].astype(np.intp)
    gemms = np.flatnonzero(gemm)
    gemm_kernel, gemm_time = kernel[gemms], time[gemms]
    opens = np.flatnonzero(np.diff(occurrence, prepend=-1))
    closes = np.append(opens[1:], len(rows))[: len(opens)] - 1

    def total(values: Array) -> Floats:
        return np.bincount(run, values, size).astype(float)

    def each_occurrence(values: Floats) -> Floats:
        return np.bincount(run[opens], values, size).astype(float)

    def lightest(values: Floats) -> Floats:
        if not len(opens):
            return values
        whole = values >= _WHOLE_PASS * np.maximum.reduceat(values, opens)[occurrence]
        return each_occurrence(np.minimum.reduceat(np.where(whole, values, np.inf), opens))

    def in_any(holds: Mask) -> Mask:
        return np.asarray(np.bincount(run[holds], minlength=size) > 0)

    def hinted(hint: str) -> Mask:
        return np.asarray(np.array([hint in kind.hints for kind in k.table.kind], dtype=bool)[kernel])

    def of_attention(test: Callable[[Execution, Ints], Floats]) -> Floats:
        """The highest answer for any of a run's launches."""
        answers = np.full(size, np.nan)
        np.fmax.at(answers, run[in_attention], test(execution, rows[in_attention]))
        return answers

    def over_gemms(values: Array) -> Floats:
        """The sum of a value for each of the members that are GEMMs."""
        return np.bincount(run[gemms], values, size).astype(float)

    # Under ncu's cold caches a kernel's own duration goes with its counters.
    own_time = first(k.counter("duration_ns")[kernel], time)
    at_peak = own_time * dram_load(k)[kernel] / 100
    helper = k.table.operation == "helper"
    gemm_ns = over_gemms(gemm_time)
    slow_gemms = (k.table.has_trait("skinny") | uses_tensor_cores(k).false)[gemm_kernel]
    in_fp32 = (uses_tensor_cores(k).false & ~k.table.has_trait("skinny") & ~k.table.in_decode)[gemm_kernel]
    widening = np.array([widens_attention(work.sites, phase) for phase in range(len(execution.phases))], dtype=bool)
    # Where operations are not counted, the floor may be far too low to promise anything by.
    floors_us = np.where(known(k.counter("ffma")), floor_us(k), highest_floor_us(k)) if len(gemms) else np.zeros(0)
    concatenating = (k.table.operation == "concatenate")[kernel]
    # PyTorch concatenates a very large tensor by plain copies, which only their operator tells apart.
    in_cat = np.append(is_named(execution.profile.operators, "aten::cat$"), False)
    following = launches.kernel[np.minimum(rows[closes] + 1, len(launches) - 1)]
    copies_for_decode = (k.table.in_decode & (k.table.family == "attention"))[following] & ~concatenating[closes]
    spelled, convolved = in_product[opens], in_convolution[opens]
    as_gemms = np.full((2, len(opens)), np.nan)
    as_gemms[:, spelled] = fusion.as_gemms(
        k.gpu, products.between(execution, rows[opens[spelled]], rows[closes[spelled]])
    )
    as_gemms[:, convolved] = fusion.as_gemms(k.gpu, convolutions.around(execution, rows[opens[convolved]]))
    first_occurrences = [rows[opens[at] : closes[at] + 1] for at in first_rows(run[opens])]
    return RunTable(
        pattern=np.array(runs.patterns, dtype=object),
        sequence=np.array([_sequence(execution, each) for each in first_occurrences], dtype=object),
        part=np.array([_part(work, each) for each in first_occurrences], dtype=object),
        occurrences=each_occurrence(np.ones(len(opens))),
        launches=np.bincount(run, minlength=size).astype(float),
        gemms=over_gemms(~helper[gemm_kernel]),
        total_ns=total(time),
        gemm_ns=gemm_ns,
        lightest_pass_ns=lightest(time),
        one_pass_ns=lightest(at_peak),
        fused_ns=each_occurrence(fusion.fused_ns(work, k.gpu, rows, opens, time)),
        slow_norm_ns=total(time * hinted("channel-by-channel")),
        attention_ns=total(time * (launches.place.role[rows] == Role.SCORES)),
        backward=in_any(launches.place.stage[rows] == Stage.BACKWARD),
        updates_with_adam=in_any(hinted("Adam")),
        narrowing_ns=each_occurrence(_NARROWING * at_peak[opens]),
        masked=in_any((k.table.operation == "mask")[kernel]),
        concatenates=in_any(concatenating | in_cat[launches.place.operator[rows]]),
        applies_tanh=in_any(hinted("tanh")),
        broadcasts_heads=of_attention(sdpa.broadcasts_heads),
        strided_bias=of_attention(sdpa.adds_strided_bias),
        short_sequences=of_attention(sdpa.is_short),
        product_terms=each_occurrence(as_gemms[0]),
        as_gemm_ns=each_occurrence(as_gemms[1]),
        carried_ns=total(_carried_ns(execution)[rows]),
        tensor_busy_ns=over_gemms(own_time[gemms] * first(tensor_load_bound(k), where(helper, 0))[gemm_kernel] / 100),
        gemm_dram_busy_ns=over_gemms(at_peak[gemms]),
        gemm_floor_ns=over_gemms(1e3 * floors_us[gemm_kernel]),
        gemm_filled_ns=over_gemms(gemm_time * np.minimum(1, grid_fill(k) / 100)[gemm_kernel]),
        gemms_stay=over_gemms(gemm_time * slow_gemms) > gemm_ns / 2,
        widened=(over_gemms(gemm_time * in_fp32) > gemm_ns / 2) & in_any(widening[launches.phase[rows]]),
        next_ns=each_occurrence(np.append(launches.duration_ns, np.nan)[rows[closes] + 1]),
        concatenating_ns=total(time * concatenating),
        repeats_heads=each_occurrence((concatenating[opens] & copies_for_decode).astype(float)) > 0,
        weights=pace.weights(execution, run, size, rows),
    )


def _carried_ns(execution: Execution) -> Floats:
    if not execution.is_timeline:
        return np.zeros(len(execution.launches))
    events = execution.events
    small = np.minimum(events.idle.queued, CARRIED_NS, dtype=float)
    fills = execution.copies_that(is_kind(execution.profile.copies, "memset"))
    small[fills] += np.minimum(events.exclusive_ns[fills], CARRIED_NS)
    carried = np.diff(np.cumsum(small, out=small)[events.type == KERNEL], prepend=0)
    return np.asarray(carried * execution.launches.steady)


def _part(work: Work, rows: Ints) -> str:
    """The part of a model in which most of these launches lie, if they lie in one."""
    sites, own = work.sites, work.site_of_launch[rows]
    role = Role(int(np.bincount(sites.role[own]).argmax()))
    in_role = own[sites.role[own] == role]
    return name_of(sites, role, in_role) if role.block != "other" and 2 * len(in_role) > len(own) else ""


def _sequence(execution: Execution, rows: Ints) -> str:
    kinds = (kind for code in execution.launches.name[rows] if letter(kind := execution.kinds[code]) != SILENT)
    words = (kind.family if kind.family == "convolution" else WORDS.get(letter(kind), "elementwise") for kind in kinds)
    parts = [
        word if (repeats := len(list(same))) == 1 else f"{word} x{repeats}" for word, same in itertools.groupby(words)
    ]
    if len(parts) > _WORDS_SHOWN:
        parts = [*parts[: _WORDS_SHOWN - 1], f"... ({len(rows)} launches)"]
    return ", ".join(parts)
