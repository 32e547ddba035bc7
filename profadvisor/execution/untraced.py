"""How long a phase would take with no tracer. Tracing slows the host, and leaves the kernels as they are."""

import numpy as np

from profadvisor.execution.table import Steps, Sums, Untraced
from profadvisor.hardware import priors
from profadvisor.readers.profile import Profile

# With this share of a step lost to launching, a faster kernel gains all that it saves, or none of it.
_GPU_SETS_PACE, _HOST_SETS_PACE = 0.1, 0.45
_LEAST_UNTRACED = 0.15  # of the launch gaps, which no quicker host removes since kernels differ in length
# Four models under a graph have gaps of 0.5 to 0.56 us a node with the tracer, and of 0.25 to 0.38 us without.
_NODE_GAP_SHARE, _NODE_GAP_NS = 0.4, 200


def host_share(profile: Profile) -> float:
    """The time that the host takes to launch a kernel without the tracer, over the time that it took with it."""
    records_operators = profile.tool == "torch" or (len(profile.operators) > 0 and not profile.operators_borrowed)
    share = priors.value("untraced_host_share_torch" if records_operators else "untraced_host_share_nsys")
    return share / _slowdown_by_stacks(profile)


def _slowdown_by_stacks(profile: Profile) -> float:
    calls_for_each_launch = len(profile.python_calls) / max(1, len(profile.launches))
    return 1 + priors.value("python_call_slowdown") * calls_for_each_launch


def model(phases: Sums, steps: Steps, profile: Profile, launch_ns: float) -> Untraced:
    if not profile.is_timeline:
        nothing = np.zeros(len(phases))
        return Untraced(phases.busy_ns, nothing, nothing, nothing, nothing, pace=np.ones(len(phases)))
    # Without the tracer, launching takes a share of the time that it took with it, and runs beside the kernels.
    share = host_share(profile)
    idle, beside = phases.idle, np.maximum(0, phases.busy_ns - phases.blocked_ns)
    issuing = np.maximum(share * (idle.launch + beside), launch_ns * phases.launches)
    launch = np.clip(issuing - beside, _LEAST_UNTRACED / _slowdown_by_stacks(profile) * idle.launch, idle.launch)
    sync = share * idle.sync
    # A long gap in just one step is a hiccup, such as the profiler's own, and no part of the steady state.
    count, longest = np.bincount(steps.phase), np.zeros(len(phases))
    np.maximum.at(longest, steps.phase, steps.idle.host)
    host = np.where(count > 2, (idle.host - longest) * count / np.maximum(1, count - 1), idle.host)
    # Tracing each node of a graph widens the gaps between them.
    queued = idle.queued - np.minimum(_NODE_GAP_SHARE * idle.queued, _NODE_GAP_NS * phases.graph_nodes)
    wall = (
        phases.wall_ns
        - (idle.queued - queued)
        - (idle.launch - launch)
        - (idle.sync - sync)
        - (idle.host - host)
        - idle.profiler
    )
    lost = np.divide(launch, wall, out=np.zeros(len(wall)), where=wall != 0)
    pace = np.clip((_HOST_SETS_PACE - lost) / (_HOST_SETS_PACE - _GPU_SETS_PACE), 0, 1)
    return Untraced(wall, launch, sync, host, queued, pace)
