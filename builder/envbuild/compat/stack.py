"""A set of package versions on a target, and the build of torch that it implies."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envbuild.compat.builds import TorchBuild, cuda_of_index, torch_builds
from envbuild.compat.ranges import run_around
from envbuild.compat.tables import dotted, numbers, table
from envbuild.compat.target import Target

_RUNTIME = re.compile(r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?")


def series_of(version: Version) -> tuple[int, int]:
    return version.major, version.minor


def is_unknown(package: str, version: Version) -> bool:
    """Whether this is from a release series newer than any that the rules were checked against."""
    newest = table("rules")["newest"].get(package)
    return newest is not None and series_of(version) > numbers(newest)


@dataclass(frozen=True)
class Stack:
    versions: Mapping[str, Version]
    target: Target

    @classmethod
    def of(cls, packages: Mapping[str, str], target: Target) -> "Stack":
        """Packages whose version is not PEP 440 are left out, as no range can say anything about them."""
        versions: dict[str, Version] = {}
        for name, text in packages.items():
            with suppress(InvalidVersion):
                versions[canonicalize_name(name)] = Version(text)
        return cls(versions, target)

    def changed(self, package: str, version: Version) -> "Stack":
        return Stack({**self.versions, package: version}, self.target)

    @cached_property
    def build(self) -> TorchBuild | None:
        """None if there is no torch, or nothing tells what it was built for."""
        torch = self.versions.get("torch")
        if torch is None:
            return None
        series = series_of(torch)
        builds = torch_builds(self.target.arch)
        if torch.local:
            label = torch.local.split(".")[0]
            cuda = cuda_of_index(label)
            if cuda is None and label != "cpu":
                return None
        elif series <= builds[-1].series:
            return next((build for build in builds if build.series == series and build.on_pypi), None)
        else:
            runtimes = [version for name, version in self.versions.items() if _RUNTIME.fullmatch(name)]
            if not runtimes:
                return None
            cuda = dotted(series_of(max(runtimes)))
        # A build outside the table is taken to be like the last one before it.
        earlier = [
            build
            for build in builds
            if build.series <= series
            and bool(build.cuda) == bool(cuda)
            and numbers(build.cuda or "0") <= numbers(cuda or "0")
        ]
        like = max(earlier, key=lambda build: (numbers(build.cuda or "0"), build.series), default=None)
        return replace(like, series=series, cuda=cuda, on_pypi=not torch.local) if like else None

    @property
    def cuda(self) -> str | None:
        """None for a CPU build of torch, and for one that is not known."""
        return self.build.cuda if self.build else None

    @property
    def cpu_only(self) -> bool:
        return self.build is not None and self.build.cuda is None

    def torch_span(self, faulty: Callable[[TorchBuild], bool]) -> SpecifierSet:
        """The torch versions around this one, from the same index, whose builds are `faulty` too."""
        mine = self.build
        assert mine is not None
        peers = [
            build
            for build in torch_builds(self.target.arch)
            if (build.on_pypi if self.versions["torch"].local is None else build.cuda == mine.cuda)
        ]
        position = next((index for index, peer in enumerate(peers) if peer.series == mine.series), None)
        if position is None:
            return SpecifierSet(f"=={dotted(mine.series)}.*")
        return run_around([(dotted(peer.series), faulty(peer)) for peer in peers], position)
