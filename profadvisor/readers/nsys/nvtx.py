"""The NVTX ranges of an nsys export: the program's own, and PyTorch's operators under `emit_nvtx`."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd

from profadvisor.readers.nsys import database
from profadvisor.readers.nsys.tables import ON_HOST, Export
from profadvisor.readers.profile import NO_ID, table
from profadvisor.support.arrays import Array, categorical

# aten::mm, seq = 12, op_id = 345, sizes = [[8, 64], [64, 32]], input_op_ids = [(344,0), (0,-1)]
_TEXT = re.compile(
    r"""([^,]* (?: ,(?!\ (?:seq|op_id|sizes)\ =\ [\d\[]) [^,]* )*)  # the name, which may have commas of its own
        (?:,\ seq\ =\ (\d{1,18}))?
        (?:,\ (op_id)\ =\ \d+)?
        (?:,\ sizes\ =\ (\[[\[\]\d,\ ]*\]))?""",
    re.VERBOSE | re.ASCII,
)
# emit_nvtx numbers `record_function` scopes too. Those are ranges, such as FSDP::pre_forward or nccl:all_reduce.
_OPERATOR = re.compile(r"[a-z_]\w*::\w|\w+Backward\d*$|triton_|record_param_comms$|detach_?$")
_RANGE_TYPES = (59, 60)  # push and pop; start and end

Label = tuple[str, str, bool, bool]  # name, sizes, and whether it has a sequence number and an op_id


@dataclass(frozen=True)
class Annotations:
    ranges: pd.DataFrame
    operators: pd.DataFrame
    is_open: bool = False  # whether a range was still open when the capture ended


def read(export: Export) -> Annotations:
    """A range has its text in its own row, or registered among the strings."""
    if not {"text", "globalTid"} <= export.columns("NVTX_EVENTS"):
        return Annotations(table("ranges", {}), table("operators", {}))
    spans = export.spans("NVTX_EVENTS", {**ON_HOST, "registered": "textId"})
    labels = _Labels()
    own = np.concatenate([labels.coded([]), *map(labels.coded, export.db.texts("NVTX_EVENTS", "text"))])
    if len(spans) and spans.index[-1] >= len(own):
        raise database.DamageError("the rows of NVTX_EVENTS are out of order")
    places, ids = pd.factorize(spans["registered"].to_numpy())
    own = own[spans.index]
    codes, sequence = np.where(own[:, :1] < 0, labels.coded(export.texts(ids))[places], own).T
    kept = (codes >= 0) & (spans["duration_ns"].to_numpy() > 0)
    columns = {name: spans[name].to_numpy() for name in spans.columns} | {"sequence": sequence, "label": codes}
    known = list(labels.known)
    is_operator = np.array([*(_is_operator(*label) for label in known), False], dtype=bool)[codes]
    return Annotations(
        _table("ranges", columns, kept & ~is_operator, known),
        _table("operators", columns, kept & is_operator, known),
        _has_open_range(export),
    )


class _Labels:
    def __init__(self) -> None:
        self.known: dict[Label, int] = defaultdict(count().__next__)

    def coded(self, texts: list[str | None]) -> Array:
        """A row for each text: the code of its label, and its sequence number."""
        places, distinct = pd.factorize(np.array(texts, dtype=object))
        parts = [found.groups("") for found in map(_TEXT.match, distinct.tolist()) if found]  # any text matches
        codes = [self.known[name, sizes, seq != "", op_id != ""] for name, seq, op_id, sizes in parts]
        sequence = [int(seq) if seq else NO_ID for _, seq, _, _ in parts]
        return np.asarray(np.array([[*codes, NO_ID], [*sequence, NO_ID]], dtype=np.int64).T[places])


def _is_operator(name: str, sizes: str, has_sequence: bool, has_op_id: bool) -> bool:
    if name.startswith("ProfilerStep#"):
        return False
    is_emitted = has_op_id or bool(sizes)
    return has_sequence or name.startswith("aten::") or (is_emitted and bool(_OPERATOR.match(name)))


def _table(kind: str, spans: dict[str, Array], chosen: Array, labels: list[Label]) -> pd.DataFrame:
    places, used = pd.factorize(spans["label"][chosen])
    names = categorical([labels[code][0] for code in used], places)
    sizes = [labels[code][1].replace(" ", "") for code in used]
    inputs = categorical([f'{{"dims":{each}}}' if each else "" for each in sizes], places)
    return table(kind, {name: column[chosen] for name, column in spans.items()} | {"name": names, "inputs": inputs})


def _has_open_range(export: Export) -> bool:
    if not export.left_out["NVTX_EVENTS"] or "eventType" not in export.columns("NVTX_EVENTS"):
        return False
    query = f'select 1 from NVTX_EVENTS where "end" is null and eventType in {_RANGE_TYPES} limit 1'
    return export.db.execute(query).fetchone() is not None
