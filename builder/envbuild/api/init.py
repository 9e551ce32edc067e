"""`envbuild init`."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from envbuild.base.errors import explained
from envbuild.base.files import PathLike
from envbuild.base.progress import SILENT, Progress
from envbuild.resolve.new_profile import NewProfile, Wish, write_profile


def init(
    name: str,
    *,
    gpu: str | None = None,
    count: int | None = None,
    cuda: str | None = None,
    driver: str | None = None,
    cpu: str | None = None,
    python: str | None = None,
    source: PathLike | Iterable[PathLike] | None = None,
    extras: Collection[str] = (),
    groups: Collection[str] = (),
    progress: Progress = SILENT,
) -> NewProfile:
    """Writes `profiles/NAME.toml`. With neither `gpu` nor `cpu`, the hardware is this machine's.

    `source` is a project's folder or dependency file, or several. The result is a profile that also has
    `read`, `left_out` and `notes`.
    """
    options = {"gpu": gpu, "count": count, "cuda": cuda, "driver": driver, "cpu": cpu}
    given = {key: value for key, value in options.items() if value is not None}
    sources = [source] if isinstance(source, str | os.PathLike) else source or ()
    paths = [Path(each).expanduser() for each in sources if each]
    with explained():
        return write_profile(name, Wish(given, python, paths, _names(extras), _names(groups)), progress)


def _names(given: Collection[str]) -> Collection[str]:
    return [given] if isinstance(given, str) else given
