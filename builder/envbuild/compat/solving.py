"""Locking's entry point: a working set for a profile, or the reason why there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic

from envbuild.base.errors import EnvbuildError, UnsatisfiableError
from envbuild.compat.builds import check_hardware
from envbuild.compat.lock_notes import notes_for
from envbuild.compat.nearest import nearest_working_set
from envbuild.compat.note import Note
from envbuild.compat.requirements import Requirements
from envbuild.compat.rules import Rules
from envbuild.compat.search import Resolve, Resolved, ResolvedT, Search
from envbuild.compat.target import Target


@dataclass(frozen=True)
class Solution(Generic[ResolvedT]):
    """`cuda` is None for a CPU build or no torch. `torch_index` is None for PyPI."""

    packages: Mapping[str, ResolvedT]
    cuda: str | None
    torch_index: str | None
    notes: tuple[Note, ...]


def _refusal(failed: Search[Resolved], advice: bool) -> UnsatisfiableError:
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
    fix = "\n".join(fixes) or "Check the packages' names, and their wheels for this Python."
    return UnsatisfiableError("\n".join(causes), fix)


def solve(
    resolve: Resolve[ResolvedT],
    requirements: Sequence[str],
    target: Target,
    rules: Rules,
    *,
    pytorch_index: bool = False,
    advice: bool = True,
) -> Solution[ResolvedT]:
    """The newest set that the resolver, the rules and the hardware all accept.

    torch comes from PyPI where a build there fits, unless `pytorch_index` is set or its pin has a label
    such as `+cu126`.
    """
    wanted = Requirements.of(requirements, target)
    search = Search(resolve, wanted, rules, pytorch_index)
    found = search.run()
    if found is None:
        if rules.rules and not search.resolutions:
            check_hardware(target.gpu, target.cuda, target.driver, target.arch)
        raise _refusal(search, advice)
    notes = notes_for(found, wanted, rules) if advice else ()
    return Solution(found.packages, found.stack.cuda, found.query.source.index, notes)
