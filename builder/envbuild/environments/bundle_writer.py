"""Writing a bundle. Nothing here runs a wheel or makes a link, so any system can do it."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

from envbuild.base import files
from envbuild.base.archives import zip_of
from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.environments import sources
from envbuild.environments.here import lock as here_lock
from envbuild.environments.portable import bundle, state
from envbuild.environments.portable.bundle import Manifest
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.environments.portable.wheelhouse import require_room
from envbuild.environments.profiles import spec_of
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.folder import current_lock
from envbuild.resolve.python import Resolver

PORTABLE = (
    *(f"base/{name}.py" for name in ("credentials", "errors", "files", "packages", "progress", "uv")),
    *("environments/portable/*.py", "host/python.py", "model/wheel.py", "reports/model.py"),
    *("runtime/job.py", "runtime/process.py", "runtime/suite.py"),
)
"""The installer's modules. They may import only each other and the standard library."""

_PACKAGE = Path(__file__).parents[1]


def write(session: Session, folder: Path, saved: InstallSpec | None, locked: bool) -> Manifest:
    """Packs the lock that an install in place `saved`, else the profile's."""
    _require_free(folder)
    with Fetcher(session.cache) as fetcher:
        if saved:
            spec = saved
            lock_text = here_lock.dumps(saved)
            # This release of uv, in a build that runs wherever torch does
            resolver = Resolver(fetcher, session.profile, f"{spec.python}.0", (), "2.28")
            uv = resolver.pin_uv()
        else:
            lock, lock_text = current_lock(session, locked)
            spec = spec_of(session.profile, lock.cuda, lock.wheels)
            uv = lock.installer
        contents = _small_files(spec, sources.support_files(session.profile, spec), lock_text)
        manifest = Manifest(spec, uv, {name: _sha256(data) for name, data in contents.items()})
        wheels = list(manifest.wheels)
        require_room([(session.cache.root, fetcher.missing_bytes(wheels)), (folder, manifest.size)])
        paths = dict(zip(wheels, fetcher.fetch_all(wheels, session.progress), strict=True))
    session.progress.note(f"Writing {folder}")
    with session.cache.exclusive(files.fingerprint(str(folder.resolve()), "bundle")):
        _replace(folder, manifest, paths, contents)
    return manifest


def _require_free(folder: Path) -> None:
    """The folder may hold an earlier bundle, or the start of one."""
    if folder.is_file():
        raise UsageError(f"{folder} is a file.", "Give a new folder for the bundle.")
    names = {path.name for path in folder.glob("[!.]*")} - {bundle.WHEELS, "dataset-metadata.json"}
    if names and bundle.LIBRARY not in names:
        raise UsageError(f"{folder} has files, and is not a bundle.", "Give a new or empty folder.")


def _small_files(spec: InstallSpec, support_files: state.SupportFiles, lock_text: str) -> dict[str, bytes]:
    library = _library({name: data for name, data in support_files.items() if name != state.SUITE})
    script = Template((_PACKAGE / "environments/install.py.txt").read_text(encoding="utf-8")).substitute(
        python=spec.python, usage=spec.install_option, library=bundle.LIBRARY, sha256=_sha256(library)
    )
    return {
        bundle.LIBRARY: library,
        bundle.SUITE: support_files[state.SUITE],
        bundle.LOCK: lock_text.encode(),
        bundle.SCRIPT: script.encode(),
    }


def _replace(folder: Path, manifest: Manifest, paths: Mapping[Wheel, Path], small: dict[str, bytes]) -> None:
    """Replaces an earlier bundle's files, and leaves any others."""
    stale: set[str] = set()
    with suppress(EnvbuildError):
        stale = set(Manifest.read(folder).wheels.values()) - set(manifest.wheels.values())
    for draft in (folder / bundle.WHEELS).glob(".*.whl.*.tmp"):  # Of a run that was killed
        draft.unlink()
    for wheel, name in manifest.wheels.items():
        # A copy, since a link would let a change to the bundle reach the cache.
        files.copy(paths[wheel], folder / bundle.WHEELS / name)
    for name, data in {**small, bundle.MANIFEST: manifest.dumps()}.items():
        files.write(folder / name, data)
    for name in stale:
        (folder / bundle.WHEELS / name).unlink(missing_ok=True)


def _library(support_files: state.SupportFiles) -> bytes:
    members = {bundle.SUPPORT + name: data for name, data in support_files.items()}
    for pattern in PORTABLE:
        for path in _PACKAGE.glob(pattern):
            module = "envbuild" / path.relative_to(_PACKAGE)
            for package in module.parents[:-1]:  # Empty, as the real ones may import anything
                members.setdefault(f"{package.as_posix()}/__init__.py", b"")
            members[module.as_posix()] = path.read_bytes()
    return zip_of(dict(sorted(members.items())))


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
