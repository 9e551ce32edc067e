"""Exporting a lock for pip, uv and other installers."""

import shlex

from envbuild.api.result import Result
from envbuild.base.files import PathLike, absolute
from envbuild.base.progress import SILENT, Progress
from envbuild.environments import pylock
from envbuild.environments.here.lock import load_profile_or_lock
from envbuild.model.session import ProfileRef, open_session


def export(
    profile: ProfileRef,
    output: PathLike = "pylock.toml",
    *,
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Each wheel gets the address that your index settings give it, without any login."""
    profile, saved = load_profile_or_lock(profile)
    with open_session(profile, progress) as session:
        path = pylock.destination(absolute(output))
        wheels = pylock.write(session, path, saved, locked)
    facts = {"Export": str(path), "Next": f"uv pip install -r {shlex.quote(str(path))}"}
    return Result(profile.name, {wheel.name: wheel.version for wheel in wheels}, facts=facts)
