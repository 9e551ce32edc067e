"""The command line: arguments, printing and exit status."""

import io
import json
import signal
import sys
from collections.abc import Sequence
from typing import Any

from envbuild.base.errors import EnvbuildError, explained
from envbuild.cli.arguments import parse

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in words[: words.index("--") if "--" in words else None]
    # Unwind, so that scratch files and containers are removed.
    for name in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:
            signal.signal(signal.Signals[name], lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parse(words)
        with explained():
            status, data = arguments.handler(arguments)
    except EnvbuildError as error:
        status, data = error.exit_status, complain(error)
    except KeyboardInterrupt:
        status, data = INTERRUPTED, complain(EnvbuildError("Interrupted.", "Finished work is kept."))
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    if as_json:
        print(json.dumps(data, indent=2))
    if status == INTERRUPTED and argv is None:
        _exit_now(status)
    return int(status)


def complain(error: EnvbuildError) -> dict[str, Any]:
    """Prints the error, and returns it as JSON."""
    print(f"error: {error}", file=sys.stderr)
    return {"error": {"cause": error.cause, "fix": error.fix}}


def _exit_now(status: int) -> None:
    """Python would first wait for any thread that is stuck on a dead connection."""
    import os

    sys.stdout.flush()
    os._exit(status)
