"""The payload: the smoke suite and the guards, which envbuild puts inside an environment.

A lock pins one payload by its hash, and `files.tar` beside the lock keeps its bytes. So an image stays
the same when envbuild is upgraded. The sources are read as data, since importing them would need torch.
"""

import hashlib
import re
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild.base import locations
from envbuild.base.archives import files_in_tar, zip_of
from envbuild.base.errors import EnvbuildError
from envbuild.base.files import fingerprint
from envbuild.model import layout
from envbuild.model.lock import PAYLOAD_NAME, PayloadPin

ARCHIVE = "files.tar"

_SOURCES = Path(__file__).parents[1] / "payload"
_SHEBANG = b"#!/usr/bin/env python3\n"
_SUITE_MAIN = b"import sys\n\nfrom envbuild_smoke.cli import main\n\nsys.exit(main())\n"
_GUARDS_PTH = b"import _envbuild_guards; _envbuild_guards.install()\n"
_MEMBER = re.compile(rf"{layout.SUITE[1:]}|.*/site-packages/_envbuild_guards(\.pth|(/\w+)+\.py)", re.ASCII)
_MAX_FILE_BYTES = 4 << 20


@dataclass(frozen=True)
class Payload:
    suite: bytes
    guards: Mapping[str, bytes]

    @property
    def sha256(self) -> str:
        guards = {path: hashlib.sha256(data).hexdigest() for path, data in self.guards.items()}
        return fingerprint(hashlib.sha256(self.suite).hexdigest(), guards)


def suite() -> bytes:
    """This release's suite, as one executable zipapp. The same sources give the same bytes."""
    return zip_of({"__main__.py": _SUITE_MAIN, **_package("smoke", "envbuild_smoke")}, _SHEBANG)


def guards() -> dict[str, bytes]:
    """This release's guards, by their path under site-packages. They are the same for every profile."""
    return {"_envbuild_guards.pth": _GUARDS_PTH, **_package("guards", "_envbuild_guards")}


def current_pin() -> PayloadPin:
    from importlib.metadata import version

    return PayloadPin(version("envbuild"), Payload(suite(), guards()).sha256)


def find_payload(pin: PayloadPin, profile_name: str) -> Payload:
    for payload in _candidates(profile_name):
        if payload.sha256 == pin.sha256:
            return payload
    raise EnvbuildError(
        f"{locations.outputs(profile_name) / ARCHIVE} is missing or has changed. "
        f"It holds the smoke suite and the guards of envbuild {pin}, which the lock pins.",
        "Restore it from version control, or delete it and pin those of this release: "
        f"envbuild lock {profile_name} --upgrade-package {PAYLOAD_NAME}",
    )


def _candidates(profile_name: str) -> Iterator[Payload]:
    for folder in locations.lock_folders(profile_name):
        yield _unpack(folder / ARCHIVE)
    yield Payload(suite(), guards())
    yield _unpack(locations.shipped("images") / "cpu" / ARCHIVE)  # For a copy of a built-in lock
    # A lock of format 1 works without the files beside it.
    yield _unpack(Path(__file__).with_name("payload-0.1.0.tar"))


def _unpack(path: Path) -> Payload:
    """As much of a payload as the archive has. Its hash tells whether that is all."""
    found = {}
    with suppress(OSError, tarfile.TarError), path.open("rb") as file:
        for name, content in files_in_tar(file, _MEMBER.fullmatch):
            found[name.rpartition("/site-packages/")[2]] = content.read(_MAX_FILE_BYTES)
    return Payload(found.pop(layout.SUITE[1:], b""), found)


def _package(folder: str, name: str) -> dict[str, bytes]:
    root = _SOURCES / folder
    paths = sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py"))
    return {f"{name}/{path}": (root / path).read_bytes() for path in paths}
