"""One call of a build backend inside the image's base, with no network and no credential."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envbuild.image.built import Built
from envbuild.image.native.build import build_image
from envbuild.image.plan import make_plan
from envbuild.model.layout import VENV, WORKDIR
from envbuild.model.lock import Lock
from envbuild.model.session import Session
from envbuild.oci.model import EPOCH
from envbuild.resolve.sources.source import Source
from envbuild.runtime import runners
from envbuild.runtime.job import Job, Mount

_STEP = re.compile(r"(?m)^(?:\[[ \d/%]+\]|building |Compiling |-- ).*")
"""How ninja, make, setuptools, Cython and cmake tell their progress."""
_ENVIRONMENT = {
    "SOURCE_DATE_EPOCH": str(EPOCH),
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "HOME": WORKDIR,
    "LD_PRELOAD": "",
    "CUDA_VISIBLE_DEVICES": "",
    "PIP_NO_INDEX": "1",
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "GIT_CONFIG_VALUE_0": "*",
}


@dataclass(frozen=True)
class Outcome:
    succeeded: bool
    output: str
    folder: Path

    def files(self, pattern: str) -> list[Path]:
        """What the backend wrote. A link to a file of this machine does not count."""
        root = self.folder.resolve()
        return [path for path in sorted(root.glob(f"out/{pattern}")) if path.resolve().is_relative_to(root)]


def call(
    session: Session,
    lock: Lock,
    source: Source,
    request: Mapping[str, Any],
    env: Mapping[str, str],
    log: Path,
) -> Outcome:
    """`lock` has the system and the wheels to build with. The output is added to `log` as it comes."""
    runner = runners.choose(session, None)
    plan = make_plan(replace(session.profile, checks={}), lock, "")
    image = build_image(plan, session.store, session.progress, unpack=runner.needs_files)

    folder = session.cache.scratch()
    (folder / "out").mkdir()
    shutil.copy(source.fetch(), folder / "archive")
    shutil.copy(Path(__file__).with_name("hooks.py"), folder / "hooks.py")
    (folder / "request.json").write_text(json.dumps({**request, "subdirectory": source.subdirectory}))
    output = bytearray()
    with log.open("ab", buffering=0) as file:

        def take(data: bytes) -> None:
            output.extend(data)
            file.write(data)
            if steps := _STEP.findall(data.decode(errors="replace")):
                shown = "".join(filter(str.isprintable, steps[-1]))
                session.progress.status(f"{source.name}: {shown[:80]}")

        # With -c and not a path, the folder of the script stays off sys.path.
        start = "import runpy, sys; del sys.path[0]; runpy.run_path('hooks.py', run_name='__main__')"
        job = Job(
            [f"{VENV}/bin/python", "-c", start],
            mounts=[Mount(folder, WORKDIR)],
            env={**_ENVIRONMENT, **env},
            stdout=take,
            stderr=take,
        )
        status = runner.run(Built(plan, image.id, f"{plan.tag}-build", image), job, session.progress)
    return Outcome(status == 0, output.decode(errors="replace"), folder)
