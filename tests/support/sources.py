"""Small source packages and git repositories, made on the spot."""

import io
import json
import os
import subprocess
import tarfile
from unittest.mock import patch

from envbuild.model import lock_file


def write_profile(project, *packages, more=""):
    (project / "profiles/tiny.toml").write_text(f"packages = {json.dumps(packages)}\n{more}")


def locked(project):
    return lock_file.read(project / "images/tiny/lock.toml").lock


def wheel_of(project, name):
    return next(wheel for wheel in locked(project).wheels if wheel.name == name)


def forget(cache, project, name):
    (cache / "files" / wheel_of(project, name).sha256).unlink()


def package(name, version="1.0", code="", before="", **more):
    """The files of a package with one module. `before` starts its setup.py."""
    module = name.replace("-", "_")
    settings = {"name": name, "py_modules": [module], **({"version": version} if version else {}), **more}
    return {
        "setup.py": f"{before}\nimport setuptools\nsetuptools.setup(**{settings!r})\n",
        f"{module}.py": code,
    }


def write_files(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def pack_sdist(folder, name, version, files, requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    info = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    info += "".join(f"Requires-Dist: {line}\n" for line in requires)
    with tarfile.open(folder / f"{stem}.tar.gz", "w:gz") as archive:
        for path, text in {"PKG-INFO": info, **files}.items():
            member = tarfile.TarInfo(f"{stem}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return folder / f"{stem}.tar.gz"


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.url = folder.as_uri()
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main")
        self.git("config", "uploadpack.allowFilter", "true")

    def git(self, *words):
        settings = ["user.name=A", "user.email=a@example.test", "protocol.file.allow=always"]
        command = ["git", *(word for setting in settings for word in ("-c", setting)), *words]
        return subprocess.run(
            command, cwd=self.folder, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(self, files, day=None):
        write_files(self.folder, files)
        self.git("add", "--all")
        with patch.dict(os.environ, {"GIT_COMMITTER_DATE": f"{day}T12:00:00Z"} if day else {}):
            self.git("commit", "--allow-empty", f"--message=In {self.folder}")
        return self.git("rev-parse", "HEAD")
