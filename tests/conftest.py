"""Fixtures that all tests share: one cache, real stacks, and a private Docker engine."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import settings

import envbuild
from envbuild.base.cache import Cache
from envbuild.net.packages import mirrors
from envbuild.net.packages.fetcher import Fetcher
from support.released import RELEASED, unpack
from support.server import Server
from support.wheels import make_wheel

# A shell starts background jobs with Ctrl-C ignored, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


MARKS_BY_FIXTURE = {
    "cpu_python": "stack",
    "t4_python": "stack",
    "dockerd": "engine",
    "tiny": "server",  # It locks against the real index, and builds from Debian's mirror.
    "_small_project": "server",
    "started": "server",
    "world": "server",
}


PROGRAMS = ("actionlint", "cc", "docker-registry", "gcc", "podman", "skopeo")
"""A test that starts one of these is skipped on a machine that lacks it."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for name in MARKS_BY_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARKS_BY_FIXTURE[name])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    error = call.excinfo.value if call.excinfo else None
    if (
        isinstance(error, FileNotFoundError)
        and error.filename in PROGRAMS
        and not shutil.which(error.filename)
    ):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"needs {error.filename}")
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"Only GPU tests may be skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = (
            "failed",
            f"A whole file may not be skipped in CI: {report.longrepr}",
        )
    return report


@pytest.fixture(scope="session")
def scratch():
    """A folder for large things, removed when the tests end."""
    with tempfile.TemporaryDirectory(prefix="envbuild-tests-", ignore_cleanup_errors=True) as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="session", autouse=True)
def shared_cache(scratch):
    """Set ENVBUILD_TEST_CACHE to keep downloads between runs."""
    folder = Path(os.environ.get("ENVBUILD_TEST_CACHE") or scratch / "cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENVBUILD_CACHE_DIR", str(folder))
        if not all(mirrors.mirrors().values()):  # Off Debian, the snapshot archive tells where the mirror is.
            with Cache() as cache, Fetcher(cache) as fetcher:
                for name, archive in (("MIRROR", mirrors.MAIN), ("SECURITY_MIRROR", mirrors.SECURITY)):
                    patch.setenv(f"ENVBUILD_DEBIAN_{name}", next(iter(fetcher.mirrors[archive]), ""))
        patch.setenv("ENVBUILD_DEBIAN_SNAPSHOT", "")
        patch.setenv("ENVBUILD_REGISTRY", "")
        patch.setenv("GIT_ALLOW_PROTOCOL", "file:http:ssh")  # Only the tests' own repositories use those.
        patch.setenv("DOCKER_HOST", f"unix://{scratch}/no-engine.sock")
        yield folder


@pytest.fixture
def project(tmp_path):
    """An empty current folder."""
    (tmp_path / "project").mkdir()
    with chdir(tmp_path / "project"):
        yield tmp_path / "project"


@pytest.fixture
def room_for_a_stack(scratch):
    """A CUDA stack takes 11 GB."""
    if shutil.disk_usage(scratch).free < 20e9:
        envbuild.prune_cache()


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    server = Server(tmp_path / "served")
    yield server
    server.close()


@pytest.fixture
def tiny(project, tmp_path, monkeypatch):
    """The profile `tiny`: the real base, and one small wheel. Returns the folder of its wheels."""
    wheels = tmp_path / "wheels"
    files = {"tiny_tool/__init__.py": "def main():\n    print('hello from tiny')\n"}
    make_wheel(wheels, "tiny-tool", files=files, entry_points="[console_scripts]\ntiny = tiny_tool:main\n")
    monkeypatch.setenv("UV_FIND_LINKS", str(wheels))
    (project / "profiles").mkdir()
    (project / "profiles/tiny.toml").write_text('python = "3.11"\npackages = ["tiny-tool"]\n')
    return wheels


def _stack(profile, scratch):
    with chdir(scratch):
        envbuild.install(profile, scratch / profile, check=False, compile_bytecode=True)
    return scratch / profile / "bin/python"


@pytest.fixture(scope="session")
def cpu_python(scratch):
    """A venv with the lock of `cpu` and the guards. Do not change it."""
    return _stack("cpu", scratch)


@pytest.fixture(scope="session")
def t4_python(scratch):
    """The same for `t4-cu121`."""
    return _stack("t4-cu121", scratch)


@pytest.fixture(scope="session")
def dockerd(scratch):
    """The variables that reach a private engine, which has no network of its own."""
    daemon = shutil.which("dockerd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not daemon or os.geteuid():
        pytest.skip("needs dockerd, and root to start it")
    home = scratch / "docker"
    (home / "bin").mkdir(parents=True)
    # The client that came with this daemon, since a newer one needs the buildx plugin.
    (home / "bin/docker").symlink_to(shutil.which("docker", path=f"/usr/bin:{os.environ['PATH']}"))
    env = {"DOCKER_HOST": f"unix://{home}/sock", "PATH": f"{home}/bin:{os.environ['PATH']}"}
    places = [f"--data-root={home}/data", f"--exec-root={home}/exec", f"--pidfile={home}/pid"]
    apart = ["--bridge=none", "--iptables=false", "--ip-forward=false", f"--host={env['DOCKER_HOST']}"]
    with (
        (home / "log").open("w") as log,
        subprocess.Popen([daemon, *places, *apart], stderr=log, stdout=log) as process,
    ):
        try:
            deadline = time.monotonic() + 90
            while subprocess.run(["docker", "info"], env=os.environ | env, capture_output=True).returncode:
                assert process.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
                time.sleep(0.2)
            yield env
        finally:
            process.terminate()


@pytest.fixture
def engine(dockerd, monkeypatch):
    """A docker SDK client. envbuild and the docker command reach the same engine."""
    import docker

    for name, value in dockerd.items():
        monkeypatch.setenv(name, value)
    client = docker.from_env(timeout=600)
    yield client
    client.close()


@pytest.fixture
def released(project, tmp_path, monkeypatch):
    """The current folder and the cache, as envbuild 0.1.0 left them. Returns the cache."""
    shutil.copytree(RELEASED / "project", project, dirs_exist_ok=True)
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("platform.machine", lambda: "x86_64")  # Its made-up base runs on any processor.
    return unpack("cache", tmp_path / "cache")
