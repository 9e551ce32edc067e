"""What to tell the user about imports that no repair mends."""

from collections.abc import Iterator
from dataclasses import replace

from envbuild.base.packages import requirement_name
from envbuild.compat.requirements import Requirements
from envbuild.model.profile import Profile
from envbuild.prove.lab import Lab, Tried
from envbuild.prove.moves import Moves, ranges_of
from envbuild.prove.proof import Failure
from envbuild.reports import Finding

_MOST_NAMES = 8
_MOST_ADVISED = 3
"""Warnings after these get no trials."""


def findings(lab: Lab, state: Tried) -> Iterator[Finding]:
    """One for each cause. A project may have old scripts that its job never loads, so those only warn."""
    by_cause: dict[str, list[Failure]] = {}
    for failure in state.proof.failures:
        by_cause.setdefault(failure.message, []).append(failure)
    for number, (first, *others) in enumerate(by_cause.values()):
        more = f" ({len(others)} more imports fail alike.)" if others else ""
        blames = tuple(first.pair)
        if first.subject in state.lock.packages or first.target in lab.session.profile.imports:
            yield Finding("error", blames, f"{first.cause}{more}", _fix(lab, state, first))
        else:
            change = _change_that_works(lab, state, first) if number < _MOST_ADVISED else None
            fix = change or "No repair mends it. If your job needs it, change the code or a pin."
            yield Finding("warning", blames, f"In your code, {first.cause}{more}", fix)
    if absent := state.proof.undeclared:
        names = ", ".join(absent[:_MOST_NAMES]) + (" and more" if absent[_MOST_NAMES:] else "")
        cause = f"Your code imports modules that no locked package has: {names}."
        yield Finding("note", (), cause, "Add the packages of those that your job needs to the profile.")


def _fix(lab: Lab, state: Tried, failure: Failure) -> str:
    if failure.machine_lacks:
        return f"It needs {failure.machine_lacks}. Name one in the profile, or take the package out."
    if change := _change_that_works(lab, state, failure):
        return change
    if failure.system_files:
        return f"No Debian package that could be added has {failure.system_files[0]}. Use a base that has it."
    if failure.absent_module:
        return f"Add the package that has {failure.absent_module} to the profile, or correct that name."
    involved = " and ".join(f"{name} {state.lock.packages[name]}" for name in failure.pair) or "the package"
    return f"No release that was tried mends it. Pin {involved} to versions that you know to work together."


def _change_that_works(lab: Lab, state: Tried, failure: Failure) -> str | None:
    """A change that only the user may make. It was tried, and the import passed with it."""
    profile = lab.session.profile
    pins = {name: span for name, span in ranges_of(profile).spans.items() if span}
    given = {item.name for item in profile.direct}
    asker_first = reversed(failure.pair)
    names = sorted(asker_first, key=lambda name: name not in pins and name not in given)
    for name in names:
        for lock in Moves(lab, state, failure, _freed(profile, name)).of(name):
            if lab.retry(failure, state, lock) is None:
                works = f"{name}=={lock.packages[name]}"
                if name in pins:
                    return f"Relax {name}{pins[name]} in the profile. The import passes with {works}."
                if name in given:
                    return f'The import passes with "{works}" in packages, in place of its address.'
                return f'The import passes years back, with "{works}". To go there, add that to constraints.'
    return None


def _freed(profile: Profile, name: str) -> Profile:
    """Without the package's pins and address."""
    packages = Requirements.of(profile.packages, profile.target).loosened({name: ""})
    constraints = [line for line in profile.constraints if requirement_name(line) != name]
    direct = [item for item in profile.direct if item.name != name]
    return replace(profile, packages=tuple(packages), constraints=tuple(constraints), direct=tuple(direct))
