"""The entry point: from the words of a command line to an exit status."""

import argparse
import io
import json
import os
import signal
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import NoReturn

from envbuild.base.errors import EnvbuildError, UsageError, explained, suggest
from envbuild.cli.arguments import Commands
from envbuild.cli.commands import cache, doctor, environments, images, profiles, registry, run
from envbuild.cli.outcome import complain

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in takewhile(lambda word: word != "--", words)
    # Unwind, so that scratch files and containers are removed.
    for name in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:
            signal.signal(signal.Signals[name], lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parse(words)
        with explained():
            status, data = arguments.handler(arguments)
    except EnvbuildError as error:
        status, data = error.exit_status, complain(error)
    except KeyboardInterrupt:
        status, data = INTERRUPTED, complain(EnvbuildError("Interrupted.", "Finished work is kept."))
    except BrokenPipeError:
        return _drop_output(128 + signal.SIGPIPE)
    try:
        print(json.dumps(data, indent=2) + "\n" if as_json else "", end="", flush=True)
    except BrokenPipeError:
        return _drop_output(128 + signal.SIGPIPE)
    except OSError as error:
        complain(EnvbuildError(f"The output cannot be written: {error.strerror}.", "Send it elsewhere."))
        return _drop_output(EnvbuildError.exit_status)
    if status == INTERRUPTED and argv is None:
        _exit_now(status)
    return int(status)


def _drop_output(status: int) -> int:
    """Python would try to write it once more as it ends, and print that failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}.", f"See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"envbuild {version('envbuild')}")
        parser.exit()


def _parse(words: list[str]) -> argparse.Namespace:
    """For `run`, the words after `--` are left as they are, in `after_dashes`."""
    parser = _Parser(
        prog="envbuild",
        description="Locked, tested torch and bitsandbytes images from hardware profiles.",
        epilog="Start with: envbuild make cpu",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    commands = Commands(parser)
    for group in (images, profiles, run, registry, environments, doctor, cache):
        group.register(commands)

    if not words:
        parser.print_help()
        parser.exit(UsageError.exit_status)
    if not words[0].startswith("-") and words[0] not in commands.parsers.choices:
        raise UsageError(f"There is no command {words[0]!r}.", suggest(words[0], commands.parsers.choices))
    cut = words.index("--") if "--" in words and "run" in words[:2] else len(words)
    return parser.parse_args(words[:cut], argparse.Namespace(after_dashes=words[cut + 1 :]))


def _exit_now(status: int) -> None:
    """Python would first wait for any thread that is stuck on a dead connection."""
    sys.stdout.flush()
    os._exit(status)
