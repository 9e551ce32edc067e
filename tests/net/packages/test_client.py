import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from envbuild.net.http import Unavailable
from envbuild.net.packages.client import PackageClient
from support.registry_servers import Certificates, Service


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A server whose certificate comes from an unknown authority."""
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    for name in ("PIP_TRUSTED_HOST", "UV_INSECURE_HOST"):
        monkeypatch.delenv(name, raising=False)
    with closing(
        Service(lambda request: request.reply(200, body=b"page"), Certificates(tmp_path))
    ) as service:
        yield service


@pytest.mark.filterwarnings("error")
def test_a_trusted_host_gives_no_warning_and_leaves_the_filters_alone(index, monkeypatch):
    monkeypatch.setenv("PIP_TRUSTED_HOST", index.host)
    filters = list(warnings.filters)
    with PackageClient() as client, ThreadPoolExecutor(4) as pool:
        pages = pool.map(client.page, [index.url] * 12, ["text/html"] * 12)
        assert {page.content for page in pages} == {b"page"}
        assert warnings.filters == filters


def test_any_other_host_is_still_verified(index, monkeypatch):
    monkeypatch.setenv("PIP_TRUSTED_HOST", "localhost")
    with PackageClient() as client:
        assert client.page(index.url.replace("127.0.0.1", "localhost"), "text/html").ok
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            client.page(index.url, "text/html")
