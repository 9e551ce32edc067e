"""conda-forge's real Python, in images and venvs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

import envbuild
from envbuild.audit import audit
from envbuild.base.cache import Cache
from envbuild.base.progress import SILENT
from envbuild.image.native.build import build_image
from envbuild.image.plan import make_plan
from envbuild.model.lock_file import stored
from envbuild.oci.store import LayerStore
from envbuild.oci.unpack import root_of
from envbuild.publish import sbom
from support import cli
from support.wheels import make_wheel

pytestmark = pytest.mark.server

PROBE = r"""
import bz2, ctypes, json, lzma, os, shlex, sqlite3, ssl, subprocess, sys, sysconfig, zoneinfo
os.chdir("/tmp")
assert (sys.version_info[:2], sys.base_prefix) == ((3, 10), "/opt/python")
assert open(json.__cached__, "rb").read()[4] == 3, "bytecode is checked by hash"
assert ctypes.CDLL("libc.so.6").getpid() == os.getpid()
assert sqlite3.connect(":memory:").execute("select 1").fetchone() == (1,)
zoneinfo.ZoneInfo("Asia/Tokyo")

os.environ.pop("SSL_CERT_FILE", None)
debian = ssl.create_default_context(cafile="/etc/ssl/certs/ca-certificates.crt").get_ca_certs()
assert debian and ssl.create_default_context().get_ca_certs() == debian

open("made.c", "w").write('''#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "made"};
PyObject *PyInit_made(void) { return PyModule_Create(&module); }''')
flags = shlex.split(" ".join(sysconfig.get_config_vars("LDSHARED", "CFLAGS")))
include = sysconfig.get_path("include")
subprocess.run([*flags, "-I", include, "made.c", "-lm", "-l:libapt-pkg.so.6.0", "-o", "made.so"], check=True)
sys.path.insert(0, "/tmp")
import made

subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
pip = ["pip", "--python", "other/bin/python", "--version"]
assert b"(python 3.10)" in subprocess.check_output(pip)
print(subprocess.check_output("tiny; jq -n 1+1", shell=True, text=True), end="")
"""
PROBED = "hello from tiny\n2\n"
LIST_FILES = (
    "cd /opt/python; find . -type f ! -name '*.pyc' -exec sha256sum {} + | sort; find . -type l | sort"
)


@pytest.fixture(scope="module")
def _locked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locked")
    files = {"tiny_tool/__init__.py": "def main():\n    print('hello from tiny')\n"}
    files["tiny_tool/unstable.py"] = "def f(x):\n    return x in {(None, 1), 2}\n"
    files["tiny_tool/stable.py"] = "def f(x):\n    return x in {1, 2} or x in (None, 1)\n"
    scripts = "[console_scripts]\ntiny = tiny_tool:main\n"
    make_wheel(folder / "wheels", "tiny-tool", files=files, entry_points=scripts)
    (folder / "profiles").mkdir()
    (folder / "profiles/old.toml").write_text('python = "3.10"\npackages = ["tiny-tool"]\napt = ["jq"]\n')
    cli.envbuild("lock", "old", cwd=folder, env={"UV_FIND_LINKS": folder / "wheels"})
    return folder


@pytest.fixture
def plan(_locked, project, monkeypatch):
    shutil.copytree(_locked, project, dirs_exist_ok=True)
    monkeypatch.setenv("UV_FIND_LINKS", str(project / "wheels"))
    profile = envbuild.load_profile("old")
    return make_plan(profile, *stored(profile))


def built(plan, cache):
    store = LayerStore(cache)
    image = build_image(plan, store, SILENT, unpack=True)
    return image, root_of(image, store, SILENT)


def test_it_works_in_the_sandbox(plan):
    assert cli.envbuild("run", "old", "--runner", "sandbox", "--", "python", "-c", PROBE).stdout == PROBED


def test_another_cache_gives_the_same_digest(plan, shared_cache, tmp_path):
    with Cache() as cache:
        image, root = built(plan, cache)
        # Python 3.10 orders a set by the address of None, which only now and then changes the bytes.
        compiled = os.listdir(root / plan.site_packages[1:] / "tiny_tool/__pycache__")
    assert sorted(compiled) == ["__init__.cpython-310.pyc", "stable.cpython-310.pyc"]
    assert [layer.name for layer in image.layers[:4]] == ["Debian", "apt packages", "Python", "venv"]
    other = tmp_path / "odd: cache"
    (other / "files").mkdir(parents=True)
    for file in (*plan.lock.debs, *plan.lock.interpreter):
        shutil.copy(shared_cache / "files" / file.sha256, other / "files")
    again = cli.envbuild_json("build", "old", env={"ENVBUILD_CACHE_DIR": other})
    assert again["image"]["digest"] == image.digest
    shutil.rmtree(other)


def test_the_audit_and_the_sbom_cover_it(plan, tmp_path):
    with Cache() as cache:
        image, root = built(plan, cache)
        target = plan.lock.target(plan.profile)
        assert audit(root, target).findings == ()
        subprocess.run(["cp", "--archive", "--link", root, damaged := cache.scratch() / "root"], check=True)
        (damaged / "opt/python/lib/libnsl.so.3").unlink()
        [finding] = audit(damaged, target).findings
    assert finding.severity == "error" and "needs libnsl.so.3" in finding.cause

    text = sbom.cyclonedx(plan, image).decode()
    assert JsonStrictValidator(SchemaVersion.from_version(sbom.SPEC_VERSION)).validate_str(text) is None
    listed = {x["purl"]: x["hashes"][0]["content"] for x in json.loads(text)["components"] if "purl" in x}
    conda = {purl: sha256 for purl, sha256 in listed.items() if purl.startswith("pkg:conda/")}
    assert set(conda.values()) == {package.sha256 for package in plan.lock.interpreter}
    assert all(PackageURL.from_string(purl).to_string() == purl for purl in conda)


def test_docker_installs_the_same_files(plan, engine, server, shared_cache):
    def docker(*words):
        result = subprocess.run(["docker", *words], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    def run(image, *command):
        return docker("run", "--rm", "--network=none", image, *command)

    tag = cli.envbuild_json("build", "old", "--builder", "docker")["image"]["tag"]
    assert run(tag, "python", "-c", PROBE) == PROBED
    native = cli.envbuild("run", "old", "--runner", "sandbox", "--", "sh", "-c", LIST_FILES).stdout
    assert run(tag, "sh", "-c", LIST_FILES) == native

    # With Docker alone, what the context lacks is downloaded.
    first, *others = plan.lock.interpreter
    (server.folder / first.subdir).mkdir()
    shutil.copy(shared_cache / "files" / first.sha256, server.folder / first.path)
    for package in others:
        shutil.copy(shared_cache / "files" / package.sha256, f"images/old/interpreter/{package.file}")
    for deb in plan.lock.extras:
        shutil.copy(shared_cache / "files" / deb.sha256, f"images/old/os/{deb.sha256}.deb")
    [base] = {
        name
        for image in engine.images.list("envbuild-base")
        for name in image.tags
        if image.attrs["RootFS"]["Layers"][0] == engine.images.get(tag).attrs["RootFS"]["Layers"][0]
    }
    arguments = [f"--build-arg=BASE_IMAGE={base}", f"--build-arg=CONDA_MIRROR={server.url}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_BUILDKIT", "1")
        docker("build", "--network=host", "--target=system", "--tag=alone", *arguments, "images/old")
    assert [path for path, _ in server.requests] == [f"/{first.path}"]
    assert run("alone", "sh", "-c", LIST_FILES) == native


def test_a_venv_gets_it_when_the_machine_has_none(plan, tmp_path):
    bare = {"PATH": tmp_path / "nothing", "UV_PYTHON_INSTALL_DIR": tmp_path / "nothing"}
    Path("my venv/.envbuild-python/bin").mkdir(parents=True)  # As a killed run leaves it
    said = cli.envbuild("install", "old", "--venv", "my venv", "--no-check", env=bare).stderr
    assert "the venv gets the lock's" in said
    script = (
        "import platform, sqlite3, ssl\n"
        "print(platform.python_version(), bool(ssl.create_default_context().get_ca_certs()))"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("SSL_")}
    printed = subprocess.check_output(["my venv/bin/python", "-c", script], text=True, env=env)
    assert printed.split() == [plan.lock.system(plan.profile).python_version, "True"]

    # A machine that has one keeps to it, and so does a bundle.
    own = Path("my venv/.envbuild-python/bin").absolute()
    cli.envbuild("install", "old", "--venv", "second", "--no-check", env=bare | {"PATH": own})
    cli.envbuild("bundle", "old", "--output", "bundle")
    subprocess.run([own / "python3.10", "bundle/install.py", "--venv", "third", "--no-check"], check=True)
    for venv in ("second", "third"):
        assert subprocess.check_output([f"{venv}/bin/tiny"]) == b"hello from tiny\n"
        assert not Path(venv, ".envbuild-python").exists()
