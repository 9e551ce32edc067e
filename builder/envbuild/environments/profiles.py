"""Between a profile and the recipe that installs it without an image."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envbuild.base.errors import UsageError
from envbuild.base.tomlfile import TomlFile
from envbuild.environments.portable import state
from envbuild.environments.portable.recipe import Pin, Recipe
from envbuild.environments.portable.wheelhouse import Wheelhouse
from envbuild.model import layout
from envbuild.model.profile import Hardware, Profile
from envbuild.model.profile.fields import read_settings
from envbuild.model.session import ProfileRef, Session, load_profile
from envbuild.model.suite_spec import spec_files
from envbuild.model.wheel import Wheel

if TYPE_CHECKING:
    pass


def pin_of(wheel: Wheel) -> Pin:
    return Pin(wheel.name, wheel.version, wheel.file, wheel.size, wheel.sha256)


def recipe_of(
    profile: Profile, cuda: str | None, pins: Iterable[Pin], platform: Mapping[str, str] | None = None
) -> Recipe:
    hardware = profile.hardware
    card = {"gpu": hardware.gpu.name, "count": hardware.count} if hardware.gpu else {}
    settings = {
        "hardware": {**card, "cpu": hardware.cpu},
        "env": dict(profile.env),
        "checks": dict(profile.checks),
        "packages": list(profile.packages),
    }
    return Recipe(profile.name, profile.python, hardware.arch.name, cuda, tuple(pins), settings, platform)


def profile_of(recipe: Recipe, path: Path) -> Profile:
    """The profile as the bundle or lock at `path` remembers it."""
    data: dict[str, Any] = dict(recipe.settings)
    checks, packages = data.pop("checks", {}), data.pop("packages", [])
    if not (
        isinstance(checks, dict)
        and isinstance(packages, list)
        and all(isinstance(text, str) for text in (*packages, *checks.values()))
        and all(re.fullmatch(r"\w[\w.-]*\.py", name, re.ASCII) for name in checks)
    ):
        raise UsageError(f"{path}: its checks or packages are not valid.", "Make it again.")
    settings = read_settings(TomlFile(path, "", data))
    hardware, env = Hardware(**settings.get("hardware", {})), settings.get("env", {})
    return Profile(
        recipe.profile,
        path,
        python=recipe.python,
        packages=tuple(packages),
        hardware=hardware,
        env=env,
        checks=checks,
    )


def require_same(profile: ProfileRef | None, name: str, holder: Path) -> None:
    """A name that matches needs no profile file, which an offline machine may lack."""
    if profile is not None and profile != name and (given := load_profile(profile).name) != name:
        raise UsageError(f"{holder} is of the profile {name}, not {given}.", "Leave the profile out.")


def cached_wheels(session: Session, pins: Iterable[Pin], wheels: Iterable[Wheel] = ()) -> Wheelhouse:
    """`wheels` are the lock's own entries for the pins, where there are such."""
    from uv import find_uv_bin

    entries = {wheel.sha256: wheel for wheel in wheels}

    def fetch(wanted: Iterable[Pin]) -> None:
        from envbuild.net.packages.fetcher import Fetcher

        with Fetcher(session.cache) as fetcher:
            fetcher.fetch_all([entries.get(pin.sha256) or Wheel(*pin) for pin in wanted], session.progress)

    paths = {pin: session.cache.file(pin.sha256) for pin in pins}
    return Wheelhouse(find_uv_bin(), session.cache.entry("venvs", "unpacked"), paths, fetch)


def extras_of(profile: Profile, recipe: Recipe) -> state.Extras:
    """The suite, the guards, and what makes the profile's settings hold in every process."""
    from envbuild.host.nvidia import FOLDERS
    from envbuild.image import payload

    settings = {
        "format": state.FORMAT,
        "profile": profile.name,
        "python": recipe.python,
        "isolated": recipe.platform is None,
        "env": dict(sorted(profile.env.items())),
        "image_prefix": layout.VENV,
        "drivers": list(FOLDERS) if profile.hardware.gpu else [],
    }
    startup = (Path(state.__file__).parent / "startup.py").read_bytes()
    suite = spec_files(profile, recipe.packages, recipe.cuda, ".")
    return {
        state.SUITE: payload.suite(),
        state.SETTINGS: json.dumps(settings, indent=1).encode(),
        **{f"{state.FOLDER}/{name.removeprefix('./')}": data for name, data in suite.items()},
        **{f"site/{name}": data for name, data in payload.guards().items()},
        state.STARTUP: startup + f"\n\nSETTINGS = {settings!a}\n".encode(),
        "site/_envbuild_settings.pth": b"import _envbuild_settings as s; s.apply(s.SETTINGS)\n",
    }
