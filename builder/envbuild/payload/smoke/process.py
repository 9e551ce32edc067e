"""The supervisor's side of a worker: start it, give it a task, and survive whatever becomes of it."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# Importing torch from a cold network disk takes far longer than any check.
IMPORT_ALLOWANCE = 5
_LOG_BYTES = 4000
_INHERITED_FLAGS = {"-I": "isolated", "-E": "ignore_environment", "-s": "no_user_site"}


class Worker:
    def __init__(self, folder: Path, environment: dict[str, str], preload: Sequence[str]) -> None:
        root = Path(__file__).absolute().parents[__package__.count(".") + 1]
        start = f"import sys; sys.path.append({str(root)!r}); from {__package__}.worker import main; main()"
        flags = [flag for flag, name in _INHERITED_FLAGS.items() if getattr(sys.flags, name)]
        if sys.dont_write_bytecode:
            flags.append("-B")
        self.replies, writer = os.pipe()
        self._unread = b""
        self._log = tempfile.TemporaryFile("a+b", dir=folder)  # noqa: SIM115
        self._log_start = 0
        try:
            self._process = subprocess.Popen(
                [sys.executable, *flags, "-u", "-c", start, str(writer), *preload],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                bufsize=0,
                pass_fds=[writer],
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        finally:
            os.close(writer)

    def send(self, task: dict[str, Any]) -> None:
        assert self._process.stdin is not None
        self._log_start = os.fstat(self._log.fileno()).st_size
        with contextlib.suppress(BrokenPipeError):  # `receive` says how it died.
            self._process.stdin.write(json.dumps(task).encode() + b"\n")

    def receive(self) -> list[dict[str, Any]]:
        """The replies that have arrived. Call it when `replies` is readable."""
        data = os.read(self.replies, 1 << 16)
        if not data:
            return [self._lost(self._ending())]
        lines = (self._unread + data).split(b"\n")
        self._unread = lines.pop()
        return [json.loads(line) for line in lines]

    def time_out(self, seconds: float) -> dict[str, Any]:
        self._process.send_signal(signal.SIGABRT)  # faulthandler writes down where it was.
        self._ending()
        return self._lost(f"hung: no result after {seconds:g} s")

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        assert self._process.stdin is not None
        self.kill()
        self._ending()
        self._process.stdin.close()
        self._log.close()
        os.close(self.replies)

    def _ending(self) -> str:
        try:
            return f"crashed: the process {describe_exit(self._process.wait(timeout=5))}"
        except subprocess.TimeoutExpired:  # A process stuck in a GPU driver ignores even SIGKILL.
            return "crashed: the process stopped answering"

    def _lost(self, reason: str) -> dict[str, Any]:
        log = read_tail(self._log.fileno(), self._log_start)
        return {"status": "failed", "reason": reason, "details": {"log": log}, "poisoned": True}


class Pool:
    """Every live worker, so that an interrupt can end them all from the main thread."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._workers: set[Worker] = set()
        self._lock = threading.Lock()
        self._stopped = False

    def start(self, environment: dict[str, str], preload: Sequence[str] = ()) -> Worker:
        with self._lock:
            self.raise_if_stopped()
            worker = Worker(self.folder, environment, preload)
            self._workers.add(worker)
        return worker

    def retire(self, worker: Worker) -> None:
        with self._lock:
            self._workers.discard(worker)
        worker.close()

    def raise_if_stopped(self) -> None:
        if self._stopped:
            raise KeyboardInterrupt

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for worker in self._workers:
                worker.kill()


def read_tail(descriptor: int, start: int = 0) -> str:
    """The end of a log, from `start` at the earliest."""
    offset = max(start, os.fstat(descriptor).st_size - _LOG_BYTES)
    return os.pread(descriptor, _LOG_BYTES, offset).decode(errors="replace")


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


def collect(workers: Sequence[Worker], timeout: float) -> dict[str, Any]:
    """The first rank's result if all pass, else the first bad one: the other ranks may be waiting for it."""
    results: dict[Worker, dict[str, Any]] = {}
    importing = set(workers)
    allowed = timeout * IMPORT_ALLOWANCE
    deadline = time.monotonic() + allowed
    with selectors.DefaultSelector() as selector:
        for worker in workers:
            selector.register(worker.replies, selectors.EVENT_READ, worker)
        while len(results) < len(workers):
            ready = selector.select(min(3600, deadline - time.monotonic()))
            if not ready and time.monotonic() >= deadline:
                late = importing or set(workers) - set(results)
                return min(late, key=workers.index).time_out(allowed)
            for key, _ in ready:
                for reply in key.data.receive():
                    if reply["status"] == "started":
                        importing.discard(key.data)
                        if not importing:
                            allowed = timeout
                            deadline = time.monotonic() + allowed
                    elif reply["status"] == "passed":
                        results[key.data] = reply
                    else:
                        return dict(reply)
    return results[workers[0]]
