"""Advice for releases that have wheels only for another Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from envbuild.compat.platforms import PYTHONS
from envbuild.compat.tables import numbers
from envbuild.compat.wheel_tags import Interpreter
from envbuild.net.packages.fetcher import Fetcher
from envbuild.net.packages.releases import releases
from envbuild.resolve.sources import BuildError


def advice(fetcher: Fetcher, python: Interpreter, name: str, span: SpecifierSet) -> str:
    """Empty unless the range has no wheel for this Python, and has one for another that images can have."""
    found = [release for release in releases(fetcher, name) if release.version in span]

    def has_wheel(interpreter: Interpreter) -> bool:
        return any(release.wheels_for(interpreter) for release in found)

    others = [series for series in PYTHONS if has_wheel(replace(python, version=f"{series}.99"))]
    if has_wheel(python) or python.series in others or not others:
        return ""
    nearest = min(others, key=lambda series: abs(numbers(series)[1] - numbers(python.series)[1]))
    return (
        f"{name}{span} has no wheel for Python {python.series}, but has for {', '.join(others)}. "
        f'Set python = "{nearest}" in the profile.'
    )


@contextmanager
def advising(fetcher: Fetcher, python: Interpreter, name: str, version: str) -> Iterator[None]:
    """Gives that advice first if the release does not build."""
    try:
        yield
    except BuildError as error:
        if other := advice(fetcher, python, name, SpecifierSet(f"=={version}")):
            raise BuildError(error.cause, f"{other}\n{error.fix}") from None
        raise
