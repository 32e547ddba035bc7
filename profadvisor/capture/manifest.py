"""The list of reference cases, read without importing any of them."""

from functools import cache
from typing import Literal

from profadvisor.errors import InputError
from profadvisor.support import tomlfile
from profadvisor.support.wording import suggestion


class Entry(tomlfile.Strict):
    name: str
    rule: str | None = None  # None for a benchmark, which is checked and timed but proves no rule
    build: str
    tool: Literal["ncu", "nsys"] | None = None
    summary: str
    needs: list[str] = []
    memory_gb: float = 1


@cache
def entries() -> dict[str, Entry]:
    files = sorted(tomlfile.shipped_folder("reference_kernels", "reference_kernels").glob("*.toml"))
    found = (tomlfile.check(Entry, case, path) for path in files for case in tomlfile.load(path)["case"])
    return {entry.name: entry for entry in found}


def choose(names: tuple[str, ...]) -> list[Entry]:
    """With no names, all of them."""
    known = entries()
    for name in names:
        if name not in known:
            raise InputError(f"no reference case is called {name!r}.{suggestion(name, known)} --list names them all.")
    return [known[name] for name in dict.fromkeys(names)] or list(known.values())
