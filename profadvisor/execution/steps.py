"""Finding the steps of one device. The program's own marks come first, and a layer is never taken for a step."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from profadvisor.annotate import PREFIX
from profadvisor.execution import marks, periods
from profadvisor.execution.events import bounds, inside
from profadvisor.execution.table import GRAPH, KERNEL
from profadvisor.naming.families import Kind
from profadvisor.readers.profile import NO_ID
from profadvisor.readers.records import call_keys, is_named, named
from profadvisor.schema.steps import StepMarker, StepSource
from profadvisor.support.table import Ints, Mask

_STEP_WORDS = re.compile(r"step|iter|batch|token|decode", re.I)
_NO_STEP = re.compile(
    rf"""(?ix) {re.escape(PREFIX)} | .* warm
    | (cub|thrust|fsdp|aten|c10d|autograd):: | nccl | nvshmem | cublas | cudnn   # a library's inner ranges
    | \#\#\ Call\ Compiled | Torch-Compiled | Optimizer\.                        # PyTorch's
    """
)
_ONE_PASS = r"(?i).*(?<![a-z])(forward|backward)(?![a-z])"
_NUMBERED_LAYER = r"(?i).*(layer|block)s?[._ ]?\d"
_CANDIDATES = 12
_HOLDS_MUCH, _HOLDS_MOST = 0.2, 0.6  # of all launches, and of those from a range's first instance on
_MORE_TOKENS = 1.5  # with this many more tokens than ranges, a range spans several steps
_GRAPHS_HOLD = 0.8  # of the busy time
_ROUTING_VARIES = 0.1  # the launches of a step, by this share
_MOST_REPEATS = 0.7  # of them; a cut step at each edge of the capture may lack what the others have
_FEW_GEMMS = 3  # between two kernels that pick the same token
_LAYER_GEMMS = 4  # QKV, the output projection, and the two of an MLP
_LAYER_ATTENTION = 6  # kernels: self- and cross-attention, of up to three each


@dataclass(frozen=True)
class Cuts:
    """Step i holds the events from `edges[i]` up to `edges[i + 1]`. Events outside belong to no step."""

    edges: Ints
    marker: StepMarker | None

    def __len__(self) -> int:
        return len(self.edges) - 1


@dataclass(frozen=True)
class Device:
    """The events of one device, in the order in which they ran."""

    events: pd.DataFrame
    kinds: list[Kind]
    ranges: pd.DataFrame

    @cached_property
    def kernels(self) -> Ints:
        return np.flatnonzero(self.events["type"].to_numpy() == KERNEL)

    @cached_property
    def codes(self) -> Ints:
        return np.asarray(self.events["name"].to_numpy()[self.kernels])

    def kernels_that(self, test: Callable[[Kind], bool]) -> Mask:
        return np.array([test(kind) for kind in self.kinds], dtype=bool).take(self.codes)


def multiplies(kind: Kind) -> bool:
    return kind.family in ("gemm", "moe-experts", "convolution") and kind.operation != "helper"


def attends(kind: Kind) -> bool:
    return kind.family in ("attention", "softmax")


def _ends_a_model(kind: Kind) -> bool:
    return bool(kind.hints & {"embedding", "loss"}) or kind.family == "optimizer"


def find(device: Device) -> Cuts:
    events = device.events
    whole = Cuts(np.array([0, len(events)]), None)
    tokens = _at_kernels(device, _by_sampler(device), "sampler")
    if "issued_ns" not in events:
        return tokens or _by_launches(device, periods.exact) or whole
    graphs = _unless_layers(device, _by_graphs(events))
    marked = _by_marks(device) or _by_ranges(device)
    if tokens and (not marked or len(tokens) > _MORE_TOKENS * len(marked)):
        return tokens
    # An engine launches its graph after preparing it, and in a long run that preparation hides behind the last step.
    if graphs and (not marked or len(graphs) > len(marked) or len(marked) == 1):
        return graphs
    return marked or _by_repetition(device) or _by_anchor(device) or whole


def _by_repetition(device: Device) -> Cuts | None:
    """An exact period also shows where the first step begins. With routing, only some steps may repeat exactly."""
    exact = _by_launches(device, periods.exact) or _by_order_of_issue(device)
    updates = _at_kernels(device, _by_optimizer(device), "optimizer")
    if not exact or not updates:
        return exact or updates
    sizes = np.diff(updates.edges)
    alike = np.abs(sizes - sizes[-1]) <= _ROUTING_VARIES * sizes[-1]
    return updates if alike.sum() > len(exact) else exact


def _by_order_of_issue(device: Device) -> Cuts | None:
    """Kernels on several streams start in another order each time, but the host launches them in the same one."""
    order = np.argsort(device.events["issued_ns"].to_numpy()[device.kernels], kind="stable")
    # A cut holds in both orders if all that was launched before it also started before it.
    holds = np.append(True, np.maximum.accumulate(order) == np.arange(len(order)))
    if holds.all():
        return None
    cuts = periods.exact(device.codes[order])
    return _by_launches(device, lambda _: cuts) if holds[cuts].all() else None


def _by_anchor(device: Device) -> Cuts | None:
    """A network's blocks also repeat roughly. So where there is one, most repeats need an end of it, or a wait."""
    cuts = _by_launches(device, periods.by_anchor)
    if not cuts or not device.kernels_that(lambda kind: kind.family in ("attention", "convolution")).any():
        return cuts
    ends = device.kernels[device.kernels_that(lambda kind: _ends_a_model(kind) or kind.operation == "sampler")]
    with_an_end = np.count_nonzero(np.diff(np.searchsorted(ends, cuts.edges)))
    return cuts if with_an_end >= _MOST_REPEATS * len(cuts) or _waits(device, cuts) else None


def _at_kernels(device: Device, cuts: list[int], source: StepSource) -> Cuts | None:
    """Cuts between kernels as cuts between events. A copy goes with the kernel that it feeds."""
    if not cuts:
        return None
    edges = np.append(-1, device.kernels)[np.array(cuts)] + 1
    if cuts[-1] == len(device.kernels):
        edges[-1] = len(device.events)
    return Cuts(edges, StepMarker(source))


def _by_sampler(device: Device) -> list[int]:
    """Text generation picks a token at the end of every step, the prefill included."""
    picks = np.flatnonzero(device.kernels_that(lambda kind: kind.operation == "sampler"))
    if len(picks) < 2:
        return []
    attention, gemms = np.cumsum(device.kernels_that(attends)), np.cumsum(device.kernels_that(multiplies))
    picks = picks[np.diff(gemms[picks], append=np.inf) > _FEW_GEMMS]
    if len(picks) < 2 or (np.diff(attention[picks]) == 0).any():
        return []
    if device.kernels_that(lambda kind: kind.family == "optimizer").any():
        return []  # training may take an argmax too, for its accuracy
    trailing = len(device.codes) - picks[-1] if gemms[-1] == gemms[picks[-1]] else 1
    ends = picks + (trailing if trailing < np.diff(picks).min() / 2 else 1)
    return [0, *ends.tolist()]


def _by_optimizer(device: Device) -> list[int]:
    """Training ends every step with the optimizer's kernels."""
    updates = np.flatnonzero(device.kernels_that(lambda kind: kind.family == "optimizer"))
    gemms = np.cumsum(device.kernels_that(multiplies))
    ends = updates[np.diff(gemms[updates], append=np.inf) > _FEW_GEMMS] + 1
    return [0, *ends.tolist()] if len(ends) > 1 else []


def _by_marks(device: Device) -> Cuts | None:
    for pattern in marks.STEP_RANGES:
        if not (chosen := is_named(device.ranges, pattern)).any():
            continue
        spans = device.ranges[chosen]
        if cuts := _at_ranges(device.events, spans, _label(str(spans["name"].iat[0]))):
            return cuts
    return None


def _label(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _at_ranges(events: pd.DataFrame, spans: pd.DataFrame, label: str) -> Cuts | None:
    instance = inside(events, spans)
    # Kernels whose calls came before the capture began are the tail of an earlier step.
    instance[: np.argmax(events["thread"].to_numpy() != NO_ID)] = -1
    within = np.flatnonzero(instance >= 0)
    if not len(within):
        return None
    changes = np.flatnonzero(np.diff(instance[within], prepend=-1))
    opens = np.sort(within[changes[np.unique(instance[within][changes], return_index=True)[1]]])
    return Cuts(np.append(opens, within[-1] + 1), StepMarker("range", label))


def _by_ranges(device: Device) -> Cuts | None:
    """The outermost range that repeats and holds most of the launches from its first instance on."""
    events, ranges = device.events, device.ranges
    own = np.isin(ranges["process"].to_numpy(), events["process"].unique()) & ~np.isnan(ranges["start_ns"].to_numpy())
    if not own.any():
        return None
    ranges = ranges[own]
    labels = pd.Categorical([_label(name) for name in ranges["name"].cat.categories.tolist()])
    label = labels.take(ranges["name"].cat.codes.to_numpy())
    issued = np.sort(events["issued_ns"].to_numpy(), kind="stable")
    starts, ends = bounds(ranges)
    launches = pd.Series(np.searchsorted(issued, ends) - np.searchsorted(issued, starts))
    held = launches.groupby(pd.Series(label), observed=True).sum()
    best: tuple[tuple[bool, bool, int], Cuts] | None = None
    for name, count in held[held >= _HOLDS_MUCH * len(events)].nlargest(_CANDIDATES).items():
        cuts = None if _NO_STEP.match(str(name)) else _at_ranges(events, ranges[label == name], str(name))
        if not cuts or count < _HOLDS_MOST * (len(events) - cuts.edges[0]):
            continue
        says_step = bool(_STEP_WORDS.search(str(name)))
        rank = (len(cuts) > 1, says_step, -len(cuts))
        if (says_step or (len(cuts) > 1 and _unless_layers(device, cuts))) and (not best or rank > best[0]):
            best = rank, cuts
    return best[1] if best else None


def _by_graphs(events: pd.DataFrame) -> Cuts | None:
    """Each launch of a graph is a step, if graphs of that one size hold nearly all of the work."""
    rows = np.flatnonzero(events["from_graph"].to_numpy() | (events["type"].to_numpy() == GRAPH))
    if not len(rows):
        return None
    nodes = pd.DataFrame({"row": rows, "busy": events["exclusive_ns"].to_numpy()[rows]})
    launches = nodes.groupby(call_keys(events)[rows]).agg(
        first=("row", "min"), last=("row", "max"), size=("row", "size"), busy=("busy", "sum")
    )
    main = launches[launches["size"] == launches.groupby("size")["busy"].sum().idxmax()]
    if main["busy"].sum() < _GRAPHS_HOLD * events["exclusive_ns"].to_numpy()[int(main["first"].min()) :].sum():
        return None
    # A lone launch at an edge, from a call before the capture began, may be any part of a graph.
    first, last = main.iloc[0][["first", "last"]].astype(int)
    if len(main) == 1 and events["thread"].iat[first] == NO_ID and (first == 0 or last == len(events) - 1):
        return None
    return Cuts(np.append(np.sort(main["first"].to_numpy()), main["last"].max() + 1), StepMarker("graph"))


def _by_launches(device: Device, search: Callable[[Ints], list[int]]) -> Cuts | None:
    cuts = _unless_layers(device, _at_kernels(device, search(device.codes), "launches"))
    if not cuts or "issued_ns" not in device.events:
        return cuts
    # Work before the loop may be set-up if modules were loaded there; otherwise the loop has to be the bulk.
    busy, first = device.events["exclusive_ns"].to_numpy(), cuts.edges[0]
    counted = busy[first:] if device.events["idle_loading_ns"].to_numpy()[:first].any() else busy
    return cuts if busy[first : cuts.edges[-1]].sum() >= counted.sum() / 2 else None


def _unless_layers(device: Device, cuts: Cuts | None) -> Cuts | None:
    if cuts and len(cuts) > 1 and any(test(device, cuts) for test in (_is_a_block, _in_one_pass, _lack_the_ends)):
        return None
    return cuts


def _lack_the_ends(device: Device, cuts: Cuts) -> bool:
    """Whether an embedding, a loss or an optimizer runs among the repeats, but most of them have none.

    From the last repeat on only an optimizer shows that, since a benchmark may end by checking its result with a loss.
    A loop that waits for the GPU in each round is taken for steps all the same, as when an agent acts between updates.
    """
    counts = (device.kernels < cuts.edges[-2]) | device.kernels_that(lambda kind: kind.family == "optimizer")
    ends = device.kernels_that(_ends_a_model) & (device.kernels >= cuts.edges[0])
    with_an_end = np.unique(np.searchsorted(cuts.edges, device.kernels[ends], side="right"))
    return bool((ends & counts).any()) and len(with_an_end) < _MOST_REPEATS * len(cuts) and not _waits(device, cuts)


def _typical(device: Device, cuts: Cuts) -> list[Kind]:
    """The kernels of the middle repeat."""
    low, high = np.searchsorted(device.kernels, cuts.edges[len(cuts) // 2 :][:2])
    return [device.kinds[code] for code in device.codes[low:high]]


def _waits(device: Device, cuts: Cuts) -> bool:
    """Whether the host waits for the GPU in the middle repeat. Only routing makes a layer do so."""
    low, high = cuts.edges[len(cuts) // 2 :][:2]
    routes = any(kind.operation == "top-k" for kind in _typical(device, cuts))
    return "syncs" in device.events and bool(device.events["syncs"].to_numpy()[low:high].any()) and not routes


def _is_a_block(device: Device, cuts: Cuts) -> bool:
    """Whether a repeat is one transformer block, with no embedding, loss, sampler or optimizer, and no wait."""
    kinds = _typical(device, cuts)
    ends_a_model = any(_ends_a_model(kind) or kind.operation == "sampler" for kind in kinds)
    is_block = 0 < sum(map(attends, kinds)) <= _LAYER_ATTENTION and sum(map(multiplies, kinds)) >= _LAYER_GEMMS
    if not is_block or ends_a_model:
        return False
    numbered = device.ranges["name"][is_named(device.ranges, _NUMBERED_LAYER)].nunique() > len(cuts) / 2
    return numbered or (not _waits(device, cuts) and _has_more_of_a_model(device, cuts))


def _has_more_of_a_model(device: Device, cuts: Cuts) -> bool:
    """A benchmark may loop over one block and do nothing else. A model has a start or an end, or a head in between."""
    outside = (device.kernels < cuts.edges[0]) | (device.kernels >= cuts.edges[-1])
    of_a_model = device.kernels_that(lambda kind: multiplies(kind) or bool(kind.hints & {"embedding", "loss"}))
    gemms = np.diff(np.searchsorted(device.kernels[device.kernels_that(multiplies)], cuts.edges))
    return bool((outside & of_a_model).any() or gemms.min() < gemms.max())


def _in_one_pass(device: Device, cuts: Cuts) -> bool:
    """Whether all repeats lie inside one forward or backward pass: by a range, or by autograd's own thread."""
    if "thread" not in device.events:
        return False
    ends = device.events.iloc[[cuts.edges[1], cuts.edges[-2]]]
    around = inside(ends, named(device.ranges, _ONE_PASS))
    if len(cuts) > 2 and around[0] == around[1] >= 0:
        return True
    gemms = device.kernels[device.kernels_that(multiplies)]
    threads = device.events["thread"].to_numpy()[gemms]
    repeating = (gemms >= cuts.edges[1]) & (gemms < cuts.edges[-2])
    earlier = set(threads[gemms < cuts.edges[0]].tolist()) - set(threads[repeating].tolist()) - {NO_ID}
    return bool(repeating.any() and earlier and device.kernels_that(lambda kind: "backward" in kind.hints).any())


def incomplete(device: Device, cuts: Cuts, lost_calls: pd.DataFrame) -> Mask:
    """For each step, whether the capture has only a part of it: cut at an edge, or with lost records."""
    partial = np.zeros(len(cuts), dtype=bool)
    if len(cuts) < 2:
        return partial
    edges = np.searchsorted(device.kernels, cuts.edges)
    attention = np.diff(np.append(0, np.cumsum(device.kernels_that(attends)))[edges])
    for edge, beside, direction in ((0, 1, -1), (len(cuts) - 1, len(cuts) - 2, 1)):
        own, other = (device.codes[edges[at] : edges[at + 1]][::direction] for at in (edge, beside))
        a_piece_of_it = len(own) < len(other) and np.array_equal(own, other[: len(own)])
        # Routing varies the launches from step to step, but never the number of layers.
        fewer_layers = attention[edge] < attention[beside] and np.isin(own, other).all()
        partial[edge] = a_piece_of_it or fewer_layers
    if "issued_ns" in device.events and len(lost_calls):
        issued = np.maximum.accumulate(device.events["issued_ns"].to_numpy())
        lost = lost_calls[lost_calls["process"].isin(device.events["process"].unique()) & ~lost_calls["at_end"]]
        for side in (-1, 0):  # a lost call lies between two launches, and may belong to the step of either
            step = (
                np.searchsorted(cuts.edges, np.searchsorted(issued, lost["start_ns"].to_numpy()) + side, side="right")
                - 1
            )
            partial[step[(step >= 0) & (step < len(cuts))]] = True
    return partial if not partial.all() else ~partial
