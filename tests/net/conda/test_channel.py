import os
import ssl
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError, UnsatisfiableError, UsageError
from envbuild.base.progress import SILENT
from envbuild.compat.platforms import ARCHES
from envbuild.image.conda.unpack import install
from envbuild.net.conda.solving import solve_python
from envbuild.net.packages.channel import MIRROR_VARIABLE, channel_settings, public_url
from support.conda import PLACEHOLDER, publish

X86 = ARCHES["x86_64"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("CONDA", "MAMBA", "XDG_", MIRROR_VARIABLE)) or name.upper().endswith(
            "_PROXY"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def cache(tmp_path):
    with Cache(tmp_path / "cache") as cache:
        yield cache


@pytest.fixture
def channel(server, monkeypatch):
    folder = server.folder / "conda-forge"
    needs = ["libzlib", "ld_impl_linux-64", "__glibc >=2.17"]
    publish(folder, "python", "3.14.1", needs, "h0_cp314", files={"bin/python": f"{PLACEHOLDER}/lib"})
    publish(folder, "libzlib", "1.3")
    publish(folder, "ld_impl_linux-64", "2.4")
    monkeypatch.setenv(MIRROR_VARIABLE, f"{server.url}/conda-forge/")
    return folder


def installed(cache, folder):
    install(solve_python("3.14", X86, cache), folder, None, cache, SILENT)
    return (folder / "bin/python").read_text() == f"{folder}/lib"


def test_the_newest_ordinary_python_that_runs_where_torch_does(channel, cache):
    publish(channel, "python", "3.14.2", build="h0_cp314t")
    publish(channel, "python", "3.14.3", ["__glibc >=2.34"], "h0_cp314")
    publish(channel, "python", "3.15.0", build="h0_cp315")
    chosen = [(package.name, package.version) for package in solve_python("3.14", X86, cache)]
    assert chosen == [("libzlib", "1.3"), ("python", "3.14.1")]
    with pytest.raises(UnsatisfiableError, match=r"conda-forge has no python 3\.12"):
        solve_python("3.12", X86, cache)


def test_a_login_is_used_and_kept_nowhere(channel, server, cache, tmp_path, monkeypatch):
    server.login = "me:hunter/2"
    monkeypatch.setenv(MIRROR_VARIABLE, f"{server.url}/conda-forge".replace("//", "//me:hunter%2F2@"))
    assert installed(cache, tmp_path / "python")
    assert not any(b"hunter" in path.read_bytes() for path in cache.root.rglob("*") if path.is_file())
    server.login = "me:another"
    with Cache(tmp_path / "empty") as empty, pytest.raises(EnvbuildError, match=MIRROR_VARIABLE) as error:
        solve_python("3.14", X86, empty)
    assert "hunter" not in str(error.value)


def test_a_login_in_netrc_is_used(channel, server, cache, home):
    server.login = "me:hunter2"
    (home / ".netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    assert installed(cache, home / "python")


def test_the_proxy_of_condarc_is_used(channel, server, cache, home, monkeypatch):
    """A proxy is asked for whole addresses, so this one keeps the channel under such a name."""
    address = f"{server.url}/proxied"
    behind = server.folder / address
    behind.parent.mkdir(parents=True)
    channel.rename(behind)
    monkeypatch.setenv(MIRROR_VARIABLE, address)
    (home / ".condarc").write_text(f"proxy_servers:\n  http: {server.url}\n")
    assert installed(cache, home / "python")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PIP_CERT", ""),
        ("CONDA_SSL_VERIFY", ""),
        ("CONDA_SSL_VERIFY", "false"),
        ("PIP_TRUSTED_HOST", "127.0.0.1"),
    ],
)
def test_a_private_authority_is_trusted_only_when_named(
    channel, cache, tmp_path, monkeypatch, variable, value
):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=channel)) as http:
        http.socket = context.wrap_socket(http.socket, server_side=True)
        threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv(MIRROR_VARIABLE, f"https://127.0.0.1:{http.server_port}")
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        try:
            if variable == "PIP_CERT":
                with pytest.raises(EnvbuildError, match="could not be read"):
                    solve_python("3.14", X86, cache)
            monkeypatch.setenv(variable, value or str(tmp_path / "ca.pem"))
            assert installed(cache, tmp_path / "python")
        finally:
            http.shutdown()


def test_a_token_in_the_path_is_not_shown(channel, server, cache, tmp_path, monkeypatch):
    packages = solve_python("3.14", X86, cache)
    monkeypatch.setenv(MIRROR_VARIABLE, f"{server.url}/t/hunter2/conda-forge")
    with pytest.raises(EnvbuildError) as listing:
        solve_python("3.14", X86, cache)
    with pytest.raises(EnvbuildError) as download:
        install(packages, tmp_path / "python", None, cache, SILENT)
    assert "hunter2" not in f"{listing.value} {download.value}"


def test_a_changed_or_missing_file_is_refused(channel, cache, tmp_path):
    packages = solve_python("3.14", X86, cache)
    archive = channel / packages[0].path
    archive.write_bytes(bytes(packages[0].size))
    with pytest.raises(EnvbuildError, match="is not the locked file"):
        install(packages, tmp_path / "python", None, cache, SILENT)
    archive.unlink()
    with pytest.raises(EnvbuildError, match="is on none of the sources") as error:
        install(packages, tmp_path / "python", None, cache, SILENT)
    assert MIRROR_VARIABLE in error.value.fix
    assert not (tmp_path / "python").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".condarc", "channel_alias: https://mirror.test/conda/"),
        (".condarc", "\ufeffchannels:\r\n  - defaults\r\n  - https://mirror.test/conda/conda-forge\r\n"),
        (".conda/condarc", "custom_channels:\n  conda-forge: https://${MIRROR_HOST}/conda"),
        (".mambarc", "mirrored_channels:\n  conda-forge: [https://mirror.test/conda/conda-forge]"),
        (".pixi/config.toml", '[mirrors]\n"PUBLIC" = ["https://mirror.test/conda/conda-forge"]'),
    ],
)
def test_the_mirror_of_each_client(home, monkeypatch, name, text):
    monkeypatch.setenv("MIRROR_HOST", "mirror.test")
    assert channel_settings().url == public_url()
    (home / name).parent.mkdir(exist_ok=True)
    (home / name).write_text(text.replace("PUBLIC", public_url()))
    assert channel_settings().url == "https://mirror.test/conda/conda-forge"
    monkeypatch.setenv(MIRROR_VARIABLE, str(home))
    assert channel_settings().url == home.as_uri()


def test_broken_settings_are_named_and_not_quoted(home):
    (home / ".condarc").write_text("channel_alias: [hunter2")
    with pytest.raises(UsageError, match=r"\.condarc cannot be read") as error:
        channel_settings()
    assert "hunter2" not in str(error.value)
