"""The report that stands for each plan's image on this machine. Docker's build of a plan has its own."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from envbuild.base import files
from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.image.built import Built
from envbuild.image.plan import Plan
from envbuild.reports import Report


@dataclass(frozen=True)
class Recorded:
    verdict: str | None
    failed: frozenset[tuple[str, str]]
    """The id and the device of each check that failed."""
    image_id: str | None
    when: datetime
    report: Report | None
    """None for one that this release cannot read, such as a later release's. Its verdict still counts."""


def entry(cache: Cache, plan: Plan, by_docker: bool = False) -> Path:
    key = files.fingerprint(plan.key, "docker") if by_docker else plan.key
    return cache.entry("reports", f"{key}.json")


def recorded(cache: Cache, plan: Plan, by_docker: bool = False) -> Recorded | None:
    return _read(entry(cache, plan, by_docker))


def keep_failures(cache: Cache) -> None:
    """From being pruned. The same image can be built again, and must not be pushed then either."""
    for path in (cache.root / "reports").glob("*.json"):
        found = _read(path)
        if found and found.verdict == "failed":
            cache.entry("reports", path.name)


def _read(path: Path) -> Recorded | None:
    try:
        text = path.read_bytes()
        when = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        data = dict(json.loads(text))
        checks = [check for check in data.get("checks", ()) if check["status"] == "failed"]
        failed = frozenset((check["id"], check.get("device", "")) for check in checks)
        image_id = (data.get("image") or {}).get("id")
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None
    report = None
    with suppress(EnvbuildError):
        report = Report.parse(text)
    return Recorded(data.get("verdict"), failed, image_id, when, report)


def record(cache: Cache, built: Built, report: Report, audited: bool) -> bool:
    """Returns whether it was recorded. A run must not wipe out a failure that it did not look for."""
    by_docker = built.image is None
    before = recorded(cache, built.plan, by_docker)
    if before and any(_is_untried(*check, report, audited) for check in before.failed):
        return False
    data = report.to_json() | {"packages": built.plan.lock.packages, "image": {"id": built.id}}
    files.write(entry(cache, built.plan, by_docker), json.dumps(data, indent=2).encode())
    return True


def _is_untried(name: str, device: str, report: Report, audited: bool) -> bool:
    """A check that this release no longer has on a device that it did use counts as settled."""
    if name.startswith("audit."):
        return not audited
    on_device = [check for check in report.checks if check.device == device]
    namesakes = [check for check in on_device if check.id == name]
    return all(check.status == "not-run" for check in namesakes or on_device)
