"""Profiles: what a user asks for, found, validated and merged with what it extends."""

from envbuild.model.profile.lookup import available, load
from envbuild.model.profile.model import CPUS, Hardware, Profile

__all__ = ["CPUS", "Hardware", "Profile", "available", "load"]
