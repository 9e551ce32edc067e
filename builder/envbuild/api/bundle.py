"""Packing a lock for machines with no network."""

import shlex

from envbuild.api.result import Result
from envbuild.base.files import PathLike, absolute
from envbuild.base.progress import SILENT, Progress, human_size
from envbuild.environments import bundle_writer
from envbuild.environments.here.lock import load_profile_or_lock
from envbuild.environments.portable.bundle import SCRIPT
from envbuild.model.session import ProfileRef, open_session


def make_bundle(
    profile: ProfileRef, output: PathLike, *, locked: bool = False, progress: Progress = SILENT
) -> Result:
    """Writes the wheels, the lock, the suite and an installer that needs only Python.

    For a lock that `install_here` saved, the bundle holds only the wheels that it added.
    """
    folder = absolute(output)
    profile, saved = load_profile_or_lock(profile)
    with open_session(profile, progress) as session:
        manifest = bundle_writer.write(session, folder, saved, locked)
    spec = manifest.spec
    facts = {
        "Bundle": f"{folder} ({len(manifest.wheels)} wheels, {human_size(manifest.size)})",
        "Next": f"python{spec.python} {shlex.quote(str(folder / SCRIPT))} {spec.install_option}",
    }
    return Result(profile.name, spec.packages, facts=facts)
