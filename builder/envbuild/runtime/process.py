"""Running a job as a child process."""

import os
import selectors
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from envbuild.runtime.job import Job


def run_process(
    command: Sequence[str], job: Job, env: Mapping[str, str] | None = None, pass_fds: Sequence[int] = ()
) -> int:
    stdin = None if job.attached else subprocess.DEVNULL
    output = None if job.attached else subprocess.PIPE
    process = subprocess.Popen(command, env=env, stdin=stdin, stdout=output, stderr=output, pass_fds=pass_fds)
    with process:
        try:
            status = _wait_attached(process) if job.attached else _relay(process, job)
        except BaseException:
            process.terminate()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
            raise
    return 128 - status if status < 0 else status


def write_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def write_stderr(data: bytes) -> None:
    sys.stderr.buffer.write(data)
    sys.stderr.buffer.flush()


def _wait_attached(process: "subprocess.Popen[bytes]") -> int:
    while True:
        # The terminal sends Ctrl-C to the user's command too, which decides what it means.
        with suppress(KeyboardInterrupt):
            return process.wait()


def _relay(process: "subprocess.Popen[bytes]", job: Job) -> int:
    assert process.stdout and process.stderr
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, job.stdout or write_stdout)
        selector.register(process.stderr, selectors.EVENT_READ, job.stderr or write_stderr)
        while selector.get_map():
            for key, _ in selector.select():
                if data := os.read(key.fd, 1 << 16):
                    key.data(data)
                else:
                    selector.unregister(key.fileobj)
    return process.wait()
