"""Finds the newest set that both the resolver and the rules accept.

Resolve; take one conflict; for each way out of it, add that constraint and go on, depth first.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.base.errors import EnvbuildError, UnsatisfiableError, UsageError
from envbuild.compat.implied import implied_limits
from envbuild.compat.judging import Match, conflicts, matches
from envbuild.compat.query import Found, Limits, Query, Resolve, ResolvedT
from envbuild.compat.ranges import bounds, complement, is_ceiling
from envbuild.compat.requirements import Requirements, rank
from envbuild.compat.rules import Rules
from envbuild.compat.sources import ANY, TorchSource, is_wanted, torch_sources
from envbuild.compat.stack import Stack, is_unknown
from envbuild.compat.tables import dotted, table
from envbuild.compat.target import Target

MAX_RESOLUTIONS = 40


@dataclass
class Search(Generic[ResolvedT]):
    """One attempt at a set of requirements. After a failure, its fields say what stood in the way."""

    resolve: Resolve[ResolvedT]
    requirements: Requirements
    rules: Rules
    pytorch_index: bool = False
    # True when the requirements are not the profile's own, so that the resolver must be given them.
    trial: bool = False
    # Whether the resolver is told up front what the rules imply. A failure then does not say which rule.
    hurried: bool = False
    dead_ends: list[Match] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    fixes: list[str] = field(default_factory=list)
    unreachable: EnvbuildError | None = None
    resolutions: int = 0
    took_short_cuts: bool = False
    _answers: dict[object, Mapping[str, ResolvedT] | None] = field(default_factory=dict)

    @property
    def target(self) -> Target:
        return self.requirements.target

    def run(self, *, other_indexes: bool = True) -> Found[ResolvedT] | None:
        sources = torch_sources(self.requirements, self.rules, self.pytorch_index)
        if "torch" not in self.requirements.named:
            # Most sets have torch, and then this answer serves again. PyTorch's index waits until it is sure.
            likely = sources[0] if sources and not (sources[0].index and sources[0].span) else ANY
            if self._resolve(self._first(likely)) is None:
                likely = ANY
            plain = self._resolve(self._first(likely))
            if plain is None:
                return None
            if "torch" not in plain:
                return self._best(likely, self.requirements.named)
        present = self.requirements.named | {"torch"}
        if not sources:
            self._no_source(present)
        tried: set[tuple[int, ...]] = set()
        for source in sources:
            if source.index and not other_indexes:
                continue
            # Another build of the same releases helps only if the build was the trouble.
            if source.series and source.series <= tried and all(end.rule.when for end in self.dead_ends):
                continue
            tried |= source.series
            try:
                if found := self._best(source, present):
                    return found
            except EnvbuildError as error:
                if isinstance(error, UsageError) or source.index is None or self.target.gpu is None:
                    raise
                # Going on to a later index would let the network decide what is locked.
                self.unreachable = error
                break
            if not self.dead_ends and not any("torch" in refusal for refusal in self.refusals):
                break  # The trouble lies elsewhere.
        return None

    def _no_source(self, present: Collection[str]) -> None:
        target = self.target
        if not target.cuda:
            self.dead_ends += conflicts(self._pinned(ANY, present), self.rules)
        build = f"a CUDA {target.cuda} build" if target.cuda else "a build"
        machine = f"the {target.gpu}" if target.gpu else "the CPU"
        driver = f" on driver {target.driver}" if target.driver else ""
        span = self.requirements.spans.get("torch", "")
        self.refusals.append(f"No torch{span} has {build} for {machine}{driver}.")

    def _pinned(self, source: TorchSource, present: Collection[str]) -> Stack:
        """A constraint may pin a package that is not in the set."""
        pins = {name: pin for name, pin in self.requirements.exact().items() if name in present}
        return Stack(source.labelled(pins), self.target)

    def _best(self, source: TorchSource, present: Collection[str]) -> Found[ResolvedT] | None:
        """The first set that has no known vulnerability beyond those of the resolver's own choice."""
        pinned = self._pinned(source, present)
        if hopeless := [match for match in conflicts(pinned, self.rules) if not match.rule.add]:
            self.dead_ends += hopeless
            return None
        seen: list[Stack] = []
        fallback = None
        for found in self._explore(self._first(source), seen):
            if self._vulnerabilities(found.stack) <= self._vulnerabilities(seen[0]):
                return found
            fallback = fallback or found
        return fallback

    def _first(self, source: TorchSource) -> Query:
        limits = {"torch": source.span} if source.span else {}
        implied = implied_limits(self.requirements, source, self.rules) if self.hurried else limits
        self.took_short_cuts |= implied != limits
        return Query(source, implied)

    def _vulnerabilities(self, stack: Stack) -> set[str]:
        return {match.rule.id for match in matches(stack, self.rules) if match.kind == "vulnerability"}

    def _resolve(self, query: Query) -> Mapping[str, ResolvedT] | None:
        question = (frozenset(query.limits.items()), query.extra, query.source.index)
        if question not in self._answers:
            self._answers[question] = self._ask(query)
        return self._answers[question]

    def _ask(self, query: Query) -> Mapping[str, ResolvedT] | None:
        self.resolutions += 1
        if self.resolutions > MAX_RESOLUTIONS:
            self.refusals.insert(0, f"No working set was found in {MAX_RESOLUTIONS} resolutions.")
            return None
        constraints = [f"{name}{span}" for name, span in query.limits.items()]
        options = {"instead": self.requirements} if self.trial else {}
        try:
            return self.resolve(constraints, query.extra, query.source.index, **options)
        except UnsatisfiableError as error:
            self.refusals.append(error.cause)
            self.fixes.append(error.fix)
            return None

    def _explore(self, query: Query, seen: list[Stack]) -> Iterator[Found[ResolvedT]]:
        packages = self._resolve(query)
        if packages is None:
            return
        stack = Stack.of({name: each.version for name, each in packages.items()}, self.target)
        seen.append(stack)
        found = conflicts(stack, self.rules)
        blocking = [match for match in found if not match.rule.add or match.rule.add in query.extra]
        # A missing package is added even where its absence is only a limit.
        lacking = {
            match.rule.add: match
            for match in reversed(matches(stack, self.rules))
            if match.rule.add and match.kind != "waived" and match.rule.add not in query.extra
        }
        if query.source.chosen and stack.build and not is_wanted(stack.build, stack.target):
            self.refusals.append(_wrong_build(stack))
            # A labelled build, as from find-links, may be hiding the wanted one of the same release.
            torch = stack.versions["torch"]
            other = SpecifierSet(f"!={torch}" if torch.local else f"!={dotted(stack.build.series)}.*")
            yield from self._narrowed(query, "torch", other, seen)
        elif declared := [line for line in self._declared(stack) if line not in query.extra]:
            yield from self._explore(replace(query, extra=(*query.extra, *declared)), seen)
        elif blocking:
            match = min(blocking, key=lambda each: self._urgency(each, query.limits))
            reached = len(seen)
            for name, span in self._moves(match, query.limits):
                moved = replace(query, moved=(*query.moved, (name, match)))
                yield from self._narrowed(moved, name, span, seen)
            if len(seen) == reached:
                self.dead_ends.append(match)
        elif lacking:
            extra = (*query.extra, *sorted(lacking))
            added = (*query.added, *lacking.values())
            yield from self._explore(replace(query, extra=extra, added=added), seen)
        else:
            yield Found(packages, stack, query)

    def _narrowed(
        self, query: Query, name: str, span: SpecifierSet, seen: list[Stack]
    ) -> Iterator[Found[ResolvedT]]:
        narrower = query.limits.get(name, SpecifierSet()) & span
        if narrower != query.limits.get(name) and self.requirements.allows(name, narrower):
            yield from self._explore(replace(query, limits={**query.limits, name: narrower}), seen)

    def _declared(self, stack: Stack) -> list[str]:
        """Extras that make the resolver enforce what a release newer than the rules says about torch."""
        if not self.rules.rules or "torch" not in stack.versions:
            return []
        return [
            f"{name}[{extra}]"
            for name, extra in table("rules")["torch_extra"].items()
            if name in stack.versions and is_unknown(name, stack.versions[name])
        ]

    def _moves(self, match: Match, limits: Limits) -> list[tuple[str, SpecifierSet]]:
        """The ways out that the profile allows: upgrades first, then by which package gives way."""
        moves = [
            (name, way_out)
            for name, span in match.ranges.items()
            for way_out in complement(span)
            if self.requirements.allows(name, way_out & limits.get(name, SpecifierSet()))
        ]
        return sorted(moves, key=lambda move: (is_ceiling(move[1]), -rank(move[0])))

    def _urgency(self, match: Match, limits: Limits) -> tuple[int, Version]:
        """Big moves first, since they often settle the other conflicts or make their repairs needless."""
        downgrades = [move for move in self._moves(match, limits) if is_ceiling(move[1])]
        if not downgrades:
            return -1, Version("0")
        name, span = downgrades[0]
        return rank(name), bounds(span)[0]


def _wrong_build(stack: Stack) -> str:
    asked = "CUDA" if stack.target.gpu else "the CPU alone"
    if stack.target.cuda:
        asked = f"CUDA {stack.target.cuda}"
    built = f"CUDA {stack.cuda}" if stack.cuda else "the CPU"
    return f"torch {stack.versions['torch']} is built for {built}, not for {asked}."
