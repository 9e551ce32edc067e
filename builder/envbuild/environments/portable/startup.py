"""Gives every Python process of an environment the profile's variables and the environment's own libraries.

This file is copied into site-packages, where a .pth file calls `apply`. It therefore imports only what the
interpreter has already loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

# The loader and the interpreter read these before any Python code runs.
_READ_AT_START = ("LD_", "PYTHON", "MALLOC_", "GLIBC_")
_RESTARTED = "_ENVBUILD_RESTARTED"
_applied = False


def apply(settings: "Mapping[str, Any]") -> None:
    """Starts the interpreter again, as the same process, if a variable comes too late otherwise."""
    global _applied
    if _applied:  # Python may read a .pth file twice.
        return
    _applied = True
    if os.environ.pop(_RESTARTED, None) == str(os.getpid()):
        return
    wanted = settle(os.environ, settings, sys.prefix, os.path.dirname(__file__))
    changed = [name for name in {*wanted, *os.environ} if wanted.get(name) != os.environ.get(name)]
    # Once `site` has finished, this is a running program that added the folder to its path.
    starting = getattr(sys.modules["site"].__spec__, "_initializing", False)
    too_late = any(name.startswith(_READ_AT_START) for name in changed)
    if settings["isolated"] and starting and too_late and sys.orig_argv:
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], {**wanted, _RESTARTED: str(os.getpid())}
        )
    os.environ.update({name: wanted[name] for name in changed if name in wanted})


def settle(
    environ: "Mapping[str, str]", settings: "Mapping[str, Any]", prefix: str, site: str
) -> dict[str, str]:
    """The variables to run with. One that is already set wins over the profile's."""
    own = own_variables(settings, prefix)
    if not settings["isolated"]:  # The platform's torch needs the platform's libraries.
        return {**{name: own[name] for name in own if not name.startswith("LD_")}, **environ}
    env = {**own, **environ}
    # Libraries from the profile's apt packages are only in the image.
    preload = [path for path in _parts(own.get("LD_PRELOAD", "").replace(" ", ":")) if os.path.exists(path)]
    given = _parts(environ.get("LD_PRELOAD", "").replace(" ", ":"))
    search = _merged(_parts(own.get("LD_LIBRARY_PATH", "")), _parts(environ.get("LD_LIBRARY_PATH", "")))
    lists = {
        "LD_PRELOAD": _merged(preload, given),
        "LD_LIBRARY_PATH": _library_path(search, settings["drivers"], prefix, site),
        "PYTHONPATH": [path for path in _parts(env.get("PYTHONPATH", "")) if not _is_foreign(path, site)],
    }
    for name, parts in lists.items():
        if parts == _parts(environ.get(name, "")) and name in environ:
            continue
        env[name] = ":".join(parts)
        if not parts:
            del env[name]
    return env


def own_variables(settings: "Mapping[str, Any]", prefix: str) -> dict[str, str]:
    """The profile's variables, with this environment in place of the image's. PATH is the caller's matter."""
    env = settings["env"]
    return {name: env[name].replace(settings["image_prefix"], prefix) for name in env if name != "PATH"}


def _library_path(folders: list[str], drivers: list[str], prefix: str, site: str) -> list[str]:
    """Wheels find their libraries by RUNPATH, which LD_LIBRARY_PATH overrides. So they go in front of it.

    The platform's folders stay, as one of them may hold the driver. A toolkit's stubs would hide the driver.
    """
    folders = [folder for folder in folders if os.path.basename(folder.rstrip("/")) != "stubs"]
    if drivers and not any(os.path.exists(f"{folder}/libcuda.so.1") for folder in folders):
        folders += [folder for folder in drivers if os.path.exists(f"{folder}/libcuda.so.1")][:1]
    if not folders:
        return []
    packages = [*names_in(site), *(f"nvidia/{name}" for name in names_in(f"{site}/nvidia"))]
    own = [f"{site}/{package}/lib" for package in sorted(packages)] + [f"{prefix}/lib"]
    others = [folder for folder in folders if folder not in own]
    foreign = {name for folder in others for name in names_in(folder) if ".so" in name}
    shadowed = [folder for folder in own if not foreign.isdisjoint(names_in(folder))]
    return shadowed + [folder for folder in folders if folder not in shadowed]


def _is_foreign(folder: str, site: str) -> bool:
    named = os.path.basename(folder.rstrip("/")) in ("site-packages", "dist-packages")
    return named and os.path.realpath(folder) != os.path.realpath(site)


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _parts(text: str) -> list[str]:
    return [part for part in text.split(":") if part]


def _merged(first: list[str], second: list[str]) -> list[str]:
    return [part for part in first if part not in second] + second
