import shutil
from contextlib import ExitStack, closing

import pytest

from support.registry_samples import Machine
from support.registry_servers import Certificates, Proxy, Registry


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """Keeps the real user's logins and settings out."""
    (folder := tmp_path / "docker").mkdir()
    (folder / "config.json").write_text("{}")
    (tmp_path / "config.toml").touch()
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    monkeypatch.setenv("ENVBUILD_CONFIG", str(tmp_path / "config.toml"))
    yield folder
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def started():
    """Closes a server when the test ends."""
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(closing(server))


@pytest.fixture
def trust(docker_config, certificates):
    def trust(host):
        (docker_config / "certs.d" / host).mkdir(parents=True)
        shutil.copy(certificates.authority, docker_config / "certs.d" / host)

    return trust


@pytest.fixture
def plain(tmp_path, started):
    return started(Registry(tmp_path / "registry"))


@pytest.fixture
def proxy(plain, started):
    return started(Proxy(plain))


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("envbuild.net.http.PAUSES", (0.01,) * 5)


@pytest.fixture
def here(tmp_path):
    return Machine(tmp_path / "here")


@pytest.fixture
def there(tmp_path):
    return Machine(tmp_path / "there")


@pytest.fixture
def image(here):
    return here.build()
