"""Making a notebook platform's own Python work, around the torch that it has."""

import importlib
import os
import shlex
import shutil
import site
import sys
import sysconfig
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envbuild.api.install import PathLike, absolute, from_bundle
from envbuild.api.result import Result
from envbuild.api.steps import diagnosed
from envbuild.base import files, locations
from envbuild.base.errors import EnvbuildError, UsageError, explained
from envbuild.base.progress import SILENT, Progress
from envbuild.environments import profiles as environments
from envbuild.environments.here import lock as here_lock
from envbuild.environments.here import machine
from envbuild.environments.portable import in_place
from envbuild.environments.portable.in_place import Change
from envbuild.environments.portable.recipe import Recipe
from envbuild.host.python import HostPython
from envbuild.model.profile import Profile
from envbuild.model.session import ProfileRef, Session, load_profile, open_session
from envbuild.runtime.checks import check_environment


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
            "lock": self.lock and str(self.lock),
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
    with explained():
        platform = HostPython.of(_default_python() if python is None else python)
        if "torch" not in platform.installed():
            raise EnvbuildError(
                f"{platform.executable} has no torch to build on.",
                "Name the right Python with --python, or use `envbuild install PROFILE --venv DIR`.",
            )
    task = _Task(platform, output, dry_run, check)
    if bundle is not None:
        with (
            from_bundle(profile, bundle, True, progress) as (session, opened),
            task.changing(session) as change,
        ):
            recipe = opened.manifest.recipe
            warnings = platform.differences(recipe)
            with opened.wheelhouse(platform.site) as house:
                change.apply(recipe, opened.extras(), house, warnings, dry_run)
            return task.finish(session, recipe, change, warnings)
    saved = saved_lock(profile)
    chosen = machine.adapted(profile_here(profile), platform.python, platform.arch)
    with open_session(chosen, progress) as session, task.changing(session) as change:
        recipe, warnings = (saved, platform.differences(saved)) if saved else _plan(session, platform)
        house = environments.cached_wheels(session, recipe.wheels)
        change.apply(recipe, environments.extras_of(session.profile, recipe), house, warnings, dry_run)
        return task.finish(session, recipe, change, warnings)


def saved_lock(profile: ProfileRef | None) -> Recipe | None:
    """The recipe, if this is the path of a lock that `install_here` saved."""
    if profile is None or isinstance(profile, Profile):
        return None
    with explained():
        return here_lock.read(absolute(profile)) if here_lock.is_one(absolute(profile)) else None


def profile_here(profile: ProfileRef | None) -> Profile:
    if profile is None:
        return machine.default_profile()
    if not isinstance(profile, Profile) and (saved := saved_lock(profile)):
        return environments.profile_of(saved, absolute(profile))
    return load_profile(profile)


def _default_python() -> str:
    """In a kernel, the kernel's. envbuild may also live in a tool's venv, which has no torch."""
    from importlib.util import find_spec

    if "ipykernel" in sys.modules or "torch" in sys.modules or find_spec("torch"):
        return sys.executable
    active = os.environ.get("VIRTUAL_ENV")
    return (active and shutil.which(f"{active}/bin/python")) or shutil.which("python3") or sys.executable


def _plan(session: Session, platform: HostPython) -> tuple[Recipe, list[str]]:
    from envbuild.environments.here.planner import Planner
    from envbuild.net.packages.fetcher import Fetcher

    session.progress.note(f"Looking for the fewest changes to {platform.executable}")
    with Fetcher(session.cache) as fetcher:
        changes = Planner(session.profile, platform, fetcher).plan()
    # A fresh session of the platform will lack what earlier runs added, too.
    pins = in_place.still_installed(platform) | {
        each.name: environments.pin_of(each) for each in changes.wheels
    }
    kept = {name: version for name, version in changes.kept.items() if name not in pins}
    return environments.recipe_of(session.profile, changes.cuda, sorted(pins.values()), kept), [
        *changes.warnings
    ]


@dataclass(frozen=True)
class _Task:
    platform: HostPython
    output: PathLike | None
    dry_run: bool
    check: bool

    def changing(self, session: Session) -> AbstractContextManager[Change]:
        path = self._lock_path(session)
        if path.exists() and not here_lock.is_one(path):
            raise UsageError(f"{path} is not such a lock, and would be replaced.", "Give another --output.")
        return in_place.changing(self.platform, session.progress)

    def finish(self, session: Session, recipe: Recipe, change: Change, warnings: list[str]) -> HereResult:
        facts = {"Python": str(self.platform.executable), "Changes": "; ".join(change.moved) or "none"}
        facts |= {"Warning": " ".join(warnings)} if warnings else {}
        result = HereResult(
            session.profile.name, recipe.packages, moved=tuple(change.moved), warnings=(*warnings,)
        )
        if self.dry_run:
            return replace(result, facts=facts | {"Next": "Run it without --dry-run to make these changes."})
        report = (
            diagnosed(
                session,
                check_environment(
                    session, self.platform.executable, recipe.packages, recipe.cuda, os.environ
                ),
            )
            if self.check
            else None
        )
        if report and report.verdict == "failed":
            facts["Undone"] = "The suite failed, so the old packages were put back."
            facts["Next"] = "envbuild install PROFILE --venv DIR    (a whole stack of its own)"
            return replace(result, report=report, facts=facts)
        files.write(path := self._lock_path(session), here_lock.dumps(recipe).encode())
        change.keep()
        restart = self._restart(change)
        facts |= {"Saved": str(path), "Restart": restart or "not needed"}
        facts["Next"] = f"envbuild bundle {shlex.quote(str(path))} --output DIR    (for use with no network)"
        return replace(
            result, report=report, facts=facts, applied=True, restart_needed=bool(restart), lock=path
        )

    def _lock_path(self, session: Session) -> Path:
        return (
            absolute(self.output) if self.output else locations.outputs(session.profile.name) / here_lock.NAME
        )

    def _restart(self, change: Change) -> str:
        """Why the kernel must restart. If this is the kernel and it need not, it takes up the changes."""
        if not change.modules:
            return ""
        if not _is_this_process(self.platform):
            return in_place.RESTART
        # transformers and peft look only once at what is installed, and a guard acts only at an import.
        loaded = sorted(
            name for name in {*change.modules, "transformers", "peft", "bitsandbytes"} if name in sys.modules
        )
        if loaded:
            return f"Restart the kernel: it has already imported {', '.join(loaded)}."
        importlib.invalidate_caches()
        for name in sorted(self.platform.site.glob("_envbuild_*.pth")):
            site.addpackage(str(self.platform.site), name.name, None)
        return ""


def _is_this_process(platform: HostPython) -> bool:
    """The command line is a process of its own, which cannot see what the kernel has imported."""
    return "envbuild.cli" not in sys.modules and platform.prefix == Path(sysconfig.get_path("data"))
