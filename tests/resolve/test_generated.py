import re

import pytest

import envbuild
from envbuild.base import files
from support import cli
from support.released import append, contents


@pytest.fixture
def folder(project):
    envbuild.lock_profile("cpu")
    return project / "images/cpu"


@pytest.mark.parametrize("path", ["Dockerfile", "files.tar", "os/debs.txt", "python/torch/requirements.txt"])
def test_a_missing_file_is_named_and_written_again(folder, path):
    before = contents(folder)
    (folder / path).unlink()
    with pytest.raises(envbuild.EnvbuildError, match=f"Out of date in images/cpu: {path}"):
        envbuild.lock_profile("cpu", check=True)
    envbuild.lock_profile("cpu")
    assert contents(folder) == before


def test_a_setting_that_no_pin_depends_on_still_outdates_the_files(folder, project):
    (project / "profiles").mkdir()
    (project / "profiles/cpu.toml").write_text('extends = "cpu"\n[env]\nA = "1"\n')
    with pytest.raises(envbuild.EnvbuildError, match=r"Dockerfile, files\.tar"):
        envbuild.lock_profile("cpu", check=True)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"files": 1}', "<<<<<<< HEAD\n", pytest.param("[" * 100_000, id="nested"), "\udcff"]
)
def test_a_damaged_record_proves_nothing_and_is_replaced(folder, text):
    before = contents(folder)
    (folder / "generated.json").write_text(text, errors="surrogateescape")
    envbuild.lock_profile("cpu", check=True)
    append(folder / "Dockerfile", "USER 0\n")
    with pytest.raises(envbuild.EnvbuildError, match="Dockerfile"):
        envbuild.lock_profile("cpu", check=True)
    envbuild.lock_profile("cpu")
    (copy,) = folder.glob("Dockerfile.*.old")
    assert copy.read_text().endswith("USER 0\n")
    copy.unlink()
    assert contents(folder) == before


@pytest.mark.parametrize("path", ["Dockerfile", "os/install.sh", "python/torch/requirements.txt"])
def test_an_edit_stays_and_stops_a_change_that_would_lose_it(folder, project, path):
    append(folder / path, "# mine\n")
    before = contents(folder)
    assert f"{path} was edited" in cli.envbuild("lock", "cpu").stderr
    (project / "profiles").mkdir()
    for change in ('[env]\nA = "1"', 'packages = ["six"]'):
        (project / "profiles/cpu.toml").write_text(f'extends = "cpu"\n{change}\n')
        assert f"would replace it: {path}" in cli.envbuild("lock", "cpu", status=2).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("path", ["Dockerfile", "os/install.sh", "files.tar", "generated.json"])
def test_the_users_own_file_is_not_replaced(project, path):
    folder = project / "images/cpu"
    (folder / "os").mkdir(parents=True)
    (folder / path).write_text("mine\n")
    assert f"would replace it: {path}" in cli.envbuild("lock", "cpu", status=2).stderr
    assert contents(folder) == {path: b"mine\n"}


def test_a_write_that_was_cut_short_is_not_taken_for_an_edit(folder, project, monkeypatch):
    def write_until_the_archive(path, data):
        if path.name == "files.tar":
            raise KeyboardInterrupt
        write(path, data)

    write, before = files.write, contents(folder)
    (project / "profiles").mkdir()
    (project / "profiles/cpu.toml").write_text('extends = "cpu"\n[env]\nA = "1"\n')
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write", write_until_the_archive)
        envbuild.lock_profile("cpu")
    (project / "profiles/cpu.toml").unlink()
    envbuild.lock_profile("cpu")
    assert contents(folder) == before


def test_locked_writes_nothing(tiny, project):
    envbuild.lock_profile("tiny")
    append(project / "images/tiny/Dockerfile", "COPY train.py .\n")
    (project / "images/tiny/requirements.txt").unlink()
    append(project / "profiles/tiny.toml", '[env]\nA = "1"\n')
    before = contents(project)
    assert envbuild.run("tiny", ["true"], locked=True) == 0
    assert contents(project) == before


@pytest.mark.parametrize(
    ("pattern", "new", "said"),
    [
        (r'.*name = "peft".*\n', "", "the locked peft changed"),
        (r'(name = "bitsandbytes", version = )"[^"]*"', r'\1"0.1"', "is not bitsandbytes 0.1"),
        (r'name = "peft", version', 'name = "other", version', "is not other"),
    ],
)
def test_a_lock_that_was_edited_does_not_pass(folder, pattern, new, said):
    (folder / "lock.toml").write_text(re.sub(pattern, new, (folder / "lock.toml").read_text()))
    with pytest.raises(envbuild.EnvbuildError, match=said):
        envbuild.make("cpu", locked=True)


def test_line_ends_from_windows_outdate_nothing(folder):
    for name in ("lock.toml", "Dockerfile", "generated.json"):
        (folder / name).write_bytes((folder / name).read_bytes().replace(b"\n", b"\r\n"))
    assert envbuild.lock_profile("cpu", check=True).packages


def test_the_users_own_settings_for_git_stay(folder):
    for name in (".gitattributes", ".gitignore"):
        (folder / name).write_text("mine\n")
    envbuild.lock_profile("cpu", upgrade_packages=["envbuild"])
    assert [(folder / name).read_text() for name in (".gitattributes", ".gitignore")] == ["mine\n"] * 2
