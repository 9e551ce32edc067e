"""A lock as a standard `pylock.toml` (PEP 751), for pip, uv and other installers."""

import re
import shlex
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from envbuild.api.install import PathLike, absolute
from envbuild.api.install_here import profile_here, saved_lock
from envbuild.api.result import Result
from envbuild.base import files
from envbuild.base.errors import UsageError, redact
from envbuild.base.parallel import workers
from envbuild.base.progress import SILENT, Progress
from envbuild.model.lock_file import MARK
from envbuild.model.session import ProfileRef, open_session
from envbuild.model.wheel import Wheel
from envbuild.net.http import Missing, Unavailable, local_path
from envbuild.net.packages.fetcher import CONNECTIONS, Fetcher
from envbuild.resolve.folder import current_lock


def export(
    profile: ProfileRef,
    output: PathLike = "pylock.toml",
    *,
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Each wheel gets the address that your index settings give it, without any login."""
    path, saved = absolute(output), saved_lock(profile)
    with open_session(profile_here(profile), progress) as session, Fetcher(session.cache) as fetcher:
        path = _destination(path)
        own = {wheel.sha256 for wheel in session.profile.wheels}
        if saved:
            wheels = tuple(Wheel(*pin) for pin in saved.wheels)
        else:
            wheels = (lock := current_lock(session, locked)[0]).wheels
            own |= {wheel.sha256 for wheel in wheels if wheel.name in lock.built}
        package = partial(_package, fetcher, path.parent, own)
        with workers(CONNECTIONS) as pool:
            packages = pool.map(package, wheels)
        machine = f"sys_platform == 'linux' and platform_machine == '{session.profile.hardware.arch.name}'"
        document = {
            "lock-version": "1.0",
            "environments": [machine],
            "requires-python": f"=={session.profile.python}.*",
            "created-by": "envbuild",
            "packages": packages,
        }
        files.write(
            path, f"# {MARK} from the lock of {session.profile.name}.\n{tomlkit.dumps(document)}".encode()
        )
    facts = {"Export": str(path), "Next": f"uv pip install -r {shlex.quote(str(path))}"}
    return Result(session.profile.name, {wheel.name: wheel.version for wheel in wheels}, facts=facts)


def _destination(path: Path) -> Path:
    path = path / "pylock.toml" if path.is_dir() else path
    if not re.fullmatch(r"pylock\.([^.]+\.)?toml", path.name):
        raise UsageError(
            f"Installers would not take {path.name} for a lock.", "Name it pylock.toml or pylock.NAME.toml."
        )
    if path.exists() and MARK.encode() not in path.read_bytes()[:1024]:
        raise UsageError(
            f"{path} is not envbuild's, and would be replaced.", "Move it, or give another --output."
        )
    return path


def _package(fetcher: Fetcher, folder: Path, own: set[str], wheel: Wheel) -> dict[str, Any]:
    """An index may have another file by the name of one of the user's `own`."""
    address = None if wheel.sha256 in own else _address(wheel, fetcher)
    entry = {"name": wheel.file, **(address or _copied(wheel, fetcher, folder)), "size": wheel.size}
    return {
        "name": wheel.name,
        "version": wheel.version,
        "wheels": [entry | {"hashes": {"sha256": wheel.sha256}}],
    }


def _address(wheel: Wheel, fetcher: Fetcher) -> dict[str, str] | None:
    failure = None
    for locate in fetcher.sources(wheel):
        try:
            url = locate()
        except Missing:
            continue
        except Unavailable as error:
            failure = failure or error
            continue
        return {"path": local.as_posix()} if (local := local_path(url)) else {"url": redact(url)}
    if failure:
        raise failure
    return None


def _copied(wheel: Wheel, fetcher: Fetcher, folder: Path) -> dict[str, str]:
    """A wheel that no index has travels with the export."""
    with fetcher.fetch(wheel).open("rb") as cached, files.replacing(folder / "wheels" / wheel.file) as copy:
        copy.writelines(files.chunks(cached))
    return {"path": f"wheels/{wheel.file}"}
