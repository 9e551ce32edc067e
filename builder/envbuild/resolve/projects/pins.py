"""The pins of lock files and freezes, as limits on a profile's packages."""

from collections import defaultdict
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from envbuild.resolve.projects.declared import Dependency, Project


def with_addresses(packages: list[Dependency], pins: list[Dependency], project: Project) -> list[Dependency]:
    """A lock knows the commit behind a branch. A constraint holds no address, so the package gets it."""
    addressed = {pin.name: pin for pin in pins}
    named = {each.name for each in packages} | project.unchosen
    for pin in addressed.values():
        if pin.name not in named:
            project.remarks.leave_out(
                f"the address of {pin.name} ({pin.where})",
                "A constraint holds none, and the project does not name that package.",
                "If the lock needs it, add it to packages with its address.",
            )
    return [each.taken_from(addressed[each.name]) if each.name in addressed else each for each in packages]


def as_constraints(pins: list[Dependency], stated: list[Dependency], project: Project) -> list[Dependency]:
    """`stated` are the project's own packages and constraints, which win over a lock that lags behind."""
    by_name = defaultdict(list)
    for pin in pins:
        if pin.versions and not pin.has_address:
            by_name[pin.name].append(replace(pin, extras=frozenset()))
    constraints = []
    for name, options in by_name.items():
        own = [each for each in stated if each.name == name]
        if any(each.has_address or each.versions in (pin.versions for pin in options) for each in own):
            continue
        fitting = list(dict.fromkeys(pin for pin in options if all(_allows(each, pin) for each in own)))
        if name in project.overridden:
            why = "The project overrides what other packages require of it."
        elif not fitting:
            why = "The project's own limits rule it out."
        elif len({pin.versions for pin in fitting}) > 1 and not all(pin.marker for pin in fitting):
            why = "There are several, and nothing says which one is meant."
        else:
            constraints += fitting
            continue
        what = f"the pin {' or '.join(map(str, options))} ({options[0].where})"
        project.remarks.leave_out(what, why, "To have it, add it to constraints.")
    return constraints


def _allows(own: Dependency, pin: Dependency) -> bool:
    return not (SpecifierSet(own.versions, prereleases=True) & pin.versions).is_unsatisfiable()
