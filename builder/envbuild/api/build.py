"""`envbuild build`."""

from dataclasses import replace
from pathlib import Path

from envbuild.api.result import Result
from envbuild.api.steps import Builder, describe, lock_and_build, open_engine
from envbuild.base.errors import UsageError
from envbuild.base.files import PathLike
from envbuild.base.progress import SILENT, Progress
from envbuild.model.session import ProfileRef, open_session


def build(
    profile: ProfileRef,
    *,
    builder: str = "native",
    load: bool = False,
    output: PathLike | None = None,
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Builds the image into the cache. `load` also gives it to Docker, and `output` to a tar file."""
    path = Path(output) if output else None
    if path and path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a file.", "Give the archive's own name, as in --output image.tar.")
    with open_session(profile, progress) as session:
        engine = open_engine(session) if load else None
        result, built = lock_and_build(Builder(session, builder, may_pull=False), locked)
        if engine and built.image:
            engine.load(built.image, built.tag, session.store, progress)
        if path:
            built.save(path, session.store, progress)
        return replace(result, image=replace(describe(built, in_docker=load), archive=path))
