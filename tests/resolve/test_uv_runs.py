"""Later runs of uv in one command spare the index, and give what they would have given with it."""

import pytest

from envbuild.base.cache import Cache
from envbuild.model.profile import load
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.python import Resolver
from support.wheels import make_wheel


@pytest.fixture
def resolver(project, server, tmp_path, monkeypatch):
    """Each call starts another command."""
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    server.gives_hashes = True
    make_wheel(server.folder, "helper", "1")
    for version, needs in (("1", []), ("2", ["helper"]), ("3", [])):
        make_wheel(server.folder, "tool", version, requires=needs)
    with Cache() as cache:
        yield lambda: Resolver(Fetcher(cache), load("cpu"), "3.11.2", [])


def versions(resolver, *constraints):
    return {name: choice.version for name, choice in resolver.resolve(["tool"], constraints).items()}


def test_the_same_pages_are_read_once(resolver, server):
    command = resolver()
    assert versions(command) == {"tool": "3"}
    server.requests.clear()
    assert (versions(command, "tool>1"), server.requests) == ({"tool": "3"}, [])


def test_what_the_cache_lacks_is_not_passed_over(resolver, server):
    resolver().resolve(["tool==1"])
    command = resolver()
    versions(command)
    assert versions(command, "tool<3") == {"tool": "2", "helper": "1"}


def test_a_page_from_an_earlier_command_is_read_again(resolver, server):
    versions(resolver(), "tool<3")
    make_wheel(server.folder, "helper", "2")
    command = resolver()
    versions(command)
    assert versions(command, "tool<3") == {"tool": "2", "helper": "2"}


def test_a_page_that_was_never_read_is_not_passed_over(resolver, server):
    resolver().resolve(["tool==1"])
    (helper,) = server.folder.glob("helper-*")
    helper.unlink()
    assert versions(resolver(), "tool<3") == {"tool": "1"}
    make_wheel(server.folder, "helper", "1")
    command = resolver()
    versions(command)
    assert versions(command, "tool<3") == {"tool": "2", "helper": "1"}
