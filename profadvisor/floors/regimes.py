"""What limits each site where no counters say: by samples, else by its work, else by the kind of kernel that it is."""

import numpy as np

from profadvisor.execution.phases import MOSTLY_NARROW
from profadvisor.execution.roles import Role
from profadvisor.execution.table import Execution
from profadvisor.floors.samples import Sampled
from profadvisor.floors.sites import Sites
from profadvisor.hardware.gpus import Gpu
from profadvisor.support.table import Floats, Mask, Texts

REGIMES = {"dram": "memory", "arithmetic": "compute", "launch": "overhead", "communication": "overhead", "": "unknown"}

_STREAMING = ("elementwise", "reduction", "normalization", "softmax", "indexing", "quantization", "optimizer", "sort")
_MOSTLY_RAMP_NS = 5_000  # a launch this short spends most of its time starting and draining
_TOO_LITTLE_WORK_NS = 15_000  # a product this short that neither ceiling explains has not filled the GPU
_SHORT_CACHE_NS = 10_000  # decode attention this short is a chain of waits, with too few bytes to load DRAM
_GEMMS_FOR_EACH_CALL = 20  # at most, in a decode layer; the kernels of its prompt run far less often
_WHOLE_MEMORY_PASSES = 3  # a kernel that could read all of DRAM this often in its time is held up by something else
_EXPLAINS = 0.3  # of a site's time: bytes or FLOPs that need this much at the best rate are what it is about
_EXPLAINS_NOTHING = 0.1  # of its time: a product whose FLOPs need less is not busy with them
_SAMPLED_BUSY, _SAMPLED_HEAVY, _SAMPLED_ISSUE = 25, 50, 50  # %


def by_kind(execution: Execution, sites: Sites, stated_decode: Mask, gpu: Gpu) -> Texts:
    """The limiter that kernels of this kind, length and place usually have."""
    family = np.array([kind.family for kind in sites.kind], dtype=object)
    narrow = np.array(["skinny" in kind.traits for kind in sites.kind], dtype=bool)
    off_tensor_cores = np.array(["no-tensor" in kind.traits for kind in sites.kind], dtype=bool)
    for_decode = np.array([kind.attention_phase in ("decode", "split-kv") for kind in sites.kind], dtype=bool)
    decodes = (execution.phases.kind[sites.phase] == "decode") & (sites.role != Role.CACHE_EXPANSION)
    if not execution.profile.in_order:
        decodes = _decodes_in_a_summary(sites, family, narrow)
    # The GEMMs of unfused attention write or read the whole matrix of scores for a few products each.
    on_scores = (sites.role == Role.SCORES) & (family == "gemm") & ~off_tensor_cores
    helps = np.isin(family, ("gemm", "attention", "moe-experts")) & ~sites.multiplies
    # Kernels for packed weights are made for decode, but serve prompts too.
    packed = np.array(["packed" in kind.traits for kind in sites.kind], dtype=bool)
    either = packed & (execution.phases.kind[sites.phase] == "")
    over_a_cache = (family == "attention") & (for_decode | decodes | stated_decode)
    # A product this short may as well wait for its weights, or fail to fill the GPU.
    brief = sites.duration_ns < _TOO_LITTLE_WORK_NS * sites.launches
    beyond_any_tensor = (
        sites.duration_ns > _WHOLE_MEMORY_PASSES * gpu.memory_gb * 2**30 / gpu.dram_gbps * sites.launches
    )
    cases = [
        (~(sites.duration_ns > 0), ""),
        (family == "communication", "communication"),
        (sites.duration_ns < _MOSTLY_RAMP_NS * sites.launches, "launch"),
        (over_a_cache & (sites.duration_ns < _SHORT_CACHE_NS * sites.launches), "launch"),
        (sites.multiplies & (narrow | for_decode | decodes | stated_decode | on_scores), "dram"),
        (sites.multiplies & (either | brief), ""),
        (sites.multiplies, "arithmetic"),
        (beyond_any_tensor, ""),
        (np.isin(family, _STREAMING) | helps | (family == "moe-routing"), "dram"),
    ]
    return np.select([case for case, _ in cases], [np.asarray(name, dtype=object) for _, name in cases], "")


def _decodes_in_a_summary(sites: Sites, family: Texts, narrow: Mask) -> Mask:
    """Where most GEMMs have few rows, attention and experts that run about as often belong to decode too."""
    dense = (family == "gemm") & sites.multiplies
    narrow_launches = sites.launches[dense & narrow].sum()
    mostly_decode = narrow_launches > MOSTLY_NARROW * sites.launches[dense].sum()
    as_often = sites.launches * _GEMMS_FOR_EACH_CALL >= narrow_launches
    return np.asarray(mostly_decode & as_often & np.isin(family, ("attention", "moe-experts")))


def by_work(sites: Sites, dram_ns: Floats, arithmetic_ns: Floats) -> Texts:
    """Nothing, where neither ceiling explains the time of a long kernel."""
    least = np.fmax(dram_ns, arithmetic_ns)
    explains = least >= _EXPLAINS * sites.time_ns
    cases = [
        ((sites.role == Role.COLLECTIVE) | (sites.duration_ns < _MOSTLY_RAMP_NS * sites.launches), ""),
        (explains & (arithmetic_ns > dram_ns), "arithmetic"),
        (explains, "dram"),
        (sites.multiplies & (least > 0) & (sites.duration_ns < _TOO_LITTLE_WORK_NS * sites.launches), "launch"),
    ]
    return np.select([case for case, _ in cases], [np.asarray(name, dtype=object) for _, name in cases], "")


def unless_refuted(inferred: Texts, sites: Sites, arithmetic_ns: Floats) -> Texts:
    """A product is usually bound by arithmetic, but not if its shape shows that it has hardly any."""
    has_hardly_any = (arithmetic_ns > 0) & (arithmetic_ns < _EXPLAINS_NOTHING * sites.time_ns)
    return np.where((inferred == "arithmetic") & has_hardly_any, "", inferred)


def by_samples(sampled: Sampled, sites: Sites, by_work: Texts) -> Texts:
    """A light load does not overrule what a site's own work says, and says nothing of what holds a product back."""
    light = np.fmax(sampled.dram_pct, sampled.tensor_pct) < _SAMPLED_HEAVY
    cases = [
        (~sampled.resolved | (light & ((by_work != "") | sites.multiplies)), ""),
        ((sampled.tensor_pct >= _SAMPLED_BUSY) & (sampled.tensor_pct > sampled.dram_pct), "arithmetic"),
        (sampled.dram_pct >= _SAMPLED_BUSY, "dram"),
        (sampled.issue_pct >= _SAMPLED_ISSUE, "arithmetic"),
    ]
    return np.select([case for case, _ in cases], [np.asarray(name, dtype=object) for _, name in cases], "")
