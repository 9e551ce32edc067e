"""What a bundle's install.py runs: the install, then the suite, with nothing but the standard library."""

import argparse
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from envbuild.base.errors import EnvbuildError, explained
from envbuild.base.progress import Progress
from envbuild.environments.portable import in_place, isolated, state
from envbuild.environments.portable import manifest as contents
from envbuild.environments.portable.bundle import Bundle
from envbuild.host.python import HostPython
from envbuild.reports.model import Report, printable


class _Notes(Progress):
    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


def main(folder: str) -> int:
    parser = argparse.ArgumentParser(prog="install.py", description="Install this bundle, with no network.")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument(
        "--venv", type=Path, metavar="DIR", help="install into this venv, making it if need be"
    )
    where.add_argument("--here", action="store_true", help="add to the packages of this Python")
    parser.add_argument("--no-check", dest="check", action="store_false", help="leave out the smoke suite")
    parser.add_argument("--require-hardware", action="store_true", help="exit 1 unless `verified`")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if arguments.require_hardware and not arguments.check:
        parser.error("--require-hardware needs the suite, which --no-check leaves out")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with explained():
            return _install(Bundle.open(Path(folder), arguments.here, _Notes()), arguments, _Notes())
    except EnvbuildError as error:
        print(f"error: {error}", file=sys.stderr)
        if arguments.json:
            print(json.dumps({"error": {"cause": error.cause, "fix": error.fix}}))
        return error.exit_status
    except KeyboardInterrupt:
        print("error: Interrupted.", file=sys.stderr)
        return 130


def _install(bundle: Bundle, arguments: argparse.Namespace, progress: Progress) -> int:
    recipe = bundle.manifest.recipe
    if arguments.venv:
        venv = Path(os.path.abspath(arguments.venv.expanduser()))
        with bundle.wheelhouse(venv) as house:
            isolated.install(recipe, bundle.extras, house, venv, progress)
        progress.note(f"Run your code with {venv}/bin/python")
        return _check(bundle, venv / "bin/python", venv, isolated.environment(venv), arguments)[0]
    platform = HostPython.of(sys.executable)
    with in_place.changing(platform, progress) as change:
        warnings = platform.differences(recipe)
        with bundle.wheelhouse(platform.site) as house:
            change.apply(recipe, bundle.extras(), house, warnings)
        status, works = _check(bundle, platform.executable, platform.prefix, os.environ, arguments)
        if works:
            change.keep()
            progress.note(in_place.RESTART if change.modules else "No restart is needed.")
    return status


def _check(
    bundle: Bundle, python: Path, prefix: Path, env: Mapping[str, str], arguments: argparse.Namespace
) -> tuple[int, bool]:
    """The exit status, and whether nothing failed."""
    recipe = bundle.manifest.recipe
    if not arguments.check:
        if arguments.json:
            print(json.dumps({"profile": recipe.profile, "packages": recipe.packages}))
        return 0, True
    command: list[str | Path] = [
        python,
        bundle.folder / contents.SUITE,
        "--spec",
        prefix / state.SPEC,
        "--json",
    ]
    output = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=False).stdout
    report = Report.parse(output)
    if arguments.json:
        print(json.dumps(report.to_json(), indent=2))
    else:
        lines = [f"{finding.severity}: {finding.cause} {finding.fix}" for finding in report.findings]
        print(printable("\n".join([*lines, f"{report.verdict}: {report.summary}"])))
    bad = ("failed", "built") if arguments.require_hardware else ("failed",)
    return int(report.verdict in bad), report.verdict != "failed"
