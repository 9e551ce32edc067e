"""What goes with a published image: its SBOM, and reports of where its checks ran."""

from collections import Counter
from datetime import datetime

from envbuild.base import files
from envbuild.image.plan import Plan
from envbuild.net.registry.connection import Connection
from envbuild.net.registry.referrers import Artifact, annotations_of
from envbuild.oci.model import EPOCH_TEXT, Image
from envbuild.publish import sbom
from envbuild.reports.model import Report, printable

REPORT_TYPE = "application/vnd.envbuild.smoke-report.v1+json"

_CREATED = "org.opencontainers.image.created"
_VERDICT = "io.envbuild.verdict"
_HARDWARE = "io.envbuild.hardware"
_LABELS = {"verified": "Verified on", "built": "Partly checked on", "failed": "Failed on"}


def smoke_report(report: Report, when: datetime) -> Artifact:
    created = f"{when:%Y-%m-%dT%H:%M:%SZ}"
    about = {_VERDICT: report.verdict, _HARDWARE: _hardware(report), _CREATED: created}
    return Artifact(REPORT_TYPE, files.canonical_json(report.to_json()), about)


def bill_of_materials(plan: Plan, image: Image) -> Artifact:
    return Artifact(sbom.MEDIA_TYPE, sbom.cyclonedx(plan, image), {_CREATED: EPOCH_TEXT})


def published_verdicts(connection: Connection, image: Image) -> dict[str, str]:
    """Rows for a summary, from the newest report of each machine."""
    reports = sorted(annotations_of(connection, image, REPORT_TYPE), key=lambda x: x.get(_CREATED, ""))
    newest = {printable(x.get(_HARDWARE, "unknown hardware"))[:200]: x.get(_VERDICT) for x in reports}
    rows = {
        label: "; ".join(" ".join(place.split()) for place, found in newest.items() if found == verdict)
        for verdict, label in _LABELS.items()
    }
    rows[_LABELS["verified"]] = rows[_LABELS["verified"]] or "nothing yet"
    return {label: text for label, text in rows.items() if text}


def _hardware(report: Report) -> str:
    gpus = Counter(gpu["name"] for gpu in report.hardware.get("gpus") or ())
    if not gpus:
        return f"{(report.hardware.get('cpu') or {}).get('name', 'a CPU')} (no GPU)"
    cuda = report.hardware.get("driver_cuda")
    names = ", ".join(f"{count} x {name}" for name, count in gpus.items())
    return names + (f" (driver for CUDA {cuda})" if cuda else "")
