"""An install in place, from finding the Python to telling whether its kernel must restart."""

import importlib.util
import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild.base import files
from envbuild.base.errors import EnvbuildError, explained
from envbuild.base.files import PathLike
from envbuild.base.progress import Progress
from envbuild.environments import sources
from envbuild.environments.here import lock, machine
from envbuild.environments.portable import in_place
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.host.python import HostPython, active_python
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.reports import Report

Checker = Callable[[Session, InstallSpec, Path, Mapping[str, str]], Report]


@dataclass(frozen=True)
class Options:
    profile: ProfileRef | None
    bundle: PathLike | None
    python: PathLike | None
    output: PathLike | None
    dry_run: bool
    check: bool
    progress: Progress
    may_be_kernel: bool = True
    """The command line is a process of its own, which cannot see what the kernel has imported."""


@dataclass
class Attempt:
    python: Path
    spec: InstallSpec
    moved: list[str]
    warnings: list[str]
    report: Report | None = None
    lock: Path | None = None
    """Saved only if the change was kept."""
    restart: str = ""


def install(options: Options, check: Checker) -> Attempt:
    host = _find_python(options.python)
    if options.bundle is None:
        profile, saved = lock.load_profile_or_lock(options.profile)
        profile = machine.adapted(profile, host.python, host.arch)
    else:
        profile = sources.bundled_profile(options.bundle)
    with open_session(profile, options.progress) as session:
        if options.bundle is None:
            source = sources.from_cache(session, saved) if saved else None
        else:
            source = sources.from_bundle(session, options.bundle, options.profile, in_place=True)
        lock_path = lock.destination(options.output, profile.name)
        with in_place.changing(host, options.progress) as change:
            if source:
                warnings = in_place.differences(host, source.spec)
            else:
                from envbuild.environments.here.planner import plan  # Slow, with all that resolving needs

                source, warnings = plan(session, host)
            moved = change.apply(source, warnings, options.dry_run)
            attempt = Attempt(host.executable, source.spec, moved, warnings)
            if options.dry_run:
                return attempt
            if options.check:
                attempt.report = check(session, source.spec, host.executable, os.environ)
            if change.keep_unless_failed(attempt.report):
                files.write(lock_path, lock.dumps(source.spec).encode())
                attempt.lock = lock_path
                attempt.restart = _load_changes(change, options.may_be_kernel)
    return attempt


def _find_python(python: PathLike | None) -> HostPython:
    with explained():
        host = HostPython.of(_default_python() if python is None else python)
        if "torch" not in host.installed():
            raise EnvbuildError(
                f"{host.executable} has no torch to build on.",
                "Name the right Python with --python, or use `envbuild install PROFILE --venv DIR`.",
            )
    return host


def _load_changes(change: in_place.Change, may_be_kernel: bool) -> str:
    """Lets the running kernel take up the changes. If it cannot, returns why it must restart."""
    if not change.modules:
        return ""
    if not may_be_kernel or change.host.prefix != Path(sysconfig.get_path("data")):
        return in_place.RESTART
    # transformers and peft look only once at what is installed, and a guard acts only at an import.
    loaded = sorted(sys.modules.keys() & {*change.modules, "transformers", "peft", "bitsandbytes"})
    if loaded:
        return f"Restart the kernel: it has already imported {', '.join(loaded)}."
    importlib.invalidate_caches()
    for path in sorted(change.host.site.glob("_envbuild_*.pth")):
        site.addpackage(str(path.parent), path.name, None)
    return ""


def _default_python() -> str:
    """In a kernel, the kernel's. envbuild may also live in a tool's venv, which has no torch."""
    if "ipykernel" in sys.modules or "torch" in sys.modules or importlib.util.find_spec("torch"):
        return sys.executable
    return active_python() or shutil.which("python3") or sys.executable
