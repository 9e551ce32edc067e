"""What to tell the user about imports that no repair mends."""

from collections.abc import Iterator
from dataclasses import replace

from envbuild.prove.lab import Lab, Tried
from envbuild.prove.moves import Moves, ranges_of
from envbuild.prove.proof import Failure
from envbuild.reports import Finding

_MOST_NAMES = 8


def findings(lab: Lab, state: Tried) -> Iterator[Finding]:
    """One for each cause. A project may have old scripts that its job never loads, so those only warn."""
    by_cause: dict[str, list[Failure]] = {}
    for failure in state.proof.failures:
        by_cause.setdefault(failure.message, []).append(failure)
    for first, *others in by_cause.values():
        more = f" ({len(others)} more imports fail alike.)" if others else ""
        blames = tuple(first.pair)
        if first.subject in state.lock.packages or first.target in lab.session.profile.imports:
            yield Finding("error", blames, f"{first.cause}{more}", _fix(lab, state, first))
        else:
            fix = "No move of an unpinned package mends it. If your job needs it, change the code or a pin."
            yield Finding("warning", blames, f"In your code, {first.cause}{more}", fix)
    if absent := state.proof.undeclared:
        names = ", ".join(absent[:_MOST_NAMES]) + (" and more" if absent[_MOST_NAMES:] else "")
        cause = f"Your code imports modules that no locked package has: {names}."
        yield Finding("note", (), cause, "Add the packages of those that your job needs to the profile.")


def _fix(lab: Lab, state: Tried, failure: Failure) -> str:
    if failure.machine_lacks:
        return f"It needs {failure.machine_lacks}. Name one in the profile, or take the package out."
    if pin := _pin_to_relax(lab, state, failure):
        return pin
    if failure.system_files:
        return f"No Debian package that could be added has {failure.system_files[0]}. Use a base that has it."
    if failure.absent_module:
        return f"Add the package that has {failure.absent_module} to the profile, or correct that name."
    involved = " and ".join(f"{name} {state.lock.packages[name]}" for name in failure.pair) or "the package"
    return f"No nearby release mends it. Pin {involved} to versions that you know to work together."


def _pin_to_relax(lab: Lab, state: Tried, failure: Failure) -> str | None:
    """Only a change that was tried, and with which the import passed."""
    profile = lab.session.profile
    ranges = ranges_of(profile)
    for name in dict.fromkeys((*reversed(failure.pair), *failure.callers, *failure.dependencies)):
        if not (name in state.lock.packages and ranges.spans.get(name)):
            continue
        lines = ranges.loosened({name: ""})
        count = len(profile.packages)
        constraints = tuple(line for line in lines[count:] if line != name)
        relaxed = replace(profile, packages=tuple(lines[:count]), constraints=constraints)
        for lock in Moves(lab, state, failure, relaxed).of(name):
            if lab.retry(failure, state, lock) is None:
                works = f"{name}=={lock.packages[name]}"
                return f"Relax {name}{ranges.spans[name]} in the profile. The import passes with {works}."
        if name not in failure.pair:
            break
    return None
