"""envbuild-smoke: arguments, progress and the exit status."""

from __future__ import annotations

import argparse
import base64
import json
import math
import signal
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from . import inventory, plan, report, text
from .hardware import Hardware
from .imports import check
from .imports.installed import Installed
from .imports.proof import Prover, Request, request_for
from .process import IMPORT_ALLOWANCE, Pool
from .schedule import Result, Scheduler
from .spec import Spec, UsageError, load


def main() -> int:
    arguments = _parser().parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        if arguments.prove:
            print(json.dumps(_prove(load(arguments.spec), arguments.prove, arguments.timeout)))
            return 0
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
        pool = Pool(Path(scratch))
        scheduler = Scheduler(pool, timeout)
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
        proves = spec.packages and plan.is_selected(plan.PROOF, "cpu", only)
        prover = Prover(pool, scheduler.environment, timeout, bool(spec.gpu) and not hardware.gpus)
        with ThreadPoolExecutor(1) as beside:
            try:
                proof = beside.submit(prover.prove, request_for(spec, Installed())) if proves else None
                results += scheduler.run(lanes)
                if proof:
                    results.append(check.result_of(proof.result(), spec, results))
            finally:
                pool.stop()
    return report.build(spec, hardware, installed, results, partial=bool(only))


def _prove(spec: Spec, packed: str, timeout: float) -> dict[str, Any]:
    """For envbuild's repairs. `packed` has fields of a Request, which replace those of the profile's."""
    given = json.loads(zlib.decompress(base64.b64decode(packed)))
    request = Request(**given) if "packages" in given else replace(request_for(spec, Installed()), **given)
    with tempfile.TemporaryDirectory(prefix="envbuild-smoke-") as scratch:
        pool = Pool(Path(scratch))
        scheduler = Scheduler(pool, timeout)
        gpu_is_away = bool(spec.gpu) and not scheduler.probe().details.get("gpus")
        return asdict(Prover(pool, scheduler.environment, timeout, gpu_is_away).prove(request))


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
    add("--spec", type=Path, metavar="FILE", help="the profile's spec (default: this environment's, if any)")
    add("--json", action="store_true", help="print the report as one JSON object")
    add(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="run only these checks, as ID or ID@DEVICE",
    )
    add("--prove", help=argparse.SUPPRESS)
    add("--require-hardware", action="store_true", help="exit 1 unless the verdict is verified")
    add(
        "--timeout",
        type=_seconds,
        default=120,
        metavar="S",
        help=f"seconds for each check; its imports get {IMPORT_ALLOWANCE} times that (default: %(default)s)",
    )
    return parser
