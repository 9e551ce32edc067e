"""Runs the suite as users do: the zipapp, in a process of its own."""

import json
import os
import subprocess
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from envbuild.image import payload

FAULTS = Path(__file__).parent / "faults"


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    @property
    def report(self):
        return json.loads(self.stdout)

    def ids(self, status=None, device=None):
        checks = self.report["checks"]
        return {c["id"] for c in checks if status in (None, c["status"]) and device in (None, c["device"])}

    def check(self, name, device="cpu"):
        (found,) = (c for c in self.report["checks"] if (c["id"], c["device"]) == (name, device))
        return found

    @property
    def failures(self):
        return {c["id"]: c["reason"] for c in self.report["checks"] if c["status"] == "failed"}

    @property
    def guards(self):
        return {guard["id"]: guard["state"] for guard in self.report["guards"]}


class Suite:
    def __init__(self, folder: Path):
        self.folder = folder
        self.file = folder / "envbuild-smoke"
        self.file.write_bytes(payload.suite())
        self.cwd = folder / "cwd"
        self.temporary = folder / "tmp"
        self.cwd.mkdir()
        self.temporary.mkdir()

    def command(self, python, *arguments, only=(), **spec):
        """With no settings for the spec, it is that of a CPU profile."""
        path = self.folder / "spec.json"
        path.write_text(json.dumps({"format": 1, "profile": "test", **spec}))
        selection = [word for glob in only for word in ("--only", glob)]
        return [str(python), str(self.file), "--spec", str(path), *selection, *arguments]

    def environment(self, faults="", path=(), **variables):
        folders = [*map(str, path), str(FAULTS), *filter(None, [os.environ.get("PYTHONPATH")])]
        inherited = {key: value for key, value in os.environ.items() if key != "ENVBUILD_GUARDS_OFF"}
        return inherited | {
            "FAULTS": faults,
            "PYTHONPATH": os.pathsep.join(folders),
            "TMPDIR": str(self.temporary),
            **variables,
        }

    def run(self, python, *arguments, faults="", path=(), env=None, as_json=True, **spec):
        done = subprocess.run(
            self.command(python, *arguments, *["--json"] * as_json, **spec),
            env=self.environment(faults, path, **(env or {})),
            cwd=self.cwd,
            capture_output=True,
            text=True,
            timeout=900,
        )
        return Run(done.returncode, done.stdout, done.stderr)


def matching(names, *globs):
    return {name for name in names if any(fnmatchcase(name, glob) for glob in globs)}


def fake_package(folder: Path, name: str, source: str, version="1.0", requires=()):
    """An installed package with one module."""
    module = name.replace("-", "_")
    info = folder / f"{module}-{version}.dist-info"
    info.mkdir(parents=True)
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
    (info / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    (info / "RECORD").write_text(f"{module}.py,,\n")
    (folder / f"{module}.py").write_text(source)
