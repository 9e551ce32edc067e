"""From conda's packages in the cache to the files of a prefix."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from envbuild.base import cancellation
from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import Progress
from envbuild.image.conda import prefix
from envbuild.model.conda_package import CondaPackage
from envbuild.net.packages.fetcher import Fetcher


def files_of(
    packages: Sequence[CondaPackage],
    archive_of: Callable[[CondaPackage], Path],
    place: str,
    authorities: str | None,
    cache: Cache,
) -> Iterator[prefix.Member]:
    """The files for a prefix at `place`. One package at a time is unpacked."""
    try:
        yield from prefix.members(_unpacked(packages, archive_of, cache), place, authorities)
    except ValueError as error:
        cause = f"conda-forge's packages cannot be installed in {place}: {error}."
        raise EnvbuildError(cause, "Use another folder, or lock other packages.") from None


def install(
    packages: Sequence[CondaPackage], folder: Path, authorities: str | None, cache: Cache, progress: Progress
) -> None:
    """Fetches the packages, and installs them to run from a new folder on this machine."""
    with Fetcher(cache) as fetcher:
        archives = dict(zip(packages, fetcher.fetch_all(packages, progress), strict=True))
    prefix.write(files_of(packages, archives.__getitem__, str(folder), authorities, cache), folder)


def _unpacked(
    packages: Sequence[CondaPackage], archive_of: Callable[[CondaPackage], Path], cache: Cache
) -> Iterator[Path]:
    from rattler.exceptions import ExtractError
    from rattler.package_streaming import extract

    for package in packages:
        cancellation.check()
        folder = cache.scratch()
        named = folder / package.file  # rattler tells the format by the name.
        named.symlink_to(archive_of(package).absolute())
        try:
            extract(named, folder / "files")
        except ExtractError as error:
            cause = f"{package.file} could not be unpacked: {error}"
            raise EnvbuildError(cause, "Check that the cache's disk has room.") from None
        yield folder / "files"
        shutil.rmtree(folder)
