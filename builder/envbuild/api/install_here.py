"""Making a notebook platform's own Python work, around the torch that it has."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild.api.install import check_install
from envbuild.api.result import Result
from envbuild.base.files import PathLike
from envbuild.base.progress import SILENT, Progress
from envbuild.environments.here.install import Options, install
from envbuild.model.session import ProfileRef


@dataclass(frozen=True)
class HereResult(Result):
    """`moved` is the plan. It was carried out if `applied` is true."""

    applied: bool = False
    restart_needed: bool = False
    lock: Path | None = None
    warnings: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "moved": list(self.moved),
            "applied": self.applied,
            "restart_needed": self.restart_needed,
            "lock": str(self.lock) if self.lock else None,
            "warnings": list(self.warnings),
        }


def install_here(
    profile: ProfileRef | None = None,
    *,
    bundle: PathLike | None = None,
    python: PathLike | None = None,
    output: PathLike | None = None,
    dry_run: bool = False,
    check: bool = True,
    progress: Progress = SILENT,
) -> HereResult:
    """Keeps torch and the CUDA wheels, and adds or moves the fewest packages that make the stack work.

    `profile` defaults to the usual stack on this machine's hardware. It may also be a lock that an earlier
    call saved. If the install or the suite fails, the old packages are put back. The lock goes to `output`,
    else to `./images/NAME/here.lock.toml`.
    """
    return install_with(Options(profile, bundle, python, output, dry_run, check, progress))


def install_with(options: Options) -> HereResult:
    attempt = install(options, check_install)
    facts = {"Python": str(attempt.python), "Changes": "; ".join(attempt.moved) or "none"}
    if attempt.warnings:
        facts["Warning"] = " ".join(attempt.warnings)
    if attempt.lock:
        facts["Saved"] = str(attempt.lock)
        facts["Restart"] = attempt.restart or "not needed"
        command = f"envbuild bundle {shlex.quote(str(attempt.lock))} --output DIR"
        facts["Next"] = f"{command}    (for use with no network)"
    elif options.dry_run:
        facts["Next"] = "Run it without --dry-run to make these changes."
    else:
        facts["Undone"] = "The suite failed, so the old packages were put back."
        facts["Next"] = "envbuild install PROFILE --venv DIR    (a whole stack of its own)"
    return HereResult(
        attempt.spec.profile,
        attempt.spec.packages,
        moved=tuple(attempt.moved),
        report=attempt.report,
        facts=facts,
        applied=attempt.lock is not None,
        restart_needed=bool(attempt.restart),
        lock=attempt.lock,
        warnings=tuple(attempt.warnings),
    )
