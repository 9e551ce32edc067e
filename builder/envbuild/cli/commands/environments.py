"""The commands `install`, `bundle` and `export`."""

import os
from argparse import Namespace
from collections.abc import Callable

import envbuild
from envbuild.base.errors import UsageError
from envbuild.cli.arguments import CHECKING, Commands, options
from envbuild.cli.outcome import Outcome

_PROFILE = "a profile's name or path, or a lock that `install --here` saved"
_MODE_OF_OPTION = {"locked": "--venv", "compile_bytecode": "--venv", "dry_run": "--here", "output": "--here"}


def register(commands: Commands) -> None:
    install = commands.add("install", "install the stack with no container", _install, "--locked", *CHECKING)
    add = install.add_argument
    add("profile", nargs="?", metavar="PROFILE", help=f"{_PROFILE}; --here and --bundle need none")
    where = install.add_mutually_exclusive_group(required=True)
    where.add_argument("--venv", metavar="DIR", help="install the whole lock into this venv, made if need be")
    where.add_argument("--here", action="store_true", help="keep this Python's torch, and fit the rest to it")
    add("--bundle", metavar="PATH", help="install from this bundle, with no network")
    add("--python", metavar="EXE", help="the Python to make the venv from, or to change with --here")
    add("--no-check", dest="check", action="store_false", help="leave out the smoke suite")
    add("--compile-bytecode", action="store_true", help="with --venv: compile every module now")
    add("--dry-run", action="store_true", help="with --here: show the plan and change nothing")
    add("--output", "-o", metavar="FILE", help="with --here: where to save the lock")

    bundle = commands.add("bundle", "pack all that an offline install needs", _bundle, "--locked")
    bundle.add_argument("profile", metavar="PROFILE", help=_PROFILE)
    bundle.add_argument("--output", "-o", metavar="DIR", required=True, help="a new folder, or an old bundle")

    export = commands.add("export", "write the lock as a standard pylock.toml", _export, "--locked")
    export.add_argument("profile", metavar="PROFILE", help=_PROFILE)
    export.add_argument("--output", "-o", metavar="FILE", default="pylock.toml", help="default: %(default)s")


def _install(arguments: Namespace) -> Outcome:
    from envbuild.api.install import NO_PROFILE, install
    from envbuild.cli.each import for_each
    from envbuild.environments.sources import bundled_profile

    _refuse_mixtures(arguments)
    given = arguments.profile
    if not (arguments.here or given or arguments.bundle):
        raise UsageError(*NO_PROFILE)
    if arguments.bundle is not None:
        arguments.profile = bundled_profile(arguments.bundle)
    if arguments.here:
        from envbuild.api.install_here import install_with
        from envbuild.environments.here.install import Options
        from envbuild.environments.here.lock import load_profile_or_lock

        if arguments.bundle is None:
            arguments.profile, _ = load_profile_or_lock(given)
        keywords = options(arguments, "bundle", "python", "output", "dry_run", "check")
        return for_each(arguments, lambda _: install_with(Options(given, may_be_kernel=False, **keywords)))
    if given and os.path.isfile(given):
        from envbuild.environments.here.lock import read_if_lock

        if read_if_lock(given):
            raise UsageError(f"{given} holds only additions to a platform.", "Install it with --here.")
    keywords = options(arguments, "bundle", "python", "check", "locked", "compile_bytecode")
    return for_each(
        arguments, lambda profile: install(given if arguments.bundle else profile, arguments.venv, **keywords)
    )


def _refuse_mixtures(arguments: Namespace) -> None:
    mode = "--here" if arguments.here else "--venv"
    for name, needed in _MODE_OF_OPTION.items():
        if getattr(arguments, name) and mode != needed:
            raise UsageError(f"--{name.replace('_', '-')} goes with {needed}, not {mode}.", "Leave it out.")
    if arguments.require_hardware and (arguments.dry_run or not arguments.check):
        raise UsageError("--require-hardware needs the suite to run.", "Leave out --no-check and --dry-run.")


def _bundle(arguments: Namespace) -> Outcome:
    return _with_lock(arguments, envbuild.make_bundle)


def _export(arguments: Namespace) -> Outcome:
    return _with_lock(arguments, envbuild.export)


def _with_lock(arguments: Namespace, write: "Callable[..., envbuild.Result]") -> Outcome:
    from envbuild.cli.each import for_each
    from envbuild.environments.here.lock import load_profile_or_lock

    given = arguments.profile
    arguments.profile, _ = load_profile_or_lock(given)
    return for_each(arguments, lambda _: write(given, **options(arguments, "output", "locked")))
