"""One name for each counter, whatever the file calls it: a raw name, a label of the details page, an older spelling."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

from profadvisor.hardware import catalogue
from profadvisor.hardware.catalogue import Architecture, Feature

ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
ACTIVE = ".avg.pct_of_peak_sustained_active"
TENSOR_PATHS = catalogue.TENSOR_PATHS

# Whether ncu has a counter on an architecture. It gets None where the architecture is not known.
Exists = Callable[[Architecture | None], bool]


def _everywhere(chip: Architecture | None) -> bool:
    return True


def _with_own_dram(chip: Architecture | None) -> bool:
    return not (chip and chip.integrated)


def _with(feature: Feature) -> Exists:
    return lambda chip: chip is not None and feature in chip.features


def _with_tensor_counter(counter: str) -> Exists:
    return lambda chip: chip is not None and counter in chip.tensor_counters


@dataclass(frozen=True)
class Metric:
    """A counter in base units: nanoseconds, bytes, hertz, percent of the elapsed time.

    The first spelling is the one to ask ncu for, if `asked`. A spelling that ends in `|%` or `|rate` is a label
    that means this counter only with that kind of unit.
    """

    name: str
    spellings: tuple[str, ...]
    extensive: bool  # grows with the work, so launches are averaged plainly and not by their time
    asked: bool
    exists: Exists

    def request(self, cc: str | None) -> str | None:
        """The name to ask ncu for on this architecture, if there is one."""
        chip, name = catalogue.architecture(cc), self.spellings[0]
        if not (self.asked and self.exists(chip)):
            return None
        return chip.renamed_metrics.get(name, name) if chip else name


METRICS: dict[str, Metric] = {}


def _add(
    name: str,
    *spellings: str,
    extensive: bool = False,
    asked: bool = True,
    exists: Exists = _everywhere,
) -> None:
    if name in METRICS:
        raise ValueError(f"The name of the counter {name!r} is taken.")
    extensive = extensive or any(spelling.endswith(".sum") for spelling in spellings)
    METRICS[name] = Metric(name, spellings, extensive, asked, exists)


_add(
    "duration_ns",
    "gpu__time_duration.sum",
    "gpu__time_duration.avg",
    "Duration",
    "gpu__time_active.sum",
    "gpu__time_active.avg",
    "gpu__time_duration_measured_user.sum",
    "gpu__time_duration_measured_wallclock.sum",
)
_add(
    "elapsed_cycles",
    "gpc__cycles_elapsed.max",
    "Elapsed Cycles",
    "sm__cycles_elapsed.avg",
    "sm__cycles_elapsed.max",
    "gpc__cycles_elapsed.avg",
    extensive=True,
)
_add("sm_clock_hz", "gpc__cycles_elapsed.avg.per_second", "SM Frequency", "sm__cycles_elapsed.avg.per_second")
_add("sm_active_cycles", "sm__cycles_active.avg", "SM Active Cycles", "Average SM Active Cycles", extensive=True)

# What a raw page says of the device. The clocks are the rated ones, whatever ncu ran at.
_add("l2_size_bytes", "device__attribute_l2_cache_size", asked=False)
_add("memory_size_bytes", "device__attribute_total_memory", asked=False)
_add("memory_bus_bits", "device__attribute_global_memory_bus_width", "device__attribute_fb_bus_width", asked=False)
_add("rated_memory_khz", "device__attribute_memory_clock_rate", asked=False)
_add("rated_sm_khz", "device__attribute_clock_rate", asked=False)

_add("grid_size", "launch__grid_size", "Grid Size")
_add("block_size", "launch__block_size", "Block Size")
_add("sm_count", "launch__sm_count", "# SMs", "device__attribute_multiprocessor_count", asked=False)
_add("waves_per_sm", "launch__waves_per_multiprocessor", "Waves Per SM")
_add("registers_per_thread", "launch__registers_per_thread", "Registers Per Thread")
_add("static_shared_bytes", "launch__shared_mem_per_block_static", "Static Shared Memory Per Block")
_add("dynamic_shared_bytes", "launch__shared_mem_per_block_dynamic", "Dynamic Shared Memory Per Block")
_add("block_limit_registers", "launch__occupancy_limit_registers", "Block Limit Registers")
_add("block_limit_shared", "launch__occupancy_limit_shared_mem", "Block Limit Shared Mem")
_add("block_limit_warps", "launch__occupancy_limit_warps", "Block Limit Warps")
_add("block_limit_sm", "launch__occupancy_limit_blocks", "Block Limit SM")
_add("theoretical_occupancy_pct", "sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy")
_add("achieved_occupancy_pct", "sm__warps_active" + ACTIVE, "Achieved Occupancy")

_add(
    "sm_throughput_pct",
    "sm__throughput" + ELAPSED,
    "Compute (SM) Throughput",
    "Compute (SM) [%]",
    "SM [%]",
    "SOL SM",
    "Compute Throughput|%",
)
_add(
    "memory_throughput_pct",
    "gpu__compute_memory_throughput" + ELAPSED,
    "Memory Throughput|%",
    "Memory [%]",
    "SOL Memory",
)
_add(
    "dram_throughput_pct",
    "gpu__dram_throughput" + ELAPSED,
    "dram__throughput" + ELAPSED,
    "DRAM Throughput",
    "SOL DRAM",
    "SOL FB",
    exists=_with_own_dram,
)
_add("l2_throughput_pct", "lts__throughput" + ELAPSED, "L2 Cache Throughput", "SOL L2 Cache", "SOL L2")
_add("l1_throughput_pct", "l1tex__throughput" + ELAPSED, "L1/TEX Cache Throughput", "SOL L1/TEX Cache", "SOL TEX")
_add("shared_pipe_pct", "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum.pct_of_peak_sustained_elapsed")
_add("lsu_pipe_pct", "sm__inst_executed_pipe_lsu" + ELAPSED, "Mem Pipes Busy", "sm__memory_throughput" + ELAPSED)
_add("issue_active_pct", "sm__issue_active" + ELAPSED, "sm__inst_issued" + ELAPSED, "smsp__issue_active" + ELAPSED)
_add("ipc_elapsed", "sm__inst_executed.avg.per_cycle_elapsed", "Executed Ipc Elapsed", asked=False)
_add("sm_busy_pct", "sm__instruction_throughput" + ELAPSED, "SM Busy", asked=False)
_add("fma_pipe_pct", "sm__pipe_fma_cycles_active" + ELAPSED, "sm__inst_executed_pipe_fma" + ELAPSED)
_add("alu_pipe_pct", "sm__pipe_alu_cycles_active" + ELAPSED, "sm__inst_executed_pipe_alu" + ELAPSED)
_add("fp64_pipe_pct", "sm__pipe_fp64_cycles_active" + ELAPSED, "sm__inst_executed_pipe_fp64" + ELAPSED)
_add("xu_pipe_pct", "sm__inst_executed_pipe_xu" + ELAPSED)
_add("fp16_pipe_pct", "sm__pipe_fp16_cycles_active" + ELAPSED, "sm__inst_executed_pipe_fp16" + ELAPSED, asked=False)


def _tensor_subpipe(unit: str) -> list[str]:
    """Ada's counters end in _v2, and Blackwell says subpipe."""
    names = (f"op_{unit}_cycles_active_v2", f"op_{unit}_cycles_active", f"subpipe_{unit}_cycles_active")
    return [f"sm__pipe_tensor_{name}{ELAPSED}" for name in names]


_add(
    "tensor_pipe_pct",
    "sm__pipe_tensor_cycles_active" + ELAPSED,
    "sm__pipe_tensor_cycles_active_v2" + ELAPSED,
    *_tensor_subpipe("hmma"),
)
_add("tensor_integer_pipe_pct", *_tensor_subpipe("imma"), asked=False)
_add("tensor_fp64_pipe_pct", *_tensor_subpipe("dmma"), asked=False)
_add("wgmma_pipe_pct", "sm__inst_executed_pipe_tensor_op_gmma" + ELAPSED, exists=_with("wgmma"))
_add("tcgen05_pipe_pct", "sm__pipe_tc_cycles_active" + ELAPSED, exists=_with("tcgen05"))

_add("dram_read_bytes", "dram__bytes_read.sum", "dram__bytes_op_read.sum", exists=_with_own_dram)
_add("dram_write_bytes", "dram__bytes_write.sum", "dram__bytes_op_write.sum", exists=_with_own_dram)
_add("dram_total_bytes", "dram__bytes.sum", asked=False)
_add("dram_bytes_per_second", "dram__bytes.sum.per_second", "Memory Throughput|rate", asked=False)
for _op in ("read", "write"):
    _add(f"dram_{_op}_sectors", f"dram__sectors_{_op}.sum", f"dram__sectors_op_{_op}.sum", asked=False)
    _add(
        f"dram_{_op}_bytes_per_second",
        f"dram__bytes_{_op}.sum.per_second",
        f"dram__bytes_op_{_op}.sum.per_second",
        asked=False,
    )
_add("l1_hit_rate_pct", "l1tex__t_sector_hit_rate.pct", "L1/TEX Hit Rate", "L1 Hit Rate")
_add("l2_hit_rate_pct", "lts__t_sector_hit_rate.pct", "L2 Hit Rate")

_add("global_sectors", "memory_l2_theoretical_sectors_global", extensive=True)
_add("global_sectors_ideal", "memory_l2_theoretical_sectors_global_ideal", extensive=True)
_add("global_tag_requests", "memory_l1_tag_requests_global", extensive=True)
_add("shared_wavefronts", "memory_l1_wavefronts_shared", extensive=True)
_add("shared_wavefronts_ideal", "memory_l1_wavefronts_shared_ideal", extensive=True)
_add("l1_shared_wavefronts", "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum", asked=False)
_add("l1_shared_conflicts", "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum", asked=False)
for _op, _word in (("ld", "load"), ("st", "store")):
    _add(f"global_{_word}_requests", f"l1tex__t_requests_pipe_lsu_mem_global_op_{_op}.sum")
    _add(f"global_{_word}_sectors", f"l1tex__t_sectors_pipe_lsu_mem_global_op_{_op}.sum")
    _add(f"local_{_word}_sectors", f"l1tex__t_sectors_pipe_lsu_mem_local_op_{_op}.sum")
    _add(f"local_{_word}s", f"smsp__sass_inst_executed_op_local_{_op}.sum", f"smsp__inst_executed_op_local_{_op}.sum")
    _use = f"smsp__sass_average_data_bytes_per_sector_mem_global_op_{_op}"
    _add(f"{_word}_bytes_per_sector", _use + ".ratio")
    _add(f"{_word}_sector_use_pct", _use + ".pct", asked=False)
    _add(f"l1_shared_{_word}_wavefronts", f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{_op}.sum", asked=False)
    _add(f"l1_shared_{_word}_conflicts", f"l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{_op}.sum", asked=False)
_add("sector_use_pct", "smsp__sass_average_data_bytes_per_sector_mem_global.pct", asked=False)
_add(
    "spill_requests", "derived__local_spilling_requests", "Local Memory Spilling Requests", extensive=True, asked=False
)

# Copies straight into shared memory. Those by cp.async (LDGSTS) are among the global loads above; TMA's are not.
_add("l1_fill_bytes", "l1tex__m_xbar2l1tex_read_bytes.sum")  # all that L2 sends to the SMs, by any path
_add(
    "async_copies",
    "smsp__inst_executed_op_ldgsts.sum",
    "smsp__sass_inst_executed_op_ldgsts.sum",
    "sm__sass_l1tex_t_requests_pipe_lsu_mem_global_op_ldgsts.sum",
    exists=_with("cp.async"),
)
for _word, _route in (("cached", "access"), ("bypass", "bypass")):  # cp.async.ca goes through L1; .cg does not
    _add(
        f"async_copy_{_word}_sectors",
        f"sm__sass_l1tex_t_sectors_pipe_lsu_mem_global_op_ldgsts_cache_{_route}.sum",
        asked=False,
    )
_add("tma_load_bytes", "l1tex__m_xbar2l1tex_read_bytes_mem_global_op_tma_ld.sum", exists=_with("tma"))
_add("tma_store_bytes", "l1tex__m_l1tex2xbar_write_bytes_mem_global_op_tma_st.sum", exists=_with("tma"))
_add("tma_reduction_bytes", "l1tex__m_l1tex2xbar_write_bytes_mem_global_op_tma_red.sum", asked=False)
_add("tma_loads", "smsp__sass_inst_executed_op_tma_ld.sum", "smsp__inst_executed_op_tma_ld.sum", asked=False)
_add("tma_stores", "smsp__sass_inst_executed_op_tma_st.sum", "smsp__inst_executed_op_tma_st.sum", asked=False)
_add("tma_pipe_pct", "sm__pipe_tma_cycles_active" + ELAPSED, asked=False)

_add("branches", "smsp__inst_executed_op_branch.sum", "Branch Instructions")

_add("atomic_requests", "l1tex__t_requests_pipe_lsu_mem_global_op_atom.sum")
_add("reduction_requests", "l1tex__t_requests_pipe_lsu_mem_global_op_red.sum")
_add("atomic_misses", "lts__t_sectors_srcunit_tex_op_atom_dot_alu_lookup_miss.sum", asked=False)
_add("reduction_misses", "lts__t_sectors_srcunit_tex_op_red_lookup_miss.sum", asked=False)
_add("atomic_unit_mean_pct", "lts__d_atomic_input_cycles_active" + ELAPSED)
_add("atomic_unit_max_pct", "lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed")
_add("shared_atomics", "smsp__inst_executed_op_shared_atom.sum")
_add("shared_atomic_wavefronts", "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_atom.sum")

_add("instructions", "smsp__inst_executed.sum", "Executed Instructions", "sm__inst_executed.sum")
_add(
    "scheduler_instructions",
    "smsp__inst_executed.avg",
    "Avg. Executed Instructions Per Scheduler",
    extensive=True,
    asked=False,
)
_add("active_lanes", "smsp__thread_inst_executed_per_inst_executed.ratio", "Avg. Active Threads Per Warp")
_add(
    "working_lanes",
    "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio",
    "Avg. Not Predicated Off Threads Per Warp",
)
_add("eligible_warps", "smsp__warps_eligible.avg.per_cycle_active", "Eligible Warps Per Scheduler")
_add("warp_cycles_per_issue", "smsp__average_warp_latency_per_inst_issued.ratio", "Warp Cycles Per Issued Instruction")

STALLS = (
    "barrier",
    "long_scoreboard",
    "short_scoreboard",
    "wait",
    "lg_throttle",
    "mio_throttle",
    "tex_throttle",
    "math_pipe_throttle",
    "drain",
    "no_instruction",
    "not_selected",
    "membar",
    "sleeping",
    "branch_resolving",
)
for _stall in STALLS:
    _add(
        f"stall_{_stall}",
        f"smsp__average_warps_issue_stalled_{_stall}_per_issue_active.ratio",
        "Stall " + _stall.replace("_", " "),
    )
    _add(
        f"stall_{_stall}_pct",
        f"smsp__warp_issue_stalled_{_stall}_per_warp_active.pct",
        f"smsp__warps_issue_stalled_{_stall}_per_warp_active.pct",
        asked=False,
    )

for _op in ("fadd", "fmul", "ffma", "dadd", "dmul", "dfma", "hadd", "hmul", "hfma"):
    _add(_op, *(f"{unit}__sass_thread_inst_executed_op_{_op}_pred_on.sum" for unit in ("smsp", "sm")))
_add("ffma_peak_per_cycle", "sm__sass_thread_inst_executed_op_ffma_pred_on.sum.peak_sustained", asked=False)
_add("dfma_peak_per_cycle", "sm__sass_thread_inst_executed_op_dfma_pred_on.sum.peak_sustained", asked=False)
_add(
    "tensor_instructions",
    "sm__inst_executed_pipe_tensor.sum",
    "sm__inst_executed_pipe_tensor_v2.sum",
    "smsp__inst_executed_pipe_tensor.sum",
    asked=False,
)

# For some paths `--set full` has only the dense and the sparse part, not their sum: all on Ampere and Ada, and FP8 and
# FP4 on Blackwell 12.x. On 10.3 it has FP8 only as the operations of the instruction UTCQMMA.
for _path in (path for paths in TENSOR_PATHS.values() for path in paths):
    for _counter in (_path, f"{_path}_sparsity_off", f"{_path}_sparsity_on"):
        _add(
            f"tensor_ops_{_counter}",
            f"sm__ops_path_tensor_src_{_counter}.sum",
            f"sm__ops_path_tensor_op_utcqmma_src_{_counter}.sum",
            exists=_with_tensor_counter(_counter),
        )

# Figures that a details page holds only inside the texts of NVIDIA's rules.
_add("busiest_pipe_pct", "HighPipeUtilization rule", asked=False)
_add("fp32_roofline_pct", "SOLFPRoofline rule (FP32)", asked=False)
_add("fp64_roofline_pct", "SOLFPRoofline rule (FP64)", asked=False)
_add("fp64_peak_ratio", "SOLFPRoofline rule (peaks)", asked=False)
_add("fp32_unfused_pct", "FPInstructions rule (FP32)", asked=False)
_add("fp64_unfused_pct", "FPInstructions rule (FP64)", asked=False)
_add("global_excess_pct", "UncoalescedGlobalAccess rule", asked=False)
_add("shared_excess_pct", "UncoalescedSharedAccess rule", asked=False)
_add("local_memory_seen", "MemoryCacheAccessPattern rule", asked=False)
_add("local_sector_pct", "LocalMemoryUsage rule", asked=False)
_add("l2_imbalance_pct", "WorkloadImbalance rule", asked=False)

_ACTIVE_LABELS = ("L1/TEX Cache Throughput", "SOL L1/TEX Cache")

Basis = Literal["plain", "active", "per_cycle"]


@dataclass(frozen=True)
class Spelling:
    """How one heading leads to a counter. Of several headings for one counter, the lowest rank wins."""

    metric: str
    rank: int
    basis: Basis = "plain"


_OTHER_FORM, _IN_A_GROUP = 10, 20  # added to a rank, so that a counter's own spellings come first


def _other_forms(spelling: str) -> Iterator[tuple[str, Basis]]:
    """The names under which ncu gives the same figure, or one that converts to it."""
    if spelling.endswith(ELAPSED):
        counter = spelling.removesuffix(ELAPSED)
        counters = [counter]
        if counter.startswith("sm__pipe_"):  # each quarter of an SM has its own share of these pipes
            counters.append(counter.replace("sm__", "smsp__"))
        for each in counters:
            for rollup in ("avg", "sum"):
                yield f"{each}.{rollup}.pct_of_peak_sustained_elapsed", "plain"
                yield f"{each}.{rollup}.pct_of_peak_sustained_active", "active"
    elif spelling.endswith("_pred_on.sum") or spelling.startswith("sm__ops_path_"):
        yield spelling + ".per_cycle_elapsed", "per_cycle"


@cache
def _spellings() -> dict[str, Spelling]:
    table: dict[str, Spelling] = {}
    for metric in METRICS.values():
        for rank, text in enumerate(metric.spellings):
            table[text.lower()] = Spelling(metric.name, rank, "active" if text in _ACTIVE_LABELS else "plain")
    for metric in METRICS.values():
        for rank, text in enumerate(metric.spellings):
            for other, basis in _other_forms(text):
                table.setdefault(other, Spelling(metric.name, _OTHER_FORM + rank, basis))
    return table


@cache
def lookup(heading: str, unit: str) -> Spelling | None:
    """The counter that a heading stands for, or None if no signal uses it."""
    table = _spellings()
    text = " ".join(heading.lower().split())
    if bare := re.fullmatch(r"\w+\.\w+\.(\w+__.*)", text):  # a group's prefix, as in FBSP.TriageCompute.dram__...
        found = table.get(bare[1])
        return found and Spelling(found.metric, _IN_A_GROUP + found.rank, found.basis)
    kind = "%" if unit == "%" else "rate" if "/" in unit else ""
    return table.get(text) or table.get(f"{text}|{kind}") or table.get(f"{text} [{unit}]")


def requests(cc: str | None) -> list[str]:
    """What to pass to `ncu --metrics` on this architecture, for every rule to be evaluated."""
    return [name for metric in METRICS.values() if (name := metric.request(cc))]
