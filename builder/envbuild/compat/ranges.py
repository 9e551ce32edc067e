"""Arithmetic on PEP 440 version ranges."""

from collections.abc import Sequence
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

_OPPOSITE = {">=": "<", ">": "<=", "<=": ">", "<": ">=", "==": "!=", "===": "!=", "!=": "=="}


def holds(span: SpecifierSet, version: Version) -> bool:
    """Nightlies, release candidates and local builds count as the release that they are named after."""
    return span.contains(version.base_version)


def complement(span: SpecifierSet) -> list[SpecifierSet]:
    """Ranges that together hold every version outside `span`, higher ones first."""
    parts = []
    for clause in span:
        if clause.operator == "~=":
            prefix = ".".join(map(str, Version(clause.version).release[:-1]))
            parts += [f"<{clause.version}", f"!={prefix}.*"]
        else:
            parts.append(_OPPOSITE[clause.operator] + clause.version)
    return [SpecifierSet(part) for part in sorted(parts, key=lambda part: (part.startswith("<"), part))]


def bounds(span: SpecifierSet, *operators: str) -> list[Version]:
    """The versions that `span` names, with one of `operators` if any are given."""
    found = []
    for clause in span:
        if not operators or clause.operator in operators:
            with suppress(InvalidVersion):  # `===` takes any text.
                found.append(Version(clause.version.removesuffix(".*")))
    return sorted(found)


def is_ceiling(span: SpecifierSet) -> bool:
    return bool(bounds(span, "<", "<=", "==", "~="))


def run_around(rows: Sequence[tuple[str, bool]], position: int) -> SpecifierSet:
    """The range of the unbroken run of true rows around one. A row is a first version and a flag."""
    before = [index for index in range(position) if not rows[index][1]]
    after = [index for index in range(position + 1, len(rows)) if not rows[index][1]]
    lower = [f">={rows[before[-1] + 1][0]}"] if before else []
    upper = [f"<{rows[after[0]][0]}"] if after else []
    return SpecifierSet(",".join(lower + upper))
