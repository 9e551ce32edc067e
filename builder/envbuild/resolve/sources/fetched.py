"""Wheels that are downloaded and not built: from the profile's URL, or from upstream's releases."""

import json
from dataclasses import asdict
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from envbuild.base import files
from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.model.origin import Origin
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.http import Missing, Unavailable
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.sources import direct, upstream
from envbuild.resolve.sources.contents import wheel_metadata
from envbuild.resolve.sources.metadata import Metadata
from envbuild.resolve.sources.needs import recipe_for
from envbuild.resolve.sources.source import hash_at


def as_wheel(name: str, file: str, path: Path, sha256: str) -> Wheel:
    """Upstreams add a label to the file's name that its metadata lacks. Installers need the two to agree."""
    found = Metadata.parse(wheel_metadata(path, file))
    try:
        named, version, _, _ = parse_wheel_filename(file)
    except InvalidWheelFilename:
        raise UsageError(f"{file} is not a wheel's name.", "Keep the name it was built with.") from None
    if (named, found.name) != (name, name) or found.version not in (str(version), version.public):
        raise EnvbuildError(f"{file} holds {found.name} {found.version}.", "Check where it comes from.")
    module, _, rest = file.split("-", 2)
    return Wheel(name, found.version, f"{module}-{found.version}-{rest}", path.stat().st_size, sha256)


def prebuilt(session: Session, fetcher: Fetcher, name: str, asset: str) -> Wheel:
    url = upstream.url_of(recipe_for(session.profile, name), asset)
    file = asset.partition("/")[2]
    entry = session.cache.entry("sources", f"{files.fingerprint(url)}.json")
    if entry.exists():
        wheel = Wheel(**json.loads(entry.read_bytes()))
        if session.cache.file(wheel.sha256).exists():
            return wheel
    session.progress.note(f"Downloading upstream's {file}")
    try:
        sha256 = hash_at(fetcher, url)
    except (Missing, Unavailable) as error:
        raise upstream.unreachable(name, error) from None
    wheel = as_wheel(name, file, session.cache.file(sha256), sha256)
    files.write(entry, files.canonical_json(asdict(wheel)))
    return wheel


def fetch_again(session: Session, wheel: Wheel, origin: Origin) -> None:
    """Brings a locked wheel into the cache, by its hash."""
    with Fetcher(session.cache) as fetcher:
        if origin.asset:
            url = upstream.url_of(recipe_for(session.profile, wheel.name), origin.asset)
            try:
                with session.progress.bar(f"Downloading {wheel.name}", wheel.size) as advance:
                    fetcher.fetch(wheel, advance, url)
            except EnvbuildError as error:
                raise upstream.unreachable(wheel.name, error) from None
        elif address := direct.addresses(session.profile).get(wheel.name):
            direct.download(session, fetcher, wheel.name, address, wheel.sha256)
