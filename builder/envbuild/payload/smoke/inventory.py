"""The installed packages, from their metadata alone."""

from __future__ import annotations

import contextlib
import functools
import re
from importlib import metadata

from .spec import normalise

# What the checks import, in the order in which they build on each other.
KERNEL_STACK = ("torch", "bitsandbytes")
JOB_STACK = (*KERNEL_STACK, "transformers", "accelerate", "peft")
# What the checks take from a package, whose own import may put off loading it.
LAZY_PARTS = {"transformers": ("Trainer", "LlamaForCausalLM", "DebertaV2ForSequenceClassification")}
INSTALLER = "pip"  # Every lock has it for the user's sake. No job needs it.


def distributions() -> dict[str, metadata.Distribution]:
    """By normalised name. Of two with one name, the first on the path is the one that gets imported."""
    found: dict[str, metadata.Distribution] = {}
    for distribution in metadata.distributions():
        name = distribution.metadata["Name"]
        if name:
            found.setdefault(normalise(name), distribution)
    return dict(sorted(found.items()))


def installed() -> dict[str, str]:
    return {name: distribution.version for name, distribution in distributions().items()}


def differences(locked: dict[str, str], present: dict[str, str]) -> list[str]:
    """The installed packages whose version is not the locked one. A lock may leave out a +cpu."""
    return [
        name
        for name, version in locked.items()
        if name in present and version not in (present[name], present[name].partition("+")[0])
    ]


@functools.cache
def stack() -> dict[str, str]:
    """The versions of the stack's packages that are installed. Far quicker than `installed`."""
    versions = {}
    for name in JOB_STACK:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def is_before(version: str, release: str) -> bool:
    """Whether `version` is of an earlier release. 4.53.0.dev0 counts as 4.53."""
    return _numbers(version) < _numbers(release)


def has_before(package: str, release: str) -> bool:
    return package in stack() and is_before(stack()[package], release)


def _numbers(version: str) -> list[int]:
    numbers = re.split(r"[^\d.]", version)[0].split(".")
    return [int(number or 0) for number in [*numbers, "0", "0"][:3]]
