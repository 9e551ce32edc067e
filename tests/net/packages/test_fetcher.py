import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import SILENT
from envbuild.model.lock import Deb, DebGoneError
from envbuild.net import http
from envbuild.net.packages import mirrors
from envbuild.net.packages.fetcher import Fetcher, WrongHashError
from support.server import Server
from support.wheels import make_wheel, pin


@pytest.fixture(autouse=True)
def only_the_server(project, server, monkeypatch):
    monkeypatch.setattr(http, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple")


@pytest.fixture
def path(server):
    return make_wheel(server.folder, "big", files={"big/data": random.Random(0).randbytes(5_000_000)})


@pytest.fixture
def fetch(tmp_path):
    def fetch(file):
        with Cache(tmp_path / "cache") as cache, Fetcher(cache) as fetcher:
            return fetcher.fetch(file).read_bytes()

    return fetch


def ranges(server):
    return [headers["Range"] for name, headers in server.requests if name.endswith(".whl")]


def test_a_dropped_download_carries_on(server, path, fetch):
    server.faults = [503, ("drop", 1_500_000), 429, *[("drop", 1_100_000)] * 3]
    assert fetch(pin(path)) == path.read_bytes()
    starts = [int(text[6:-1]) for text in ranges(server) if text]
    assert starts == sorted(starts)
    assert starts[-1] > 4_000_000


def test_a_server_without_ranges(server, path, fetch):
    server.faults = [("drop", 1_500_000), "no-range"]
    assert fetch(pin(path)) == path.read_bytes()


def test_the_next_run_resumes(server, path, fetch):
    server.faults = [("drop", 2_200_000), *[500] * 4]
    with pytest.raises(EnvbuildError, match="HTTP 500"):
        fetch(pin(path))
    server.requests.clear()
    assert fetch(pin(path)) == path.read_bytes()
    assert int(ranges(server)[0][6:-1]) > 2_000_000


@pytest.mark.parametrize(("kind", "size"), [("partial", 100), ("partial", 6_000_000), ("files", 100)])
def test_damage_in_the_cache_is_fetched_again(path, fetch, tmp_path, kind, size):
    (tmp_path / "cache" / kind).mkdir(parents=True)
    (tmp_path / "cache" / kind / pin(path).sha256).write_bytes(bytes(size))
    assert fetch(pin(path)) == path.read_bytes()


@pytest.mark.parametrize(
    "change", [lambda data: data[:-1] + b"!", lambda data: data * 2, lambda data: data[:9]]
)
def test_a_wrong_hash_is_fatal_unless_a_later_source_has_the_file(path, fetch, tmp_path, monkeypatch, change):
    wheel, good = pin(path), path.read_bytes()
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / path.name).write_bytes(change(good))
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    path.unlink()
    with pytest.raises(WrongHashError, match=path.name):
        fetch(wheel)
    assert not [*tmp_path.glob("cache/files/*"), *tmp_path.glob("cache/partial/*")]
    path.write_bytes(good)
    assert fetch(wheel) == good


def test_a_link_that_keeps_dropping_early(server, path, fetch):
    server.faults = [("drop", 400_000)] * 20
    assert fetch(pin(path)) == path.read_bytes()
    assert len(ranges(server)) <= 14


@pytest.mark.parametrize("header", ["3600", "Fri, 31 Dec 2100 23:59:59 GMT", ""])
def test_a_rate_limit_is_named(server, path, fetch, header):
    server.faults = [(429, {"Retry-After": header})] * 9
    with pytest.raises(EnvbuildError, match=r"asks for a wait of \d+ s" if header else "limits the rate"):
        fetch(pin(path))
    assert len(ranges(server)) == (1 if header else 4)


def test_the_login_in_an_address_wins_over_netrc(server, path, fetch, project, monkeypatch):
    server.login = "me:hunter2"
    (project / "netrc").write_text("machine 127.0.0.1 login other password wrong\n")
    monkeypatch.setenv("NETRC", str(project / "netrc"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple".replace("//", "//me:hunter2@"))
    assert fetch(pin(path)) == path.read_bytes()


def test_runs_at_once_download_once(server, path, fetch):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fetch, [pin(path)] * 4)) == {path.read_bytes()}
    assert len(ranges(server)) == 1


@pytest.mark.parametrize("how", ["url", "pip", "pip.conf", "uv.toml", "netrc"])
def test_logins_come_from_the_users_settings(server, path, fetch, project, monkeypatch, how):
    server.login = "me:hunter2"
    plain, secret = f"{server.url}/simple", f"{server.url}/simple".replace("//", "//me:hunter2@")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    (project / "pip.conf").write_text(f"[global]\nindex_url = {secret}\n")
    (project / "netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    if how == "uv.toml":
        (project / "uv.toml").write_text(f'[[index]]\nname = "my-own"\nurl = "{plain}"\ndefault = true\n')
    for name, value in {
        "url": {"UV_DEFAULT_INDEX": secret},
        "pip": {"PIP_INDEX_URL": secret},
        "pip.conf": {"PIP_CONFIG_FILE": str(project / "pip.conf")},
        "uv.toml": {"UV_INDEX_MY_OWN_USERNAME": "me", "UV_INDEX_MY_OWN_PASSWORD": "hunter2"},
        "netrc": {"UV_DEFAULT_INDEX": plain, "NETRC": str(project / "netrc")},
    }[how].items():
        monkeypatch.setenv(name, value)
    assert fetch(pin(path)) == path.read_bytes()


def test_a_refused_login_is_not_printed(server, path, fetch, monkeypatch):
    server.login = "me:other"
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple".replace("//", "//me:hunter2@"))
    with pytest.raises(EnvbuildError, match="401") as caught:
        fetch(pin(path))
    assert "hunter2" not in str(caught.value)


def test_a_login_does_not_go_to_another_server(server, path, fetch, tmp_path, monkeypatch):
    listing = Server(tmp_path)
    (tmp_path / "links.html").write_text(f'<a href="{server.url}/{path.name}">x</a>')
    monkeypatch.setenv("UV_FIND_LINKS", f"{listing.url}/links.html".replace("//", "//me:hunter2@"))
    try:
        assert fetch(pin(path)) == path.read_bytes()
    finally:
        listing.close()
    assert [headers["Authorization"] for _, headers in server.requests] == [None]


def test_a_debian_file_falls_back_on_the_snapshots(server, fetch, monkeypatch):
    deb = Deb(
        "a", "1", "debian", "pool/main/a/a_1+b1_all.deb", 3, hashlib.sha256(b"deb").hexdigest(), "2027-01-02"
    )
    monkeypatch.setenv("ENVBUILD_DEBIAN_MIRROR", f"{server.url}/debian")
    monkeypatch.setenv("ENVBUILD_DEBIAN_SNAPSHOT", f"{server.url}/archive")
    with pytest.raises(DebGoneError):
        fetch(deb)
    kept = server.folder / "archive/debian/20270102T000000Z" / deb.path
    kept.parent.mkdir(parents=True)
    kept.write_bytes(b"deb")
    assert fetch(deb) == b"deb"


def test_only_debians_own_sources_count_as_mirrors(tmp_path):
    (tmp_path / "sources.list.d").mkdir()
    (tmp_path / "mirrors").write_text("https://listed.test/debian\n")
    (tmp_path / "sources.list").write_text(
        "# deb http://off.test/debian bookworm main\n"
        "deb [arch=amd64] http://one.test/debian/ bookworm main contrib\n"
        "deb-src http://source.test/debian bookworm main\n"
        "deb http://ubuntu.test/ubuntu noble main\n"
        "deb [signed-by=/keys/vendor.gpg] http://vendor.test/debian bookworm main\n"
    )
    (tmp_path / "sources.list.d/debian.sources").write_text(
        f"Types: deb\nURIs: mirror+file:{tmp_path}/mirrors\nSuites: trixie\nComponents: main\n\n"
        "Types: deb deb-src\n# note\n"
        "URIs: http://two.test/security\nSuites: trixie-security\nComponents: main\n"
    )
    assert mirrors.mirrors(tmp_path) == {
        "debian": ["http://one.test/debian", "https://listed.test/debian"],
        "debian-security": ["http://two.test/security"],
    }


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:a/b@c@host/simple", "https://host/simple"),
        ("see https://token@host:8/x.whl?sig=1 or", "see https://host:8/x.whl or"),
        ("http://host:5000/images@sha256:00", "http://host:5000/images@sha256:00"),
    ],
)
def test_errors_hold_no_login(text, shown):
    assert str(EnvbuildError(text)) == shown


def test_a_find_links_page_is_read_once_for_all_wheels(server, tmp_path, monkeypatch):
    paths = [make_wheel(server.folder, f"p{n}", "1.0+cpu") for n in range(12)]
    page = "".join(f'<a href="{path.name.replace("+", "%2B")}">x</a>' for path in paths)
    (server.folder / "all.html").write_text(page)
    monkeypatch.setenv("UV_FIND_LINKS", f"{server.url}/all.html")
    with Cache(tmp_path / "cache") as cache, Fetcher(cache) as fetcher:
        fetched = fetcher.fetch_all([pin(path) for path in paths], SILENT)
    assert [file.read_bytes() for file in fetched] == [path.read_bytes() for path in paths]
    assert [name for name, _ in server.requests if not name.endswith(".whl")] == ["/all.html"]
