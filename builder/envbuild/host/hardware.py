"""This machine's hardware, as a profile would name it."""

import platform
from collections.abc import Sequence
from pathlib import Path

from envbuild.host.nvidia import Card
from envbuild.model.profile import CPUS, Hardware


def detect(cards: Sequence[Card]) -> Hardware:
    """With cards of several kinds, the first kind counts."""
    cpu = plain_cpu(platform.machine())
    if not cards:
        return Hardware(cpu="xeon" if _is_xeon() else cpu)
    first = cards[0]
    return Hardware(first.gpu(), cards.count(first), driver=first.driver, cpu=cpu)


def plain_cpu(arch: str) -> str:
    """The `cpu` that every processor of this architecture meets."""
    return "arm64" if arch in ("aarch64", "arm64") else "avx2"


def _is_xeon() -> bool:
    info = Path("/proc/cpuinfo")
    words = set(info.read_text().split()) if info.exists() else set()
    return {CPUS["xeon"].vendor, *CPUS["xeon"].flags} <= words
