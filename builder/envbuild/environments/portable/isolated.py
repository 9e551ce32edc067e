"""A whole lock in a venv that takes nothing from the platform but its Python and its driver."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.base.progress import Progress
from envbuild.environments.portable import startup, state
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.environments.portable.neighbours import Neighbours
from envbuild.environments.portable.wheelhouse import InstallSource, Wheelhouse

_MERGED = ("LD_LIBRARY_PATH", "LD_PRELOAD")
_OWN_PYTHON = ".envbuild-python"
"""The folder of a venv that holds the lock's Python. In the cache, pruning would take it from the venv."""


def install(
    source: InstallSource, venv: Path, progress: Progress, python: str = "", compile_bytecode: bool = False
) -> None:
    """Makes the venv, or brings it to the lock. Packages that the user added to it stay."""
    spec = source.spec
    if (platform.system(), platform.machine()) != ("Linux", spec.arch):
        here = f"{platform.system()} on {platform.machine()}"
        raise EnvbuildError(
            f"{spec.profile} is locked for Linux on {spec.arch}, and this is {here}.",
            "Use a profile for this machine. `envbuild bundle` packs this one for another.",
        )
    with source.open_wheelhouse(venv) as wheelhouse, _opened(venv, source, python, wheelhouse, progress):
        wheelhouse.gather(spec.wheels, venv)
        record = venv / state.LOCKED
        before = state.recorded(record)
        present = Neighbours(venv, spec, before)
        present.require_unharmed(wheelhouse)
        progress.note("\n  ".join([f"Installing {len(spec.wheels)} packages into {venv}", *present.moves]))
        dropped = {name: before[name] for name in present.unneeded()}
        same = {wheel for wheel in spec.wheels if before.get(wheel.name) == wheel and present.has(wheel)}
        flags = ["--compile-bytecode"] if compile_bytecode else []
        changing = [wheel for wheel in spec.wheels if dropped or wheel not in same]
        flags += wheelhouse.link_flags(changing, venv)
        if any(state.site_of(venv, spec.python).glob("*.dist-info")):
            # A version that is there already may have come from another file.
            flags += [f"--reinstall-package={wheel.name}" for wheel in set(spec.wheels) - same]
            state.record(record, [*dropped.values(), *same])
        wheelhouse.install(spec.wheels, venv / "bin/python", *flags)
        if dropped:  # They may share files with their successors, as NVIDIA's wheels do.
            state.record(record, dropped.values())
            wheelhouse.run("pip", "uninstall", "--no-config", "--python", venv, *dropped)
            wheelhouse.install(spec.wheels, venv / "bin/python", "--reinstall", *flags)
        state.record(record, spec.wheels)
        state.write_support_files(source.support_files, venv, spec.python)


def environment(venv: Path) -> dict[str, str]:
    """The variables for a command in the venv. As in the image, the profile's own win over the shell's."""
    settings = state.settings_of(venv)
    site = str(state.site_of(venv, settings["python"]))
    own = startup.own_variables(settings, str(venv))
    env = {name: value for name, value in os.environ.items() if name not in own or name in _MERGED}
    env.pop("PYTHONHOME", None)
    if env.get("MPLBACKEND", "").startswith("module://"):  # A notebook's backend, which the venv lacks
        del env["MPLBACKEND"]
    if "PYTHONPATH" in env:
        ours = _importable(site)
        folders = [folder for folder in env["PYTHONPATH"].split(":") if ours.isdisjoint(_importable(folder))]
        env["PYTHONPATH"] = ":".join(folders)
    added = settings["env"].get("PATH", "").replace(settings["image_prefix"], str(venv))
    path = ":".join(filter(None, [str(venv / "bin"), added, env.get("PATH", os.defpath)]))
    return startup.settle(env, settings, str(venv), site) | {"PATH": path, "VIRTUAL_ENV": str(venv)}


def _importable(folder: str) -> set[str]:
    names = [name for name in startup.names_in(folder) if not name.startswith("__")]
    modules = {name.removesuffix(".py") for name in names if name.endswith(".py")}
    return modules | {name for name in names if os.path.exists(f"{folder}/{name}/__init__.py")}


@contextmanager
def _opened(
    venv: Path, source: InstallSource, python: str, wheelhouse: Wheelhouse, progress: Progress
) -> Iterator[None]:
    """A venv that this call made is removed again if the install fails."""
    if venv.is_file():
        raise UsageError(f"{venv} is a file.", "Give a new folder for the venv.")
    made = [folder for folder in (venv, *venv.parents) if not folder.exists()]
    venv.mkdir(parents=True, exist_ok=True)
    with state.exclusive(venv, progress):
        is_new = not (venv / "pyvenv.cfg").exists()
        if is_new and any(path.name != _OWN_PYTHON for path in venv.iterdir()):
            raise UsageError(f"{venv} has files, and is not a venv.", "Give a new or empty folder.")
        try:
            if is_new:
                _empty(venv)  # Of the Python that a killed run was installing
                _create(venv, source, python, wheelhouse)
            _require_fit(venv, source.spec, "Give --python the right one." if is_new else "Use a new folder.")
            yield
        except BaseException:
            if is_new:
                _empty(venv)
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()
            raise


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _create(venv: Path, source: InstallSource, python: str, wheelhouse: Wheelhouse) -> None:
    spec = source.spec
    command = ("venv", "--no-project", "--allow-existing", venv, "--python")
    running = "{}.{}".format(*sys.version_info)
    request = python or (sys.executable if running == spec.python else f"cpython@{spec.python}")
    if source.install_python and not python:
        with suppress(EnvbuildError):
            wheelhouse.run(*command, request, "--no-python-downloads")
            return
        source.install_python(venv / _OWN_PYTHON)
        request = str(venv / _OWN_PYTHON / f"bin/python{spec.python}")
    try:
        wheelhouse.run(*command, request)
    except EnvbuildError as error:
        raise EnvbuildError(
            f"{spec.profile} needs Python {spec.python}, which was not found. {error.cause}",
            f"Install Python {spec.python} and name it with --python, or lock a profile for the "
            "Python that you have. `envbuild install --here` works with a notebook's own Python.",
        ) from None


def _require_fit(venv: Path, spec: InstallSpec, fix: str) -> None:
    if not state.site_of(venv, spec.python).is_dir():
        found = ", ".join(path.name.removeprefix("python") for path in venv.glob("lib/python*")) or "none"
        raise UsageError(f"{spec.profile} needs Python {spec.python}, and {venv} has {found}.", fix)
    if not (venv / "bin/python").exists():
        raise UsageError(f"The Python that {venv} was made from is gone.", "Use a new folder.")
    if re.search(rb"(?im)^include-system-site-packages\s*=\s*true", (venv / "pyvenv.cfg").read_bytes()):
        raise UsageError(
            f"{venv} also sees the system's packages, which would mix with the lock's.",
            "Use a new folder, or `envbuild install --here` to build on those packages.",
        )
