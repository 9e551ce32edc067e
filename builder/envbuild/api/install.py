"""A profile's lock in a virtual environment, with no image."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild.api.result import Result
from envbuild.api.steps import diagnosed
from envbuild.base.errors import UsageError, explained
from envbuild.base.progress import SILENT, Progress
from envbuild.environments import profiles as environments
from envbuild.environments.portable import isolated
from envbuild.environments.portable.recipe import Recipe
from envbuild.model.profile import Profile
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.resolve.folder import current_lock
from envbuild.runtime.checks import check_environment

if TYPE_CHECKING:
    from envbuild.environments.portable.bundle import Bundle

PathLike = str | os.PathLike[str]


def install(
    profile: ProfileRef | None,
    venv: PathLike,
    *,
    bundle: PathLike | None = None,
    python: PathLike | None = None,
    check: bool = True,
    locked: bool = False,
    compile_bytecode: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Installs the lock, the settings and the guards into `venv`, making it if need be, then runs the suite.

    A `bundle` needs no network and no profile. `python` is the one that a new venv is made from.
    """
    folder, base = absolute(venv), None if python is None else os.path.expanduser(python)
    if bundle is not None:
        with (
            from_bundle(profile, bundle, False, progress) as (session, opened),
            opened.wheelhouse(folder) as house,
        ):
            recipe = opened.manifest.recipe
            isolated.install(recipe, opened.extras, house, folder, progress, base, compile_bytecode)
            return _finish(session, recipe, folder, check)
    if profile is None:
        raise UsageError(
            "There is no profile to install.", "Name one (see `envbuild list`), or give --bundle."
        )
    with open_session(profile, progress) as session:
        lock, _ = current_lock(session, locked)
        recipe = environments.recipe_of(session.profile, lock.cuda, map(environments.pin_of, lock.wheels))
        house = environments.cached_wheels(session, recipe.wheels, lock.wheels)
        if session.profile.apt:
            progress.note(f"A venv cannot hold the profile's apt packages: {', '.join(session.profile.apt)}")
        extras = partial(environments.extras_of, session.profile, recipe)
        isolated.install(recipe, extras, house, folder, progress, base, compile_bytecode)
        return _finish(session, recipe, folder, check)


def absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def bundled_profile(bundle: PathLike) -> Profile:
    from envbuild.environments.portable.manifest import MANIFEST, Manifest

    with explained():
        return environments.profile_of(Manifest.read(absolute(bundle)).recipe, absolute(bundle) / MANIFEST)


@contextmanager
def from_bundle(
    profile: ProfileRef | None, bundle: PathLike, in_place: bool, progress: Progress
) -> Iterator[tuple[Session, "Bundle"]]:
    from envbuild.environments.portable.bundle import Bundle

    with open_session(bundled_profile(bundle), progress) as session:
        environments.require_same(profile, session.profile.name, absolute(bundle))
        yield session, Bundle.open(absolute(bundle), in_place, progress)


def _finish(session: Session, recipe: Recipe, venv: Path, check: bool) -> Result:
    python, word = venv / "bin/python", shlex.quote(str(venv))
    report = (
        diagnosed(
            session,
            check_environment(session, python, recipe.packages, recipe.cuda, isolated.environment(venv)),
        )
        if check
        else None
    )
    failed = report and report.verdict == "failed"
    step = "envbuild-smoke --json" if failed else "python train.py"
    facts = {"Venv": str(venv), "Next": f"envbuild run --venv {word} -- {step}"}
    return Result(session.profile.name, recipe.packages, report=report, facts=facts)
