"""The samples in tests/released, and a later release to try on today's files."""

import shutil
import subprocess
from pathlib import Path

import envbuild
from envbuild.base import locations

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
DIGESTS = {
    "gpu": "sha256:ab32688312ccd856ee62298fa98382f5e86f0623a4bc4fa3d0efbdc6893735d7",
    "own-base": "sha256:74b5f7fbe23a3d3c78c0b63db427f45399beb28affc14604554c87820c523bdd",
    "arm": "sha256:22d05d5187410e2dcc54189de4d1468c63f3970ee315368ffa7d788eadce1d3f",
}
"""The images that 0.1.0 built from the sample locks."""
SIGNATURE = "By the later suite."
SIGNED_SUMMARY = f"_build = build\nbuild = lambda *a, **k: _build(*a, **k) | {{'summary': {SIGNATURE!r}}}\n"
"""Added to the suite's report.py, this shows in a report which suite ran."""


def unpack(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "--no-same-owner", "-xf", RELEASED / f"{name}.tar.xz", "-C", folder], check=True)
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def later_release(folder):
    """A copy of envbuild with a comment added to every source file. Put `folder` on PYTHONPATH to run it."""
    package = folder / "envbuild"
    shutil.copytree(Path(envbuild.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for pattern in ("*.py", "*.toml", "*.j2"):
        for path in package.rglob(pattern):
            append(path, "\n# A later release.\n")
    for name in ("profiles", "images"):
        shutil.copytree(locations.shipped(name), package / "_shipped" / name, dirs_exist_ok=True)
    return package


def append(path, text):
    with path.open("a") as file:
        file.write(text)
