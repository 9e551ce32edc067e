"""The command `run`."""

import os
from argparse import Namespace

import envbuild
from envbuild.base.errors import UsageError
from envbuild.cli.arguments import BUILDING, Commands, options
from envbuild.cli.outcome import Outcome


def register(commands: Commands) -> None:
    about = "run a command in an image or a venv: run PROFILE -- COMMAND"
    run = commands.add("run", about, _run, "--runner", *BUILDING)
    run.add_argument(
        "profile", nargs="?", metavar="PROFILE", help="a profile's name or path; a venv needs none"
    )
    run.add_argument("--venv", metavar="DIR", help="run in this venv, made by `envbuild install`")
    run.add_argument("command", nargs="*", metavar="COMMAND", help="the command, after --")
    run.add_argument(
        "--env", "-e", action="append", default=[], metavar="NAME[=VALUE]", help="set a variable"
    )
    run.add_argument(
        "--volume",
        "-v",
        dest="volumes",
        action="append",
        default=[],
        metavar="SOURCE[:TARGET][:ro]",
        help="add a folder",
    )


def _run(arguments: Namespace) -> Outcome:
    from envbuild.runtime.process import write_stderr

    command, env = [*arguments.command, *arguments.after_dashes], dict(map(_variable, arguments.env))
    stdout = write_stderr if arguments.json else None
    if arguments.venv is not None:
        from envbuild.api.run import run_in_venv
        from envbuild.base.files import absolute
        from envbuild.environments.portable.state import settings_of

        if arguments.volumes or arguments.runner or arguments.locked or arguments.builder != "native":
            raise UsageError("--venv uses no image.", "Leave out --volume, --runner, --builder and --locked.")
        name = settings_of(absolute(arguments.venv))["profile"]
        status = run_in_venv(arguments.venv, command, profile=arguments.profile, env=env, stdout=stdout)
        return status, {"profile": name, "exit_status": status}
    if arguments.profile is None:
        raise UsageError(
            "There is no profile.", "Write: envbuild run PROFILE -- COMMAND, or give --venv DIR."
        )
    profile = envbuild.load_profile(arguments.profile)
    keywords = options(arguments, "volumes", "runner", "builder", "locked")
    status = envbuild.run(profile, command, env=env, stdout=stdout, **keywords)
    return status, {"profile": profile.name, "exit_status": status}


def _variable(text: str) -> tuple[str, str]:
    name, given, value = text.partition("=")
    if not name or not (given or name in os.environ):
        raise UsageError(f"The variable {name!r} is not set.", "Set it, or write --env NAME=VALUE.")
    return name, value if given else os.environ[name]
