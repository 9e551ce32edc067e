"""What the upload days of releases say: which are years back, and which are not worth compiling."""

from collections.abc import Sequence
from datetime import date, timedelta

from envbuild.compat.wheel_tags import Interpreter
from envbuild.net.packages.releases import Release

YEAR = timedelta(365)
YEARS = 2 * YEAR


def finals(found: Sequence[Release]) -> list[Release]:
    return [release for release in found if not release.version.is_prerelease]


def first_recent(found: Sequence[Release], day: date) -> Release | None:
    """The lowest release that was not years behind the highest one on that day. None if no days are known."""
    dated = [(release, release.uploaded) for release in found]
    then = [uploaded for _, uploaded in dated if uploaded and uploaded <= day]
    if not then:
        return None
    return next(release for release, uploaded in dated if uploaded and uploaded >= then[-1] - YEARS)


def passed_over(found: Sequence[Release], python: Interpreter) -> list[Release]:
    """The releases with no wheel for this Python, where people would rather have an earlier one's wheel."""
    passed = []
    with_wheel: Release | None = None
    for release in found:
        if release.wheels_for(python):
            with_wheel = with_wheel if release.version.is_prerelease else release
        elif with_wheel and _serves_instead(with_wheel, release, python):
            passed.append(release)
    return passed


def _serves_instead(earlier: Release, release: Release, python: Interpreter) -> bool:
    gap = release.uploaded - earlier.uploaded if release.uploaded and earlier.uploaded else None
    if release.has_wheel:  # They are for other systems, so its makers do not expect it to be compiled.
        return gap is None or gap <= YEARS
    # Its makers ship compiled wheels, and left them out this once.
    is_compiled = not any(name.endswith("-any.whl") for name in earlier.wheels_for(python))
    return is_compiled and gap is not None and gap <= YEAR / 2
