"""What a kernel's name says: its family, who wrote it, and the part it plays. The knowledge itself is data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import field_validator

from profadvisor.errors import BAD_PATTERN
from profadvisor.naming import names
from profadvisor.naming.patterns import AnyOf, compiled
from profadvisor.schema.findings import Stack
from profadvisor.schema.report import Family
from profadvisor.support import tomlfile

_BUILTIN = tuple(tomlfile.DATA / f"{name}.toml" for name in ("families", "operations", "hints"))
_FULL_NAME = 1500
_REMEMBERED_NAMES = 2048


class _Entry(tomlfile.Strict):
    name: str
    match: list[str]
    on: Literal["base", "full"] = "base"

    @field_validator("match")
    @classmethod
    def _compiles(cls, patterns: list[str]) -> list[str]:
        try:
            for pattern in patterns:
                compiled(pattern)
        except BAD_PATTERN as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return patterns


class _FamilyEntry(_Entry):
    name: Family


class _LibraryEntry(_Entry):
    stack: Stack = "library"


class _AttentionEntry(_Entry):
    name: Literal["merge", "cache-write", "backward", "split-kv", "decode", "prefill"]


class _MoeEntry(_Entry):
    name: Literal["gating", "regrouping", "experts", "activation", "quantization", "combining", "all-to-all"]


class _File(tomlfile.Strict):
    format: Literal[1] = 1
    family: list[_FamilyEntry] = []
    library: list[_LibraryEntry] = []
    attention_phase: list[_AttentionEntry] = []
    moe_phase: list[_MoeEntry] = []
    operation: list[_Entry] = []
    trait: list[_Entry] = []
    hint: list[_Entry] = []


@dataclass(frozen=True)
class Kind:
    family: Family
    library: str | None
    stack: Stack | None  # None if the name shows no library
    attention_phase: str
    moe_phase: str
    operation: str
    traits: frozenset[str]
    hints: frozenset[str] = frozenset()


@cache
def _any_of(patterns: tuple[str, ...]) -> AnyOf:
    return AnyOf(patterns)


@cache
def _builtin() -> dict[str, list[dict[str, Any]]]:
    return {section: entries for path in _BUILTIN for section, entries in tomlfile.load(path).items()}


class Classifier:
    """The user's entries come before the built-in ones."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        own = [tomlfile.check(_File, tomlfile.load(path), path).model_dump() for path in files]
        self._sections = {
            section: [entry for file in own for entry in file[section]] + entries
            for section, entries in _builtin().items()
        }
        self._is_builtin = not own

    def _hits(self, section: str, name: str) -> Iterator[dict[str, Any]]:
        texts = {"base": names.base(name)[:_FULL_NAME], "full": name[:_FULL_NAME]}
        for entry in self._sections[section]:
            if _any_of(tuple(entry["match"])).is_in(texts[entry.get("on", "base")]):
                yield entry

    def _first(self, section: str, name: str) -> str:
        return next((str(entry["name"]) for entry in self._hits(section, name)), "")

    def __call__(self, name: str) -> Kind:
        return _builtin_kind(name) if self._is_builtin else self._kind(name)

    def _kind(self, name: str) -> Kind:
        found = self._first("family", name)
        family: Family = next((each for each in get_args(Family) if each == found), "other")
        library = next(self._hits("library", name), {})
        routes = family in ("moe-routing", "moe-experts", "communication")
        matrix = family in ("attention", "moe-experts", "gemm", "convolution")
        return Kind(
            family,
            library.get("name"),
            library.get("stack"),
            self._first("attention_phase", name) if family == "attention" else "",
            self._first("moe_phase", name) if routes else "",
            self._first("operation", name),
            frozenset(entry["name"] for entry in self._hits("trait", name)) if matrix else frozenset(),
            frozenset(entry["name"] for entry in self._hits("hint", name)),
        )


@lru_cache(_REMEMBERED_NAMES)
def _builtin_kind(name: str) -> Kind:
    """The ranks of a job, and the runs of a comparison, have the same kernels."""
    return Classifier()._kind(name)
