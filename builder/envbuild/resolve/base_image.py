"""Pinning a profile's own base image, and finding out what it offers."""

from envbuild.base.errors import EnvbuildError
from envbuild.compat.platforms import runs_here
from envbuild.image.native.interpreter import Interpreter
from envbuild.model.layout import SYSTEM_PATH
from envbuild.model.lock import BaseImage
from envbuild.model.session import Session
from envbuild.net.registry.images import pull_image, resolve
from envbuild.oci.tree import follow_in
from envbuild.oci.unpack import root_of

_DESCRIBE = (
    "import posix, sys; print('%d.%d.%d' % sys.version_info[:3], posix.confstr(2))"  # 2 is glibc's version.
)


def pin_base(session: Session) -> BaseImage:
    profile, arch = session.profile, session.profile.hardware.arch
    assert profile.base
    if not runs_here(arch):
        raise EnvbuildError(f"Locking a base image needs Linux on {arch.name}.", "Lock it on such a machine.")
    digest = resolve(profile.base, arch.debian, session.cache)
    image = pull_image(profile.base, digest, arch.debian, session.store, session.progress, unpack=True)
    root, env = root_of(image, session.store, session.progress), image.env
    path = env.get("PATH", SYSTEM_PATH)
    folders = [folder for folder in path.split(":") if folder.startswith("/")]
    places = (follow_in(root, f"{folder}/python{profile.python}") for folder in folders)
    python = next((f"/{place}" for place in places if (root / place).is_file()), None)
    if python is None:
        fix = "Set python to the version that the base has, or use another base."
        raise EnvbuildError(f"{profile.base} has no python{profile.python} on its PATH.", fix)
    version, _, glibc = Interpreter(root, python, arch).run(_DESCRIBE).decode().split()
    return BaseImage(digest, python, version, glibc, path, env.get("LD_LIBRARY_PATH", ""))
