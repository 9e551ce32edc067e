"""Locking's entry point: a working set for a profile, or the reason why there is none."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic

from packaging.version import Version

from envbuild.base.errors import EnvbuildError, UnsatisfiableError
from envbuild.compat.builds import check_hardware
from envbuild.compat.lock_notes import notes_for
from envbuild.compat.nearest import nearest_working_set
from envbuild.compat.note import Note
from envbuild.compat.query import Resolve, Resolved, ResolvedT
from envbuild.compat.requirements import Requirements
from envbuild.compat.rules import Rules
from envbuild.compat.search import Search
from envbuild.compat.sources import COMPANIONS
from envbuild.compat.stack import Stack


@dataclass(frozen=True)
class Solution(Generic[ResolvedT]):
    """`cuda` is None for a CPU build or no torch. `torch_index` is None for PyPI."""

    packages: Mapping[str, ResolvedT]
    cuda: str | None
    torch_index: str | None
    notes: tuple[Note, ...]


def _same_on_pypi(wanted: Requirements) -> str | None:
    """Advice for a pin whose label names the very build that PyPI has without one."""
    pins = wanted.exact()
    torch = pins.get("torch")
    if not (torch and torch.local):
        return None
    plain = Stack({"torch": Version(torch.public)}, wanted.target)
    if not plain.build or plain.build.index != torch.local:
        return None
    labelled = {name: pins[name] for name in ("torch", *COMPANIONS) if name in pins and pins[name].local}
    lines = " and ".join(f"{name}=={pin.public}" for name, pin in labelled.items())
    kind = f"CUDA {plain.cuda}" if plain.cuda else "CPU"
    return f"PyPI's torch {torch.public} is that {kind} build. Write {lines}, without +{torch.local}."


def _refusal(failed: Search[Resolved], advice: bool) -> UnsatisfiableError:
    if failed.unreachable and (same := _same_on_pypi(failed.requirements)):
        return UnsatisfiableError(f"PyTorch's index failed: {failed.unreachable.cause}", same)
    ends = {match.rule.id: match for match in reversed(failed.dead_ends)}
    causes = [f"{match.cause} [{rule}]" for rule, match in reversed(ends.items())] or failed.refusals[:1]
    if failed.unreachable:
        causes.append(f"No build of torch on PyPI fits, and PyTorch's index failed: {failed.unreachable}")
    try:
        nearest = nearest_working_set(failed) if advice else None
    except EnvbuildError as error:
        nearest = f"The search for a set that works was cut short: {error.cause}"
    fixes = [nearest] if nearest else [match.rule.fix for match in ends.values() if match.rule.fix]
    if ends:
        fixes.append("To lock it anyway, put the rule's id and your reason under [waive] in the profile.")
    fix = (
        "\n".join(fixes or failed.fixes[:1]) or "Check the packages' names, and their wheels for this Python."
    )
    return UnsatisfiableError("\n".join(causes), fix)


def solve(
    resolve: Resolve[ResolvedT],
    wanted: Requirements,
    rules: Rules,
    *,
    pytorch_index: bool = False,
    advice: bool = True,
) -> Solution[ResolvedT]:
    """The newest set that the resolver, the rules and the hardware all accept.

    torch comes from PyPI where a build there fits, unless `pytorch_index` is set or its pin has a label
    such as `+cu126`.
    """
    search = Search(resolve, wanted, rules, pytorch_index, hurried=True)
    found = search.run()
    if found is None and advice and search.took_short_cuts:
        search = Search(resolve, wanted, rules, pytorch_index)
        found = search.run()
    if found is None:
        target = wanted.target
        if rules.rules and not search.resolutions:
            check_hardware(target.gpu, target.cuda, target.driver, target.arch)
        raise _refusal(search, advice)
    notes = notes_for(found, wanted, rules) if advice else ()
    return Solution(found.packages, found.stack.cuda, found.query.source.index, notes)
