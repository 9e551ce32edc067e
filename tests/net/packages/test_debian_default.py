"""A host that is not Debian, such as Ubuntu."""

import shutil

import pytest

from envbuild.base.cache import Cache
from envbuild.model.lock_file import shipped_locks
from envbuild.net.packages import mirrors
from envbuild.net.packages.fetcher import Fetcher

pytestmark = pytest.mark.server


def test_only_apt_itself_comes_from_the_snapshot_archive(project, server, tmp_path, monkeypatch):
    base = {deb.name: deb for deb in next(shipped_locks()).base}
    apt = base["apt"]
    kept = server.folder / f"{apt.archive}/{apt.seen.replace('-', '')}T235959Z" / apt.path
    kept.parent.mkdir(parents=True)
    with Cache() as cache, Fetcher(cache) as fetcher:
        shutil.copy(fetcher.fetch(apt), kept)
    monkeypatch.setattr(mirrors, "HOST_APT", tmp_path)
    for name in ("ENVBUILD_DEBIAN_MIRROR", "ENVBUILD_DEBIAN_SECURITY_MIRROR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ENVBUILD_DEBIAN_SNAPSHOT", server.url)
    for _ in range(2):
        with Cache(tmp_path / "cache") as cache, Fetcher(cache) as fetcher:
            assert [len(urls) for urls in fetcher.mirrors.values()] == [1, 1]
            assert fetcher.fetch(base["sed"]).exists()
    assert [path.rpartition("/")[2] for path, _ in server.requests] == [kept.name]
