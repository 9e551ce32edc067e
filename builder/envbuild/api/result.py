"""What a command gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envbuild.base.packages import stack_text

if TYPE_CHECKING:
    from envbuild.compat import Note
    from envbuild.model.repair import Repair
    from envbuild.reports import Report


@dataclass(frozen=True)
class ImageInfo:
    id: str
    """The digest of the config."""
    digest: str | None
    """The digest of the manifest. Docker makes none until it pushes."""
    size: int | None
    """Compressed, in bytes."""
    layers: int | None
    tag: str | None = None
    """Its name in Docker, once it is there."""
    archive: Path | None = None


@dataclass(frozen=True)
class Result:
    profile: str
    packages: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None
    """Where the lock and the Dockerfile are."""
    moved: tuple[str, ...] = ()
    """The pins that this command changed."""
    notes: tuple["Note", ...] = ()
    image: ImageInfo | None = None
    runner: str | None = None
    report: "Report | None" = None
    reference: str | None = None
    """The image's name in a registry."""
    uploaded_bytes: int | None = None
    facts: Mapping[str, str] = field(default_factory=dict)
    """More rows for the summary, by label."""
    repairs: tuple["Repair", ...] = ()
    """All that the lock has."""
    new_repairs: tuple["Repair", ...] = ()
    """Those that this command made."""
    proven: bool | None = None
    """From `lock_profile`: whether the packages are known to import."""

    @property
    def verdict(self) -> str | None:
        """`verified`, `built` or `failed`, once checks have run."""
        return self.report.verdict if self.report else None

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = self.report.to_json() if self.report else {}
        data |= {"profile": self.profile, "packages": dict(self.packages)}
        if self.folder:
            data |= {
                "folder": str(self.folder),
                "moved": list(self.moved),
                "notes": list(map(vars, self.notes)),
                "repairs": [repair.to_json() for repair in self.repairs],
            }
        if self.image:
            archive = self.image.archive
            data["image"] = vars(self.image) | {"archive": str(archive) if archive else None}
        if self.facts:
            data["facts"] = dict(self.facts)
        more: dict[str, object] = {
            "runner": self.runner,
            "reference": self.reference,
            "uploaded_bytes": self.uploaded_bytes,
        }
        more |= {"proven": self.proven}
        return data | {key: value for key, value in more.items() if value is not None}

    def _repr_html_(self) -> str:
        from envbuild.reports.html import html

        rows = [("Profile", self.profile), ("Stack", stack_text(self.packages))]
        if self.report:
            rows += [("Verdict", self.report.verdict), ("Checks", self.report.summary)]
        if self.image:
            rows.append(("Image", self.image.digest or self.image.id))
        return html([*rows, *self.facts.items()], self.report)
