"""`envbuild lock`."""

from collections.abc import Collection
from dataclasses import replace

from envbuild.api.result import Result
from envbuild.api.steps import Builder, result_of
from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.base.progress import SILENT, Progress
from envbuild.compat.platforms import runs_here
from envbuild.model.lock import Lock
from envbuild.model.lock_file import stored
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.prove import record
from envbuild.prove.prover import Prover
from envbuild.resolve import folder
from envbuild.runtime import runners


def lock_profile(
    profile: ProfileRef,
    *,
    upgrade: bool = False,
    upgrade_packages: Collection[str] = (),
    check: bool = False,
    prove: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Writes the lock and the Dockerfile to `./images/NAME`. Pins stay unless they must move.

    With `check`, nothing is written, and anything out of date is an error. With `prove`, the packages are
    imported in the image, and the lock is repaired where that fails.
    """
    if check and (upgrade or upgrade_packages or prove):
        fix = "Use one or the other."
        raise UsageError(f"--check changes nothing, so it cannot {'repair' if prove else 'upgrade'}.", fix)
    with open_session(profile, progress) as session:
        if check:
            return result_of(folder.check(session.profile))
        prover = Prover(session, lambda: runners.choose(session, None), Builder(session, unpack=True))
        prove = prove or (bool(upgrade or upgrade_packages) and _may_undo_repairs(session))
        state = folder.lock(session, upgrade, upgrade_packages, prover if prove else None)
        for finding in prover.findings:
            if finding.severity != "error":
                progress.note(f"{finding.cause} {finding.fix}")
        if errors := [finding for finding in prover.findings if finding.severity == "error"]:
            fixes = dict.fromkeys(finding.fix for finding in errors)
            raise EnvbuildError("\n".join(finding.cause for finding in errors), "\n".join(fixes))
        return replace(result_of(state), proven=_is_proven(session, state.plan.lock))


def _is_proven(session: Session, lock: Lock) -> bool | None:
    """None for a built-in lock, which `make` keeps no record of."""
    if record.find(session, lock):
        return True
    return None if record.is_built_in(session.profile, lock) else False


def _may_undo_repairs(session: Session) -> bool:
    """An upgrade drops them, so it must find out which are still needed."""
    found = stored(session.profile)
    return bool(found and found.lock.repairs) and runs_here(session.profile.hardware.arch)
