"""`envbuild lock`."""

from collections.abc import Collection

from envbuild.api.result import Result
from envbuild.base.errors import UsageError
from envbuild.base.progress import SILENT, Progress
from envbuild.model.lock import Upgrade
from envbuild.model.session import ProfileRef, open_session
from envbuild.resolve.folder import _check, _known_names, with_files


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
            return _check(session.profile).result
        wanted = Upgrade(upgrade, upgrade, _known_names(session.profile, upgrade_packages))
        return with_files(session, False, lambda _: None, wanted)[0].result
