"""Packages from git repositories, URLs and folders."""

import hashlib
import shutil
import subprocess
import tarfile
from dataclasses import replace

import pytest

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import SILENT
from envbuild.model.profile.addresses import read_address
from envbuild.model.session import open_session
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.sources import git
from envbuild.resolve.wheels import lock_wheels
from support.cli import envbuild, envbuild_json
from support.sources import (
    Repository,
    forget,
    locked,
    pack_sdist,
    package,
    wheel_of,
    write_files,
    write_profile,
)
from support.wheels import make_wheel


def python(code, *options):
    return envbuild("run", "tiny", *options, "--", "python", "-c", code).stdout


def test_every_kind_of_ref_gives_its_commit(tmp_path):
    repository = Repository(tmp_path / "repository")
    first = repository.commit({"a": "1"})
    repository.git("tag", "light")
    repository.git("tag", "--annotate", "--message=One", "v1")
    second = repository.commit({"a": "2"})
    repository.git("branch", "fix/main")
    repository.git("update-ref", "refs/pull/7/head", second)
    third = repository.commit({"a": "3"})
    expected = {"": third, "@main": third, "@fix/main": second, "@refs/pull/7/head": second}
    expected |= {"@light": first, "@v1": first, f"@{second[:7]}": second, f"@{first.upper()}": first}
    with Cache() as cache:
        for ref, commit in expected.items():
            assert git.commit_of(read_address(f"git+{repository.url}{ref}", tmp_path), cache) == commit
        for address, cause in {"@gone": "no branch, tag or commit 'gone'", "-gone": "could not read"}.items():
            with pytest.raises(EnvbuildError, match=cause):
                git.commit_of(read_address(f"git+{repository.url}{address}", tmp_path), cache)


def test_http_and_ssh_use_the_users_own_logins(tmp_path, server, monkeypatch):
    repository = Repository(server.folder / "private")
    server.login = "me:hunter2"
    helper = "!f() { echo username=me; echo password=hunter2; }; f"
    (tmp_path / "gitconfig").write_text(f'[credential]\nhelper = "{helper}"\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    # This ssh opens no connection: it runs the command here.
    monkeypatch.setenv("GIT_SSH_COMMAND", 'f() { sh -c "$2"; }; f')
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    for url in (f"{server.url}/private/.git", f"ssh://git@127.0.0.1{repository.folder}"):
        commit = repository.commit({"setup.py": f"# use_scm_version {len(url)}"})
        repository.commit({"later": url})
        repository.git("update-server-info")
        address = read_address(f"git+{url}@{commit[:8]}", tmp_path)
        with Cache() as cache:
            archive = git.archive_of(address, git.commit_of(address, cache), cache, SILENT)
            with tarfile.open(archive) as tar:
                assert tar.extractfile("source/.git/HEAD").read().strip() == commit.encode()
                assert not {"source/.git/config", "source/.git/FETCH_HEAD"} & set(tar.getnames())


def test_a_git_line_goes_from_a_requirements_file_to_a_lock(tiny, project, tmp_path, monkeypatch):
    files = package("peft", "0.17.1.dev0", install_requires=["transformers"])
    commit = Repository(tmp_path / "host/huggingface/peft.git").commit(files)
    (tmp_path / "gitconfig").write_text(
        f'[url "{tmp_path.as_uri()}/host/"]\ninsteadOf = https://example.org/\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    (project / "requirements.txt").write_text("transformers\ngit+https://example.org/huggingface/peft.git\n")
    (project / "profiles/tiny.toml").unlink()
    envbuild("init", "tiny", "--gpu", "A100", "--python", "3.11", "--from", "requirements.txt")
    packages = envbuild_json("lock", "tiny")["packages"]
    assert (packages["peft"], "transformers" in packages) == ("0.17.1.dev0", True)
    assert [origin.pin for origin in locked(project).origins] == [commit]
    for path in (project / "images/tiny").rglob("*.*"):
        assert b"example.org/huggingface" not in path.read_bytes(), path


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "setup(version=read('v'),\n  name='OpenAI_Whisper')"},
        {"pyproject.toml": '[project]\nname = "openai-whisper"'},
        {"pyproject.toml": '[tool.poetry]\nname = "openai-whisper"'},
    ],
)
def test_init_takes_a_packages_name_from_its_repository(project, tmp_path, files):
    repository = Repository(tmp_path / "whisper.git")
    repository.commit(files)
    (project / "requirements.txt").write_text(f"git+{repository.url}\n")
    envbuild("init", "mine", "--cpu", "--from", "requirements.txt")
    assert f"openai-whisper @ git+{repository.url}" in (project / "profiles/mine.toml").read_text()


def test_a_moved_branch_changes_nothing_until_an_upgrade(tiny, project, tmp_path, shared_cache):
    inner = Repository(tmp_path / "inner")
    inner.commit({"word.py": "WORD = 'first'"})
    repository = Repository(tmp_path / "outer")
    files = package("tiny-git", None, packages=["vendored"], extras_require={"more": ["tiny-tool"]})
    files["pyproject.toml"] = '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\n'
    files["pyproject.toml"] += '[tool.setuptools_scm]\nroot = ".."\n'
    repository.git("submodule", "add", "../inner", "python/vendored")
    repository.commit({f"python/{path}": text for path, text in files.items()})
    repository.git("tag", "v1.2")
    commit = repository.commit({})
    line = f"tiny-git[more] @ git+{repository.url}@main#subdirectory=python"
    write_profile(project, line, "tiny-mac @ git+file:///nowhere; sys_platform == 'darwin'")
    packages = envbuild_json("lock", "tiny")["packages"]
    assert packages["tiny-git"].startswith(f"1.3.dev1+g{commit[:7]}") and ".d2" not in packages["tiny-git"]
    assert "tiny-tool" in packages
    code = "import shutil, vendored.word as w; print(w.WORD, shutil.which('git'))"
    assert python(code) == "first None\n"

    # Another machine has the lock's folder, but neither the cache nor the repository.
    repository.commit({})
    repository.git("tag", "v2.0")
    repository.folder.rename(tmp_path / "away")
    forget(shared_cache, project, "tiny-git")
    make_wheel(tiny, "tiny-other")
    write_profile(project, line, "tiny-other")
    assert envbuild_json("lock", "tiny")["moved"] == ["tiny-other (none) -> 1.0"]
    (tmp_path / "away").rename(repository.folder)
    assert envbuild_json("lock", "tiny", "-P", "tiny-git")["packages"]["tiny-git"] == "2.0"


def test_a_folder_is_built_the_same_each_time_and_again_when_it_changes(tiny, project, shared_cache):
    write_files(
        project, {**package("tiny-own", code=f"print('first')  # {project}"), ".gitignore": "*.log\n"}
    )
    Repository(project)
    write_profile(project, "tiny-own @ ..")
    assert python("import tiny_own") == "first\n"
    first = wheel_of(project, "tiny-own")

    write_files(project, {"train.log": "ignored"})
    envbuild("lock", "tiny", "--check")
    forget(shared_cache, project, "tiny-own")
    shutil.rmtree(project / "images")
    assert "Building a wheel" in envbuild("lock", "tiny", umask=0o077).stderr
    assert wheel_of(project, "tiny-own") == first

    write_files(project, {"tiny_own.py": "print('second')"})
    assert "sources changed" in envbuild("build", "tiny", "--locked", status=1).stderr
    assert python("import tiny_own") == "second\n"


def test_a_wheel_at_a_url_is_fetched_again_by_its_hash(tiny, project, server, shared_cache):
    wheel = make_wheel(server.folder, "tiny-tool", files={"mine.py": f"print('mine')  # {server.url}"})
    write_profile(project, f"tiny-tool @ {server.url}/{wheel.name}")
    assert python("import mine") == "mine\n"
    assert not list(project.glob("images/**/*.whl"))
    assert wheel.name in (project / "images/tiny/python/MISSING.txt").read_text()

    forget(shared_cache, project, "tiny-tool")
    envbuild_json("install", "tiny", "--venv", "venv", "--locked", "--no-check")
    assert subprocess.check_output(["venv/bin/python", "-c", "import mine"]) == b"mine\n"
    forget(shared_cache, project, "tiny-tool")
    envbuild_json("export", "tiny")
    assert (project / "wheels" / wheel.name).read_bytes() == wheel.read_bytes()
    forget(shared_cache, project, "tiny-tool")
    envbuild_json("bundle", "tiny", "--output", "bundle")
    assert wheel.read_bytes() in [path.read_bytes() for path in (project / "bundle").rglob("*.whl")]

    forget(shared_cache, project, "tiny-tool")
    make_wheel(server.folder, "tiny-tool", files={"mine.py": "print('replaced')"})
    assert "envbuild lock tiny -P tiny-tool" in envbuild("build", "tiny", status=1).stderr
    envbuild("lock", "tiny", "-P", "tiny-tool")
    assert python("import mine") == "replaced\n"


def test_docker_builds_with_a_wheel_from_a_url(tiny, project, server, shared_cache, engine):
    wheel = make_wheel(server.folder, "tiny-tool", files={"mine.py": f"print('mine')  # {server.url}"})
    write_profile(project, f"tiny-tool @ {server.url}/{wheel.name}")
    envbuild("lock", "tiny")
    forget(shared_cache, project, "tiny-tool")
    assert python("import mine", "--builder", "docker") == "mine\n"


def test_resolving_again_in_one_command_asks_no_source(tiny, project, tmp_path, server):
    repository = Repository(tmp_path / "repository")
    repository.commit(package("tiny-git"))
    wheel = make_wheel(server.folder, "tiny-url")
    envbuild("lock", "tiny")
    bare = replace(locked(project), wheels=())
    write_profile(project, f"tiny-git @ git+{repository.url}", f"tiny-url @ {server.url}/{wheel.name}")
    with open_session("tiny", SILENT) as session, Fetcher(session.cache) as fetcher:
        first = lock_wheels(session, fetcher, bare, None)
        shutil.rmtree(repository.folder)
        assert lock_wheels(session, fetcher, bare, None) == first
    assert (len(first.origins), len(server.requests)) == (2, 1)


def test_an_archive_at_a_url_must_have_its_hash_and_its_name(tiny, project, server):
    sdist = pack_sdist(server.folder, "tiny-url", "1.0", package("tiny-url"))
    url, sha256 = f"{server.url}/{sdist.name}", hashlib.sha256(sdist.read_bytes()).hexdigest()
    write_profile(project, f"tiny-url @ {url}#sha256={'0' * 64}")
    assert f"has sha256 {sha256}" in envbuild("lock", "tiny", status=1).stderr
    write_profile(project, f"tiny-wrong @ {url}")
    assert f'Write "tiny-url @ {url}"' in envbuild("lock", "tiny", status=2).stderr
    write_profile(project, f"tiny-url @ {url}#sha256={sha256}")
    assert envbuild_json("lock", "tiny")["packages"]["tiny-url"] == "1.0"


def test_a_dependency_by_address_must_be_in_the_profile(tiny, project, server):
    requires = ["tiny-tool @ git+file:///nowhere", "tiny-docs @ git+file:///nowhere ; extra == 'docs'"]
    line = f"tiny-top @ {server.url}/{make_wheel(server.folder, 'tiny-top', requires=requires).name}"
    write_profile(project, line)
    assert 'Add "tiny-tool @ git+file:///nowhere"' in envbuild("lock", "tiny", status=2).stderr
    write_profile(project, line, "tiny-tool")
    assert envbuild_json("lock", "tiny")["packages"].keys() == {"pip", "tiny-top", "tiny-tool"}
