"""Where torch may come from for a target, in order of preference."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.base.packages import build_label
from envbuild.compat.builds import Series, TorchBuild, index_name, is_future_cuda, torch_builds
from envbuild.compat.judging import conflicts
from envbuild.compat.requirements import Requirements
from envbuild.compat.rules import Rules
from envbuild.compat.stack import Stack
from envbuild.compat.tables import dotted
from envbuild.compat.target import Target


@dataclass(frozen=True)
class TorchSource:
    """An index (None: PyPI), the torch versions to take from it, and the known series among those."""

    index: str | None
    span: SpecifierSet
    series: frozenset[Series] = frozenset()
    # False where the profile names the very build, or has no torch: then any build is taken.
    chosen: bool = True

    def labelled(self, pins: Mapping[str, Version]) -> dict[str, Version]:
        """The versions that these pins get from this source."""
        ours = [name for name in ("torch", *COMPANIONS) if name in pins] if self.index else []
        return {**pins, **{name: Version(f"{pins[name].public}+{self.index}") for name in ours}}


ANY = TorchSource(None, SpecifierSet(), chosen=False)
COMPANIONS = ("torchvision", "torchaudio")
"""PyTorch's index has a build of these for each build of torch."""


def is_wanted(build: TorchBuild, target: Target) -> bool:
    """Whether this is the kind of build that the profile asks for."""
    if target.gpu is None:
        return build.cuda is None
    return build.cuda is not None and target.cuda in (None, build.cuda)


def _usable(build: TorchBuild, target: Target, rules: Rules) -> bool:
    alone = Stack({"torch": Version(build.version)}, target)
    return is_wanted(build, target) and all(match.rule.when for match in conflicts(alone, rules))


def _source(index: str | None, builds: list[TorchBuild], usable: set[TorchBuild]) -> TorchSource | None:
    """Versions beyond the table stay allowed unless the newest known one is already unfit."""
    good = [position for position, build in enumerate(builds) if build in usable]
    if not good:
        return None
    clauses = [f">={dotted(builds[good[0]].series)}"]
    clauses += [f"!={dotted(build.series)}.*" for build in builds[good[0] : good[-1]] if build not in usable]
    last = builds[good[-1]].series
    if last < torch_builds()[-1].series:
        clauses.append(f"<{last[0]}.{last[1] + 1}")
    series = frozenset(builds[position].series for position in good)
    return TorchSource(index, SpecifierSet(",".join(clauses)), series)


def torch_sources(wanted: Requirements, rules: Rules, pytorch_index: bool) -> list[TorchSource]:
    """PyPI first if a build there fits, then PyTorch's indexes by their newest release."""
    target = wanted.target
    pin = wanted.exact().get("torch")
    if "torch" in wanted.from_files:
        return [ANY]
    if pin and pin.local:
        index = build_label(str(pin))
        return [TorchSource(index, SpecifierSet(), chosen=bool(target.cuda and index))]
    labels = (build_label(str(pin)) for name, pin in wanted.exact().items() if name in COMPANIONS)
    if index := next(filter(None, labels), None):
        return [TorchSource(index, SpecifierSet(), chosen=bool(target.cuda))]
    builds = torch_builds(target.arch)
    found: list[TorchSource | None]
    if target.cuda and is_future_cuda(target.cuda):
        major, minor = builds[-1].series
        on_pypi = TorchSource(None, SpecifierSet(f">={major}.{minor + 1}"))
        found = [on_pypi, TorchSource(index_name(target.cuda), SpecifierSet())]
    else:
        usable = {build for build in builds if _usable(build, target, rules)}
        indexes = dict.fromkeys(build.index for build in reversed(builds) if build in usable)
        found = [_source(None, [build for build in builds if build.on_pypi], usable)]
        for name in indexes:
            found.append(_source(name, [build for build in builds if build.index == name], usable))
    allowed = (source for source in found if source and wanted.allows("torch", source.span))
    return [source for source in allowed if source.index or not pytorch_index]
