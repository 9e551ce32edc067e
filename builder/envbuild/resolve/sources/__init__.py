"""Packages that no index has as a wheel: sdists, git commits, URLs and folders."""

from envbuild.resolve.sources.backend import BuildError
from envbuild.resolve.sources.metadata import Metadata
from envbuild.resolve.sources.source import Source
from envbuild.resolve.sources.supply import Sources
from envbuild.resolve.sources.toolset import LockTools

__all__ = ["BuildError", "LockTools", "Metadata", "Source", "Sources"]
