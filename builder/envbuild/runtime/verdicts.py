"""The last report that each plan's image got on this machine."""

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
    failed_audit: bool
    image_id: str | None
    when: datetime
    report: Report | None
    """None for one that this release cannot read, such as a later release's. Its verdict still counts."""


def entry(cache: Cache, plan: Plan) -> Path:
    return cache.entry("reports", f"{plan.key}.json")


def recorded(cache: Cache, plan: Plan) -> Recorded | None:
    path = entry(cache, plan)
    try:
        text = path.read_bytes()
        when = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        data = dict(json.loads(text))
    except (OSError, ValueError, TypeError):
        return None
    report = None
    with suppress(EnvbuildError):
        report = Report.parse(text)
    failed = [check["id"] for check in data.get("checks", ()) if check["status"] == "failed"]
    failed_audit = any(name.startswith("audit.") for name in failed)
    image_id = (data.get("image") or {}).get("id")
    return Recorded(data.get("verdict"), failed_audit, image_id, when, report)


def record(cache: Cache, built: Built, report: Report, audited: bool) -> bool:
    """Returns whether it was recorded. The suite alone must not wipe out a failed audit."""
    before = None if audited else recorded(cache, built.plan)
    if before and before.failed_audit:
        return False
    data = report.to_json() | {"packages": built.plan.lock.packages, "image": {"id": built.id}}
    files.write(entry(cache, built.plan), json.dumps(data, indent=2).encode())
    return True
