"""The argument parser, and the options that commands share."""

import argparse
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

import envbuild
from envbuild.base.errors import UsageError, suggest

Outcome = tuple[int, dict[str, Any]]
"""An exit status, and what `--json` prints."""

CHECKING = ("--require-hardware", "--junit", "--markdown")
BUILDING = ("--locked", "--builder")

_GROUPS = ("images", "profiles", "run", "registry", "environments", "doctor", "cache")
_PROFILE = "a profile's name (see `envbuild list`) or the path of its file"
_SHARED: dict[str, dict[str, Any]] = {
    "profile": {"metavar": "PROFILE", "help": _PROFILE},
    "profiles": {"metavar": "PROFILE", "nargs": "+", "help": _PROFILE},
    "--locked": {"action": "store_true", "help": "fail instead of changing the lock"},
    "--runner": {
        "help": "sandbox, docker or apptainer (default: the fastest that has the hardware); "
        "for make and smoke, also slurm or kubernetes"
    },
    "--builder": {"default": "native", "help": "native (default) or docker"},
    "--require-hardware": {"action": "store_true", "help": "exit 1 unless the verdict is `verified`"},
    "--junit": {"metavar": "FILE", "help": "also write the checks as JUnit XML"},
    "--markdown": {"metavar": "FILE", "help": "also write a Markdown matrix of profiles by checks"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}.", f"See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"envbuild {version('envbuild')}")
        parser.exit()


class Commands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.parsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(
        self, name: str, about: str, handler: Callable[[argparse.Namespace], Outcome], *shared: str
    ) -> argparse.ArgumentParser:
        parser = self.parsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        parser.set_defaults(handler=handler)
        for option in shared:
            parser.add_argument(option, **_SHARED[option])
        parser.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object"
        )
        return parser


def parse(words: list[str]) -> argparse.Namespace:
    """For `run`, the words after `--` are left as they are, in `after_dashes`."""
    parser = _Parser(
        prog="envbuild",
        description="Locked, tested torch and bitsandbytes images from hardware profiles.",
        epilog="Start with: envbuild make cpu",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    commands = Commands(parser)
    for group in _GROUPS:
        import_module(f"envbuild.cli.commands.{group}").register(commands)

    if not words:
        parser.print_help()
        parser.exit(UsageError.exit_status)
    if not words[0].startswith("-") and words[0] not in commands.parsers.choices:
        raise UsageError(f"There is no command {words[0]!r}.", suggest(words[0], commands.parsers.choices))
    cut = words.index("--") if "--" in words and "run" in words[:2] else len(words)
    return parser.parse_args(words[:cut], argparse.Namespace(after_dashes=words[cut + 1 :]))


def calling(workflow: str, *names: str) -> Callable[[argparse.Namespace], Outcome]:
    """A handler that calls a function of the Python API for each profile, with the named options."""

    def handler(arguments: argparse.Namespace) -> Outcome:
        from envbuild.cli.each import for_each

        keywords = options(arguments, *names)
        return for_each(arguments, lambda profile: getattr(envbuild, workflow)(profile, **keywords))

    return handler


def options(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Keyword arguments for a workflow: the named options, and a progress display."""
    from envbuild.cli.display import progress

    return {"progress": progress()} | {name: getattr(arguments, name) for name in names}
