"""envbuild-smoke: arguments, progress and the exit status."""

from __future__ import annotations

import argparse
import json
import math
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from . import inventory, plan, report, text
from .hardware import Hardware
from .process import IMPORT_ALLOWANCE, Pool
from .schedule import Result, Scheduler
from .spec import DEFAULT_PATH, Spec, UsageError, load


def main() -> int:
    arguments = _parser().parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        outcome = _run(load(arguments.spec), arguments.only, arguments.timeout)
    except (UsageError, OSError) as error:
        print(f"envbuild-smoke: {error}", file=sys.stderr)
        if arguments.json:
            print(json.dumps({"error": str(error)}))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("envbuild-smoke: interrupted", file=sys.stderr)
        return 130
    print(json.dumps(outcome, indent=1) if arguments.json else text.render(outcome))
    accepted = ["verified"] if arguments.require_hardware else ["verified", "built"]
    return 0 if outcome["verdict"] in accepted else 1


def _run(spec: Spec, only: list[str], timeout: float) -> dict[str, Any]:
    installed = inventory.installed()
    results = []
    with tempfile.TemporaryDirectory(prefix="envbuild-smoke-") as scratch:
        scheduler = Scheduler(Pool(Path(scratch)), timeout)
        driver: dict[str, Any] = {}
        if spec.gpu is not None or spec.profile is None:
            probe = scheduler.probe()
            driver = probe.details
            if probe.status != "passed":
                results.append(probe)
        hardware = Hardware(spec, driver)
        lanes = plan.select(spec, plan.lanes(spec, hardware, installed), only)
        device = plan.match_device(spec)
        if spec.profile and plan.is_selected(plan.MATCH, device, only):
            status = "not-run" if hardware.mismatch else "passed"
            results.append(Result(plan.MATCH, device, status, hardware.mismatch))
        results += scheduler.run(lanes)
    return report.build(spec, hardware, installed, results, partial=bool(only))


def _seconds(value: str) -> float:
    try:
        if 0 < float(value) < math.inf:
            return float(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{value!r} is not a positive number of seconds")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="envbuild-smoke",
        description="Check that this Python environment trains quantized models correctly on this machine.",
        epilog="Exit status: 0 verified or built, 1 failed, 2 a wrong call or spec.",
    )
    add = parser.add_argument
    add("--spec", type=Path, metavar="FILE", help=f"the profile's spec (default: {DEFAULT_PATH}, if any)")
    add("--json", action="store_true", help="print the report as one JSON object")
    add(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="run only these checks, as ID or ID@DEVICE",
    )
    add("--require-hardware", action="store_true", help="exit 1 unless the verdict is verified")
    add(
        "--timeout",
        type=_seconds,
        default=120,
        metavar="S",
        help=f"seconds for each check; its imports get {IMPORT_ALLOWANCE} times that (default: %(default)s)",
    )
    return parser
