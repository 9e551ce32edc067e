"""What a check is given, and the ways in which it can end."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class Failure(Exception):
    """The check found a fault. `blames` and `fix` replace the check's usual ones."""

    def __init__(self, reason: str, blames: tuple[str, ...] = (), fix: str = "") -> None:
        super().__init__(reason)
        self.blames = blames
        self.fix = fix


class Unsupported(Failure):
    """This build cannot use this GPU. That is a failure only on a GPU that the profile is meant for."""


class KnownLimit(Exception):
    """The stack refuses this plainly, on any machine, and there is a way round it."""

    def __init__(self, limit: str, way_round: str) -> None:
        super().__init__(limit)
        self.way_round = way_round


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Failure(reason)


@dataclass
class Context:
    device: str  # As this process sees it: cpu, cuda:0 or cuda:1
    folder: Path  # Empty, and shared by the ranks of this check
    rank: int = 0
    details: dict[str, Any] = field(default_factory=dict)  # Goes into the check's entry in the report
    limits: list[dict[str, str]] = field(default_factory=list)  # Those that the check met and went round

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def within(self, case: str, error: float, tolerance: float) -> None:
        """Fail unless `error` is within `tolerance`. The report keeps the case nearest to failing."""
        if not math.isfinite(error):
            for key in ("case", "error", "tolerance"):
                self.details.pop(key, None)
            raise Failure(f"{case}: the result holds NaN or infinity")
        kept = self.details
        if error > tolerance or "error" not in kept or error * kept["tolerance"] > kept["error"] * tolerance:
            kept.update(case=case, error=error, tolerance=tolerance)
        if error > tolerance:
            raise Failure(f"{case}: relative error {error:.2g}, above the tolerance {tolerance:.2g}")
