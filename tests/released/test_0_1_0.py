"""What users stored with envbuild 0.1.0 still works, and is left as it is."""

import json
import shutil
import subprocess
import tomllib
from contextlib import closing

import pytest

import envbuild
from envbuild.base.cache import Cache
from envbuild.base.progress import SILENT
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from support.registry_servers import Registry
from support.released import DIGESTS, RELEASED, append, contents, unpack

NAMES = ["gpu", "arm", "own-base", "tiny"]


def changed(project):
    before, now = contents(RELEASED / "project"), contents(project)
    return {path for path in {*before, *now} if before.get(path) != now.get(path)}


def git(*words):
    return subprocess.run(["git", *words], capture_output=True, text=True).stdout


@pytest.fixture
def repository(tmp_path):
    with closing(Registry(tmp_path / "registry")) as registry:
        unpack("registry", registry.folder)
        yield f"{registry.host}/sample"


@pytest.mark.parametrize("name", NAMES)
def test_the_locks_are_current(released, project, name):
    assert envbuild.lock_profile(name, check=True).packages
    assert changed(project) == set()


@pytest.mark.parametrize("locked", [True, False])
def test_the_cache_serves_the_same_image_with_nothing_made_again(released, project, locked):
    layers = contents(released / "layers")
    assert envbuild.build("gpu", locked=locked).image.digest == DIGESTS["gpu"]
    assert contents(released / "layers") == layers
    assert changed(project) == set()


def test_the_verdict_is_remembered_even_after_pruning(released):
    envbuild.prune_cache()
    assert {row.profile: row.state for row in envbuild.list_profiles()}["gpu"] == "built"
    assert envbuild.build("gpu", locked=True).image.digest == DIGESTS["gpu"]


def test_the_lock_alone_gives_the_same_image(released, project):
    shutil.rmtree(project / "images/gpu")
    (project / "images/gpu").mkdir()
    shutil.copy(RELEASED / "project/images/gpu/lock.toml", project / "images/gpu")
    assert envbuild.build("gpu", locked=True).image.digest == DIGESTS["gpu"]


def test_a_clone_that_lacks_files_tar_gets_it_back_and_is_not_changed(released, project):
    (project / "images/gpu/files.tar").unlink()
    assert envbuild.build("gpu", locked=True).image.digest == DIGESTS["gpu"]
    assert not (project / "images/gpu/files.tar").exists()
    assert envbuild.build("gpu").image.digest == DIGESTS["gpu"]
    assert changed(project) == {"images/gpu/generated.json"}


@pytest.mark.parametrize("name", NAMES)
def test_a_plain_lock_changes_only_what_git_shows(released, project, name):
    assert envbuild.lock_profile(name).moved == ()
    files = (".gitattributes", ".gitignore", "generated.json")
    assert changed(project) == {f"images/{name}/{file}" for file in files}

    (project / ".gitignore").write_text("*.tar\n")
    git("init")
    assert f"images/{name}/files.tar" in git("ls-files", "--others", "--exclude-standard").split()
    for file, hidden in (("lock.toml", "unset"), ("image.toml", "unset"), ("Dockerfile", "set")):
        assert git("check-attr", "linguist-generated", f"images/{name}/{file}").split()[-1] == hidden


def test_a_changed_profile_keeps_the_payload_and_an_upgrade_moves_it(released, project):
    lock = project / "images/gpu/lock.toml"
    append(project / "profiles/gpu.toml", 'MORE = "1"\n')
    assert envbuild.lock_profile("gpu").moved == ()
    assert "images/gpu/lock.toml" not in changed(project)

    before = tomllib.loads(lock.read_text())
    (move,) = envbuild.lock_profile("gpu", upgrade_packages=["envbuild"]).moved
    assert move.startswith("envbuild 0.1.0+")
    after = tomllib.loads(lock.read_text())
    assert after.pop("payload")["sha256"][:8] == move.rpartition("+")[2]
    assert after == before | {"format": 2}
    assert envbuild.build("gpu", locked=True).image.digest != DIGESTS["gpu"]


@pytest.mark.server
@pytest.mark.parametrize("has_record", [True, False])
def test_the_pushed_image_is_pulled_and_verified(released, project, repository, has_record):
    files = released.with_name("files")
    (released / "files").rename(files)
    shutil.rmtree(released)
    if not has_record:
        (project / "images/gpu/image.toml").unlink()
    result = envbuild.pull("gpu", repository, locked=True)
    assert result.image.digest == DIGESTS["gpu"]
    assert ("matches images/gpu/image.toml" in result.facts["Digest"]) == has_record
    assert result.facts["Partly checked on"] == "Sample CPU (no GPU)"

    shutil.copytree(files, released / "files", dirs_exist_ok=True)
    assert envbuild.verify("gpu", repository).facts["Rebuild"] == "the same, byte for byte"
    assert changed(project) == set()


@pytest.mark.server
def test_a_push_sends_nothing_and_keeps_the_tag(released, project, repository):
    result = envbuild.push("gpu", repository, locked=True)
    assert (result.uploaded_bytes, result.reference) == (0, f"{repository}:gpu-192d69da2ba1b490")
    assert result.facts["Attached"] == "SBOM and smoke report"
    assert changed(project) == set()


@pytest.mark.server
def test_a_failed_verdict_stops_a_push_even_in_a_format_that_is_not_known(released, repository):
    (path,) = (released / "reports").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2, "verdict": "failed"}))
    assert {row.profile: row.state for row in envbuild.list_profiles()}["gpu"] == "failed"
    with pytest.raises(envbuild.EnvbuildError, match="The checks of gpu failed"):
        envbuild.push("gpu", repository, locked=True)


@pytest.mark.server
def test_the_bundle_installs(project, tmp_path):
    bundle = unpack("bundle", tmp_path / "bundle")
    content = json.loads((bundle / "bundle.json").read_text())["content"]
    wheels = [Wheel(**row) for row in (*content["recipe"]["wheels"], content["uv"])]
    left_out = [wheel for wheel in wheels if wheel.name in ("pip", "uv")]
    with Cache() as cache, Fetcher(cache) as fetcher:
        for wheel, path in zip(left_out, fetcher.fetch_all(left_out, SILENT), strict=True):
            shutil.copy(path, bundle / "wheels" / wheel.file)

    envbuild.install(None, "venv", bundle=bundle, check=False)
    # The venv that the bundle's own installer makes is one of that release.
    subprocess.run(["venv/bin/python", bundle / "install.py", "--venv", "old", "--no-check"], check=True)
    for venv in ("venv", "old"):
        output = bytearray()
        assert envbuild.run_in_venv(venv, ["sh", "-c", "tiny; echo $GREETING"], stdout=output.extend) == 0
        assert output == b"hello from tiny\nhello\n"


def test_the_lock_of_an_install_in_place_is_read(released, project, monkeypatch):
    monkeypatch.setenv("UV_FIND_LINKS", str(project / "wheels"))
    envbuild.export("images/here/here.lock.toml")
    (package,) = tomllib.loads((project / "pylock.toml").read_text())["packages"]
    assert (package["name"], package["version"]) == ("tiny-tool", "1.0")
