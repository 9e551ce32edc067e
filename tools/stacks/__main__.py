"""The command: `PYTHONPATH=tools python -m stacks [PATTERN...]`."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path

from packaging.version import Version

from envbuild.base.errors import EnvbuildError, UsageError, suggest
from envbuild.compat import load_rules
from envbuild.compat.stack import is_unknown
from stacks import records
from stacks.compare import differences
from stacks.environment import Environment


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "stacks", description="Run recorded stacks, and compare them with the rules."
    )
    parser.add_argument(
        "patterns", nargs="*", metavar="PATTERN", help="ids of stacks, with wildcards; default all"
    )
    parser.add_argument("--file", type=Path, default=records.RECORDS, help="the recorded stacks")
    parser.add_argument("--python", default="3.11", help="the interpreter to run them with")
    parser.add_argument("--record", action="store_true", help="write what happened back to the file")
    parser.add_argument(
        "--uv-cache", action="store_true", help="keep downloads in uv's cache: 5 GB for each torch"
    )
    return parser.parse_args(argv)


def _chosen(every: list[records.Record], patterns: Sequence[str]) -> list[records.Record]:
    for pattern in patterns:
        if not any(fnmatch(record.id, pattern) for record in every):
            raise UsageError(f"No stack matches {pattern!r}.", suggest(pattern, (each.id for each in every)))
    return [record for record in every if any(fnmatch(record.id, pattern) for pattern in patterns or ["*"])]


def _run(
    record: records.Record, environment: Environment, options: argparse.Namespace
) -> tuple[str, list[str]]:
    """The stack's status (agrees, differs or not-run), and remarks."""
    try:
        packages = environment.sync(record.requirements)
        outcome = environment.probe(record.steps)
    except EnvbuildError as error:
        return "not-run", [error.cause]
    if not outcome:
        return "not-run", ["no step of the probe applies to these packages"]
    fails = {step: error for step, error in outcome.items() if error}
    found = differences(packages, fails, load_rules())
    remarks = [
        f"{name} {text} is newer than the rules"
        for name, text in packages.items()
        if is_unknown(name, Version(text))
    ]
    if options.record:
        records.write_failures(options.file, record.id, fails)
    elif fails.keys() != record.fails.keys():
        remarks.append(f"failing steps were {sorted(record.fails)} when recorded, and are {sorted(fails)}")
    return "differs" if found else "agrees", found + remarks


def main(argv: Sequence[str] | None = None) -> int:
    options = _arguments(argv)
    statuses = []
    try:
        chosen = sorted(_chosen(records.read(options.file), options.patterns), key=_torch)
        for _, group in groupby(chosen, _torch):
            with tempfile.TemporaryDirectory(prefix="envbuild-stacks-") as folder:
                environment = Environment(Path(folder), options.python, own_cache=not options.uv_cache)
                for record in group:
                    status, remarks = _run(record, environment, options)
                    statuses.append(status)
                    print(f"{status:8}{record.id}", *remarks, sep="\n          ", flush=True)
    except EnvbuildError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    print(", ".join(f"{statuses.count(status)} {status}" for status in ("agrees", "differs", "not-run")))
    return int(set(statuses) != {"agrees"})


def _torch(record: records.Record) -> str:
    return record.pins.get("torch", "")


if __name__ == "__main__":
    sys.exit(main())
