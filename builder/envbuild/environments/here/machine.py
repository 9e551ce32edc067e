"""A profile for the platform's own Python, for which there may be no base image."""

import os
from dataclasses import replace

from envbuild.base import locations
from envbuild.host import nvidia
from envbuild.host.hardware import plain_cpu
from envbuild.model.profile import Hardware, Profile, load


def adapted(profile: Profile, python: str, arch: str) -> Profile:
    """The profile's CUDA and driver serve to choose a torch, and here torch is given."""
    cpu = profile.hardware.cpu if profile.hardware.arch.name == arch else plain_cpu(arch)
    hardware = replace(profile.hardware, cuda=None, driver=None, cpu=cpu)
    return replace(profile, python=python, hardware=hardware)


def default_profile() -> Profile:
    """The stack that the built-in profiles share, on the hardware that is here."""
    stack = load(locations.shipped("profiles") / "_stack.toml")
    cards, _ = nvidia.cards()
    gpus = [card.gpu() for card in nvidia.visible(cards)]
    hardware = Hardware(gpus[0], gpus.count(gpus[0])) if gpus else Hardware()
    return replace(stack, name="here", hardware=replace(hardware, cpu=plain_cpu(os.uname().machine)))
