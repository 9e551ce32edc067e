"""Building a profile's image, and handing it to Docker or to a file."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from envbuild.api.result import ImageInfo, Result
from envbuild.base import files
from envbuild.base.errors import UsageError, suggest
from envbuild.base.progress import SILENT, Progress
from envbuild.image.built import Built
from envbuild.image.native import build as native
from envbuild.image.plan import Plan
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.oci.archive import archive
from envbuild.oci.model import Image
from envbuild.publish import records as prebuilt
from envbuild.resolve.folder import with_files

BUILDERS = ("native", "docker")


def build(
    profile: ProfileRef,
    *,
    builder: str = "native",
    load: bool = False,
    output: str | os.PathLike[str] | None = None,
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Builds the image into the cache. `load` also gives it to Docker, and `output` to a tar file."""
    path = Path(output) if output else None
    if path and path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a file.", "Give the archive's own name, as in --output image.tar.")
    with open_session(profile, progress) as session:
        if load:
            from envbuild.image.engine import Engine

            engine = session.resources.enter_context(Engine())  # Before the build, to fail early.
        result, built = _image(
            session, builder, locked, lambda plan: native.build(plan, session.store, progress)
        )
        if load and built.image:
            engine.load(built.image, built.tag, session.store, progress)
        if path:
            _save(session, built, path)
        return replace(result, image=describe(built, in_docker=load, path=path))


def build_image(session: Session, builder: str, locked: bool, unpack: bool = False) -> tuple[Result, Built]:
    """The image to run: from the cache, else from the configured registry, else newly built."""
    facts: dict[str, str] = {}

    def obtain(plan: Plan) -> Image:
        if cached := prebuilt.pulled_before(plan, session.store) or prebuilt.built_before(
            plan, session.store
        ):
            return cached
        if source := prebuilt.configured_registry():
            from envbuild.publish.pull import pull_instead_of_building

            pulled, rows = pull_instead_of_building(session, plan, source, unpack)
            facts.update(rows)
            if pulled:
                return pulled
        return native.build(plan, session.store, session.progress, unpack=unpack)

    result, built = _image(session, builder, locked, obtain)
    return replace(result, facts={**result.facts, **facts}), built


def _image(
    session: Session, builder: str, locked: bool, obtain: Callable[[Plan], Image]
) -> tuple[Result, Built]:
    if builder not in BUILDERS:
        raise UsageError(f"There is no builder named {builder!r}.", suggest(builder, BUILDERS))

    def work(plan: Plan) -> Built:
        if builder == "native":
            image = obtain(plan)
            return Built(plan, image.id, plan.tag, image)
        from envbuild.image import docker_build as dockerfile
        from envbuild.image.engine import Engine

        tag = f"{plan.tag}-dockerfile"
        with Engine() as engine:
            return Built(
                plan, dockerfile.build(plan, tag, engine, session.store, session.progress), tag, None
            )

    state, built = with_files(session, locked, work)
    return state.result, built


def describe(built: Built, in_docker: bool, path: Path | None = None) -> ImageInfo:
    if image := built.image:
        return ImageInfo(
            built.id, image.digest, image.size, len(image.layers), built.tag if in_docker else None, path
        )
    return ImageInfo(built.id, None, None, None, built.tag, path)


def _save(session: Session, built: Built, path: Path) -> None:
    with files.replacing(path) as file:
        if built.image:
            file.writelines(archive(built.image, built.tag, session.store, session.progress))
            return
        from envbuild.image.engine import Engine, docker_errors

        with Engine() as engine, docker_errors():
            file.writelines(engine.client.api.get_image(built.tag))
