"""What a profile's requirements allow, as far as that can be told without a resolver."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild.compat.target import Target

# When a conflict can be repaired in several ways, the package latest in this list gives way first.
# Packages outside the list give way before all of them. triton is next to torch, which pins it.
PRECEDENCE = ("torch", "triton", "bitsandbytes", "transformers", "accelerate", "peft", "trl")


def rank(package: str) -> int:
    return PRECEDENCE.index(package) if package in PRECEDENCE else len(PRECEDENCE)


def _parse(line: str, target: Target) -> Requirement | None:
    """None for a path, or for a requirement whose marker leaves out the target."""
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return None
    environment = {
        "python_version": target.python,
        "python_full_version": f"{target.python}.0",
        "platform_machine": target.arch,
        "platform_system": "Linux",
        "sys_platform": "linux",
        "os_name": "posix",
    }
    return requirement if not requirement.marker or requirement.marker.evaluate(environment) else None


def _spans(requirements: Iterable[Requirement]) -> dict[str, SpecifierSet]:
    spans: dict[str, SpecifierSet] = {}
    for requirement in requirements:
        name: str = canonicalize_name(requirement.name)
        spans[name] = spans.get(name, SpecifierSet()) & requirement.specifier
    return spans


def _constraints(requirements: Iterable[Requirement]) -> tuple[str, ...]:
    return tuple(f"{name}{span}" for name, span in _spans(requirements).items() if span)


@dataclass(frozen=True)
class Requirements:
    lines: tuple[str, ...]
    constraints: tuple[str, ...]
    """The user's limits on versions, which add no package."""
    limits: tuple[str, ...]
    """More of those, which are not the user's to loosen."""
    target: Target
    named: frozenset[str]
    """The packages that are sure to be in the set."""
    own: Mapping[str, SpecifierSet]
    """The ranges that the user wrote."""
    spans: Mapping[str, SpecifierSet]
    """Those, within the limits."""
    from_files: frozenset[str]

    @classmethod
    def of(
        cls, lines: Iterable[str], target: Target, constraints: Iterable[str] = (), limits: Iterable[str] = ()
    ) -> "Requirements":
        lines = tuple(lines)
        named, own, more = (
            [requirement for line in each if (requirement := _parse(line, target))]
            for each in (lines, constraints, limits)
        )
        return cls(
            lines,
            _constraints(own),
            _constraints(more),
            target,
            frozenset(_spans(named)),
            _spans([*named, *own]),
            _spans([*named, *own, *more]),
            frozenset(_spans(each for each in named if each.url)),
        )

    def allows(self, package: str, span: SpecifierSet) -> bool:
        both = self.spans.get(package, SpecifierSet()) & span
        return package not in self.from_files and not both.is_unsatisfiable()

    def exact(self) -> dict[str, Version]:
        """The packages that are pinned to one version."""
        return {
            name: Version(clause.version)
            for name, span in self.spans.items()
            for clause in span
            if clause.operator == "==" and not clause.version.endswith(".*")
        }

    def loosened(self, spans: Mapping[str, str]) -> list[str]:
        """The lines, with these packages' ranges replaced and their extras kept."""
        return [self._rewritten(line, spans) for line in self.lines]

    def relaxed(self, spans: Mapping[str, str], target: Target) -> "Requirements":
        """For this target, with these packages' ranges replaced in the lines and the constraints."""
        constraints = [self._rewritten(line, spans) for line in self.constraints]
        loose = self.of(self.loosened(spans), target, constraints, self.limits)
        return replace(loose, from_files=self.from_files)

    def _rewritten(self, line: str, spans: Mapping[str, str]) -> str:
        requirement = _parse(line, self.target)
        if requirement is None or canonicalize_name(requirement.name) not in spans:
            return line
        requirement.specifier = SpecifierSet(spans[canonicalize_name(requirement.name)])
        return str(requirement)
