"""The child process that runs checks, one after another, until the supervisor hangs up.

Each task is a line of JSON on standard input. It gets two lines in reply, on a pipe of their own: one when
its imports are done, and the result.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import json
import os
import queue
import resource
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, TextIO

from .context import Context, Failure, KnownLimit, Unsupported

# Enough to exercise OpenMP. More only slows tensors of this size down.
_THREADS = 2


def main() -> None:
    descriptor, *preload = sys.argv[1:]
    del sys.argv[1:]
    os.set_inheritable(int(descriptor), False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    tasks: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(os.dup(0), tasks), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with contextlib.suppress(Exception):  # The task that needs them reports the error.
        _import(preload)
    with os.fdopen(int(descriptor), "w", buffering=1) as replies:
        while True:
            print(json.dumps(_run(tasks.get(), replies)), file=replies)


def _listen(descriptor: int, tasks: queue.SimpleQueue[dict[str, Any]]) -> None:
    with os.fdopen(descriptor) as lines:
        for line in lines:
            tasks.put(json.loads(line))
    # The supervisor was killed. Nothing of this process group may keep a GPU.
    os.killpg(0, signal.SIGKILL)


def _import(modules: list[str]) -> None:
    for module in modules:
        importlib.import_module(module)


def _run(task: dict[str, Any], replies: TextIO) -> dict[str, Any]:
    context = Context(task["device"], Path(task["folder"]), task["rank"])
    result: dict[str, Any] = {"status": "passed"}
    try:
        _import(task["needs"])
        module, function = task["function"].split(":")
        check = getattr(importlib.import_module(f".checks.{module}", __package__), function)
        print(json.dumps({"status": "started"}), file=replies)
        if "torch" in task["needs"]:
            torch = sys.modules["torch"]
            torch.set_num_threads(min(_THREADS, torch.get_num_threads()))
            torch.manual_seed(0)
        check(context, *task["arguments"])
        _synchronize()
    except KnownLimit as limit:
        result = {"status": "limit", "reason": str(limit)}
        context.limits.append({"id": task["id"], "cause": str(limit), "fix": limit.way_round})
    except Failure as failure:
        status = "unsupported" if isinstance(failure, Unsupported) else "failed"
        result = {"status": status, "reason": str(failure), "blames": failure.blames, "fix": failure.fix}
    except (Exception, SystemExit) as error:
        message = " ".join(str(error).split())[:500]
        result = {"status": "failed", "reason": f"{type(error).__name__}: {message}".rstrip(": ")}
        context.details["log"] = traceback.format_exc()[-4000:]
    guards = sys.modules.get("_envbuild_guards")
    return {
        **result,
        "details": context.details,
        "limits": context.limits,
        "guards": guards.status() if guards else [],
        "poisoned": result["status"] == "failed" and _is_poisoned(),
    }


def _synchronize() -> None:
    """CUDA reports a kernel's error late. Collect it before the next check starts."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _is_poisoned() -> bool:
    try:
        _synchronize()
    except Exception:
        return True
    return False
