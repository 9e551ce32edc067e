"""The lock that an install in place saves: the wheels that it added, and what they went on top of."""

from pathlib import Path

import tomlkit

from envbuild.base import files, locations, tomlfile
from envbuild.base.errors import UsageError, explained
from envbuild.base.files import PathLike, absolute
from envbuild.environments.here.machine import default_profile
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.environments.profiles import profile_of
from envbuild.model.lock_file import MARK, MAX_BYTES
from envbuild.model.profile import Profile
from envbuild.model.session import ProfileRef, load_profile

FORMAT = 1
NAME = "here.lock.toml"
_KEY = "here-format"


def dumps(spec: InstallSpec) -> str:
    return f"# {MARK} install --here.\n" + tomlkit.dumps({_KEY: FORMAT, **spec.to_data()})


def read(path: Path) -> InstallSpec:
    file = tomlfile.read(path, MAX_BYTES)
    if file.data.get(_KEY) != FORMAT:
        raise file.error(f"this is not a lock of format {FORMAT}.", "Upgrade envbuild.", _KEY)
    try:
        return InstallSpec.parse({"platform": {}} | file.data)
    except ValueError as error:
        fix = "Run `envbuild install --here` again to save a new one."
        raise UsageError(f"{path}: {error}.", fix) from None


def load_profile_or_lock(profile: ProfileRef | None) -> tuple[Profile, InstallSpec | None]:
    """The profile, and for the path of such a lock also what it installs."""
    if profile is None:
        return default_profile(), None
    if isinstance(profile, Profile):
        return profile, None
    saved = read_if_lock(profile)
    loaded = profile_of(saved, absolute(profile)) if saved else load_profile(profile)
    return loaded, saved


def read_if_lock(path: PathLike) -> InstallSpec | None:
    with explained():
        return read(absolute(path)) if _is_lock(absolute(path)) else None


def destination(output: PathLike | None, profile_name: str) -> Path:
    path = absolute(output) if output else locations.outputs(profile_name) / NAME
    if path.exists() and not _is_lock(path):
        raise UsageError(f"{path} is not such a lock, and would be replaced.", "Give another --output.")
    return path


def _is_lock(path: Path) -> bool:
    """Tells such a lock from a profile, whatever the file is called."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return any(line.startswith(_KEY.encode()) for line in file.read(files.CHUNK).splitlines())
