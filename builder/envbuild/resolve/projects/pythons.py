"""Choosing a project's Python."""

import re
from collections.abc import Iterable

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envbuild.base.errors import UsageError
from envbuild.compat.platforms import PYTHONS
from envbuild.compat.tables import numbers
from envbuild.model.profile import Profile
from envbuild.resolve.projects import places
from envbuild.resolve.projects.declared import Project
from envbuild.resolve.projects.markers import Platform

_EVERY = [f"3.{minor}" for minor in range(40)]


def choose_python(asked: str | None, project: Project, arch: str) -> str:
    """The default where the project allows it, and otherwise the nearest that it does allow."""
    required = ",".join(dict.fromkeys(filter(None, project.requires_python)))
    allowed = _fitting(required, PYTHONS)
    if asked in PYTHONS:
        if asked not in allowed:
            project.remarks.notes.append(f"The project requires Python {required}, and --python wins.")
        return asked
    if asked or not allowed:
        choices = f"{', '.join(PYTHONS[:-1])} or {PYTHONS[-1]}"
        fix = f"Pass --python {choices}. For another, then set python and base in the profile."
        raise UsageError(f"envbuild's own base has no Python {asked or required}.", fix)
    # An export may mark every line with the Pythons that it was made for.
    allowed = [v for v in allowed if any(map(Platform(v, arch).may_need, project.dependencies))] or allowed
    for used in filter(None, [*project.made_with_python, _of_wheels(project)]):
        if fitting := _fitting(used, allowed):
            return _nearest(Profile.python, fitting)
        if elsewhere := _fitting(used, _EVERY):
            theirs = _nearest(Profile.python, elsewhere)
            ours = _nearest(theirs, allowed)
            project.remarks.notes.append(
                f"The project was made with Python {theirs}. The nearest here is {ours}."
            )
            return ours
    return _nearest(Profile.python, allowed)


def _fitting(specifier: str, pythons: Iterable[str]) -> list[str]:
    """A profile cannot choose the patch release, so any will do."""
    try:
        wanted = SpecifierSet(re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", specifier))  # As in >=3.8.*
    except InvalidSpecifier:
        raise UsageError(f"requires-python is {specifier!r}.", 'Correct it, as in ">=3.10".') from None
    return [python for python in pythons if not (wanted & SpecifierSet(f"=={python}.*")).is_unsatisfiable()]


def _nearest(python: str, pythons: list[str]) -> str:
    """Of two that are equally near, the newer."""
    minor = numbers(python)[1]
    return min(pythons, key=lambda other: (abs(numbers(other)[1] - minor), -numbers(other)[1]))


def _of_wheels(project: Project) -> str:
    """A wheel that is given by address, for one Python only, says which one is meant."""
    found = set()
    for each in project.dependencies:
        tag = re.search(r"-cp3(\d+)-cp3\d+-[^-]*linux", places.file_of(each))
        if tag and "python" not in each.marker:
            found.add(f"==3.{tag[1]}.*")
    return found.pop() if len(found) == 1 else ""
