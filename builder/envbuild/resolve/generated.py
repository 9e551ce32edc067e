"""The files beside a lock that are made from it.

`generated.json` records the plan that they were made from, and their hashes. While it holds, they are
current, even if this release of envbuild would word them differently.
"""

import hashlib
import json
from pathlib import Path

from envbuild.base import files, locations
from envbuild.base.errors import UsageError
from envbuild.image.payload import ARCHIVE
from envbuild.image.plan import Plan
from envbuild.model.lock_file import MARK

FORMAT = 1
RECORD = "generated.json"

_HIDE_ALL = b"* -text linguist-generated\n"
_FOR_GIT = {
    # A pull request shows the diffs of these two, and folds the rest away.
    ".gitattributes": _HIDE_ALL + b"lock.toml -linguist-generated\nimage.toml -linguist-generated\n",
    # Many projects ignore every tar file, and nothing else holds the pinned payload.
    ".gitignore": f"!{ARCHIVE}\n".encode(),
}


def refuse_foreign(folder: Path) -> None:
    for path in (folder / "Dockerfile", folder / "requirements.txt"):
        if path.is_file() and MARK.encode() not in path.read_bytes()[:1024]:
            fix = "Move it, or rename the profile."
            raise UsageError(f"{path} is not envbuild's, and would be replaced.", fix)


def outdated(plan: Plan) -> list[str]:
    """The paths of the files that are missing, edited, or made from another plan."""
    if is_recorded(plan):
        return []
    from envbuild.image.context import render

    folder = locations.outputs(plan.profile.name)
    return [path for path, data in render(plan).items() if not files.holds(folder / path, data)]


def write(plan: Plan) -> None:
    from envbuild.image.context import render

    folder = locations.outputs(plan.profile.name)
    hashes = {}
    for path, data in render(plan).items():
        files.write(folder / path, data)
        hashes[path] = hashlib.sha256(data).hexdigest()
    record = {"format": FORMAT, "plan": plan.key, "files": hashes}
    files.write(folder / RECORD, f"{json.dumps(record, indent=1)}\n".encode())


def write_git_settings(folder: Path) -> None:
    """Only where there are none, or where they hide the lock. The user's own stay."""
    for name, data in _FOR_GIT.items():
        if not (folder / name).exists() or files.holds(folder / name, _HIDE_ALL):
            files.write(folder / name, data)


def is_recorded(plan: Plan) -> bool:
    folder = locations.outputs(plan.profile.name)
    try:
        record = json.loads((folder / RECORD).read_bytes())
        hashes = {folder / path: sha256 for path, sha256 in record["files"].items()}
        if (record["format"], record["plan"]) != (FORMAT, plan.key) or not hashes:
            return False
        return all(path.is_file() and files.sha256_of(path) == sha256 for path, sha256 in hashes.items())
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return False
