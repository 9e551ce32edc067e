"""A lock as a standard `pylock.toml` (PEP 751)."""

import re
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from envbuild.base import files
from envbuild.base.credentials import may_hold_token
from envbuild.base.errors import UsageError, redact
from envbuild.base.parallel import workers
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.model.lock_file import MARK
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.http import Missing, Unavailable, local_path
from envbuild.net.packages.fetcher import CONNECTIONS, Fetcher
from envbuild.resolve.folder import current_lock


def destination(output: Path) -> Path:
    path = output / "pylock.toml" if output.is_dir() else output
    if not re.fullmatch(r"pylock\.([^.]+\.)?toml", path.name):
        fix = "Name it pylock.toml or pylock.NAME.toml."
        raise UsageError(f"Installers would not take {path.name} for a lock.", fix)
    if path.exists() and MARK.encode() not in path.read_bytes()[:1024]:
        fix = "Move it, or give another --output."
        raise UsageError(f"{path} is not envbuild's, and would be replaced.", fix)
    return path


def write(session: Session, path: Path, saved: InstallSpec | None, locked: bool) -> tuple[Wheel, ...]:
    """Exports the lock that an install in place `saved`, else the profile's."""
    profile = session.profile
    own = {wheel.sha256 for wheel in profile.wheels}
    if saved:
        wheels = saved.wheels
    else:
        lock, _ = current_lock(session, locked)
        wheels = lock.wheels
        own |= {wheel.sha256 for wheel in wheels if wheel.name in lock.built}
    with Fetcher(session.cache) as fetcher, workers(CONNECTIONS) as pool:
        packages = pool.map(partial(_package, fetcher, path.parent, own), wheels)
    document = {
        "lock-version": "1.0",
        "environments": [f"sys_platform == 'linux' and platform_machine == '{profile.hardware.arch.name}'"],
        "requires-python": f"=={profile.python}.*",
        "created-by": "envbuild",
        "packages": packages,
    }
    files.write(path, f"# {MARK} from the lock of {profile.name}.\n{tomlkit.dumps(document)}".encode())
    return wheels


def _package(fetcher: Fetcher, folder: Path, own: set[str], wheel: Wheel) -> dict[str, Any]:
    """An index may have another file by the name of one of the user's `own`."""
    address = None if wheel.sha256 in own else _address(wheel, fetcher)
    if address is None:  # A wheel with no address that may be shown travels with the export.
        files.copy(fetcher.fetch(wheel), folder / "wheels" / wheel.file)
        address = {"path": f"wheels/{wheel.file}"}
    entry = {"name": wheel.file, **address, "size": wheel.size, "hashes": {"sha256": wheel.sha256}}
    return {"name": wheel.name, "version": wheel.version, "wheels": [entry]}


def _address(wheel: Wheel, fetcher: Fetcher) -> dict[str, str] | None:
    failures = []
    for locate in fetcher.sources(wheel):
        try:
            url = locate()
        except Missing:
            continue
        except Unavailable as error:
            failures.append(error)
            continue
        if local := local_path(url):
            return {"path": local.as_posix()}
        if not _needs_token(url):
            return {"url": redact(url)}
    if failures:
        raise failures[0]
    return None


def _needs_token(url: str) -> bool:
    """A login can be left out, since installers have their own. A token in the path or the query cannot."""
    parts = urlsplit(url)
    return bool(parts.query) or may_hold_token(url) or parts.path not in redact(url)
