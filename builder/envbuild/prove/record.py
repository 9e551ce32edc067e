"""Which locks have passed the proof on this machine."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from envbuild.base import files, locations
from envbuild.image import payload
from envbuild.model.lock import Lock
from envbuild.model.lock_file import NAME, read
from envbuild.model.profile import Profile
from envbuild.model.session import Session
from envbuild.reports import Finding


class Passed(NamedTuple):
    own_code: list[str]
    """What the user's code imported at the time."""
    remarks: list[Finding]


def find(session: Session, lock: Lock) -> Passed | None:
    try:
        own_code, rows = json.loads(_entry(session, lock).read_bytes())
        return Passed(own_code, [Finding(**row | {"blames": tuple(row["blames"])}) for row in rows])
    except (OSError, ValueError, TypeError, KeyError):
        return None


def is_built_in(profile: Profile, lock: Lock) -> bool:
    """Such a lock needs no repair, and the suite imports its packages all the same."""
    path = locations.shipped("images") / profile.name / NAME
    if profile.imports or profile.own_code or not path.exists():
        return False
    shipped = read(path).lock
    return (shipped.inputs, shipped.wheels) == (lock.inputs, lock.wheels)


def keep(session: Session, lock: Lock, own_code: Sequence[str], remarks: Sequence[Finding]) -> None:
    files.write(_entry(session, lock), json.dumps([own_code, list(map(asdict, remarks))]).encode())


def _entry(session: Session, lock: Lock) -> Path:
    profile = session.profile
    hashes = [wheel.sha256 for wheel in lock.wheels] + [deb.sha256 for deb in lock.debs]
    hashes += [package.sha256 for package in lock.interpreter]
    hashes.append(hashlib.sha256(payload.suite()).hexdigest())  # A later proof may find more.
    key = files.fingerprint(dict(lock.inputs), hashes, str(lock.image), dict(profile.env), profile.imports)
    return session.cache.entry("reports", f"proof-{key}.json")
