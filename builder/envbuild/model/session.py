"""What one command works with: its profile, the cache, and where its progress goes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from envbuild.base.cache import Cache
from envbuild.base.errors import explained
from envbuild.base.progress import Progress
from envbuild.model import profile as profiles
from envbuild.model.profile import Profile
from envbuild.oci.store import LayerStore

ProfileRef = str | os.PathLike[str] | Profile
"""A profile's name, the path of its file, or the loaded profile."""


@dataclass(frozen=True)
class Session:
    profile: Profile
    cache: Cache
    progress: Progress
    resources: ExitStack
    """What is entered here stays open until the session ends."""

    @property
    def store(self) -> LayerStore:
        return LayerStore(self.cache)


def load_profile(profile: ProfileRef) -> Profile:
    with explained():
        return profile if isinstance(profile, Profile) else profiles.load(profile)


@contextmanager
def open_session(profile: ProfileRef, progress: Progress) -> Iterator[Session]:
    with explained(), Cache() as cache, ExitStack() as resources:
        yield Session(load_profile(profile), cache, progress, resources)
