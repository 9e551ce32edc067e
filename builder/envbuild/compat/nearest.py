"""For pins that cannot work: the smallest change to the profile that does."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from packaging.version import Version

from envbuild.compat.builds import cuda_versions, torch_builds
from envbuild.compat.judging import conflicts, matches
from envbuild.compat.query import Found, Resolved
from envbuild.compat.ranges import bounds
from envbuild.compat.requirements import PRECEDENCE, rank
from envbuild.compat.search import Search
from envbuild.compat.tables import numbers

MAX_TRIALS = 12
_MAX_SECONDS = 45
# Stands for the profile's `cuda` setting among the names of the pins that may be loosened.
_CUDA = "[cuda]"


def _suspects(failed: Search[Resolved]) -> list[str]:
    """The pins that the failure names or that rules know, those named first and the least weighty first."""
    named = {name for match in failed.dead_ends for name in match.ranges}
    named |= set(re.findall(r"[a-z0-9][a-z0-9-]*", " ".join(failed.refusals).lower()))
    spans = failed.requirements.own
    pins = [name for name, span in spans.items() if span and (name in named or name in PRECEDENCE)]
    pins.sort(key=lambda name: (name not in named, -rank(name)))
    if failed.target.cuda:
        # Where torch is left open and no rule is in the way, `cuda` is all that holds it.
        is_first = "torch" in named and not failed.dead_ends
        pins.insert(pins.index("torch") if "torch" in pins else 0 if is_first else len(pins), _CUDA)
    return pins


def _trial(failed: Search[Resolved], spans: dict[str, str]) -> Search[Resolved]:
    target = replace(failed.target, cuda=spans[_CUDA] or None) if _CUDA in spans else failed.target
    loose = failed.requirements.relaxed(spans, target)
    return Search(failed.resolve, loose, failed.rules, failed.pytorch_index, trial=True, hurried=True)


def _reopens(found: Found[Resolved], failed: Search[Resolved]) -> bool:
    """Whether the set has a known vulnerability that the profile's own pins ruled out."""
    return any(
        not failed.requirements.allows(name, span)
        for match in matches(found.stack, failed.rules)
        if match.kind == "vulnerability"
        for name, span in match.ranges.items()
    )


def _attempt(trial: Search[Resolved], failed: Search[Resolved]) -> Found[Resolved] | None:
    """Advice never depends on an index that the profile did not already need and reach."""
    on_index = failed.pytorch_index or failed.target.gpu is None
    pin = trial.requirements.exact().get("torch")
    found = trial.run(other_indexes=on_index or bool(pin and pin.local and not failed.unreachable))
    return None if found is None or _reopens(found, failed) else found


def _lowest_upgrade(name: str, pin: Version, found: Found[Resolved], failed: Search[Resolved]) -> Version:
    """Step up from a pin, past each range that a rule forbids beside the rest of the set."""
    version = pin
    while version < found.stack.versions[name]:
        remaining = conflicts(found.stack.changed(name, version), failed.rules)
        spans = [match.ranges[name] for match in remaining if name in match.ranges]
        higher = [end for span in spans for end in bounds(span, "<") if end > version]
        if not higher:
            break
        version = max(higher)
    return version


def _nearer_cudas(found: Found[Resolved], failed: Search[Resolved]) -> list[str]:
    """PyPI's CUDA versions from the profile's up to the one found, as a newer one may need a new driver."""
    on_pypi = cuda_versions(each for each in torch_builds(failed.target.arch) if each.on_pypi)
    low, high = numbers(failed.target.cuda or "0"), numbers(found.stack.cuda or "0")
    return [cuda for cuda in on_pypi if low < numbers(cuda) < high]


def _closer(found: Found[Resolved], loose: dict[str, str], failed: Search[Resolved]) -> Found[Resolved]:
    """A loosened pin resolves to the newest release; prefer the first series that works."""
    if _CUDA in loose:
        for cuda in _nearer_cudas(found, failed):
            if nearer := _attempt(_trial(failed, {**loose, _CUDA: cuda}), failed):
                found = nearer
                loose = {**loose, _CUDA: cuda}
                break
    spans = dict(loose)
    for name, pin in failed.requirements.exact().items():
        if name in loose and name in found.stack.versions:
            lowest = _lowest_upgrade(name, Version(pin.public), found, failed)
            if pin < lowest < found.stack.versions[name]:
                spans[name] = f">={lowest},=={lowest.major}.{lowest.minor}.*"
    if spans == loose:
        return found
    return _attempt(_trial(failed, spans), failed) or found


def _describe(found: Found[Resolved], loose: Sequence[str], failed: Search[Resolved]) -> str:
    versions = found.stack.versions
    spans = failed.requirements.own
    changes = [
        f"{name}{spans[name]} to {name}=={versions[name]}"
        for name in loose
        if name in versions and not spans[name].contains(versions[name], prereleases=True)
    ]
    if found.stack.build and failed.target.cuda not in (None, found.stack.cuda):
        changes.append(f'cuda = "{failed.target.cuda}" to cuda = "{found.stack.cuda}"')
    shown = [name for name in spans if name in versions and name in (*failed.requirements.named, *loose)]
    pins = " ".join(f"{name}=={versions[name]}" for name in shown)
    nearest = f"The nearest set that works: {pins}"
    return f"Change {' and '.join(changes)}.\n{nearest}" if changes else nearest


def nearest_working_set(failed: Search[Resolved]) -> str | None:
    """Loosen one pin, then two, then three; as a last resort, all of them."""
    suspects = _suspects(failed)
    if not suspects:
        return None
    few = (names for size in range(1, min(len(suspects), 4)) for names in combinations(suspects, size))
    spent, deadline = 0, time.monotonic() + _MAX_SECONDS
    for names in (*few, suspects):
        if (spent >= MAX_TRIALS or time.monotonic() > deadline) and names is not suspects:
            continue
        loose = dict.fromkeys(names, "")
        trial = _trial(failed, loose)
        if found := _attempt(trial, failed):
            return _describe(_closer(found, loose, failed), names, failed)
        if trial.resolutions:
            spent += 1
    return None
