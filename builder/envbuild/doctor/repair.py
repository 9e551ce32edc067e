"""The smallest change of versions that the rules accept. It needs no resolver and no network."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.base.packages import is_nvidia_wheel
from envbuild.compat import Match, Rules, bitsandbytes
from envbuild.compat.builds import TorchBuild, find_build, torch_builds
from envbuild.compat.drivers import driver_meets, driver_runs, jit_driver
from envbuild.compat.judging import matches
from envbuild.compat.ranges import bounds, holds, is_ceiling
from envbuild.compat.requirements import rank
from envbuild.compat.stack import Stack, series_of
from envbuild.compat.tables import dotted, numbers, table

MAX_TRIALS = 200
# A move costs 1, and these are added to it.
_TORCH = 2.2  # torch is gigabytes and its extensions must follow, so two other moves come first.
_REOPENED = 20  # Bringing back a vulnerability is the last resort.
_NEXT_MAJOR = _LIMITED = 0.5  # Either may break a script, but less surely than a second move.
_DOWNGRADE = 0.3
_OTHER_INDEX = 0.05
_STEP = 0.02  # For each range that is passed, so that the nearest version wins a tie.
_HASTE = 3  # Taken off each move, so that longer chains of moves come first.

Judged = dict[frozenset[tuple[str, Version]], list[Match]]
"""What the rules have said of each set of versions."""


def companions() -> list[str]:
    return [row["package"] for row in table("torch")["companion"]]


def follows_torch(package: str) -> bool:
    """Whether the choice of torch decides this package's version."""
    return package in ("triton", "cuda-toolkit", *companions()) or is_nvidia_wheel(package)


def _triton(build: TorchBuild) -> dict[str, Version]:
    brought = [own for series, own in table("torch")["triton"].items() if numbers(series) <= build.series]
    return {"triton": Version(brought[-1])} if build.cuda and brought else {}


@dataclass(frozen=True)
class Repair:
    spans: Mapping[str, str]
    """The packages to move or add, with their ranges."""
    torch: TorchBuild | None = None

    @property
    def requirements(self) -> list[str]:
        return [name + span for name, span in self.spans.items()]


@dataclass(frozen=True)
class Repairer:
    start: Stack
    rules: Rules
    unwanted: Callable[[Match], bool]
    _judged: Judged

    def repairs(self, new_torch: Callable[[TorchBuild], bool] | None) -> Iterator[Repair]:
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
            torches = self._torches(self.start, new_torch)
            queue = sorted((price, next(order), stack, ("torch",)) for price, stack in torches)
        settled: set[int] = set()
        seen: set[frozenset[tuple[str, Version]]] = set()
        for _ in range(MAX_TRIALS * (10 if haste else 1)):
            if not queue:
                return
            cost, number, stack, moved = heapq.heappop(queue)
            if faults := self._blocking(stack):
                for name, span in faults[0].ranges.items():
                    if name in moved:
                        continue
                    for price, after in self._moves(stack, name, span):
                        key = frozenset(after.versions.items())
                        if key not in seen:
                            seen.add(key)
                            heapq.heappush(queue, (cost + price - haste, next(order), after, (*moved, name)))
                continue
            drawback = self._drawback(stack, moved)
            if drawback and number not in settled:
                settled.add(number)
                heapq.heappush(queue, (cost + drawback, number, stack, moved))
            else:
                yield self._widened(stack, moved)

    def newest(self, package: str) -> str:
        """The range of the latest versions of a package that the rules accept beside the others."""
        edges = self._edges(package)
        for index in reversed(range(len(edges))):
            faults = self._blocking(self.start.changed(package, edges[index]))
            if not any(package in match.ranges for match in faults):
                return f"<{edges[index + 1]}" if index + 1 < len(edges) else ""
        return ""

    def _drawback(self, stack: Stack, moved: tuple[str, ...]) -> float:
        """The cost of bringing back a vulnerability, or of stopping short of a release that lifts a limit."""
        if self._vulnerabilities(stack) - self._vulnerabilities(self.start):
            return _REOPENED
        limits = (match.ranges for match in self._matches(stack) if match.kind == "limit")
        limited = any(is_ceiling(each[name]) for each in limits for name in moved if name in each)
        return _LIMITED if limited else 0

    def _matches(self, stack: Stack) -> list[Match]:
        key = frozenset(stack.versions.items())
        if key not in self._judged:
            self._judged[key] = matches(stack, self.rules)
        return self._judged[key]

    def _blocking(self, stack: Stack) -> list[Match]:
        """The faults that adding a package does not end."""
        return [match for match in self._matches(stack) if self.unwanted(match) and not match.rule.add]

    def _vulnerabilities(self, stack: Stack) -> set[str]:
        return {match.rule.id for match in self._matches(stack) if match.kind == "vulnerability"}

    def _edges(self, package: str) -> list[Version]:
        """The versions at which some rule's answer may change."""
        edges = {Version("0")}
        for span in (when[package] for rule in self.rules.rules for when in rule.when if package in when):
            edges |= set(bounds(span))
            for clause in span:
                if clause.operator not in ("<", ">="):
                    *head, last = bounds(SpecifierSet(str(clause)))[0].release
                    edges.add(Version(dotted((*head, last + 1))))
        if package == "bitsandbytes":
            edges |= {first for first, _ in bitsandbytes.releases(self.start.target.arch)}
        torch = self.start.versions.get("torch")
        for row in table("torch")["companion"]:
            if torch and row["package"] == package:
                major = 0 if row["minor_offset"] else torch.major
                edges |= {Version(f"{major}.{torch.minor + row['minor_offset'] + n}") for n in (0, 1)}
        return sorted(edges)

    def _moves(self, stack: Stack, name: str, span: SpecifierSet) -> Iterator[tuple[float, Stack]]:
        if name == "torch":
            cuda = bool(stack.target.gpu) or not stack.cpu_only
            yield from self._torches(stack, lambda build: bool(build.cuda) == cuda)
        elif name in companions() or not (follows_torch(name) and "torch" in stack.versions):
            now = stack.versions[name]
            edges = self._edges(name)
            position = sum(edge <= now for edge in edges)
            for index, edge in enumerate(edges):
                if not holds(span, edge):
                    price = 1 + (_DOWNGRADE if edge < now else 0)
                    price += _STEP * (abs(index - position) - rank(name))
                    price += _NEXT_MAJOR if edge.major > now.major else 0
                    yield price, stack.changed(name, edge)

    def _torches(self, stack: Stack, accepts: Callable[[TorchBuild], bool]) -> Iterator[tuple[float, Stack]]:
        target, driver = stack.target, stack.target.driver
        builds = torch_builds(target.arch)
        every = sorted({build.series for build in builds})
        now = series_of(stack.versions["torch"]) if "torch" in stack.versions else every[-1]
        others = {name: version for name, version in stack.versions.items() if not follows_torch(name)}
        for build in reversed(builds):
            runs = build.fits(target.gpu, driver) if target.gpu else driver_runs(driver, build.cuda)
            if runs and accepts(build):
                price = 1 + _TORCH + (_DOWNGRADE if build.series < now else 0)
                price += 4 * _STEP * abs(every.index(build.series) - sum(series < now for series in every))
                if build.cuda and driver and not driver_meets(driver, jit_driver(build.cuda)):
                    price += _STEP / 2
                price += 0 if build.on_pypi else _OTHER_INDEX
                yield price, Stack({**others, **_triton(build), "torch": Version(build.version)}, target)

    def _as_good(self, other: Stack, stack: Stack) -> bool:
        return not self._blocking(other) and self._vulnerabilities(other) <= self._vulnerabilities(stack)

    def _widened(self, stack: Stack, moved: tuple[str, ...]) -> Repair:
        """Each moved package gets all of the unbroken range that is as good as the version that was tried."""
        spans = {}
        for name in (name for name in moved if name != "torch" and name in stack.versions):
            edges = self._edges(name)
            low = high = edges.index(stack.versions[name])
            while low > 0 and self._as_good(stack.changed(name, edges[low - 1]), stack):
                low -= 1
            while high + 1 < len(edges) and self._as_good(stack.changed(name, edges[high + 1]), stack):
                high += 1
            lower = [f">={edges[low]}"] if low > 0 else []
            upper = [f"<{edges[high + 1]}"] if high + 1 < len(edges) else []
            spans[name] = ",".join(lower + upper)
            stack = stack.changed(name, edges[high])  # A resolver takes the newest.
        spans |= {
            match.rule.add: "" for match in self._matches(stack) if match.rule.add and self.unwanted(match)
        }
        if "torch" in moved and stack.build:
            return Repair(spans, find_build(stack.build.series, stack.cuda, stack.target.arch))
        return Repair(spans)
