"""`envbuild list`."""

from dataclasses import dataclass, field

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError, explained
from envbuild.image.plan import make_plan
from envbuild.model.lock_file import stored
from envbuild.model.profile import available, load
from envbuild.runtime import verdicts


@dataclass(frozen=True)
class Listed:
    profile: str
    state: str
    """`invalid`, `not locked`, `stale`, `locked`, or the verdict that this very image last got here."""
    description: str = ""
    hardware: str = ""
    python: str = ""
    cuda: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    verdict: str | None = None


def list_profiles() -> list[Listed]:
    """The profiles that can be named here, and how far each has been verified on this machine."""
    listed = []
    with explained(), Cache() as cache:
        for name in available():
            try:
                listed.append(_describe(name, cache))
            except EnvbuildError as error:  # One bad file should not hide the others.
                listed.append(Listed(name, "invalid", error.cause))
    return listed


def _describe(name: str, cache: Cache) -> Listed:
    profile = load(name)
    found = stored(profile)
    about = profile.description, str(profile.hardware), profile.python
    if found is None or found.lock.changed_inputs(profile):
        return Listed(name, "stale" if found else "not locked", *about, profile.hardware.cuda)
    plan = make_plan(profile, *found)
    recorded = verdicts.recorded(cache, plan) or verdicts.recorded(cache, plan, by_docker=True)
    verdict = recorded.verdict if recorded else None
    return Listed(name, verdict or "locked", *about, found.lock.cuda, found.lock.packages, verdict)
