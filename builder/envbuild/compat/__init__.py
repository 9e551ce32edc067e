"""What is known about GPUs, CUDA builds and conflicts between packages, as data with pure queries."""

from importlib import import_module
from typing import TYPE_CHECKING

from envbuild.compat.builds import check_hardware
from envbuild.compat.drivers import driver_floor
from envbuild.compat.gpus import Gpu, find_gpu
from envbuild.compat.note import Note
from envbuild.compat.target import Target

if TYPE_CHECKING:
    from envbuild.compat.judging import Match, judge
    from envbuild.compat.rules import Rule, Rules, load_rules
    from envbuild.compat.solving import solve
else:

    def __getattr__(name: str) -> object:
        """Every command imports this package, and few of them need the solver or `packaging`."""
        if name in __all__:
            for home in ("rules", "judging", "solving"):
                module = import_module(f"{__name__}.{home}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Gpu",
    "Match",
    "Note",
    "Rule",
    "Rules",
    "Target",
    "check_hardware",
    "driver_floor",
    "find_gpu",
    "judge",
    "load_rules",
    "solve",
]
