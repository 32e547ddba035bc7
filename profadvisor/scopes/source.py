"""Finding kernels by name, and the lines of source that cause most of a finding's waste or stalls."""

import re
from collections.abc import Sequence

from profadvisor.errors import BAD_PATTERN, InputError
from profadvisor.naming import names
from profadvisor.readers.profile import LINE_COSTS, Profile
from profadvisor.schema.findings import SourceLine

_LINES = 3
_WORTH_NAMING = 10  # % of the kernel's total


def matching(known: list[str], pattern: str, profile: Profile) -> list[str]:
    """By a name as a report prints it, or by a regular expression on the full names, or else on the short ones."""
    short = names.shorten(known)
    if re.search(r"\W", pattern) and (found := [name for name in known if pattern in (name, short[name])]):
        return found
    try:
        search = re.compile(pattern).search
    except BAD_PATTERN as error:
        raise InputError(
            f"--kernel {pattern!r} is not a regular expression ({error}). Put a backslash before brackets."
        ) from None
    if not (found := list(filter(search, known)) or [name for name in known if search(short[name])]):
        some = ", ".join(list(short.values())[:8])
        raise InputError(f"{profile.source}: no kernel's name matches {pattern!r}. It has, among others: {some}.")
    return found


def blame(profiles: Sequence[Profile], kernel: str, cost: str) -> list[SourceLine]:
    for profile in profiles:
        lines = profile.source_lines
        if not len(lines):
            continue
        same = [
            name for name in lines["kernel"].cat.categories if name == kernel or names.key(name) == names.key(kernel)
        ]
        own = lines[lines["kernel"].isin([kernel] if kernel in same else same)]
        if total := own[cost].sum():
            of = "instructions concerned" if profile.tool == "compiler" else LINE_COSTS[cost]
            top = own.nlargest(_LINES, cost).to_dict("records")
            return [
                SourceLine(
                    file=row["file"],
                    line=row["line"],
                    text=row["text"] or None,
                    share_pct=100 * row[cost] / total,
                    of=of,
                )
                for place, row in enumerate(top)
                if not place or 100 * row[cost] / total >= _WORTH_NAMING
            ]
    return []
