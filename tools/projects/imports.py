"""The import check. It shares no code with envbuild's own proof, and is the same for both tools."""

import json
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from projects import probe, statements
from projects.results import Imports

_LACKS_GPU = (
    r"Found no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device|0 active drivers|"
    r"CUDA driver version is insufficient|NVML Shared Library Not Found|"
    r"(libcuda|libnvidia-ml)\.so[.\d]*:? cannot"
)
_LACKS_DISPLAY = r"no display name|(connect to|open) (X server|display)|failed to acquire X connection"
_SHOWS_A_LACK = re.compile(f"{_LACKS_GPU}|{_LACKS_DISPLAY}|{probe.NO_NETWORK}", re.IGNORECASE)


def check(tree: Path, folder: Path, run_python: Callable[[Sequence[str]], str]) -> Imports:
    """`run_python` starts the environment's Python, which must see `folder`, and returns its output."""
    wanted = statements.collect(tree)
    folder.mkdir()
    shutil.copy(probe.__file__, folder / "probe.py")
    (folder / "imports.json").write_text(json.dumps(wanted))
    output = run_python([str(folder / "probe.py"), str(folder / "imports.json")])
    answers = json.loads(output.splitlines()[-1])

    found, absent = Imports(), set()
    for (module, name), answer in zip(wanted, answers, strict=True):
        if answer["status"] == "passed":
            found.passed += 1
        elif answer["status"] == "absent":
            absent.add(module.partition(".")[0])
        elif answer["status"] == "failed":
            kept = found.excused if _SHOWS_A_LACK.search(answer["error"]) else found.failed
            kept[probe.statement(module, name)] = answer["error"]
    found.not_installed = sorted(absent - statements.local_names(tree))
    return found
