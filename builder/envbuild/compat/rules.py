"""Rules: faults that package metadata does not declare. Loads ours, and validates a profile's own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidName, canonicalize_name

from envbuild.base.errors import UsageError, suggest
from envbuild.compat.tables import table

KINDS = ("conflict", "limit", "guarded", "vulnerability")
EVIDENCE = ("run", "read", "inferred")
# Conditions on the target: a choice of words, or None for a version range.
CONDITIONS: dict[str, tuple[str, ...] | None] = {
    "device": ("cpu", "gpu"),
    "arch": ("x86_64", "aarch64"),
    **dict.fromkeys(("count", "capability", "cuda", "python", "glibc")),
}
_KEYS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("id", "kind", "cause", "fix", "source", "established", "add"), str),
    "when": (Mapping, list),
    "on": Mapping,
    "symptoms": list,
    "limit_on_gpu": bool,
}


@dataclass(frozen=True, eq=False)
class Rule:
    """One fault. It applies when every package of one `when` table is present and in its range.

    A rule with no `when` is computed from the tables of builds (see `checks`).
    """

    id: str
    cause: str
    kind: str = "conflict"
    fix: str = ""
    when: tuple[Mapping[str, SpecifierSet], ...] = ()
    on: Mapping[str, str] = field(default_factory=dict)
    add: str | None = None
    limit_on_gpu: bool = False
    symptoms: tuple[str, ...] = ()
    source: str = "the profile"
    established: str = "inferred"


@dataclass(frozen=True)
class Rules:
    rules: tuple[Rule, ...] = ()
    waived: Mapping[str, str] = field(default_factory=dict)


def parse_span(text: str) -> SpecifierSet:
    return SpecifierSet("" if text == "*" else text)


def _choice(where: str, what: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"{where}: unknown {what} {value!r}.", suggest(str(value), choices))


def _span(where: str, key: str, text: object) -> SpecifierSet:
    if isinstance(text, str):
        with suppress(InvalidSpecifier):
            return parse_span(text)
    fix = 'Write one such as ">=1.2,<2", or "*" for any.'
    raise UsageError(f"{where}: {key} = {text!r} is not a version range.", fix)


def _package(where: str, name: str) -> str:
    try:
        return canonicalize_name(name, validate=True)
    except InvalidName:
        raise UsageError(f"{where}: {name!r} is not a package name.", "Give the name alone.") from None


def _when(where: str, value: Any) -> tuple[dict[str, SpecifierSet], ...]:
    tables = [value] if isinstance(value, Mapping) else value
    if not tables or not all(isinstance(each, Mapping) and each for each in tables):
        fix = 'For example: when = { peft = ">=0.22", transformers = "<5" }'
        raise UsageError(f"{where}: `when` must name packages.", fix)
    return tuple(
        {_package(where, name): _span(where, name, text) for name, text in each.items()} for each in tables
    )


def _parse(row: Mapping[str, Any], required: Sequence[str] = ("id", "when", "cause")) -> Rule:
    if not isinstance(row, Mapping):
        raise UsageError(f"A rule must be a table, not {row!r}.", "Start each one with [[rules]].")
    where = f"Rule {row['id']!r}" if "id" in row else "A rule"
    for key, value in row.items():
        _choice(where, "key", key, list(_KEYS))
        if not isinstance(value, _KEYS[key]):
            raise UsageError(f"{where}: {key} = {value!r} has the wrong type.", "See docs/rules.md.")
    for key in required:
        if key not in row or row[key] == "":
            raise UsageError(f"{where} has no `{key}`.", f"Every rule needs: {', '.join(required)}.")
    _choice(where, "kind", row.get("kind", "conflict"), KINDS)
    _choice(where, "value of `established`", row.get("established", "inferred"), EVIDENCE)
    for key, value in row.get("on", {}).items():
        _choice(where, "condition", key, list(CONDITIONS))
        if words := CONDITIONS[key]:
            _choice(where, key, value, words)
        else:
            _span(where, key, value)
    parsed: dict[str, Any] = {"symptoms": tuple(map(str, row.get("symptoms", ())))}
    if "when" in row:
        parsed["when"] = _when(where, row["when"])
    if "add" in row:
        parsed["add"] = _package(where, row["add"])
    return Rule(**{**row, **parsed})


@cache
def _built_in() -> tuple[Rule, ...]:
    data = table("rules")
    return (*(_parse(row, ("id", "cause")) for row in data["computed"]), *map(_parse, data["rules"]))


def load_rules(extra: Sequence[Mapping[str, Any]] = (), waived: Mapping[str, str] | None = None) -> Rules:
    """The built-in rules and a profile's `[[rules]]`, with its `[waive]` table of id = reason."""
    by_id = {rule.id: rule for rule in _built_in()}
    for rule in map(_parse, extra):
        if rule.id in by_id:
            fix = "Rename yours, and waive the other if it is wrong."
            raise UsageError(f"Two rules have the id {rule.id!r}.", fix)
        by_id[rule.id] = rule
    for name, reason in (waived or {}).items():
        _choice("[waive]", "rule", name, [*by_id, *table("audit")["checks"]])
        if not isinstance(reason, str) or not reason.strip():
            fix = f'Write {name} = "why it is safe here".'
            raise UsageError(f"[waive] gives no reason for {name!r}.", fix)
    return Rules(tuple(by_id.values()), dict(waived or {}))
