"""What a bundle's install.py runs: the install, then the suite, with nothing but the standard library."""

import json
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

from envbuild.base.errors import EnvbuildError, explained
from envbuild.base.files import absolute
from envbuild.base.progress import Progress
from envbuild.environments.portable import bundle, in_place, isolated, state
from envbuild.host.python import HostPython
from envbuild.reports.model import Report, printable
from envbuild.runtime.process import run_process
from envbuild.runtime.suite import run_suite


class _Stderr(Progress):
    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def status(self, text: str) -> None:
        if text:
            self.note(text)


def main(folder: str) -> int:
    parser = ArgumentParser(prog="install.py", description="Install this bundle, with no network.")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--venv", metavar="DIR", help="install into this venv, making it if need be")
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
            report = _install(Path(folder), arguments, _Stderr())
    except EnvbuildError as error:
        print(f"error: {error}", file=sys.stderr)
        if arguments.json:
            print(json.dumps({"error": {"cause": error.cause, "fix": error.fix}}))
        return error.exit_status
    except KeyboardInterrupt:
        print("error: Interrupted.", file=sys.stderr)
        return 130
    bad = ("failed", "built") if arguments.require_hardware else ("failed",)
    return int(report is not None and report.verdict in bad)


def _install(folder: Path, arguments: Namespace, progress: Progress) -> Report | None:
    source = bundle.open_bundle(folder, arguments.here, progress)

    def check(python: Path, prefix: Path, env: Mapping[str, str]) -> Report | None:
        if not arguments.check:
            if arguments.json:
                print(json.dumps({"profile": source.spec.profile, "packages": source.spec.packages}))
            return None
        command = [str(python), str(folder / bundle.SUITE), "--spec", str(prefix / state.SUITE_SPEC)]
        report = run_suite(command, lambda job: run_process(job.command, job, env), progress)
        print(json.dumps(report.to_json(), indent=2) if arguments.json else _summary(report))
        return report

    if not arguments.here:
        venv = absolute(arguments.venv)
        isolated.install(source, venv, progress)
        progress.note(f"Run your code with {venv}/bin/python")
        return check(venv / "bin/python", venv, isolated.environment(venv))
    host = HostPython.of(sys.executable)
    with in_place.changing(host, progress) as change:
        change.apply(source, in_place.differences(host, source.spec))
        report = check(host.executable, host.prefix, os.environ)
        if change.keep_unless_failed(report):
            progress.note(in_place.RESTART if change.modules else "No restart is needed.")
    return report


def _summary(report: Report) -> str:
    lines = [f"{finding.severity}: {finding.cause} {finding.fix}" for finding in report.findings]
    return printable("\n".join([*lines, f"{report.verdict}: {report.summary}"]))
