"""Runs the contenders in turn on one lock, base, package source and loopback registry."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import chdir
from itertools import cycle
from pathlib import Path

from bench import contenders, report, services
from bench.contenders import Run
from bench.measure import ENVBUILD, Meter, Sample, call
from envbuild import load_profile
from envbuild.base.cache import Cache
from envbuild.base.progress import SILENT
from envbuild.image.native.build import build_base
from envbuild.image.plan import make_plan
from envbuild.model.lock_file import stored
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.oci.archive import archive
from envbuild.oci.store import LayerStore

CONTENDERS = {
    "envbuild": contenders.envbuild,
    "docker": contenders.docker,
    "buildah": contenders.buildah,
    "transfer": contenders.transfer,
    "slow-envbuild": contenders.slow_envbuild,
    "slow-transfer": contenders.slow_transfer,
}
PINS = ("tqdm", "peft", "jinja2")
"""Each run moves another one back by a release."""


def measure(temporary: Path, profile: str, runs: int, names: Sequence[str]) -> report.Results:
    results: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    project = _prepare(temporary / "project", profile)
    for _, pin in zip(range(runs), cycle(PINS)):
        changed = _change(project, temporary / "changed", pin)
        for name in names:
            (folder := temporary / "run").mkdir()
            with services.registry(folder) as (port, pid):
                meter = Meter(folder, folder / "registry/docker/registry/v2/blobs", [pid])
                for job, sample in CONTENDERS[name](Run(project, changed, folder, port, meter)):
                    results[job][name.removeprefix("slow-")].append(sample)
                    print(f"{name}: {job}: {sample}", file=sys.stderr)
            shutil.rmtree(folder)
        shutil.rmtree(changed)
    return results


def _prepare(project: Path, name: str) -> Path:
    """Locks the profiles, and builds the base that every contender is given."""
    profile = load_profile(name)
    found = stored(profile)
    parent = f"extends = {str(profile.path.resolve())!r}\n"
    texts = {"subject": parent, "second": f'{parent}env.SECOND = "1"', "bare": f'python = "{profile.python}"'}
    (project / "profiles").mkdir(parents=True)
    for own, text in texts.items():
        (project / f"profiles/{own}.toml").write_text(text)
        if found:
            (project / "images" / own).mkdir(parents=True)
            (project / "images" / own / "lock.toml").write_text(found[1])
    env = {"ENVBUILD_CACHE_DIR": str(project / "cache")}
    call([*ENVBUILD, "lock", *texts], project, env)
    with chdir(project), Cache(project / "cache") as cache:
        subject, store = load_profile("subject"), LayerStore(cache)
        locked = stored(subject)
        assert locked
        base = build_base(plan := make_plan(subject, *locked), store, SILENT)
        with Path("base.tar").open("wb") as file:
            file.writelines(archive(base, "envbuild-base:bench", store, SILENT))
    # PyTorch's own builds lie beside the lock, where every builder looks first.
    with Cache(project / "builds") as cache, Fetcher(cache) as fetcher:
        for path, wheel in plan.context_downloads.items():
            if isinstance(wheel, Wheel) and wheel.torch_build:
                (project / "images/subject" / path).hardlink_to(fetcher.fetch(wheel))
    return project


def _change(project: Path, changed: Path, pin: str) -> Path:
    env = {"ENVBUILD_CACHE_DIR": str(changed / "cache")}
    for name in ("profiles", "images"):
        shutil.copytree(project / name, changed / name)
    version = contenders.packages_of(changed, env)[pin]
    with (changed / "profiles/subject.toml").open("a") as file:
        file.write(f'packages = ["{pin}<{version}"]\n')
    contenders.packages_of(changed, env)
    return changed
