"""The machine under an environment: cards, compiler, shared memory and the library path."""

import os
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from envbuild.base.errors import UsageError
from envbuild.base.progress import human_size
from envbuild.compat import Gpu
from envbuild.doctor.kinds.signs import sign_lead
from envbuild.doctor.model import Facts, Lead
from envbuild.host.nvidia import Card
from envbuild.host.python import HostPython

_ENOUGH_SHARED_MEMORY = 512 * 2**20


def gpus(cards: Iterable[Card]) -> Iterator[Gpu]:
    for card in cards:
        with suppress(UsageError):
            yield card.gpu()


def library_path() -> list[str]:
    return list(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))


def leads(python: HostPython, facts: Facts) -> Iterator[Lead]:
    yield from _shadowed(python)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if facts.gpu and visible in ("", "-1"):
        cause = "CUDA_VISIBLE_DEVICES hides every card."
        advice = "unset CUDA_VISIBLE_DEVICES"
        evidence = (f"CUDA_VISIBLE_DEVICES={visible}",)
        yield Lead("no-gpu", ("system",), cause, advice, severity="warning", evidence=evidence)
    if facts.gpu and "triton" in facts.packages:
        if not any(shutil.which(name) for name in (os.environ.get("CC") or "cc", "gcc", "clang")):
            yield sign_lead("no-compiler", "Neither CC, gcc nor clang is on PATH.")
        elif not (python.include / "Python.h").is_file():
            yield sign_lead("no-python-headers", f"{python.executable} has no Python.h.")
    if Path("/dev/shm").is_dir():
        size = shutil.disk_usage("/dev/shm").total
        if size < _ENOUGH_SHARED_MEMORY:
            yield sign_lead("shared-memory", f"/dev/shm holds {human_size(size)}.")


def _shadowed(python: HostPython) -> Iterator[Lead]:
    """LD_LIBRARY_PATH is searched before the folders that NVIDIA's wheels name for each other."""
    patterns = ("nvidia/*/lib/lib*.so*", "torch/lib/lib[tc]*.so")
    own = {path.name: path for site in python.search for each in patterns for path in site.glob(each)}
    for folder in dict.fromkeys(library_path()):
        # Only the first folder that has a library counts.
        held = {name: own.pop(name) for name in sorted(own) if os.path.isfile(Path(folder, name))}
        if names := [name for name in held if not held[name].samefile(Path(folder, name))]:
            rest = ":".join(each for each in library_path() if each != folder)
            yield Lead(
                "shadowed-library",
                ("system",),
                f"LD_LIBRARY_PATH puts {folder} before the environment's own {', '.join(names)}.",
                f"export LD_LIBRARY_PATH={shlex.quote(rest)}" if rest else "unset LD_LIBRARY_PATH",
                confidence="possible",
                severity="warning",
                evidence=(f"{Path(folder, names[0])} is another file than {held[names[0]]}.",),
            )
