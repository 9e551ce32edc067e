"""An index of made-up packages with upload days, and profiles that are proven on the real base image."""

from importlib.metadata import version as version_of

import pytest

import envbuild
from support.wheels import make_wheel


class World:
    def __init__(self, folder, project):
        self._folder = folder
        self.profile = project / "profiles/p.toml"
        self.lock = project / "images/p/lock.toml"
        self.profile.parent.mkdir()
        self.release("pip", "1.0", "2020-01-01")
        self.release("uv", version_of("uv"), "2020-01-01")

    def release(self, name, version, day, code="", requires=(), files=None, about=""):
        """`day` may be None, as on an index that tells none."""
        members = {f"{name.replace('-', '_')}/__init__.py": code} if code is not None else {}
        wheel = make_wheel(self._folder / name, name, version, members | (files or {}), requires, about=about)
        when = f' data-upload-time="{day}T00:00:00Z"' if day else ""
        with (self._folder / name / "index.html").open("a") as page:
            page.write(f'<a href="{wheel.name}"{when}>{wheel.name}</a>\n')

    def write(self, *packages, more=""):
        self.profile.write_text(f"packages = {list(packages)!r}\n{more}")

    def prove(self, *packages, more=""):
        self.write(*packages, more=more)
        return envbuild.lock_profile("p", prove=True)


@pytest.fixture
def world(project, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "simple").as_uri())
    return World(tmp_path / "simple", project)


@pytest.fixture
def drifted(world):
    """`provider` has a release each quarter, and 7.0 drops what `asker` 1.0 imports."""
    for number in range(1, 13):
        day = f"{2022 + number // 4}-{1 + number % 4 * 3:02}-01"
        world.release("provider", f"{number}.0", day, "OLD = 1" if number < 7 else "NEW = 1")
    world.release("asker", "1.0", "2022-08-01", "from provider import OLD", ["provider"])
    return world
