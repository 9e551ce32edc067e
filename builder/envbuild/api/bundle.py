"""Packing a lock for machines with no network."""

import shlex
from importlib.metadata import version

from envbuild.api.install import PathLike, absolute
from envbuild.api.install_here import profile_here, saved_lock
from envbuild.api.result import Result
from envbuild.base import files
from envbuild.base.progress import SILENT, Progress, human_size
from envbuild.environments import bundle_writer as write
from envbuild.environments import profiles as environments
from envbuild.environments.here import lock as here_lock
from envbuild.environments.portable.manifest import SCRIPT
from envbuild.environments.portable.recipe import Recipe
from envbuild.environments.portable.wheelhouse import require_room
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.folder import current_lock
from envbuild.resolve.python import Resolver


def make_bundle(
    profile: ProfileRef, output: PathLike, *, locked: bool = False, progress: Progress = SILENT
) -> Result:
    """Writes the wheels, the lock, the suite and an installer that needs only Python.

    For a lock that `install_here` saved, the bundle holds only the wheels that it added.
    """
    folder, saved = absolute(output), saved_lock(profile)
    with open_session(profile_here(profile), progress) as session, Fetcher(session.cache) as fetcher:
        write.require_free(folder)
        if saved:
            recipe, text = saved, here_lock.dumps(saved)
            wheels, uv = [Wheel(*pin) for pin in saved.wheels], _uv_for(session, saved, fetcher)
        else:
            lock, text = current_lock(session, locked)
            wheels, uv = list(lock.wheels), lock.installer
            recipe = environments.recipe_of(session.profile, lock.cuda, map(environments.pin_of, wheels))
        wheels = list(dict.fromkeys([*wheels, uv]))
        size = sum(wheel.size for wheel in wheels)
        require_room([(session.cache.root, fetcher.missing_bytes(wheels)), (folder, size)])
        paths = dict(zip(map(environments.pin_of, wheels), fetcher.fetch_all(wheels, progress), strict=True))
        progress.note(f"Writing {folder}")
        with session.cache.exclusive(files.fingerprint(str(folder.resolve()), "bundle")):
            extras = environments.extras_of(session.profile, recipe)
            write.write(folder, recipe, environments.pin_of(uv), paths, extras, text)
    command = (
        f"python{recipe.python} {shlex.quote(str(folder / SCRIPT))} {'--here' if saved else '--venv DIR'}"
    )
    facts = {"Bundle": f"{folder} ({len(wheels)} wheels, {human_size(size)})", "Next": command}
    return Result(session.profile.name, recipe.packages, facts=facts)


def _uv_for(session: Session, recipe: Recipe, fetcher: Fetcher) -> Wheel:
    """This release of uv, in a build that runs wherever torch does."""
    resolver = Resolver(fetcher, session.profile, f"{recipe.python}.0", (), "2.28")
    return resolver.pin("uv", resolver.resolve([f"uv=={version('uv')}"])["uv"])
