import shutil
import tomllib
from pathlib import Path

import pytest

import envbuild
from envbuild.base.errors import UsageError
from envbuild.base.progress import SILENT
from envbuild.model.lock import Upgrade
from envbuild.model.lock_file import stored
from envbuild.model.session import open_session
from envbuild.resolve import folder
from support.conda import publish

LOCK = Path("images/tiny/lock.toml")


@pytest.fixture
def channel(tiny, tmp_path, monkeypatch):
    channel = tmp_path / "channel"
    publish(channel, "python", "3.12.1", ["openssl"], "h0_cpython")
    publish(channel, "openssl", "3.1")
    monkeypatch.setenv("ENVBUILD_CONDA_MIRROR", str(channel))
    use("3.12")
    return channel


def use(python, more=""):
    Path("profiles/tiny.toml").write_text(f'python = "{python}"\npackages = ["tiny-tool"]\n{more}')


def moved(upgrade):
    with open_session("tiny", SILENT) as session:
        return folder.ensure(session, False, upgrade).moved


def test_pins_stay_until_python_is_upgraded(channel, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name, **rest: None if name == "apt-get" else which(name, **rest)
    )
    envbuild.lock_profile("tiny")
    lock = stored(envbuild.load_profile("tiny")).lock
    assert lock.base == stored(envbuild.load_profile("cpu")).lock.base
    assert "python" in lock.upgradable
    assert str(channel) not in LOCK.read_text() + Path("images/tiny/Dockerfile").read_text()

    publish(channel, "python", "3.12.2", ["openssl"], "h0_cpython")
    publish(channel, "openssl", "3.1", build="h1_1")
    publish(channel, "openssl", "3.2")
    use("3.12", 'constraints = ["tiny-tool<9"]')
    assert moved(Upgrade(packages={"tiny-tool"})) == ()
    assert moved(Upgrade(packages={"python"})) == (
        "python 3.12.1-h0_cpython -> 3.12.2-h0_cpython",
        "python/openssl 3.1-h0_0 -> 3.2-h0_0",
    )

    use("3.11")
    assert "python 3.12.2-h0_cpython -> (removed)" in moved(Upgrade())
    assert "interpreter" not in tomllib.loads(LOCK.read_text())["python"]


def test_an_edited_path_is_refused(channel):
    envbuild.lock_profile("tiny")
    LOCK.write_text(LOCK.read_text().replace('"linux-64/python', '"../python'))
    with pytest.raises(UsageError, match="is not a valid path"):
        envbuild.lock_profile("tiny")
