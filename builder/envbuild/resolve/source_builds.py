"""Building a wheel from source inside the image's base, with no network and no credential."""

import shutil
from pathlib import Path

from uv import find_uv_bin

from envbuild.base.errors import EnvbuildError
from envbuild.image.built import Built
from envbuild.image.native.build import build_image
from envbuild.image.plan import make_plan
from envbuild.model.layout import VENV, WORKDIR
from envbuild.model.lock import Lock
from envbuild.model.session import Session
from envbuild.oci.model import EPOCH
from envbuild.resolve.sdists import Sdist
from envbuild.runtime import runners
from envbuild.runtime.job import Job, Mount


def build_wheel(session: Session, sdist: Sdist, source: Path, lock: Lock) -> Path:
    """`lock` has the profile's OS, and the wheels that the build needs."""
    session.progress.note(f"{sdist.name} {sdist.version} has no wheel, so one is built from {sdist.file}")
    runner = runners.choose(session, None)
    plan = make_plan(session.profile, lock, "")
    image = build_image(plan, session.store, session.progress, unpack=runner.needs_files)

    folder = session.cache.scratch()
    shutil.copy(source, folder / sdist.file)
    shutil.copy(find_uv_bin(), folder / "uv")
    command = ["./uv", "build", "--wheel", "--no-build-isolation", "--offline", "--python", VENV]
    output = bytearray()
    job = Job(
        [*command, "--cache-dir", "cache", "--out-dir", "dist", f"./{sdist.file}"],
        mounts=[Mount(folder, WORKDIR)],
        env={"SOURCE_DATE_EPOCH": str(EPOCH), "HOME": WORKDIR, "LD_PRELOAD": ""},
        stdout=output.extend,
        stderr=output.extend,
    )
    status = runner.run(Built(plan, image.id, f"{plan.tag}-build", image), job, session.progress)
    wheels = [path for path in folder.glob("dist/*.whl") if path.resolve().is_relative_to(folder)]
    if status or not wheels:
        raise EnvbuildError(
            f"{sdist.file} did not build:\n{output.decode(errors='replace').strip()[-3000:]}",
            "Add the tools and libraries that it needs to apt, or list a wheel's path in packages.",
        )
    return wheels[0]
