"""What uv says of a resolution beyond its result. It gives that only as text, which is read here alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from envbuild.compat.ranges import is_ceiling

LOGGING = {"RUST_LOG": "uv_resolver::resolver=debug"}

_LOG_LINE = re.compile(r"^(?:DEBUG|INFO|WARN) .*\n?", re.MULTILINE)
_STEP = re.compile(
    r"^DEBUG (?:Selecting: (?P<tried>[\w.-]+)\S*?==(?P<at>\S+)"
    r"|Adding transitive dependency for (?P<parent>[\w.-]+)\S*?==(?P<of>\S+): "
    r"(?P<child>[\w.-]+)(?:\[.*?\])?(?:\{.*\})?(?P<range>.*))",
    re.MULTILINE,
)
_SOUGHT = re.compile(
    r"^DEBUG (?:Searching for a compatible version of|No compatible version found for:) ([\w.-]+)",
    re.MULTILINE,
)
_NOT_CACHED = re.compile(r"needs to be downloaded|not found in the cache|[Nn]etwork (connectivity|was) ")
_UNBUILT = re.compile(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`")


@dataclass(frozen=True)
class Need:
    """One release's requirement of a package."""

    name: str
    spans: str
    """Ranges with ` | ` between them, of which one must hold."""

    def allows(self, version: Version) -> bool:
        return any(span.contains(version, prereleases=True) for span in self._parsed)

    @property
    def is_ceiling(self) -> bool:
        return is_ceiling(self._parsed[-1])

    def __str__(self) -> str:
        return self.name + " or ".join(map(_plain, self._parsed))

    @cached_property
    def _parsed(self) -> list[SpecifierSet]:
        # A trailing plus stands for the point just past a version's local builds.
        text = re.sub(r">=?([^\s,]+)\+(?=,|\s|$)", r">\1", self.spans)
        text = re.sub(r"<=?([^\s,]+)\+(?=,|\s|$)", r"<=\1", text)
        try:
            return [SpecifierSet("" if part == "*" else part) for part in text.split(" | ")]
        except InvalidSpecifier:
            return [SpecifierSet()]


def _plain(span: SpecifierSet) -> str:
    clauses = sorted((str(clause).removesuffix(".dev0") for clause in span), reverse=True)
    ends = {clause.lstrip("<>=") for clause in clauses}
    return f"=={ends.pop()}" if len(clauses) == 2 and len(ends) == 1 else ",".join(clauses)


@dataclass(frozen=True)
class Trail:
    """The releases that uv tried on its way, and what each of them requires."""

    tried: Mapping[str, set[str]] = field(default_factory=dict)
    needs: Mapping[tuple[str, str], Sequence[Need]] = field(default_factory=dict)

    @classmethod
    def read(cls, log: str, constrained: Mapping[str, int]) -> "Trail":
        """`constrained` counts the constraints on each package. uv repeats them after every requirement."""
        tried = defaultdict(set)
        needs: dict[tuple[str, str], list[Need]] = defaultdict(list)
        seen: Counter[str] = Counter()
        for step in _STEP.finditer(log):
            if step["tried"]:
                tried[step["tried"]].add(step["at"])
                seen.clear()
                continue
            child = step["child"]
            is_constraint = seen[child] % (constrained.get(child, 0) + 1)
            seen[child] += 1
            if not is_constraint and child != step["parent"]:
                needs[step["parent"], step["of"]].append(Need(child, step["range"].strip()))
        return cls(dict(tried), dict(needs))


def message(log: str) -> str:
    return _LOG_LINE.sub("", log).strip()


def unbuilt(said: str) -> tuple[str, str] | None:
    """The name and version of the sdist whose code uv wanted to run."""
    match = _UNBUILT.search(said)
    return (match[1], match[2]) if match else None


def lacks_cache(log: str) -> bool:
    """As in a home folder that cannot be written."""
    return bool(re.search(r"Failed to initialize cache|Failed to write to the client cache", log))


def sought(log: str) -> set[str]:
    """The packages among whose releases uv chose."""
    return set(_SOUGHT.findall(log))


def missed_the_network(log: str) -> bool:
    """Offline, uv passes over what its cache lacks, and so may settle for other releases."""
    return bool(_NOT_CACHED.search(log))
