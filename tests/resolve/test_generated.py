import pytest

import envbuild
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
    assert contents(folder) == before


def test_line_ends_from_windows_outdate_nothing(folder):
    for name in ("lock.toml", "Dockerfile", "generated.json"):
        (folder / name).write_bytes((folder / name).read_bytes().replace(b"\n", b"\r\n"))
    assert envbuild.lock_profile("cpu", check=True).packages


def test_the_users_own_settings_for_git_stay(folder):
    for name in (".gitattributes", ".gitignore"):
        (folder / name).write_text("mine\n")
    envbuild.lock_profile("cpu", upgrade_packages=["envbuild"])
    assert [(folder / name).read_text() for name in (".gitattributes", ".gitignore")] == ["mine\n"] * 2
