"""A profile's own check: a Python script that exits 0 to pass."""

from __future__ import annotations

import os
import subprocess
import sys

from ..context import Context, Failure
from ..process import describe_exit, read_tail


def run(context: Context, path: str) -> None:
    environment = {**os.environ, "ENVBUILD_DEVICE": "cuda" if context.on_gpu else "cpu"}
    # A file, because a pipe would stay open for as long as anything that the script left running.
    with context.folder.with_suffix(".log").open("w+b") as output:
        command = [sys.executable, "-B", "-u", path]
        status = subprocess.call(command, stdout=output, stderr=output, cwd=context.folder, env=environment)
        log = read_tail(output.fileno())
    if status:
        context.details["log"] = log
        last_line = log.strip().rpartition("\n")[2][:500]
        raise Failure(f"the script {describe_exit(status)}: {last_line}".rstrip(": "))
