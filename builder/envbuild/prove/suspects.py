"""Whom a failed import points to, the likeliest first."""

import re
from collections.abc import Callable, Iterator
from datetime import date

from packaging.utils import canonicalize_name

from envbuild import compat
from envbuild.doctor import names
from envbuild.doctor.reports import explain
from envbuild.model.lock import Lock
from envbuild.prove.proof import Failure
from envbuild.resolve.apt import Apt

_MOST_DEPENDENCIES = 6
Uploaded = Callable[[str], date | None]
"""The day on which a package's locked release came out."""


def to_move(failure: Failure, lock: Lock, target: compat.Target, uploaded: Uploaded) -> Iterator[str]:
    """Of two packages that disagree, the younger has most likely changed. Then come those around them."""
    yield from sorted(failure.pair, key=lambda name: uploaded(name) or date.min, reverse=True)
    for finding in explain(failure.log, lock.packages, target):
        yield from (name for name in finding.blames if name in lock.packages)
    yield from failure.named
    yield from failure.callers
    if failure.absent_module:
        return
    written = uploaded(failure.callers[0]) if failure.callers else None
    dependencies = [name for name in failure.dependencies if name in lock.packages]
    younger = [name for name in dependencies if (uploaded(name) or date.max) > (written or date.min)]
    yield from younger[:_MOST_DEPENDENCIES]


def providers(failure: Failure) -> list[str]:
    """The packages that may have the module which is absent."""
    if not failure.absent_module:
        return []
    known = names.package_of_module(failure.absent_module)
    top = canonicalize_name(failure.absent_module.partition(".")[0])
    declared = [name for name in failure.dependencies if top.strip("-") in name]
    guesses = [known, *declared, canonicalize_name(failure.absent_module)]
    return [name for name in dict.fromkeys(guesses) if name not in (names.PYTHON, names.USER)]


def in_debian(failure: Failure, apt: Apt) -> str | None:
    """The package of the first of the files that were sought which Debian has."""
    for file in failure.system_files:
        path = re.escape(file) if file.startswith("bin/") else rf"lib/(?:\w+-linux-gnu/)?{re.escape(file)}"
        # A library with no number is a link for compilers, and any number will do for ctypes.
        patterns = [rf"{path}(?:\.\d+)+", path] if file.endswith(".so") else [path]
        for pattern in patterns:
            if package := apt.package_with(pattern, file):
                return package
    return None


def is_vouched_for(package: str, failure: Failure) -> bool:
    """Whether more speaks for a provider than that it has the module's name, which anyone could register."""
    data = names.data("names")
    return package in (
        *failure.dependencies,
        *data["packages"],
        *data["installable"],
        *data["aliases"].values(),
    )
