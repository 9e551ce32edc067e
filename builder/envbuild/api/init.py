"""`envbuild init`."""

from pathlib import Path

from envbuild.base.errors import explained
from envbuild.base.files import PathLike
from envbuild.base.progress import SILENT, Progress
from envbuild.model.profile import Profile, load
from envbuild.resolve.new_profile import write_profile


def init(
    name: str,
    *,
    gpu: str | None = None,
    count: int | None = None,
    cuda: str | None = None,
    driver: str | None = None,
    cpu: str | None = None,
    python: str | None = None,
    source: PathLike | None = None,
    progress: Progress = SILENT,
) -> Profile:
    """Writes `profiles/NAME.toml`. With neither `gpu` nor `cpu`, the hardware is this machine's."""
    options = {"gpu": gpu, "count": count, "cuda": cuda, "driver": driver, "cpu": cpu}
    given = {key: value for key, value in options.items() if value is not None}
    with explained():
        return load(write_profile(name, given, python, Path(source) if source else None, progress))
