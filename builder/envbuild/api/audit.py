"""`envbuild audit`."""

from dataclasses import replace

from envbuild.api.result import Result
from envbuild.api.steps import Builder, lock_and_build
from envbuild.base.progress import SILENT, Progress
from envbuild.compat import find_gpu
from envbuild.model.session import ProfileRef, open_session
from envbuild.runtime.review import audit_image


def audit_profile(
    profile: ProfileRef,
    *,
    gpu: str | None = None,
    builder: str = "native",
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Checks the image's binaries with no GPU. Nothing runs, so the best verdict is `built`."""
    card = find_gpu(gpu) if gpu else None
    with open_session(profile, progress) as session:
        result, built = lock_and_build(Builder(session, builder, unpack=True), locked)
        return replace(result, report=audit_image(session, built, card))
