"""What a profile's requirements allow, as far as that can be told without a resolver."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Requirements:
    lines: tuple[str, ...]
    target: Target
    spans: Mapping[str, SpecifierSet]
    from_files: frozenset[str]

    @classmethod
    def of(cls, lines: Iterable[str], target: Target) -> "Requirements":
        lines = tuple(lines)
        spans: dict[str, SpecifierSet] = {}
        from_files = set()
        for requirement in filter(None, (_parse(line, target) for line in lines)):
            name: str = canonicalize_name(requirement.name)
            spans[name] = spans.get(name, SpecifierSet()) & requirement.specifier
            if requirement.url:
                from_files.add(name)
        return cls(lines, target, spans, frozenset(from_files))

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

    def loosened(self, spans: Mapping[str, str]) -> Sequence[str]:
        """The lines, with these packages' ranges replaced and their extras kept."""

        def rewrite(line: str) -> str:
            requirement = _parse(line, self.target)
            if requirement is None or canonicalize_name(requirement.name) not in spans:
                return line
            requirement.specifier = SpecifierSet(spans[canonicalize_name(requirement.name)])
            return str(requirement)

        return [rewrite(line) for line in self.lines]
