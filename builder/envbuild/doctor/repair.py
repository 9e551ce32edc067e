"""The smallest change of versions that the rules accept. It needs no resolver and no network."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.compat import Match, Rules, bitsandbytes
from envbuild.compat.builds import TorchBuild, torch_builds
from envbuild.compat.drivers import driver_floor, driver_meets, jit_driver
from envbuild.compat.judging import matches
from envbuild.compat.ranges import bounds, holds, is_ceiling
from envbuild.compat.requirements import rank
from envbuild.compat.stack import Stack, series_of
from envbuild.compat.tables import dotted, numbers, table

MAX_TRIALS = 200
# A move costs 1. torch is gigabytes and its extensions must follow, so two other moves come first.
_TORCH, _OTHER_INDEX, _DOWNGRADE, _STEP, _REOPENED = 2.2, 0.05, 0.3, 0.02, 20
_NEXT_MAJOR, _LIMITED, _HASTE = 0.5, 0.5, 3
_LOWEST = Version("0")

Judged = dict[frozenset[tuple[str, Version]], list[Match]]
"""What the rules have said of each set of versions."""


def companions() -> list[str]:
    return [row["package"] for row in table("torch")["companion"]]


def follows_torch(package: str) -> bool:
    """Whether the choice of torch decides this package's version."""
    return package in ("triton", "cuda-toolkit", *companions()) or package.startswith("nvidia-")


def _triton(build: TorchBuild) -> dict[str, Version]:
    brought = [own for series, own in table("torch")["triton"].items() if numbers(series) <= build.series]
    return {"triton": Version(brought[-1])} if build.cuda and brought else {}


@dataclass(frozen=True)
class Repair:
    spans: Mapping[str, str]
    """The packages to move or add, with their ranges."""
    torch: TorchBuild | None


@dataclass(frozen=True)
class Repairer:
    start: Stack
    rules: Rules
    unwanted: Callable[[Match], bool]
    _judged: Judged

    def repairs(self, *, new_torch: Callable[[TorchBuild], bool] | None = None) -> Iterator[Repair]:
        """Cheapest first. With `new_torch`, torch must become a build that it accepts."""
        found = False
        for repair in self._search(new_torch, 0):
            found = True
            yield repair
        if not found:  # Too many conflicts to weigh every way out: go depth first.
            yield from self._search(new_torch, _HASTE)

    def _search(self, new_torch: Callable[[TorchBuild], bool] | None, haste: float) -> Iterator[Repair]:
        order = count()
        queue: list[tuple[float, int, Stack, tuple[str, ...]]] = [(0, next(order), self.start, ())]
        if new_torch:
            queue = sorted((c, next(order), s, ("torch",)) for c, s in self._torches(self.start, new_torch))
        settled: set[int] = set()
        seen: set[frozenset[tuple[str, Version]]] = set()
        for _ in range(MAX_TRIALS * (2 if haste else 1)):
            if not queue:
                return
            cost, number, stack, moved = heapq.heappop(queue)
            faults = self._faults(stack)
            if blocking := next((match for match in faults if not match.rule.add), None):
                for name, span in blocking.ranges.items():
                    if name not in moved:
                        for price, after in self._moves(stack, name, span):
                            if (key := frozenset(after.versions.items())) not in seen:
                                seen.add(key)
                                heapq.heappush(
                                    queue, (cost + price - haste, next(order), after, (*moved, name))
                                )
            elif number not in settled and (drawback := self._drawback(stack, moved)):
                settled.add(number)
                heapq.heappush(queue, (cost + drawback, number, stack, moved))
            else:
                yield self._widened(stack, moved)

    def newest(self, package: str) -> str:
        """The range of the latest versions of a package that the rules accept beside the others."""
        edges = self._edges(package)
        for index in reversed(range(len(edges))):
            faults = self._faults(self.start.changed(package, edges[index]))
            if not any(package in match.ranges and not match.rule.add for match in faults):
                return f"<{edges[index + 1]}" if index + 1 < len(edges) else ""
        return ""

    def _drawback(self, stack: Stack, moved: tuple[str, ...]) -> float:
        """The cost of bringing back a vulnerability, or of stopping short of a release that lifts a limit."""
        if self._vulnerabilities(stack) - self._vulnerabilities(self.start):
            return _REOPENED
        limits = (match.ranges for match in self._matches(stack) if match.kind == "limit")
        return _LIMITED * any(is_ceiling(each[name]) for each in limits for name in moved if name in each)

    def _matches(self, stack: Stack) -> list[Match]:
        if (key := frozenset(stack.versions.items())) not in self._judged:
            self._judged[key] = matches(stack, self.rules)
        return self._judged[key]

    def _faults(self, stack: Stack) -> list[Match]:
        return [match for match in self._matches(stack) if self.unwanted(match)]

    def _vulnerabilities(self, stack: Stack) -> set[str]:
        return {match.rule.id for match in self._matches(stack) if match.kind == "vulnerability"}

    def _edges(self, package: str) -> list[Version]:
        """The versions at which some rule's answer may change."""
        edges = {_LOWEST}
        for span in (when[package] for rule in self.rules.rules for when in rule.when if package in when):
            edges |= set(bounds(span))
            for clause in span:
                if clause.operator not in ("<", ">="):
                    *head, last = bounds(SpecifierSet(str(clause)))[0].release
                    edges.add(Version(dotted((*head, last + 1))))
        if package == "bitsandbytes":
            edges |= {first for first, _ in bitsandbytes.releases(self.start.target.arch)}
        for row in table("torch")["companion"]:
            if row["package"] == package and (torch := self.start.versions.get("torch")):
                major = 0 if row["minor_offset"] else torch.major
                edges |= {Version(f"{major}.{torch.minor + row['minor_offset'] + n}") for n in (0, 1)}
        return sorted(edges)

    def _moves(self, stack: Stack, name: str, span: SpecifierSet) -> Iterator[tuple[float, Stack]]:
        if name == "torch":
            cuda = bool(stack.target.gpu or stack.build is None or stack.build.cuda)
            yield from self._torches(stack, lambda build: bool(build.cuda) == cuda)
        elif name in companions() or not (follows_torch(name) and "torch" in stack.versions):
            now, edges = stack.versions[name], self._edges(name)
            position = sum(edge <= now for edge in edges)
            for index, edge in enumerate(edges):
                if not holds(span, edge):
                    price = 1 + _DOWNGRADE * (edge < now) + _STEP * (abs(index - position) - rank(name))
                    price += _NEXT_MAJOR * (edge.major > now.major)
                    yield price, stack.changed(name, edge)

    def _torches(self, stack: Stack, accepts: Callable[[TorchBuild], bool]) -> Iterator[tuple[float, Stack]]:
        target = stack.target
        builds = torch_builds(target.arch)
        every = sorted({build.series for build in builds})
        now = series_of(stack.versions["torch"]) if "torch" in stack.versions else every[-1]
        others = {name: version for name, version in stack.versions.items() if not follows_torch(name)}
        for build in reversed(builds):
            if target.gpu:
                suits = build.fits(target.gpu, target.driver)
            else:
                floor = build.cuda and target.driver and driver_floor(build.cuda)
                suits = not floor or driver_meets(target.driver or floor, floor)
            if suits and accepts(build):
                steps = abs(every.index(build.series) - sum(series < now for series in every))
                price = 1 + _TORCH + _DOWNGRADE * (build.series < now) + 4 * _STEP * steps
                if build.cuda and target.driver and not driver_meets(target.driver, jit_driver(build.cuda)):
                    price += _STEP / 2
                version = Version(f"{dotted(build.series)}+{build.index}")
                yield (
                    price + _OTHER_INDEX * (not build.on_pypi),
                    Stack({**others, **_triton(build), "torch": version}, target),
                )

    def _widened(self, stack: Stack, moved: tuple[str, ...]) -> Repair:
        """Each moved package gets all of the unbroken range that is as good as the version that was tried."""
        spans = {}
        for name in (name for name in moved if name != "torch" and name in stack.versions):
            edges, had = self._edges(name), self._vulnerabilities(stack)

            def good(other: Stack, had: set[str] = had) -> bool:
                return (
                    all(match.rule.add for match in self._faults(other))
                    and self._vulnerabilities(other) <= had
                )

            low = high = edges.index(stack.versions[name])
            while low > 0 and good(stack.changed(name, edges[low - 1])):
                low -= 1
            while high + 1 < len(edges) and good(stack.changed(name, edges[high + 1])):
                high += 1
            clauses = [f">={edges[low]}"] * (low > 0) + [f"<{edge}" for edge in edges[high + 1 : high + 2]]
            spans[name] = ",".join(clauses)
            stack = stack.changed(name, edges[high])  # A resolver takes the newest.
        spans |= {match.rule.add: "" for match in self._faults(stack) if match.rule.add}
        build = stack.build if "torch" in moved else None
        official = (
            b
            for b in torch_builds(stack.target.arch)
            if build and (b.series, b.cuda) == (build.series, build.cuda)
        )
        return Repair(spans, next(official, None))
