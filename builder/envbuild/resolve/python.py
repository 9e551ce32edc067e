"""Resolving Python packages with uv, for the image's Python instead of the host's."""

import re
import sys
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import tomlkit
from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from envbuild.base.errors import EnvbuildError, UnsatisfiableError, UsageError
from envbuild.base.uv import run_uv
from envbuild.model.profile import Profile
from envbuild.model.wheel import Wheel
from envbuild.net.http import Missing
from envbuild.net.packages.fetcher import Fetcher
from envbuild.net.packages.indexes import file_name, links, pages, with_login_of
from envbuild.net.packages.settings import torch_index as torch_index_url

_COMPANIONS = ("torchvision", "torchaudio")
_MANYLINUX_IN_UV = (17, 28, *range(31, 41))


class NoSolutionError(UnsatisfiableError):
    """uv found none. It gives its reasons only as prose, which is read here and nowhere else."""

    @property
    def without_wheels(self) -> dict[str, list[SpecifierSet]]:
        """The packages that uv would have taken but for a wheel, each with the versions it looked at."""
        found = {}
        for name in re.findall(r"Wheels are required for `([^`]+)`", self.cause):
            pattern = rf"\b{re.escape(name)}(\S*)(?: \S+)?? ha(?:s|ve) no usable wheels"
            spans = []
            for text in re.findall(pattern, self.cause):
                with suppress(InvalidSpecifier):
                    spans.append(SpecifierSet(text))
            found[name] = spans or [SpecifierSet()]
        return found


@dataclass(frozen=True)
class Choice:
    """A package that uv chose, with its entries for the wheels that fit."""

    version: str
    wheels: Sequence[Mapping[str, Any]]


class Resolver:
    def __init__(
        self, fetcher: Fetcher, profile: Profile, full_python: str, keep: Iterable[Wheel], glibc: str = ""
    ) -> None:
        """Versions in `keep` stay for as long as they fit."""
        self._fetcher = fetcher
        self._python = full_python
        self._keep = {wheel.name: wheel for wheel in keep}
        arch = profile.hardware.arch.name
        minor = int((glibc or profile.target.glibc).split(".")[1])
        self._platform = f"{arch}-manylinux_2_{max(n for n in _MANYLINUX_IN_UV if n <= max(minor, 17))}"
        self._rank = {tag: rank for rank, tag in enumerate(_tags(profile.python, arch, minor))}
        self._offered: dict[tuple[str, Version], Wheel] = {}
        self._listed: dict[str, list[str]] = {}
        self._own_folder = fetcher.cache.scratch()

    def offer(self, path: Path, file: str) -> None:
        """Adds a wheel that no index has. For its version, it wins over any that an index does have."""
        sha256, size = self._fetcher.adopt(path.absolute().as_uri())
        name, version, _, _ = parse_wheel_filename(file)
        if not self._order(file):
            raise UsageError(f"{file} is not for the image's Python and processor.", "Build it for those.")
        self._offered[name, version] = Wheel(name, str(version), file, size, sha256)
        (self._own_folder / file).unlink(missing_ok=True)
        (self._own_folder / file).symlink_to(self._fetcher.cache.file(sha256))

    def was_offered(self, wheel: Wheel) -> bool:
        return wheel in self._offered.values()

    def resolve(
        self, requirements: Iterable[str], constraints: Iterable[str] = (), torch_index: str | None = None
    ) -> dict[str, Choice]:
        """PyTorch's index is asked only for a build that the user's own sources lack."""
        requirements, constraints = list(requirements), list(constraints)
        if not torch_index:
            return self._compile(requirements, constraints, [])
        wanted = [Requirement(line) for line in (*requirements, *constraints)]
        more = []
        for name in sorted({"torch", *(each.name for each in wanted if each.name in _COMPANIONS)}):
            spans = [each.specifier for each in wanted if each.name == name]
            own = [v for v in self._own_builds(name) if v.local == torch_index and all(v in s for s in spans)]
            if not own:  # Only this page is read: the index also has old copies of common packages.
                more.append(f"{torch_index_url(torch_index)}/{name}/")
            elif name == "torch":
                kept = self._keep.get(name)
                version = kept.version if kept and Version(kept.version) in own else max(own)
                constraints.append(f"torch=={version}")
        return self._compile(requirements, constraints, more)

    def _own_builds(self, package: str) -> set[Version]:
        """The labelled builds for this image that the user's find-links and indexes have."""
        if package not in self._listed:
            self._listed[package] = []
            for page in pages(self._fetcher.settings, package):
                with suppress(Missing):
                    self._listed[package] += map(file_name, links(self._fetcher.http, page))
        names = [*self._listed[package], *(wheel.file for wheel in self._offered.values())]
        labelled = filter(re.compile(rf"{package}-[\d.]+\+\w+(-[\w.]+){{3}}\.whl").fullmatch, names)
        return {parse_wheel_filename(name)[1] for name in labelled if self._order(name)}

    def pin(self, name: str, choice: Choice) -> Wheel:
        """The best of the choice's wheels, with its size and hash."""
        if offered := self._offered.get((name, Version(choice.version))):
            return offered
        kept = self._keep.get(name)
        if kept and kept.version == choice.version and self._order(kept.file):
            return kept
        entries = {file_name(entry["url"]): entry for entry in choice.wheels}
        best = max(entries, key=self._order, default=None)
        if best is None or not self._order(best):
            raise UnsatisfiableError(
                f"{name} {choice.version} has no wheel for the image.", "Use another version."
            )
        entry = entries[best]
        url = entry["url"]
        for index in (*self._fetcher.settings.find_links, *self._fetcher.settings.indexes):
            url = with_login_of(index, url)
        sha256 = entry.get("hashes", {}).get("sha256")
        size = (entry.get("size") or self._fetcher.http.size(url)) if sha256 else None
        if not size:
            found, size = self._fetcher.adopt(url)
            sha256 = sha256 or found
        return Wheel(name, choice.version, best, size, sha256.lower())

    def pin_uv(self) -> Wheel:
        """The uv that envbuild itself runs, in a build for the image."""
        return self.pin("uv", self.resolve([f"uv=={metadata.version('uv')}"])["uv"])

    def _order(self, file: str) -> tuple[Any, ...]:
        """Sorts better wheels later, and is empty for one that the image cannot use."""
        _, _, build, file_tags = parse_wheel_filename(file)
        ranks = [self._rank[tag] for tag in file_tags if tag in self._rank]
        return (-min(ranks), build, file) if ranks else ()

    def _compile(self, requirements: list[str], constraints: list[str], more: list[str]) -> dict[str, Choice]:
        folder, settings = self._fetcher.cache.scratch(), self._fetcher.settings
        env = dict(settings.for_uv)
        if self._offered:
            more = [*more, self._own_folder.as_uri()]
        if more:
            env["UV_FIND_LINKS"] = ",".join((*settings.find_links, *more))
        output, limits = folder / "pylock.toml", folder / "constraints.txt"
        limits.write_text("\n".join(constraints), encoding="utf-8")
        # uv prefers the versions that it finds in its output file.
        kept = [{"name": wheel.name, "version": wheel.version} for wheel in self._keep.values()]
        output.write_text(tomlkit.dumps({"lock-version": "1.0", "created-by": "envbuild", "packages": kept}))
        result = run_uv(
            [
                *("pip", "compile", "-", "--output-file", output, "--constraints", limits, "--quiet"),
                *("--python", sys.executable, "--python-version", self._python),
                *("--python-platform", self._platform, "--only-binary", ":all:", "--no-sources"),
                *settings.uv_flags,
            ],
            stdin="\n".join(requirements),
            env=env,
        )
        if result.returncode:
            said = result.stderr.strip()
            if "No solution found" in said:
                raise NoSolutionError(said, "Loosen or correct those requirements in the profile.")
            raise EnvbuildError(f"uv failed:\n{said}", "Check the network and your uv or pip index settings.")
        packages = tomllib.loads(output.read_text(encoding="utf-8")).get("packages", [])
        if direct := [package["name"] for package in packages if "version" not in package]:
            raise UsageError(f"{direct[0]} comes from an address, which a lock cannot hold.", "Use an index.")
        for entry in (entry for package in packages for entry in package.get("wheels", [])):
            if "path" in entry:
                entry["url"] = (folder / entry["path"]).resolve().as_uri()
        return {
            package["name"]: Choice(package["version"], package.get("wheels", [])) for package in packages
        }


def _tags(python: str, arch: str, glibc: int) -> list[tags.Tag]:
    legacy = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
    platforms = []
    for minor in range(glibc, 4, -1):
        platforms.append(f"manylinux_2_{minor}_{arch}")
        if minor in legacy:
            platforms.append(f"{legacy[minor]}_{arch}")
    platforms.append(f"linux_{arch}")
    version = tuple(map(int, python.split(".")))
    abi = f"cp{python.replace('.', '')}"
    return [*tags.cpython_tags(version, [abi], platforms), *tags.compatible_tags(version, abi, platforms)]
