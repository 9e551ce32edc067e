"""One run of each contender, from an empty folder and an empty registry. The base is never timed."""

import json
import resource
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import services
from bench.measure import ENVBUILD, Command, Meter, Sample, call
from envbuild.base.cache import Cache
from envbuild.base.progress import SILENT
from envbuild.model import lock_file
from envbuild.net.packages.fetcher import Fetcher

KERNEL = (
    "import torch, bitsandbytes as bnb;"
    "layer = bnb.nn.Linear4bit(64, 64, quant_type='nf4').to('cpu');"
    "assert layer.weight.dtype == torch.uint8 and layer(torch.ones(2, 64)).isfinite().all()"
)
COLD, CHANGE, SECOND = (
    "Cold cache to published",
    "One pin changed, to published",
    "Second profile, to published",
)
FIRST_KERNEL, PULL, LOAD = "Cold cache to a kernel", "Pull to a kernel", "One pin changed, to Docker"
SLOW = "Cold cache to published, slow link"
SLOW_ROUND_TRIP, SLOW_BYTES_PER_SECOND = 0.1, 50e6

_TRANSFER = (sys.executable, "-m", "bench.transfer")

Rows = Iterator[tuple[str, Sample]]


@dataclass(frozen=True)
class Run:
    project: Path
    """Has the locked profiles `subject`, `second` and `bare`, and `base.tar`."""
    changed: Path
    """The same, with one small pin of `subject` moved."""
    folder: Path
    port: int
    meter: Meter

    @property
    def repository(self) -> str:
        return f"127.0.0.1:{self.port}/bench"

    def cache(self, name: str) -> dict[str, str]:
        """A new cache that has nothing but the base."""
        call(["cp", "-al", self.project / "cache", self.folder / name])
        return {"ENVBUILD_CACHE_DIR": str(self.folder / name)}


def envbuild(run: Run) -> Rows:
    meter, env = run.meter, run.cache("first")
    call([*ENVBUILD, "push", "bare", run.repository], run.project, env)
    yield COLD, meter.time([*ENVBUILD, "push", "subject", run.repository], run.project, env)
    yield CHANGE, meter.time([*ENVBUILD, "push", "subject", run.repository], run.changed, env)
    yield SECOND, meter.time([*ENVBUILD, "push", "second", run.repository], run.project, env)
    call(["rm", "-rf", run.folder / "first"])

    kernel = [*ENVBUILD, "run", "subject", "--", "python", "-c", KERNEL]
    env = {"ENVBUILD_CACHE_DIR": str(run.folder / "empty"), "ENVBUILD_REGISTRY": run.repository}
    yield PULL, meter.time(kernel, run.project, env)
    call(["rm", "-rf", run.folder / "empty"])
    env = run.cache("second")
    yield FIRST_KERNEL, meter.time(kernel, run.project, env)
    with services.dockerd(run.folder) as engine:
        call([*ENVBUILD, "build", "subject", "--load"], run.project, env | engine)
        yield LOAD, meter.time([*ENVBUILD, "build", "subject", "--load"], run.changed, env | engine)


def docker(run: Run) -> Rows:
    meter, image = run.meter, f"{run.repository}:subject"
    with services.dockerd(run.folder) as env:
        call(["docker", "load", "--input", run.project / "base.tar"], env=env)
        call(["docker", "tag", "envbuild-base:bench", f"{run.repository}:base"], env=env)
        call(["docker", "push", f"{run.repository}:base"], env=env)
        build = ["docker", "build", *_build_options("envbuild-base:bench")]
        call([*build, "--target=uv", "images/subject"], run.project, env)
        kernel = ["docker", "run", "--rm", "--network=none", image, "python", "-c", KERNEL]

        built = meter.time([*build, f"--tag={image}", "images/subject"], run.project, env)
        yield FIRST_KERNEL, built.then(meter.time(kernel, env=env))
        yield COLD, built.then(meter.time(["docker", "push", image], env=env))
        built = meter.time([*build, f"--tag={image}", "images/subject"], run.changed, env)
        yield LOAD, built
        yield CHANGE, built.then(meter.time(["docker", "push", image], env=env))
        call(["docker", "system", "prune", "--all", "--force"], env=env)
        yield PULL, meter.time(kernel, env=env)


def buildah(run: Run) -> Rows:
    meter, image, env = run.meter, f"{run.repository}:subject", {"TMPDIR": str(run.folder)}
    tool = [
        *("unshare", "--mount", "buildah"),  # So that its mounts end with it.
        f"--root={run.folder}/storage",
        f"--runroot={run.folder}/run",
        "--storage-driver=overlay",
    ]
    push = [*tool, "push", "--tls-verify=false", "--compression-format=zstd"]
    base = call([*tool, "pull", "--quiet", f"docker-archive:{run.project / 'base.tar'}"], env=env).strip()
    call([*push, base, f"{run.repository}:base"], env=env)
    # Its default limits may be above this machine's.
    kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    limits = [f"--ulimit={name}={resource.getrlimit(kind)[1]}" for name, kind in kinds.items()]
    build = [*tool, "build", "--layers", "--isolation=chroot", *limits, *_build_options(base)]
    call([*build, "--target=uv", "images/subject"], run.project, env)
    for job, project in ((COLD, run.project), (CHANGE, run.changed)):
        built = meter.time([*build, f"--tag={image}", "images/subject"], project, env)
        yield job, built.then(meter.time([*push, image], env=env))


def transfer(run: Run) -> Rows:
    """The least that any builder must do: download the wheels, and upload as many bytes."""
    yield COLD, run.meter.time([*_TRANSFER, run.project, run.folder, run.repository])


def slow_envbuild(run: Run) -> Rows:
    env = run.cache("slow")
    call([*ENVBUILD, "push", "bare", run.repository], run.project, env)
    with _slow_link(run) as (repository, source):
        yield SLOW, run.meter.time([*ENVBUILD, "push", "subject", repository], run.project, env | source)


def slow_transfer(run: Run) -> Rows:
    with _slow_link(run) as (repository, source):
        yield SLOW, run.meter.time([*_TRANSFER, run.project, run.folder, repository], env=source)


@contextmanager
def _slow_link(run: Run) -> Iterator[tuple[str, dict[str, str]]]:
    """The repository and the variables that put the registry and the wheels behind one slow link."""
    wheels, served = lock_file.read(run.project / "images/subject/lock.toml")[0].wheels, run.folder / "wheels"
    served.mkdir()
    with Cache(run.project / "served") as cache, Fetcher(cache) as fetcher:
        for wheel, path in zip(wheels, fetcher.fetch_all(wheels, SILENT), strict=True):
            (served / wheel.file).hardlink_to(path)
    port, link = services.free_port(), services.SlowLink(SLOW_ROUND_TRIP, SLOW_BYTES_PER_SECOND)
    serve: Command = [sys.executable, "-m", "http.server", "-p", "HTTP/1.1", "-b", "127.0.0.1", "-d", served]
    with services.daemon([*serve, str(port)], lambda: services.listening(port), run.folder / "log"):
        yield f"127.0.0.1:{link.to(run.port)}/bench", {"UV_FIND_LINKS": f"http://127.0.0.1:{link.to(port)}/"}


def _build_options(base: str) -> list[str]:
    certificates = ssl.get_default_verify_paths().cafile
    secrets = [f"--secret=id=ca,src={certificates}"] if certificates else []
    return ["--network=host", f"--build-arg=BASE_IMAGE={base}", "--build-arg=TORCH_INDEX=", *secrets]


def packages_of(project: Path, env: dict[str, str]) -> dict[str, str]:
    return dict(json.loads(call([*ENVBUILD, "lock", "subject", "--json"], project, env))["packages"])
