"""Runs lanes of checks in workers.

A worker imports the stack once and runs its lane's checks in turn. It is replaced only when a check leaves it
dead, hung or with a broken CUDA context. Nothing is forked: neither CUDA nor OpenMP survives that.
"""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .catalog import PROBE, Check
from .gaps import Gap
from .plan import Lane
from .process import Pool, Worker, collect


@dataclass
class Result:
    """The fields from `status` on are a worker's reply."""

    id: str
    device: str
    status: str  # passed, failed, not-run or limit
    reason: str = ""
    blames: Sequence[str] = ()
    fix: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    guards: Sequence[dict[str, str]] = ()
    limits: Sequence[dict[str, str]] = ()
    poisoned: bool = False  # The worker can run nothing more.
    gap: Gap | None = None  # Set by the scheduler, for a check that the installed versions cannot run


class Scheduler:
    def __init__(self, pool: Pool, timeout: float) -> None:
        self._pool = pool
        self._timeout = timeout
        self.environment = _environment(pool.folder)
        self._unusable: dict[int, str] = {}  # GPUs that torch cannot use, and why
        self._said = {""}  # The reasons that the progress has given

    def probe(self) -> Result:
        """Ask the driver for its GPUs. That too can hang or crash, so a worker does it."""
        worker = self._pool.start(self.environment)
        try:
            return self._ask([worker], PROBE, Lane("cuda", []))
        finally:
            self._pool.retire(worker)

    def run(self, lanes: list[Lane]) -> list[Result]:
        together = [lane for lane in lanes if not lane.alone]
        with ThreadPoolExecutor(max(1, min(len(together), os.cpu_count() or 1))) as threads:
            try:
                results = list(threads.map(self._run_lane, together))
            except BaseException:
                self._pool.stop()
                raise
        results += [self._run_lane(lane) for lane in lanes if lane.alone]
        return [result for lane_results in results for result in lane_results]

    def _run_lane(self, lane: Lane) -> list[Result]:
        absent = lane.absent or next((self._unusable[gpu] for gpu in lane.gpus if gpu in self._unusable), "")
        if absent:
            return [Result(check.id, lane.device, "not-run", absent) for check in lane.checks]
        environment = {**self.environment, "CUDA_VISIBLE_DEVICES": lane.visible_devices()}
        # A second rank does its imports while the first works through the checks before.
        shared = [name for check in lane.checks if check.ranks > 1 and not check.gap for name in check.needs]
        workers = [self._pool.start(environment)]
        if shared:
            workers.append(self._pool.start(environment, shared))
        blocked: dict[str, str] = {}
        results = []
        try:
            for check in lane.checks:
                reason = next((blocked[name] for name in check.needs if name in blocked), "")
                if reason:
                    results.append(Result(check.id, lane.device, "not-run", reason))
                    continue
                if check.gap:
                    results.append(Result(check.id, lane.device, "not-run", check.gap.cause, gap=check.gap))
                    continue
                while len(workers) < check.ranks:
                    workers.append(self._pool.start(environment))
                result = self._run_check(check, lane, workers)
                results.append(result)
                if result.status != "passed" and check.id.startswith("import."):
                    blocked[check.needs[-1]] = f"{check.needs[-1]} does not import"
                elif result.status != "passed" and check.id == PROBE.id:
                    blocked["torch"] = result.reason
                if "torch" in blocked:
                    self._unusable.update(dict.fromkeys(lane.gpus, blocked["torch"]))
        finally:
            for worker in workers:
                self._pool.retire(worker)
        return results

    def _run_check(self, check: Check, lane: Lane, workers: list[Worker]) -> Result:
        """Takes the workers that the check leaves unsound out of `workers`."""
        result = self._ask(workers[: check.ranks], check, lane)
        # Half an import, or half a collective, leaves a process as unsound as a crash does.
        if result.status == "failed" and (check.ranks > 1 or check.id.startswith("import.")):
            while workers:
                self._pool.retire(workers.pop(0))
        elif result.poisoned:
            self._pool.retire(workers.pop(0))
        reason = "" if result.reason in self._said else f": {result.reason}"
        self._said.add(result.reason)
        sys.stderr.write(f"{result.status:<8}{result.device:<9}{result.id}{reason}\n")
        return result

    def _ask(self, ranks: list[Worker], check: Check, lane: Lane) -> Result:
        folder = tempfile.mkdtemp(dir=self._pool.folder)
        started = time.monotonic()
        for rank, worker in enumerate(ranks):
            device = f"cuda:{rank}" if lane.gpus else "cpu"
            worker.send({**vars(check), "folder": folder, "rank": rank, "device": device})
        result = Result(check.id, lane.device, **collect(ranks, self._timeout))
        self._pool.raise_if_stopped()
        result.details["seconds"] = round(time.monotonic() - started, 3)
        result.blames = result.blames or check.blames
        result.fix = result.fix or check.fix
        if result.status == "unsupported":
            result.status = "failed" if lane.wanted else "not-run"
        return result


def _environment(scratch: Path) -> dict[str, str]:
    """The user's environment, kept off the network and out of their caches."""
    environment = {
        "OMP_WAIT_POLICY": "PASSIVE",  # Spinning threads starve the other workers.
        **os.environ,
        "HF_HUB_OFFLINE": "1",
        "TMPDIR": str(scratch),
        "TRITON_CACHE_DIR": str(scratch / "triton"),  # Empty, so that triton really compiles
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "NVIDIA_TF32_OVERRIDE": "0",  # float32 tolerances assume float32 products.
    }
    # Inside a torchrun or MPI job, these would have Trainer wait for that job's other ranks.
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"):
        environment.pop(name, None)
    # Workers start in the scratch folder.
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        if environment.get(name):
            environment[name] = os.pathsep.join(map(os.path.abspath, environment[name].split(os.pathsep)))
    return environment
