"""What commands share: their options, and the way from those to the Python API."""

import argparse
from collections.abc import Callable
from typing import Any

import envbuild
from envbuild.cli.outcome import Outcome

CHECKING = ("--require-hardware", "--junit", "--markdown")
BUILDING = ("--locked", "--builder")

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


class Commands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.parsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(
        self, name: str, about: str, handler: Callable[[argparse.Namespace], Outcome], *shared: str
    ) -> argparse.ArgumentParser:
        parser = self.parsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        parser.set_defaults(handler=handler, verbose=False)
        for option in shared:
            parser.add_argument(option, **_SHARED[option])
        if name != "run" and {"profile", "profiles", "--builder"} & set(shared):
            parser.add_argument("--verbose", action="store_true", help="also show the lock's notes")
        parser.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object"
        )
        return parser


def calling(function: str, *names: str) -> Callable[[argparse.Namespace], Outcome]:
    """A handler that calls a function of the Python API for each profile, with the named options."""

    def handler(arguments: argparse.Namespace) -> Outcome:
        from envbuild.cli.each import for_each

        keywords = options(arguments, *names)
        return for_each(arguments, lambda profile: getattr(envbuild, function)(profile, **keywords))

    return handler


def options(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Keyword arguments for the Python API: the named options, and a progress display."""
    from envbuild.cli.display import progress

    return {"progress": progress()} | {name: getattr(arguments, name) for name in names}
