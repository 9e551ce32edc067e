"""Resolving Python packages with uv, for the image's Python instead of the host's."""

import os
import sys
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from envbuild.base.errors import EnvbuildError, UnsatisfiableError, UsageError
from envbuild.base.packages import requirement_name
from envbuild.base.uv import run_uv
from envbuild.compat.sources import COMPANIONS
from envbuild.compat.wheel_tags import Interpreter
from envbuild.model.profile import Profile
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.net.packages.indexes import file_name, with_login_of
from envbuild.net.packages.releases import releases
from envbuild.net.packages.settings import torch_index as torch_index_url
from envbuild.resolve import uv_output
from envbuild.resolve.idle_python import idle_python
from envbuild.resolve.resolution import Choice, Chosen, NoSolutionError, UnreadSdistError, is_stand_in
from envbuild.resolve.uv_output import Trail
from envbuild.resolve.uv_runs import Done, Runs


class Resolver:
    def __init__(
        self, fetcher: Fetcher, profile: Profile, full_python: str, keep: Iterable[Wheel], glibc: str = ""
    ) -> None:
        """Versions in `keep` stay for as long as they fit."""
        self._fetcher = fetcher
        self.python = Interpreter(full_python, profile.hardware.arch.name, glibc or profile.target.glibc)
        self._keep = {wheel.name: wheel for wheel in keep}
        self._offered: dict[tuple[str, Version], Wheel] = {}
        self._own_folder = fetcher.cache.scratch()

    def offer(self, path: Path, file: str) -> None:
        """Adds a wheel that no index has. For its version, it wins over any that an index does have."""
        sha256, size = self._fetcher.adopt(path.absolute().as_uri())
        name, version, _, _ = parse_wheel_filename(file)
        if not self.python.order(file):
            raise UsageError(f"{file} is not for the image's Python and processor.", "Build it for those.")
        self._offered[name, version] = Wheel(name, str(version), file, size, sha256)
        (self._own_folder / file).unlink(missing_ok=True)
        (self._own_folder / file).symlink_to(self._fetcher.cache.file(sha256))

    def keeps(self, name: str, version: Version) -> bool:
        """Whether the version was locked before, or is given as a file."""
        kept = self._keep.get(name)
        return (name, version) in self._offered or bool(kept and Version(kept.version) == version)

    def resolve(
        self,
        requirements: Iterable[str],
        constraints: Iterable[str] = (),
        torch_index: str | None = None,
        sdists: Path | None = None,
    ) -> Chosen:
        """PyTorch's index is asked only for a build that the user's own sources lack.

        Sdists are candidates only with `sdists`, the folder of their stand-ins. None of their code runs.
        """
        requirements, constraints = list(requirements), list(constraints)
        if not torch_index:
            return self._compile(requirements, constraints, [], sdists)
        wanted = [Requirement(line) for line in (*requirements, *constraints)]
        more = []
        for name in sorted({"torch", *(each.name for each in wanted if each.name in COMPANIONS)}):
            spans = [each.specifier for each in wanted if each.name == name]
            own = [v for v in self._own_builds(name) if v.local == torch_index and all(v in s for s in spans)]
            if not own:  # Only this page is read: the index also has old copies of common packages.
                more.append(f"{torch_index_url(torch_index)}/{name}/")
            elif name == "torch":
                kept = self._keep.get(name)
                version = kept.version if kept and Version(kept.version) in own else max(own)
                constraints.append(f"torch=={version}")
        return self._compile(requirements, constraints, more, sdists)

    def _own_builds(self, package: str) -> set[Version]:
        """The labelled builds for this image that the user's find-links and indexes have."""
        offered = {version for name, version in self._offered if name == package}
        listed = {each.version for each in releases(self._fetcher, package) if each.wheels_for(self.python)}
        return {version for version in offered | listed if version.local}

    def pin(self, name: str, choice: Choice) -> Wheel:
        """The best of the choice's wheels, with its size and hash."""
        if offered := self._offered.get((name, Version(choice.version))):
            return offered
        kept = self._keep.get(name)
        if kept and kept.version == choice.version and kept.file and self.python.order(kept.file):
            return kept
        entries = {file_name(entry["url"]): entry for entry in choice.wheels}
        best = max(entries, key=self.python.order, default=None)
        if best is None or not self.python.order(best):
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

    def _compile(
        self, requirements: list[str], constraints: list[str], pages: list[str], sdists: Path | None
    ) -> Chosen:
        folder, settings = self._fetcher.cache.scratch(), self._fetcher.settings
        env = settings.for_uv | uv_output.LOGGING
        folders = [self._own_folder, *([sdists] if sdists else [])]
        if more := [*pages, *(each.as_uri() for each in folders if any(each.iterdir()))]:
            env["UV_FIND_LINKS"] = ",".join((*settings.find_links, *more))
        constraints = list(dict.fromkeys(constraints))
        output, limits = folder / "pylock.toml", folder / "constraints.txt"
        limits.write_text("\n".join(constraints), encoding="utf-8")
        if sdists:
            builds = ["--python", str(idle_python(self._fetcher.cache)), "--no-build-isolation"]
        else:
            builds = ["--python", sys.executable, "--only-binary", ":all:"]
        command: list[str | Path] = [
            *("pip", "compile", "-", "--output-file", output, "--constraints", limits, "--quiet"),
            *("--python-version", self.python.version, "--python-platform", self.python.uv_platform),
            *("--no-sources", *builds, *settings.uv_flags),
        ]

        def run(*flags: str | Path) -> Done:
            # uv prefers the versions that it finds in its output file.
            kept = "".join(f'{{name = "{w.name}", version = "{w.version}"}},' for w in self._keep.values())
            output.write_text(f'lock-version = "1.0"\ncreated-by = "envbuild"\npackages = [{kept}]\n')
            return run_uv([*command, *flags], stdin="\n".join(requirements), env=env)

        runs = self._fetcher.once(("uv's runs", *pages), lambda: Runs(self._fetcher.cache))
        result = runs.next(run, {requirement_name(line) for line in requirements if ";" not in line})
        trail = Trail.read(result.stderr, Counter(map(requirement_name, constraints)))
        if result.returncode:
            raise _failure(uv_output.message(result.stderr), trail)
        packages = tomllib.loads(output.read_text(encoding="utf-8")).get("packages", [])
        return {package["name"]: self._choice(package, folder, trail) for package in packages}

    def _choice(self, package: Mapping[str, Any], folder: Path, trail: Trail) -> Choice:
        name, version = package["name"], package.get("version")
        if version is None:
            raise UsageError(f"{name} comes from an address, which a lock cannot hold.", "Use an index.")
        wheels = []
        for entry in package.get("wheels", []):
            if "path" in entry:
                entry["url"] = Path(os.path.abspath(folder / entry["path"])).as_uri()
            file = file_name(entry["url"])
            if self.python.installs(file) and not is_stand_in(file):
                wheels.append(entry)
        rejected = sorted(trail.tried.get(name, set()) - {version})
        return Choice(version, wheels, trail.needs.get((name, version), ()), rejected)


def _failure(said: str, trail: Trail) -> EnvbuildError:
    if "No solution found" in said:
        unsolved = NoSolutionError(said, "Loosen or correct those requirements in the profile.")
        unsolved.trail = trail
        return unsolved
    words = f"uv failed:\n{said}", "Check the network and your uv or pip index settings."
    if sdist := uv_output.unbuilt(said):
        unread = UnreadSdistError(*words)
        unread.name, unread.version = sdist
        unread.trail = trail
        return unread
    return EnvbuildError(*words)
