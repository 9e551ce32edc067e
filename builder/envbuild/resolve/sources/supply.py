"""What a resolution asks about sources."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from envbuild.base import files
from envbuild.model.lock import Lock
from envbuild.model.origin import BUILT, Origin
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.sources import metadata
from envbuild.resolve.sources.backend import Backend, LockTools
from envbuild.resolve.sources.contents import contents_of, wheel_metadata
from envbuild.resolve.sources.metadata import Metadata
from envbuild.resolve.sources.source import Source


class Sources:
    """For one resolution. Its answers are cached, so that the next one needs no work and no network."""

    def __init__(
        self,
        session: Session,
        fetcher: Fetcher,
        bare: Lock,
        previous: Lock | None,
        moving: Collection[str],
        lock_tools: LockTools,
    ) -> None:
        """`bare` has the system and the installer. What `previous` has stays, unless it is `moving`."""
        self._session = session
        self._fetcher = fetcher
        self._backend = Backend(session, bare, lock_tools)
        self._origins: dict[Wheel, Origin] = {}

    def direct(self) -> dict[str, Source]:
        """What the profile gives by address, by name. `Profile.packages` adds their extras and markers."""
        return {}

    def metadata(self, source: Source) -> Metadata:
        """Raises BuildError if only the backend can tell, and that fails."""
        entry = self._entry(source, "metadata")
        if not entry.exists():
            contents = contents_of(source)
            found = metadata.reliable(contents)
            if not found:
                outcome = self._backend.run(source, contents, "metadata")
                texts = [path.read_text() for path in outcome.files("*.dist-info/METADATA")]
                found = Metadata.parse(texts[0] if texts else wheel_metadata(outcome.files("*.whl")[0], ""))
            files.write(entry, found.dumps().encode())
        return Metadata.parse(entry.read_text(encoding="utf-8"))

    def constraints(self, name: str, version: str) -> list[str]:
        """What this release needs of the set beyond its metadata, such as a torch that it has a wheel for.

        They hold only while the release is chosen, and may rule out the release itself in favour of another.
        Where no other will do, UnsatisfiableError says why.
        """
        return []

    def wheel(self, source: Source, wheels: Sequence[Wheel]) -> Wheel:
        """The source's wheel, in the cache, to go with these locked `wheels`."""
        entry = self._entry(source, "wheel")
        wheel = Wheel(**json.loads(entry.read_bytes())) if entry.exists() else None
        if not (wheel and self._session.cache.file(wheel.sha256).exists()):
            self._session.progress.note(f"{source.name} has no wheel, so one is built from {source.label}")
            path = self._backend.run(source, contents_of(source), "wheel").files("*.whl")[0]
            sha256, size = self._fetcher.adopt(path.as_uri())
            wheel = Wheel(source.name, str(parse_wheel_filename(path.name)[1]), path.name, size, sha256)
            files.write(entry, files.canonical_json(asdict(wheel)))
        self._origins[wheel] = Origin(source.name, source.kind, source.pin, source.address, BUILT)
        return wheel

    def origins(self, wheels: Iterable[Wheel]) -> tuple[Origin, ...]:
        """The records of those that `wheel` gave."""
        return tuple(self._origins[wheel] for wheel in wheels if wheel in self._origins)

    def recorded_in(self, lock: Lock) -> Lock:
        """The lock, which has its wheels, with `origins` and `built` filled in."""
        origins = self.origins(lock.wheels)
        return replace(lock, origins=origins, built=tuple(o.name for o in origins if o.wheel == BUILT))

    def _entry(self, source: Source, what: str) -> Path:
        profile = self._session.profile
        key = files.fingerprint(what, source.pin, profile.python, profile.hardware.arch.name, "first")
        return self._session.cache.entry("sources", key)
