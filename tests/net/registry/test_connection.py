import pytest

from envbuild import EnvbuildError
from support.registry_samples import CONTENT
from support.registry_servers import Registry, Service

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.fixture
def remote(plain, monkeypatch):
    """A repository that does not count as on loopback, where no proxy would be used anyway."""
    monkeypatch.setattr("envbuild.net.registry.connection.is_loopback", lambda _: False)
    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return f"http://{plain.host}/a"


@pytest.fixture
def refusing_proxy(started):
    return started(Service(lambda request: request.reply(502)))


@pytest.mark.parametrize("text", ["not a section", "[global]\nproxy = {proxy}\nclient-cert = /nowhere.pem\n"])
def test_pips_settings_do_not_count(text, remote, refusing_proxy, here, there, image, tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text(text.format(proxy=refusing_proxy.url))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_PROXY", refusing_proxy.url)
    here.push(image, remote)
    assert there.pull(remote, image.digest) == CONTENT


def test_the_environments_proxy_counts(remote, refusing_proxy, here, image, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", refusing_proxy.url)
    with pytest.raises(EnvbuildError, match="HTTP 502"):
        here.push(image, remote)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert here.push(image, remote) >= image.size


def test_requests_own_variable_names_an_authority(tmp_path, certificates, started, here, image, monkeypatch):
    registry = started(Registry(tmp_path / "registry", certificates))
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificates.authority))
    assert here.push(image, f"{registry.host}/a") >= image.size
