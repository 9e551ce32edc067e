"""The files beside a lock that are made from it.

`generated.json` records the plan that they were made from, and their hashes. While it holds, they are
current, even if this release of envbuild would word them differently. The hashes also tell which files
are envbuild's to replace.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.base import files, locations
from envbuild.base.errors import UsageError
from envbuild.base.progress import Progress
from envbuild.image.payload import ARCHIVE
from envbuild.image.plan import Plan

FORMAT = 1
RECORD = "generated.json"

_EDITS_ARE_IDLE = "envbuild's images follow the profile, and not these files."
_HIDE_ALL = b"* -text linguist-generated\n"
_FOR_GIT = {
    # A pull request shows the diffs of these two, and folds the rest away.
    ".gitattributes": _HIDE_ALL + b"lock.toml -linguist-generated\nimage.toml -linguist-generated\n",
    # Many projects ignore every tar file, and nothing else holds the pinned payload.
    ".gitignore": f"!{ARCHIVE}\n".encode(),
}


@dataclass(frozen=True)
class Record:
    plan: str = ""
    """Empty while the files are being written."""
    files: Mapping[str, str] = field(default_factory=dict)
    replaced: Mapping[str, str] = field(default_factory=dict)
    """Meanwhile, the hashes that they had before."""

    @classmethod
    def of(cls, folder: Path) -> "Record | None":
        try:
            data = json.loads((folder / RECORD).read_bytes())
            record = cls(data["plan"], dict(data["files"]), dict(data.get("replaced", {})))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return None
        return record if data.get("format") == FORMAT and record.files else None

    def save(self, folder: Path) -> None:
        data = {"format": FORMAT, "plan": self.plan, "files": self.files}
        data |= {"replaced": self.replaced} if self.replaced else {}
        files.write(folder / RECORD, f"{json.dumps(data, indent=1)}\n".encode())

    def vouches_for(self, folder: Path, path: str) -> bool:
        """Git on Windows may have changed the file's line ends."""
        if not (folder / path).is_file():
            return False
        data = (folder / path).read_bytes()
        hashes = {_sha256(data), _sha256(data.replace(b"\r\n", b"\n"))}
        return not hashes.isdisjoint({self.files.get(path), self.replaced.get(path)})


def outdated(plan: Plan) -> list[str]:
    """The paths of the files that are missing, edited, or made from another plan."""
    if is_recorded(plan):
        return []
    folder = locations.outputs(plan.profile.name)
    return [path for path, data in _render(plan).items() if not files.holds(folder / path, data)]


def needs_update(plan: Plan) -> bool:
    """A folder with no record gets none for its own sake, so that using it leaves git's status clean."""
    has_record = Record.of(locations.outputs(plan.profile.name))
    return not is_recorded(plan) if has_record else bool(outdated(plan))


def is_recorded(plan: Plan) -> bool:
    folder = locations.outputs(plan.profile.name)
    record = Record.of(folder)
    if record is None or record.plan != plan.key:
        return False
    return all(record.vouches_for(folder, path) for path in record.files)


def refuse_edited(folder: Path) -> None:
    """For before long work that will change the files."""
    record = Record.of(folder) or Record()
    present = [path for path in record.files if (folder / path).exists()]
    _refuse(folder, [path for path in present if not record.vouches_for(folder, path)])


class Update:
    """Bringing the files to a plan. Making one writes nothing, and refuses if that would lose a file."""

    def __init__(self, plan: Plan, had_lock: bool, before: Plan | None = None, force: bool = False) -> None:
        """`before` has the folder's old lock. Without `force`, an edit stays until the plan changes."""
        folder = self._folder = locations.outputs(plan.profile.name)
        self._key = plan.key
        self._wanted = _render(plan)
        record = Record.of(folder)
        self._record = record or Record()
        self._kept: list[str] = []
        self._set_aside: list[str] = []
        unknown = [path for path in self._differing() if not self._record.vouches_for(folder, path)]
        if record and record.plan == plan.key and not force:
            self._kept = unknown
        elif had_lock and not record:  # Nothing tells an edit from what another profile would have given.
            old = _render(before) if before else {}
            self._set_aside = [path for path in unknown if not files.holds(folder / path, old.get(path, b""))]
        else:
            _refuse(folder, unknown + ([RECORD] if (folder / RECORD).exists() and not record else []))

    def apply(self, progress: Progress) -> None:
        folder, old = self._folder, self._record
        for path in self._kept:
            progress.note(f"{folder / path} was edited. {_EDITS_ARE_IDLE} Delete it to have it written anew.")
        for path in self._set_aside:
            copy = folder / f"{path}.{files.sha256_of(folder / path)[:8]}.old"
            files.copy(folder / path, copy)
            progress.note(f"{folder / path} is replaced. In case you had edited it, {copy.name} is a copy.")
        hashes = {path: _sha256(data) for path, data in self._wanted.items()}
        ours = [
            path for path in {*old.files, *old.replaced} if _is_inside(path) and old.vouches_for(folder, path)
        ]
        if self._differing() != self._kept:
            Record("", hashes, {path: files.sha256_of(folder / path) for path in ours}).save(folder)
        for path, data in self._wanted.items():
            if path not in self._kept:
                files.write(folder / path, data)
        for path in set(ours) - hashes.keys():
            (folder / path).unlink()
        Record(self._key, hashes).save(folder)

    def _differing(self) -> list[str]:
        present = (path for path in self._wanted if (self._folder / path).exists())
        return [path for path in present if not files.holds(self._folder / path, self._wanted[path])]


def write_git_settings(folder: Path) -> None:
    """Only where there are none, or where they hide the lock. The user's own stay."""
    for name, data in _FOR_GIT.items():
        if not (folder / name).exists() or files.holds(folder / name, _HIDE_ALL):
            files.write(folder / name, data)


def _refuse(folder: Path, paths: Collection[str]) -> None:
    if paths:
        cause = f"In {folder}, envbuild did not write this, and would replace it: {', '.join(paths)}."
        raise UsageError(cause, f"Move it or delete it, or rename the profile. {_EDITS_ARE_IDLE}")


def _is_inside(path: str) -> bool:
    return not Path(path).is_absolute() and ".." not in Path(path).parts


def _render(plan: Plan) -> dict[str, bytes]:
    from envbuild.image.context import render

    return render(plan)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
