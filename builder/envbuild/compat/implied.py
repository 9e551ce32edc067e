"""The limits that the rules imply from pins alone. Given up front, each spares a resolution."""

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

from envbuild.base.packages import is_torch_or_cuda
from envbuild.compat.judging import kind_of, on_target
from envbuild.compat.ranges import complement
from envbuild.compat.requirements import Requirements
from envbuild.compat.rules import Rules
from envbuild.compat.stack import Stack

_ANY = SpecifierSet()


def implied_limits(
    wanted: Requirements, given: Mapping[str, SpecifierSet], rules: Rules
) -> dict[str, SpecifierSet]:
    """`given`, and the one way out of each conflict whose other packages cannot leave it."""
    limits = dict(given)
    nothing = Stack({}, wanted.target)
    tables = [
        ranges
        for rule in rules.rules
        if kind_of(rule, wanted.target, rules) == "conflict" and not rule.add and on_target(rule, nothing)
        for ranges in rule.when
    ]

    def ways_out(name: str, span: SpecifierSet) -> list[SpecifierSet]:
        return [way for way in complement(span) if wanted.allows(name, way & limits.get(name, _ANY))]

    def is_stuck(name: str, span: SpecifierSet) -> bool:
        return name in wanted.named and name not in wanted.from_files and not ways_out(name, span)

    while True:
        before = dict(limits)
        for ranges in tables:
            free = [name for name, span in ranges.items() if not is_stuck(name, span)]
            if len(free) != 1 or (is_torch_or_cuda(free[0]) and free[0] not in wanted.named):
                continue
            name = free[0]
            ways = ways_out(name, ranges[name])
            if len(ways) == 1 and wanted.allows(name, ranges[name] & limits.get(name, _ANY)):
                limits[name] = limits.get(name, _ANY) & ways[0]
        if limits == before:
            return limits
