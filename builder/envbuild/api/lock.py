"""`envbuild lock`."""

from collections.abc import Collection

from envbuild.api.result import Result
from envbuild.api.steps import result_of
from envbuild.base.errors import UsageError
from envbuild.base.progress import SILENT, Progress
from envbuild.model.session import ProfileRef, open_session
from envbuild.resolve import folder


def lock_profile(
    profile: ProfileRef,
    *,
    upgrade: bool = False,
    upgrade_packages: Collection[str] = (),
    check: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Writes the lock and the Dockerfile to `./images/NAME`. Pins stay unless they must move.

    With `check`, nothing is written, and anything out of date is an error.
    """
    if check and (upgrade or upgrade_packages):
        raise UsageError("--check changes nothing, so it cannot upgrade.", "Use one or the other.")
    with open_session(profile, progress) as session:
        if check:
            return result_of(folder.check(session.profile))
        return result_of(folder.lock(session, upgrade, upgrade_packages))
