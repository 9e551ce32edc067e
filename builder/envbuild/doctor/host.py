"""The machine under an environment: cards, driver, compiler, shared memory and the library path."""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild.base.errors import UsageError
from envbuild.base.progress import human_size
from envbuild.compat import Gpu, find_gpu
from envbuild.doctor.kinds.signs import sign_lead
from envbuild.doctor.model import Facts, Lead
from envbuild.host import nvidia
from envbuild.host.python import HostPython

_ENOUGH_SHARED_MEMORY = 512 * 2**20


@dataclass(frozen=True)
class Host:
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    complaint: str = ""
    """What nvidia-smi said, if it failed."""

    @classmethod
    def here(cls) -> "Host":
        cards, complaint = nvidia.cards()
        driver = next((card.driver for card in cards if card.driver.replace(".", "").isdigit()), None)
        return cls(tuple(filter(None, map(_gpu, cards))), driver, complaint)


def _gpu(card: nvidia.Card) -> Gpu | None:
    for name in (card.name, card.capability):
        with suppress(UsageError):
            return find_gpu(name)
    return None


def leads(platform: HostPython, facts: Facts) -> Iterator[Lead]:
    if "torch" not in facts.packages:
        return
    yield from _shadowed(platform)
    if facts.gpu and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        cause, evidence = "CUDA_VISIBLE_DEVICES hides every card.", (f"CUDA_VISIBLE_DEVICES={visible}",)
        yield Lead(
            "no-gpu", ("system",), cause, "unset CUDA_VISIBLE_DEVICES", severity="warning", evidence=evidence
        )
    if facts.gpu and "triton" in facts.packages:
        if not any(shutil.which(name) for name in (os.environ.get("CC") or "cc", "gcc", "clang")):
            yield sign_lead("no-compiler", "Neither CC, gcc nor clang is on PATH.")
        elif not (platform.include / "Python.h").is_file():
            yield sign_lead("no-python-headers", f"{platform.executable} has no Python.h.")
    if Path("/dev/shm").is_dir() and (size := shutil.disk_usage("/dev/shm").total) < _ENOUGH_SHARED_MEMORY:
        yield sign_lead("shared-memory", f"/dev/shm holds {human_size(size)}.")


def _shadowed(platform: HostPython) -> Iterator[Lead]:
    """LD_LIBRARY_PATH is searched before the folders that NVIDIA's wheels name for each other."""
    patterns = ("nvidia/*/lib/lib*.so*", "torch/lib/lib[tc]*.so")
    own = {path.name: path for site in platform.search for each in patterns for path in site.glob(each)}
    for folder in dict.fromkeys(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))):
        copies = {name: Path(folder, name) for name in sorted(own) if os.path.isfile(Path(folder, name))}
        pairs = [(own.pop(name), copy) for name, copy in copies.items()]
        if pairs := [(mine, copy) for mine, copy in pairs if not copy.samefile(mine)]:
            yield _shadow(folder, pairs)


def _shadow(folder: str, pairs: list[tuple[Path, Path]]) -> Lead:
    rest = [each for each in os.environ["LD_LIBRARY_PATH"].split(":") if each and each != folder]
    return Lead(
        "shadowed-library",
        ("system",),
        f"LD_LIBRARY_PATH puts {folder} before the environment's own "
        f"{', '.join(copy.name for _, copy in pairs)}.",
        f"export LD_LIBRARY_PATH={shlex.quote(':'.join(rest))}" if rest else "unset LD_LIBRARY_PATH",
        confidence="possible",
        severity="warning",
        evidence=(f"{pairs[0][1]} is another file than {pairs[0][0]}.",),
    )
