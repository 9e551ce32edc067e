"""The docker builder: the profile's Dockerfile, on envbuild's base and the cache's files."""

import os
import shutil
import subprocess
from collections import deque

from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import Progress
from envbuild.image.built import Built
from envbuild.image.context import render
from envbuild.image.engine import Engine
from envbuild.image.native.build import build_base
from envbuild.image.plan import Plan
from envbuild.net.packages.fetcher import Fetcher
from envbuild.oci.store import LayerStore
from envbuild.oci.tar import Entry
from envbuild.oci.tree import Tree


def build_with_docker(plan: Plan, store: LayerStore, progress: Progress) -> Built:
    """The build has no network, so it needs no credential."""
    tag = f"{plan.tag}-dockerfile"
    with Engine() as engine:
        if not shutil.which("docker"):
            raise EnvbuildError("The docker command is missing.", "Install it, or use --builder native.")
        base = build_base(plan, store, progress)
        base_tag = f"envbuild-base:{base.id.removeprefix('sha256:')[:16]}"
        engine.load(base, base_tag, store, progress)

    folder = store.cache.scratch()
    context = Tree(folder / "context")
    for path, data in render(plan).items():
        context.add(Entry(path), [data])
    needed = {path: file for path, file in plan.context_downloads.items() if file not in plan.lock.base}
    with Fetcher(store.cache) as fetcher:
        fetched = fetcher.fetch_all(list(needed.values()), progress)
    for path, cached in zip(needed, fetched, strict=True):
        context.link(str(cached), path)

    arguments = {"BASE_IMAGE": base_tag, "OFFLINE": "1", "TORCH_INDEX": ""}
    # The SDK cannot drive BuildKit, which the Dockerfile's mounts need.
    command = [
        *("docker", "build", "--progress=plain", "--network=none", f"--tag={tag}"),
        *(f"--build-arg={name}={value}" for name, value in arguments.items()),
        *(f"--iidfile={folder / 'id'}", str(context.root)),
    ]
    last: deque[str] = deque(maxlen=25)
    env = {**os.environ, "DOCKER_BUILDKIT": "1"}
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            last.append(line)
            if line.partition(" ")[2].startswith("["):
                progress.note(f"docker build: {line.partition(' --mount')[0][:70].strip()}")
    if process.returncode:
        said = "".join(last).rstrip()
        fix = "Install Docker's buildx plugin" if "buildx" in said else "Correct what it reports"
        raise EnvbuildError(f"docker build failed:\n{said}", f"{fix}, or use --builder native.")
    return Built(plan, (folder / "id").read_text().strip(), tag, None)
