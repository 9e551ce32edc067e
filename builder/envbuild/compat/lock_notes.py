"""What a lock should say about its set. It is read off the set where it can be, so that it stays the same."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.compat.builds import torch_builds
from envbuild.compat.judging import conflicts, matches
from envbuild.compat.note import Note
from envbuild.compat.query import Found, Resolved
from envbuild.compat.ranges import bounds, is_ceiling
from envbuild.compat.requirements import Requirements, rank
from envbuild.compat.rules import Rules
from envbuild.compat.stack import is_unknown
from envbuild.compat.tables import dotted

_FAR_FUTURE = Version("9999")
Ceiling = tuple[Version, str, str]
"""The first version that is kept out, with the id and the cause of the rule."""


def _ceilings(name: str, found: Found[Resolved], wanted: Requirements, rules: Rules) -> Iterator[Ceiling]:
    """What keeps out every version of a package from some point on."""
    newest = _FAR_FUTURE
    if name == "torch":
        label = found.stack.versions[name].local
        newest = Version(dotted(torch_builds()[-1].series) + (f"+{label}" if label else ""))
    for match in conflicts(found.stack.changed(name, newest), rules):
        span = match.ranges.get(name)
        if not span or is_ceiling(span) or match.rule.add or not wanted.allows(name, span):
            continue
        # An unpinned package that gives way sooner would have moved instead, unless that is no way out.
        others_stay = all(rank(other) <= rank(name) or wanted.spans.get(other) for other in match.ranges)
        if others_stay and bounds(span, ">=", ">"):
            yield bounds(span, ">=", ">")[-1], match.rule.id, match.rule.cause
    if name == "torch" and wanted.target.cuda:
        source = found.query.source
        where = "PyTorch's index" if source.index else "PyPI"
        cause = f"Later releases on {where} are not built for CUDA {wanted.target.cuda}."
        for first in bounds(source.span, "<"):
            if wanted.allows(name, SpecifierSet(f">={first}")):
                yield first, "profile-cuda", cause


def _held_back(found: Found[Resolved], wanted: Requirements, rules: Rules) -> Iterator[Note]:
    named = {"torch", *(name for rule in rules.rules for ranges in rule.when for name in ranges)}
    named |= {name for name, _ in found.query.moved}
    for name in named & found.stack.versions.keys():
        # A conflict through packages that only the newer release brings in leaves no trace in the set.
        ceilings = list(_ceilings(name, found, wanted, rules)) or [
            (first, match.rule.id, match.rule.cause)
            for moved, match in found.query.moved
            if moved == name
            for first in bounds(match.ranges[name], ">=", ">", "==")
            if first > found.stack.versions[name]
        ]
        if ceilings:
            first, rule, cause = min(ceilings)
            yield Note(name, rule, "held-back", f"Held below {first}. {cause}")


def _applying(found: Found[Resolved], rules: Rules) -> Iterator[Note]:
    for match in matches(found.stack, rules):
        rule = match.rule
        if match.kind == "waived":
            yield Note(match.blames[0], rule.id, "waived", f"{rule.cause} Waived: {rules.waived[rule.id]}")
        else:
            kind = "guarded" if match.kind == "guarded" else "limit"
            yield Note(match.blames[0], rule.id, kind, f"{rule.cause} {rule.fix}".strip())


def notes_for(found: Found[Resolved], wanted: Requirements, rules: Rules) -> tuple[Note, ...]:
    notes = {*_held_back(found, wanted, rules), *_applying(found, rules)}
    for match in found.query.added:
        notes.add(Note(match.blames[0], match.rule.id, "added", match.rule.cause))
    for name, version in found.stack.versions.items():
        if is_unknown(name, version):
            text = (
                f"{version} is newer than envbuild's rules. Its metadata, the audit and the suite judge it."
            )
            notes.add(Note(name, "not-yet-known", "not-yet-known", text))
    return tuple(sorted(notes, key=lambda note: (note.package, note.kind, note.rule, note.text)))
