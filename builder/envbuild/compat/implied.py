"""The limits that the rules imply from pins alone. Given up front, each spares a resolution."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.compat.judging import conflicts, kind_of, on_target
from envbuild.compat.ranges import complement
from envbuild.compat.requirements import Requirements
from envbuild.compat.rules import Rules
from envbuild.compat.sources import COMPANIONS, TorchSource
from envbuild.compat.stack import Stack
from envbuild.compat.tables import dotted

_ANY = SpecifierSet()


def implied_limits(wanted: Requirements, source: TorchSource, rules: Rules) -> dict[str, SpecifierSet]:
    """The torch that suits the pins, and the one way out of each conflict whose other packages are stuck."""
    limits = {"torch": _torch_span(wanted, source, rules)} if source.span else {}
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
            # A limit on a companion would have its page read from PyTorch's index.
            if len(free) != 1 or (free[0] in COMPANIONS and free[0] not in wanted.named):
                continue
            name = free[0]
            ways = ways_out(name, ranges[name])
            if len(ways) == 1 and wanted.allows(name, ranges[name] & limits.get(name, _ANY)):
                limits[name] = limits.get(name, _ANY) & ways[0]
        if limits == before:
            return limits


def _torch_span(wanted: Requirements, source: TorchSource, rules: Rules) -> SpecifierSet:
    """The source's, less each series whose build does not suit a pinned bitsandbytes or companion."""
    computed = Rules(tuple(rule for rule in rules.rules if not rule.when), rules.waived)
    pins = {name: pin for name, pin in wanted.exact().items() if name in wanted.named}
    span = source.span
    for series in sorted(source.series):
        versions = source.labelled({**pins, "torch": Version(dotted(series))})
        if any("torch" in match.ranges for match in conflicts(Stack(versions, wanted.target), computed)):
            span &= f"!={dotted(series)}.*"
    return span
