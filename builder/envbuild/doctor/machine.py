"""Reads what a paste says about the machine: cards, driver, Python and C library."""

import re
from contextlib import suppress

from envbuild.base.errors import UsageError
from envbuild.compat import Gpu, find_gpu
from envbuild.compat.drivers import jit_driver
from envbuild.doctor.model import Facts
from envbuild.doctor.paste import Paste
from envbuild.doctor.versions import read_versions

_CARD = re.compile(
    r"(?i)(?<![\w/.=-])(?:\d ?x)?((?:Quadro )?[RG]TX ?(?:PRO )?A?\d{3,4}(?: Ada)?|TITAN (?:RTX|V|Xp)"
    r"|G?[ABHLKMPTV]\d{1,4}[GS]?|[1-5]0[5-9]0)(?:ti|d|x\d)?(?![\w.]\w)\b"
)
_ABOUT_CARDS = re.compile(r"(?i)gpu|nvidia|tesla|geforce|[rg]tx|\bcard\b|colab|kaggle|\b(?:T4|[AHVP]100)\b")
_NO_GPU = (
    r"No GPU detected|No CUDA, ROCm, or XPU detected|GPU models and configuration: No CUDA"
    r"|nvidia-smi: (?:command )?not found|\b(?:without an?|has no|have no|dont have an?) GPU\b(?! support)"
    r"|CPU[- ]only (?:machine|server|laptop|host|instance)"
)
_OLDER_THAN_CUDA_11 = "440"


def read_facts(paste: Paste) -> Facts:
    packages = read_versions(paste)
    listed_python = ".".join(packages.pop("python", "").split(".")[:2])
    gpu = _gpu(paste)
    return Facts(
        packages={name: version for name, version in packages.items() if name not in ("cuda", "cudnn")},
        gpu=gpu,
        gpu_count=_count(paste, gpu),
        driver=_driver(paste),
        python=listed_python
        or _first(paste, r"Python(?: version)?:? (3\.\d{1,2})\b", r"/python(3\.\d{1,2})/"),
        glibc=_first(paste, r"(?:with-glibc|Libc(?: version)?: glibc-|ldd \([^)]{0,60}\) )(2\.\d\d)"),
        arch=_first(paste, r"(?:Linux-\S{0,80}|Architecture: |linux_)(x86_64|aarch64)"),
        system=_system(paste),
    )


def _first(paste: Paste, *patterns: str) -> str | None:
    matches = (re.search(pattern, paste.flat, re.IGNORECASE) for pattern in patterns)
    return next((match[1].lower() for match in matches if match), None)


def _gpu(paste: Paste) -> Gpu | None:
    """A report's own line about the card counts for more than a card that a sentence mentions."""
    lines = [line for line in paste.lines if _ABOUT_CARDS.search(line)]
    lines.sort(key=lambda line: not re.search(r"^\W*(?:GPU|\d (?:NVIDIA|Tesla))|with CUDA capability", line))
    stated = _first(
        paste,
        r"with CUDA capability (sm_\d{2,3})",
        r"which is of (?:cuda|compute) capability (?:\(CC\) )?(\d{1,2}\.\d)",
    )
    for line in lines:
        # Memory, clocks and ports look like the numbers of GeForce cards.
        for name in _CARD.findall(line):
            if not name.isdigit() or re.search(rf"(?i)(?:nvidia|geforce|gpu:?|my|an?) {name}", line):
                with suppress(UsageError):
                    gpu = find_gpu(name)
                    if not stated or find_gpu(stated).capability == gpu.capability:
                        return gpu
    reported = re.search(r"(?i)Compute Capability(?: detected)?: \(?(\d{1,2})(?:\.|, )(\d)", paste.flat)
    if reported and not stated:
        stated = f"{reported[1]}.{reported[2]}"
    return find_gpu(stated) if stated else None


def _count(paste: Paste, gpu: Gpu | None) -> int | None:
    if gpu is None:
        return 0 if paste.has(_NO_GPU) else None
    indexes = re.findall(
        r"GPU (\d{1,2}): [A-Z]|\b(\d{1,2}) (?:NVIDIA|Tesla) [\w .-]{2,30}? O(?:n|ff)\b", paste.flat
    )
    times = re.findall(
        r"(?i)\b([2-8]) ?[x*] ?(?:NVIDIA|Tesla|RTX|[ATHLV]\d)|\b[ATHLV]\d+ ?[x*] ?([2-8])\b", paste.flat
    )
    return max([1, *(int("".join(pair)) + 1 for pair in indexes), *(int("".join(pair)) for pair in times)])


def _driver(paste: Paste) -> str | None:
    if stated := _first(paste, r"(?:driver(?: version)?(?: is)?:?|NVIDIA-SMI) (\d{3}(?:\.\d{1,3}){0,2})\b"):
        return stated
    # torch prints the newest CUDA that the driver knows, as 12080 for 12.8.
    if found := _first(paste, r"too old \(found version (\d{4,5})\)"):
        major, rest = divmod(int(found), 1000)
        return jit_driver(f"{major}.{rest // 10}") if major >= 11 else _OLDER_THAN_CUDA_11
    return None


def _system(paste: Paste) -> str:
    if paste.has(r"\b[A-Z]:/\w|(?:OS|Platform): (?:Microsoft )?Windows|win_amd64|WinError"):
        return "Windows"
    if paste.has(r"(?:OS|Platform): macOS|macosx_\d|/opt/homebrew/|(?<!\S)/Users/\w|MacBook|Apple M\d"):
        return "macOS"
    return "Linux"
