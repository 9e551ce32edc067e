"""Runs imports in the environment under test: `python probe.py IMPORTS.json` prints a JSON list of answers.

It needs only the standard library of Python 3.10. One process runs all the imports, and a fresh one
carries on after a crash. An answer has a `status` (passed, failed, absent or standard) and an `error`.
"""

import importlib
import importlib.util
import json
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

STATEMENT_LIMIT_S = 600
NO_NETWORK = "The import check has no network"

Answer = dict[str, str]


def statement(module: str, name: str) -> str:
    return f"from {module} import {name}" if name else f"import {module}"


def _refuse_network(event: str, arguments: tuple[Any, ...]) -> None:
    """An answer must not depend on what the network reaches."""
    looks_up = event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost", "127.0.0.1")
    connects = event == "socket.connect" and isinstance(arguments[1], tuple)
    if looks_up or connects:
        raise OSError(NO_NETWORK)


def _prefixes(dotted: str) -> list[str]:
    parts = dotted.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _is_installed(module: str, name: str) -> bool:
    """Distributions share a namespace package, so the first real module below it decides."""
    for prefix in _prefixes(module if name in ("", "*") else f"{module}.{name}"):
        if getattr(sys.modules.get(prefix), "__file__", None):
            return True
        try:
            spec = importlib.util.find_spec(prefix)
        except ValueError:  # It is loaded, but has no spec.
            return True
        if spec is None or spec.origin:
            return spec is not None
    return True


def _describe(error: BaseException | None) -> str:
    """The error and its causes, outermost first."""
    lines: list[str] = []
    while error and len(lines) < 8:
        lines.append("".join(traceback.format_exception_only(error)).strip()[:1000])
        error = error.__cause__ or error.__context__
    return "\n".join(lines)


def _answer(module: str, name: str, broken: dict[str, Answer]) -> Answer:
    """A module that has failed is not tried again, since what it left behind would change the error."""
    if module.partition(".")[0] in sys.stdlib_module_names:
        return {"status": "standard", "error": ""}
    step = text = statement(module, name)
    try:
        if not _is_installed(module, name):
            return {"status": "absent", "error": ""}
        for step in _prefixes(module):
            if step in broken:
                return broken[step]
            importlib.import_module(step)
        step = text
        exec(text, {})
    except BaseException as error:
        broken[step] = {"status": "failed", "error": _describe(error)}
        return broken[step]
    return {"status": "passed", "error": ""}


def _work(imports: list[list[str]], log: Path) -> None:
    sys.argv = sys.argv[:1]
    sys.addaudithook(_refuse_network)
    broken: dict[str, Answer] = {}
    for module, name in imports[len(_answers(log)) :]:
        signal.alarm(STATEMENT_LIMIT_S)
        _append(log, _answer(module, name, broken))
    signal.alarm(5)  # A thread that an import started may keep the process from ending.


def _answers(log: Path) -> list[Answer]:
    return [json.loads(line) for line in log.read_text().splitlines()]


def _append(log: Path, answer: Answer) -> None:
    with log.open("a") as file:
        print(json.dumps(answer), file=file)


def _supervise(listed: Path, count: int) -> list[Answer]:
    with tempfile.TemporaryDirectory() as folder:
        log, output = Path(folder, "answers"), Path(folder, "output")
        log.touch()
        command = [sys.executable, str(Path(__file__).resolve()), str(listed), str(log)]
        while len(_answers(log)) < count:
            with output.open("wb") as file:
                status = subprocess.call(command, cwd=folder, stdout=file, stderr=file)
            if len(_answers(log)) < count:
                last_words = output.read_text(errors="replace")[-500:].strip()
                error = f"The process ended with status {status}.\n{last_words}"
                _append(log, {"status": "failed", "error": error.strip()})
        return _answers(log)


def main() -> None:
    listed = Path(sys.argv[1]).resolve()
    imports = json.loads(listed.read_text())
    if sys.argv[2:]:
        _work(imports, Path(sys.argv[2]))
    else:
        print(json.dumps(_supervise(listed, len(imports))))


if __name__ == "__main__":
    main()
