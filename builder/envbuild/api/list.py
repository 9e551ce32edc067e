"""The profiles that can be named here, and how far each has been verified on this machine."""

import json
from dataclasses import dataclass, field
from typing import Any

from envbuild.api.result import Result
from envbuild.base import files
from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError, explained
from envbuild.image.plan import Plan, make_plan
from envbuild.model import profile as profiles
from envbuild.resolve.folder import stored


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
    with explained(), Cache() as cache:
        return [_describe(name, cache) for name in profiles.available()]


def record_verdict(cache: Cache, plan: Plan, result: Result) -> None:
    files.write(cache.entry("reports", f"{plan.key}.json"), json.dumps(result.to_json(), indent=2).encode())


def failed_audit(cache: Cache, plan: Plan) -> bool:
    """A passing suite must not wipe out such a record."""
    checks = _recorded(cache, plan).get("checks", ())
    return any(check["id"].startswith("audit.") and check["status"] == "failed" for check in checks)


def _recorded(cache: Cache, plan: Plan) -> dict[str, Any]:
    try:
        return dict(json.loads(cache.entry("reports", f"{plan.key}.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _describe(name: str, cache: Cache) -> Listed:
    try:
        profile = profiles.load(name)
        found = stored(profile)
    except EnvbuildError as error:  # One bad file should not hide the others.
        return Listed(name, "invalid", error.cause)
    about = profile.description, str(profile.hardware), profile.python
    if found is None or found[0].changed_inputs(profile):
        return Listed(name, "stale" if found else "not locked", *about, profile.hardware.cuda)
    verdict = _recorded(cache, make_plan(profile, *found)).get("verdict")
    return Listed(name, verdict or "locked", *about, found[0].cuda, found[0].packages, verdict)
