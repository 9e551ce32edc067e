import json
import shutil
import subprocess

import pytest
from uv import find_uv_bin

from envbuild.image.plan import SHARED_LAYERS
from support.cli import envbuild, envbuild_json
from support.wheels import make_wheel

pytestmark = pytest.mark.engine

AWKWARD = """$HOME ${PATH} `id` "quoted" 'single' back\\slash\\ # not a comment \\"""
LIST_PACKAGES = ["sh", "-c", "dpkg-query --show; pip freeze --all; cd /etc/envbuild; sha256sum *.*"]


def docker(*words, **options):
    result = subprocess.run(["docker", *map(str, words)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def run(image, *command):
    return docker("run", "--rm", "--network=none", image, *command)


def test_both_builders_make_the_same_image_and_text_stays_text(tiny, project, engine):
    with (project / "profiles/tiny.toml").open("a") as file:
        file.write(
            f'apt = ["jq"]\ndescription = {json.dumps(AWKWARD)}\n[env]\nTEXT = {json.dumps(AWKWARD)}\n'
        )
    native = envbuild_json("build", "tiny", "--load")["image"]
    built = envbuild_json("build", "tiny", "--builder", "docker")["image"]
    assert engine.images.get(native["tag"]).id == native["id"]

    settings = [engine.images.get(image["id"]).attrs["Config"] for image in (native, built)]
    for key in ("User", "Cmd", "WorkingDir", "Labels"):
        assert settings[0][key] == settings[1][key]
    assert sorted(settings[0]["Env"]) == sorted(settings[1]["Env"])
    assert f"TEXT={AWKWARD}" in settings[1]["Env"]
    assert run(native["tag"], *LIST_PACKAGES) == run(built["tag"], *LIST_PACKAGES)
    assert (
        run(built["tag"], "sh", "-c", "id -un; tiny; touch /opt/venv/bin/new")
        == "envbuild\nhello from tiny\n"
    )


def test_the_image_can_be_built_upon(tiny, project, engine):
    envbuild("build", "tiny", "--output", "image.tar")
    docker("load", "--input", "image.tar")
    make_wheel(project / "more", "one-more")
    shutil.copy(find_uv_bin(), "more")
    (project / "more/Dockerfile").write_text(
        "FROM envbuild:tiny\nUSER root\n"
        "RUN apt-get -o Acquire::Check-Date=false update "
        "&& apt-get install -y git openssh-client "
        '&& test -z "$(dpkg --audit)" && update-ca-certificates\n'
        "USER envbuild\nCOPY . /more\n"
        "RUN pip install /more/*.whl && pip uninstall -y tiny-tool && /more/uv pip check\n"
    )
    docker("build", "--network=host", "--tag=derived", "more")
    script = "git --version && python -c 'import one_more' && ! command -v tiny && /sbin/ldconfig -p"
    assert "libcurl-gnutls.so.4" in run("derived", "sh", "-c", script)


def test_docker_takes_packages_that_share_paths(tiny, project, engine):
    """NVIDIA's wheels all have one `__init__.py`, and Debian 13's base-files repeats the merged /usr."""
    names = [f"tiny-{n}" for n in range(SHARED_LAYERS + 1)]
    for name in names:
        make_wheel(tiny, name, files={"shared/__init__.py": "x = 1\n", "shared/empty": ""})
    (project / "profiles/tiny.toml").write_text(
        f'python = "3.13"\napt = ["jq"]\npackages = {json.dumps(names)}'
    )
    envbuild("build", "tiny", "--load")
    assert run("envbuild:tiny", "python", "-c", "import shared; print(shared.x)") == "1\n"


def test_a_small_change_loads_only_the_top_layers(tiny, project, engine):
    envbuild("build", "tiny", "--load")
    make_wheel(tiny, "tiny-tool", "2.0")
    envbuild("lock", "tiny", "-P", "tiny-tool")
    exported = envbuild("build", "tiny", "--load").stderr.partition("Exporting ")[2].split()
    assert exported[1] == "kB" or int(exported[0]) < 20
    assert run("envbuild:tiny", "python", "-c", "import tiny_tool; print(tiny_tool.VERSION)") == "2.0\n"


def test_the_active_context_is_used(tiny, engine, dockerd, tmp_path, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    docker("context", "create", "mine", "--docker", f"host={dockerd['DOCKER_HOST']}")
    docker("context", "use", "mine")
    assert envbuild("run", "tiny", "--runner", "docker", "--", "tiny").stdout == "hello from tiny\n"
    assert engine.containers.list(all=True) == []


def test_without_an_engine_the_error_says_so(tiny):
    assert "No Docker engine answers" in envbuild("build", "tiny", "--load", status=1).stderr
