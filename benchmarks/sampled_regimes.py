"""How far the regimes that are inferred from names and launches agree with the sampled GPU metrics.

usage: sampled_regimes.py EXPORT     an nsys export made with --gpu-metrics-devices
"""

import sys
from collections import Counter

import numpy as np

from profadvisor import readers
from profadvisor.execution.build import build
from profadvisor.execution.roles import Role
from profadvisor.floors import regimes, samples, sites
from profadvisor.hardware import gpus
from profadvisor.naming.families import Classifier
from profadvisor.readers.profile import Profile

BUSY, ISSUING = 25, 50  # % of DRAM or the tensor pipe, and of the issue slots


def loads(profile: Profile) -> tuple[sites.Sites, samples.Sampled, np.ndarray]:
    """The sites, what the samples say of them, and their inferred limiters."""
    execution, _ = build(profile, Classifier())
    gpu = gpus.identify([profile], None, [])
    table, site_of_launch, _ = sites.find(execution, gpu)
    if not (sampled := samples.of_sites(execution, site_of_launch, len(table))):
        sys.exit(f"{profile.source} has no sampled metrics.\n\n{__doc__}")
    return table, sampled, regimes.by_kind(execution, table, np.zeros(len(table), dtype=bool), gpu)


def agreement(profile: Profile) -> tuple[float, float, Counter[str]]:
    """In % of the kernel time: what agrees, what the samples resolve, and each difference. An idle GPU is overhead."""
    table, sampled, inferred = loads(profile)
    tensor = (sampled.tensor_pct >= BUSY) & (sampled.tensor_pct > sampled.dram_pct)
    tests = [tensor, sampled.dram_pct >= BUSY, sampled.issue_pct >= ISSUING]
    seen = np.select(tests, ["arithmetic", "dram", "arithmetic"], "launch")
    shares, differences = 100 * table.time_ns / table.time_ns.sum(), Counter[str]()
    for at in np.flatnonzero(seen != inferred):
        differences[f"{Role(table.role[at]).words}: inferred {inferred[at] or 'nothing'}, sampled {seen[at]}"] += (
            shares[at]
        )
    return shares[seen == inferred].sum(), shares[sampled.resolved].sum(), differences


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    agreeing, resolved, differing = agreement(readers.read(sys.argv[1]))
    print(f"{agreeing:.1f}% of the kernel time agrees. The samples resolve {resolved:.1f}%; the rest is a rough fit.")
    for text, share in differing.most_common(8):
        print(f"{share:5.1f}%  {text}")
