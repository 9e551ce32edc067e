"""The wheels that CUDA extensions publish with their releases, each for one torch. Data says which exist."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.base.errors import EnvbuildError, UnsatisfiableError
from envbuild.compat.builds import TorchBuild, torch_builds
from envbuild.compat.tables import dotted, table
from envbuild.model.profile import Profile
from envbuild.model.profile.recipes import Recipe
from envbuild.model.wheel import Wheel
from envbuild.resolve.sources.source import Source
from envbuild.resolve.sources.toolset import pins_of
from envbuild.resolve.sources.torch_builds import build_of

GITHUB = "https://github.com"
_OWN_WHEEL = 'list a wheel of your own in packages, by its path or as "{name} @ URL"'
_NEW_ABI = ((2, 7), ((2, 6), "12.6"))
"""The series from which every build of torch has C++11's ABI, and the one earlier build that has it."""


@dataclass(frozen=True)
class Upstream:
    name: str
    recipe: Recipe
    profile: Profile

    def constraints(self, version: str) -> list[str]:
        """Steers torch to a series that this release has a wheel for, or else away from the release."""
        pins = pins_of(self.profile)
        if series := self._series(version, pins.get("torch", SpecifierSet())):
            return [f"torch{_span(series)}"]
        allowed = pins.get(self.name, SpecifierSet()).filter(self._versions())
        others = [other for other in allowed if self._series(other, pins.get("torch", SpecifierSet()))]
        if not others:
            raise self._refusal(version, f"torch{pins.get('torch', '')}")
        newest = max(others, key=Version)
        return [f"{self.name}<={newest}" if Version(newest) < Version(version) else f"{self.name}!={version}"]

    def asset(self, version: str, torch: Wheel | None) -> str:
        """The wheel for exactly this torch, as `TAG/FILE`."""
        build = build_of(torch, self.profile) if torch else None
        if found := build and self._asset(version, build):
            return found
        raise self._refusal(version, f"torch {torch.version}" if torch else "a set without torch")

    def _versions(self) -> list[str]:
        return sorted({version for row in self.recipe.prebuilt for version in row.versions}, key=Version)

    def _asset(self, version: str, build: TorchBuild) -> str:
        profile = self.profile
        is_new = build.series >= _NEW_ABI[0] or (build.series, build.cuda) == _NEW_ABI[1]
        torch, abi = dotted(build.series), str(is_new).upper()
        for row in self.recipe.prebuilt:
            labels = [label for label in row.cuda if label[:2] == (build.cuda or "")[:2]]
            fits = profile.python in row.python and build.arch in row.arch and abi in row.abi
            if labels and fits and version in row.versions and torch in row.torch:
                return self.recipe.asset.format(
                    module=self.name.replace("-", "_"),
                    version=version,
                    cuda=labels[0],
                    torch=torch,
                    abi=abi,
                    python=f"cp{profile.python.replace('.', '')}",
                    arch=build.arch,
                )
        return ""

    def _series(self, version: str, allowed: SpecifierSet) -> list[tuple[int, ...]]:
        labels = {Version(pin.version).local for pin in allowed if "+" in pin.version}
        return [
            build.series
            for build in self._builds(labels)
            if self._asset(version, build) and _admits(allowed, build.series)
        ]

    def _builds(self, labels: set[str | None]) -> Iterator[TorchBuild]:
        """For each series of torch, the build that this profile would get."""
        hardware = self.profile.hardware
        first = table("builds")["first-torch"].get(self.profile.python, "0")
        fitting = [
            build
            for build in torch_builds(hardware.arch.name)
            if hardware.gpu and build.fits(hardware.gpu, hardware.driver)
            if hardware.cuda in (None, build.cuda) and (not labels or build.index in labels)
            if Version(dotted(build.series)) >= Version(first)
        ]
        for series in sorted({build.series for build in fitting}):
            builds = [build for build in fitting if build.series == series]
            yield next((build for build in builds if build.on_pypi), builds[-1])

    def _refusal(self, version: str, torch: str) -> UnsatisfiableError:
        profile, name = self.profile, self.name
        if not profile.hardware.gpu:
            fix = f'Name a card under [hardware], as in gpu = "A100", or take {name} out of packages.'
            return UnsatisfiableError(f"{name} is a CUDA extension, and this profile has no GPU.", fix)
        cuda = f", CUDA {profile.hardware.cuda}" if profile.hardware.cuda else ""
        cause = (
            f"{name} {version} has no prebuilt wheel for {torch}{cuda}, Python {profile.python} "
            f"and the {profile.hardware.gpu.name}, and envbuild does not compile CUDA code."
        )
        return UnsatisfiableError(cause, " Or ".join([*self._ways_out(version), _own_wheel(name)]) + ".")

    def _ways_out(self, version: str) -> Iterator[str]:
        versions = self._versions()
        pinned_torch = pins_of(self.profile).get("torch")
        for_torch = [other for other in versions if pinned_torch and self._series(other, pinned_torch)]
        if for_torch:
            yield f'Pin "{self.name}=={for_torch[-1]}".'
        for other in (version, *reversed(versions)):
            if series := self._series(other, SpecifierSet()):
                also = "" if other == version else f'"{self.name}=={other}" with '
                yield f'{"pin" if for_torch else "Pin"} {also}"torch{_span(series)}".'
                return
        pythons = sorted({python for row in self.recipe.prebuilt for python in row.python}, key=Version)
        if self.profile.python not in pythons:
            yield f'Set python = "{pythons[-1]}".'
        else:
            yield "Leave out cuda, or change it or python."


def url_of(recipe: Recipe, asset: str) -> str:
    mirror = os.environ.get("ENVBUILD_GITHUB", "").rstrip("/") or GITHUB
    return f"{mirror}/{recipe.github}/releases/download/{quote(asset)}"


def unreachable(name: str, error: EnvbuildError) -> EnvbuildError:
    fix = f"Check the network, set ENVBUILD_GITHUB to a mirror of GitHub, or {_own_wheel(name)}."
    return EnvbuildError(f"Upstream's prebuilt wheel of {name} cannot be fetched: {error.cause}", fix)


def no_toolchain(source: Source) -> UnsatisfiableError:
    cause = (
        f"{source.label} is a CUDA extension with no prebuilt wheel, and envbuild does not compile CUDA code."
    )
    fix = (
        f"Use a release that has wheels, or {_own_wheel(source.name)}. If it can be built without CUDA, "
        f"give the variables for that as env under [builds.{source.name}], with nvcc = false."
    )
    return UnsatisfiableError(cause, fix)


def _own_wheel(name: str) -> str:
    return _OWN_WHEEL.format(name=name)


def _admits(allowed: SpecifierSet, series: tuple[int, ...]) -> bool:
    return not (allowed & f"=={dotted(series)}.*").is_unsatisfiable()


def _span(series: list[tuple[int, ...]]) -> str:
    first, (major, last) = series[0], series[-1]
    gaps = [minor for minor in range(first[1], last) if (major, minor) not in series]
    return ",".join([f">={dotted(first)}", f"<{major}.{last + 1}", *(f"!={major}.{gap}.*" for gap in gaps)])
