"""The sources that a profile gives by address."""

from functools import partial
from pathlib import Path

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.compat.requirements import Requirements
from envbuild.model.origin import FOLDER, GIT, URL, Origin
from envbuild.model.profile import Profile
from envbuild.model.profile.addresses import Address
from envbuild.model.session import Session
from envbuild.net.http import Missing, Unavailable
from envbuild.net.packages.fetcher import Fetcher, WrongHashError
from envbuild.net.packages.indexes import file_name
from envbuild.resolve.sources import git
from envbuild.resolve.sources.folders import folder_source
from envbuild.resolve.sources.source import Source, hash_at


def addresses(profile: Profile) -> dict[str, Address]:
    """Those whose markers hold for the image, by name."""
    found: dict[str, Address] = {}
    for item in profile.direct:
        applies = item.name in Requirements.of([item.requirement], profile.target).spans
        if applies and found.setdefault(item.name, item.address) != item.address:
            fix = "Keep one, or give them markers that exclude each other."
            raise UsageError(f"The profile gives {item.name} two addresses.", fix)
    return found


def direct_source(
    session: Session, fetcher: Fetcher, name: str, address: Address, kept: Origin | None
) -> Source:
    """It stays at the commit or hash of `kept`, if that is for the same address."""
    if address.kind == FOLDER:
        return folder_source(session.cache, name, address)
    pin = kept.pin if kept and kept.address == address.key else ""
    if address.kind == GIT:
        pin = pin or fetcher.once(address, partial(git.commit_of, address, session.cache))
        fetch = partial(git.archive_of, address, pin, session.cache, session.progress)
        return Source(name, GIT, pin, str(address), fetch, address.key, address.subdirectory)
    pin = pin or address.sha256 or _hash(session, fetcher, address)
    file = file_name(address.url)
    return Source(
        name,
        URL,
        pin,
        str(address),
        partial(download, session, fetcher, name, address, pin),
        address.key,
        address.subdirectory,
        wheel_file=file if file.endswith(".whl") else "",
    )


def download(session: Session, fetcher: Fetcher, name: str, address: Address, sha256: str) -> Path:
    path = session.cache.file(sha256)
    if not path.exists() and (found := _hash(session, fetcher, address)) != sha256:
        fix = f"If you trust the new file, run `envbuild lock {session.profile.name} -P {name}`."
        if address.sha256:
            fix = "If you trust that file, correct the #sha256= in the profile."
        raise WrongHashError(f"{address} has sha256 {found}, and {sha256} was expected.", fix)
    return path


def _hash(session: Session, fetcher: Fetcher, address: Address) -> str:
    url = address.path.absolute().as_uri() if address.path else address.url
    session.progress.status(f"Downloading {file_name(url)}")
    try:
        return hash_at(fetcher, url)
    except (Missing, Unavailable) as error:
        fix = "Check the address and the network. A login for it goes in ~/.netrc."
        raise EnvbuildError(error.cause, fix) from None
