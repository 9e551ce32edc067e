"""What real projects need beyond wheels from an index."""

import io
import json
import shutil
import subprocess
import tarfile
from contextlib import closing

import pytest

from envbuild.model import lock_file
from support.cli import envbuild, envbuild_json
from support.registry_servers import Registry
from support.wheels import make_wheel


def write_profile(project, *packages, more=""):
    (project / "profiles/tiny.toml").write_text(f"packages = {json.dumps(packages)}\n{more}")


def python(code, *options):
    return envbuild("run", "tiny", *options, "--", "python", "-c", code).stdout


def forget(cache, project, name):
    lock = lock_file.read(project / "images/tiny/lock.toml")[0]
    (cache / "files" / next(wheel.sha256 for wheel in lock.wheels if wheel.name == name)).unlink()


def make_sdist(folder, name, version, setup):
    with tarfile.open(folder / f"{name}-{version}.tar.gz", "w:gz") as archive:
        for path, text in {
            "PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            "setup.py": f"import os, setuptools\n{setup}",
            "answer.c": "#include <Python.h>\n"
            'static PyModuleDef module = {PyModuleDef_HEAD_INIT, "answer", "from C"};\n'
            "PyMODINIT_FUNC PyInit_answer(void) { return PyModule_Create(&module); }\n",
        }.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


def test_extras_and_markers_are_judged_for_the_image(tiny, project):
    make_wheel(tiny, "tiny-tool", requires=["tiny-extra; extra == 'more'"])
    make_wheel(tiny, "tiny-extra")
    others = ["tiny-mac; sys_platform == 'darwin'", "tiny-old; python_version < '3.13'"]
    write_profile(project, "tiny-tool[more]", *others, more='python = "3.13"')
    assert envbuild_json("lock", "tiny")["packages"].keys() == {"pip", "tiny-tool", "tiny-extra"}


def test_a_local_wheel(tiny, project, shared_cache):
    make_wheel(project / "my wheels", "tiny-tool", files={"mine.py": "print('first')"})
    write_profile(project, "../my wheels/tiny_tool-1.0-py3-none-any.whl")
    assert python("import mine") == "first\n"
    assert (project / "images/tiny/python/packages/tiny_tool-1.0-py3-none-any.whl").is_file()

    make_wheel(project / "my wheels", "tiny-tool", files={"mine.py": "print('second')"})
    assert "wheels changed" in envbuild("build", "tiny", "--locked", status=1).stderr
    assert python("import mine") == "second\n"
    forget(shared_cache, project, "tiny-tool")
    assert python("import mine", "--locked") == "second\n"

    write_profile(project, "tiny-tool")
    assert python("import tiny_tool; tiny_tool.main()") == "hello from tiny\n"
    assert not list(project.glob("images/**/*.whl"))


def test_a_package_with_only_an_sdist_is_built_once_in_the_base(tiny, project, shared_cache, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "1")
    for version in ("1.0", "2.0"):
        setup = "assert os.path.exists('/etc/envbuild') and 'HOST_SECRET' not in os.environ\n"
        extension = "ext_modules=[setuptools.Extension('answer', ['answer.c'])]"
        make_sdist(
            tiny,
            "tiny_c",
            version,
            f"{setup}setuptools.setup(name='tiny-c', version='{version}', {extension})",
        )
    make_wheel(tiny, "tiny-tool", requires=["tiny-c<2"])
    assert envbuild_json("lock", "tiny")["packages"]["tiny-c"] == "1.0"
    assert python("import answer; print(answer.__doc__)") == "from C\n"

    # Another machine has the lock's folder, but neither the cache nor the sdist.
    forget(shared_cache, project, "tiny-c")
    for sdist in tiny.glob("*.tar.gz"):
        sdist.unlink()
    make_wheel(tiny, "tiny-other")
    write_profile(project, "tiny-tool", "tiny-other")
    assert envbuild_json("build", "tiny")["moved"] == ["tiny-other (none) -> 1.0"]


def test_an_sdist_that_fails_to_build_shows_why(tiny, project):
    make_sdist(tiny, "tiny_c", "1.0", "raise SystemExit('needs libfoo')")
    write_profile(project, "tiny-c")
    assert "needs libfoo" in envbuild("lock", "tiny", status=1).stderr
    assert not (project / "images").exists()


def test_an_image_for_arm_is_built_on_any_processor(tiny, project):
    write_profile(project, "tiny-tool", more='[hardware]\ncpu = "arm64"')
    envbuild("build", "tiny", "--output", "image.tar")
    found = {}
    with tarfile.open("image.tar") as outer:
        manifest = json.load(outer.extractfile("manifest.json"))[0]
        assert json.load(outer.extractfile(manifest["Config"]))["architecture"] == "arm64"
        for layer in manifest["Layers"]:
            with tarfile.open(fileobj=outer.extractfile(layer)) as inner:
                found |= {m.name: inner.extractfile(m).read(20) for m in inner if m.isfile()}
    assert found["usr/bin/python3.11"][18] == 183  # EM_AARCH64
    assert "opt/venv/lib/python3.11/site-packages/tiny_tool/__pycache__/__init__.cpython-311.pyc" in found


@pytest.mark.engine
def test_a_base_from_a_registry_is_pinned_by_digest(tiny, project, engine, tmp_path):
    envbuild("build", "tiny", "--load")

    def publish(step):
        dockerfile = (
            'FROM envbuild:tiny\nUSER root\nENV PATH=/usr/sbin:/usr/bin COMPANY=acme\nENTRYPOINT ["false"]\n'
            f"RUN rm -r /opt/venv /etc/envbuild /workspace /mnt /etc/issue && userdel -r envbuild && {step}\n"
        )
        build = ["docker", "build", "--network=none", f"--tag={name}", "-"]
        subprocess.run(build, input=dockerfile, text=True, check=True)
        subprocess.run(["docker", "push", name], check=True)

    with closing(Registry(tmp_path / "registry")) as registry:
        name = f"{registry.host}/company/base:1"
        publish("echo first >/etc/mark")
        write_profile(project, "tiny-tool", more=f'base = "{name}"')
        envbuild("lock", "tiny")
        assert f"BASE_IMAGE={name}@sha256:" in (project / "images/tiny/Dockerfile").read_text()
        assert registry.host not in (project / "images/tiny/lock.toml").read_text()
        publish("echo second >/etc/mark")

        code = (
            "import os, tiny_tool; assert not os.path.exists('/etc/issue');"
            "print(os.environ['COMPANY'], open('/etc/mark').read(), end='')"
        )
        for options in ([], ["--runner", "docker"], ["--builder", "docker"]):
            assert python(code, *options) == "acme first\n"
        assert envbuild_json("lock", "tiny", "--upgrade")["moved"][0].startswith("base sha256:")
        assert python(code) == "acme second\n"

        write_profile(project, "tiny-tool", more=f'base = "{name}"\npython = "3.12"')
        assert "no python3.12 on its PATH" in envbuild("lock", "tiny", status=1).stderr
    shutil.rmtree(tmp_path / "registry")
