"""The last report that each plan's image got on this machine."""

import json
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
    report: Report
    image_id: str | None
    when: datetime


def entry(cache: Cache, plan: Plan) -> Path:
    return cache.entry("reports", f"{plan.key}.json")


def recorded(cache: Cache, plan: Plan) -> Recorded | None:
    path = entry(cache, plan)
    try:
        text = path.read_bytes()
        when = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        report = Report.parse(text)
    except (OSError, EnvbuildError):
        return None
    return Recorded(report, json.loads(text).get("image", {}).get("id"), when)


def record(cache: Cache, built: Built, report: Report, audited: bool) -> bool:
    """Returns whether it was recorded. The suite alone must not wipe out a failed audit."""
    before = None if audited else recorded(cache, built.plan)
    if before and any(c.id.startswith("audit.") and c.status == "failed" for c in before.report.checks):
        return False
    data = report.to_json() | {"packages": built.plan.lock.packages, "image": {"id": built.id}}
    files.write(entry(cache, built.plan), json.dumps(data, indent=2).encode())
    return True
