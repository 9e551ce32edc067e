"""Asking a project's own build code for its requirements, before there is a profile."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envbuild.base.progress import SILENT, Progress
from envbuild.model.lock import Upgrade
from envbuild.model.origin import FOLDER
from envbuild.model.profile import Hardware, Profile
from envbuild.model.profile.addresses import Address
from envbuild.model.session import open_session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.sources import Metadata
from envbuild.resolve.sources.describing import describe
from envbuild.resolve.sources.folders import folder_source
from envbuild.resolve.sources.toolset import Toolset
from envbuild.resolve.update import update
from envbuild.resolve.wheels import lock_wheels


def project_metadata(folder: Path, progress: Progress = SILENT, python: str = Profile.python) -> Metadata:
    """The project's code runs in the sandbox, on that Python. If it fails, this raises BuildError."""
    hardware = Hardware(cpu="arm64" if platform.machine() in ("aarch64", "arm64") else "avx2")
    profile = Profile("project", folder / "project.toml", python=python, hardware=hardware)
    with open_session(profile, progress) as session, Fetcher(session.cache) as fetcher:
        bare = update(replace(session, progress=SILENT), None, Upgrade())

        def lock_tools(requirements: Sequence[str]) -> Sequence[Wheel]:
            asking = replace(session, profile=replace(profile, packages=tuple(requirements)))
            return lock_wheels(asking, fetcher, bare, None).wheels

        source = folder_source(session.cache, "project", Address(FOLDER, path=folder))
        return describe(source, Toolset(session, fetcher, bare, lock_tools), may_need_nvcc=True)
