"""A profile for the platform's own Python, for which there may be no base image."""

import os
from dataclasses import replace

from envbuild import compat
from envbuild.base import locations
from envbuild.base.errors import UsageError
from envbuild.model import profile as profiles
from envbuild.model.profile import Hardware, Profile

NAME = "here"


def adapted(profile: Profile, python: str, arch: str) -> Profile:
    """The profile's CUDA and driver are wishes for a torch, and here torch is given."""
    cpu = profile.hardware.cpu if profile.hardware.arch.name == arch else _plain_cpu(arch)
    return replace(
        profile, python=python, hardware=replace(profile.hardware, cuda=None, driver=None, cpu=cpu)
    )


def default_profile() -> Profile:
    """The stack that the built-in profiles share, on the hardware that is here."""
    stack = profiles.load(locations.shipped("profiles") / "_stack.toml")
    cards = _cards()
    hardware = Hardware(cards[0], cards.count(cards[0])) if cards else Hardware()
    return replace(stack, name=NAME, hardware=replace(hardware, cpu=_plain_cpu(os.uname().machine)))


def _plain_cpu(arch: str) -> str:
    return "arm64" if arch == "aarch64" else "avx2"


def _cards() -> list[compat.Gpu]:
    from envbuild.host.nvidia import cards

    rows = cards()[0]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        rows = rows[: len([word for word in visible.split(",") if word.strip() not in ("", "-1")])]
    return [_card(row.name, row.capability) for row in rows]


def _card(name: str, capability: str) -> compat.Gpu:
    try:
        return compat.find_gpu(name)
    except UsageError:
        return compat.find_gpu(capability)
