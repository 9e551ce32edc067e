"""What an install takes its wheels and support files from: the cache, or a bundle.

What a warm install does not need is imported late.
"""

import json
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from envbuild.base.errors import explained
from envbuild.base.files import PathLike, absolute
from envbuild.environments.portable import startup, state
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.environments.portable.wheelhouse import InstallSource, Wheelhouse
from envbuild.environments.profiles import profile_of, require_same, spec_of
from envbuild.host import nvidia
from envbuild.image import payload
from envbuild.model import layout
from envbuild.model.lock import Lock
from envbuild.model.profile import Profile
from envbuild.model.session import ProfileRef, Session
from envbuild.model.suite_spec import spec_files
from envbuild.model.wheel import Wheel
from envbuild.resolve.folder import current_lock

# Where Debian, Red Hat and SUSE keep the certificates that the machine trusts.
_SYSTEM_AUTHORITIES = (layout.AUTHORITIES, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


def bundled_profile(bundle: PathLike) -> Profile:
    from envbuild.environments.portable.bundle import MANIFEST, Manifest

    folder = absolute(bundle)
    with explained():
        return profile_of(Manifest.read(folder).spec, folder / MANIFEST)


def from_bundle(
    session: Session, bundle: PathLike, expected: ProfileRef | None, *, in_place: bool
) -> InstallSource:
    from envbuild.environments.portable.bundle import open_bundle

    require_same(expected, session.profile.name, absolute(bundle))
    return open_bundle(absolute(bundle), in_place, session.progress)


def from_lock(session: Session, locked: bool) -> InstallSource:
    lock, _ = current_lock(session, locked)
    if apt := session.profile.apt:
        session.progress.note(f"A venv cannot hold the profile's apt packages: {', '.join(apt)}")
    source = from_cache(session, spec_of(session.profile, lock.cuda, lock.wheels))
    return (
        replace(source, install_python=partial(_install_python, session, lock))
        if lock.interpreter
        else source
    )


def _install_python(session: Session, lock: Lock, folder: Path) -> None:
    from envbuild.image.conda.unpack import install

    session.progress.note(f"This machine has no Python {session.profile.python}, so the venv gets the lock's")
    authorities = next(filter(os.path.isfile, _SYSTEM_AUTHORITIES), None)
    install(lock.interpreter, folder, authorities, session.cache, session.progress)


def from_cache(session: Session, spec: InstallSpec) -> InstallSource:
    def fetch(wheels: Sequence[Wheel]) -> None:
        from envbuild.net.packages.fetcher import Fetcher

        with Fetcher(session.cache) as fetcher:
            fetcher.fetch_all(wheels, session.progress)

    paths = {wheel: session.cache.file(wheel.sha256) for wheel in spec.wheels}
    wheelhouse = Wheelhouse(session.cache.entry("venvs", "unpacked"), paths, fetch)
    return InstallSource(spec, support_files(session.profile, spec), lambda _: nullcontext(wheelhouse))


def support_files(profile: Profile, spec: InstallSpec) -> state.SupportFiles:
    settings = {
        "format": state.FORMAT,
        "profile": profile.name,
        "python": spec.python,
        "isolated": spec.platform is None,
        "env": dict(sorted(profile.env.items())),
        "image_prefix": layout.VENV,
        "drivers": list(nvidia.FOLDERS) if profile.hardware.gpu else [],
    }
    suite = spec_files(profile, spec.packages, spec.cuda, ".")
    return {
        state.SUITE: payload.suite(),
        state.SETTINGS: json.dumps(settings, indent=1).encode(),
        **{f"{state.FOLDER}/{name.removeprefix('./')}": data for name, data in suite.items()},
        **{f"site/{name}": data for name, data in payload.guards().items()},
        state.STARTUP: Path(startup.__file__).read_bytes() + f"\n\nSETTINGS = {settings!a}\n".encode(),
        "site/_envbuild_settings.pth": b"import _envbuild_settings as s; s.apply(s.SETTINGS)\n",
    }
