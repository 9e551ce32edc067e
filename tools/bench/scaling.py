"""How time grows with the number of packages and of profiles. The packages are generated."""

import shutil
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

from bench import report, services
from bench.measure import ENVBUILD, Command, Sample, call, timed
from envbuild.base.cache import Cache
from envbuild.model import lock_file
from envbuild.net.packages.fetcher import Fetcher

SHAPES = ((1, 100), (1, 1000), (3, 100), (30, 100))
"""Profiles, and packages in each."""
_MODULES = 10


def measure(folder: Path, runs: int) -> dict[str, report.Column]:
    for number in range(max(packages for _, packages in SHAPES)):
        _write_wheel(folder / "wheels", f"sample{number}")
    _write_profiles(folder / "base", 1, 0)
    call([*ENVBUILD, "build", "p0"], folder / "base", {"ENVBUILD_CACHE_DIR": str(folder / "base/cache")})
    lock = lock_file.read(folder / "base/images/p0/lock.toml")[0]
    with Cache(folder / "base/cache") as cache, Fetcher(cache) as fetcher:
        for wheel in (lock.installer, *lock.wheels):  # uv and pip, so that no index is asked.
            (folder / "wheels" / wheel.file).hardlink_to(fetcher.fetch(wheel))
    columns: dict[str, report.Column] = {}
    for profiles, packages in SHAPES:
        samples: dict[str, list[Sample]] = defaultdict(list)
        for _ in range(runs):
            for job, sample in _once(folder, profiles, packages).items():
                samples[job].append(sample)
        columns[f"{profiles} x {packages}"] = samples
    return columns


def _once(folder: Path, profiles: int, packages: int) -> dict[str, Sample]:
    """It starts with the base in the cache, and its packages pinned."""
    project = folder / "project"
    names = _write_profiles(project, profiles, packages)
    call(["cp", "-al", folder / "base/cache", project / "cache"])
    for name in names:
        shutil.copytree(folder / "base/images/p0", project / "images" / name)
    env = {"ENVBUILD_CACHE_DIR": str(project / "cache"), "UV_FIND_LINKS": str(folder / "wheels")}
    env["PIP_NO_INDEX"] = "1"

    def each(statement: str) -> Command:
        return [sys.executable, "-c", f"import envbuild\nfor name in {names!r}: envbuild.{statement}"]

    with services.registry(project) as (port, _):
        jobs: dict[str, Command] = {
            "`lock`": [*ENVBUILD, "lock", *names],
            "`lock --check`": [*ENVBUILD, "lock", "--check", *names],
            "`build`, cold": each("build(name)"),
            "`build`, nothing changed": each("build(name)"),
            "`push`": each(f"push(name, '127.0.0.1:{port}/bench')"),
            "`audit`": each("audit_profile(name)"),
            "`install --no-check`": each("install(name, f'venv-{name}', check=False)"),
            "`list`": [*ENVBUILD, "list"],
            "`cache prune`": [*ENVBUILD, "cache", "prune"],
        }
        samples = {job: timed(command, project, env) for job, command in jobs.items()}
    shutil.rmtree(project)
    return samples


def _write_profiles(project: Path, profiles: int, packages: int) -> list[str]:
    (project / "profiles").mkdir(parents=True)
    names, wanted = [f"p{n}" for n in range(profiles)], [f"sample{n}" for n in range(packages)]
    for name in names:
        (project / f"profiles/{name}.toml").write_text(f'python = "3.11"\npackages = {wanted}\n')
    return names


def _write_wheel(folder: Path, name: str) -> None:
    info = f"{name}-1.0.dist-info"
    code = "".join(f"def {name}_{n}(x):\n    return [x * {n}, {name!r}]\n" for n in range(100))
    members = {f"{name}/module{n}.py": code for n in range(_MODULES)} | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in members.items():
            archive.writestr(path, text)
