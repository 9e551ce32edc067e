"""References and the settings file."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild import UsageError
from envbuild.base import config
from envbuild.oci.reference import Reference
from envbuild.publish.registries import chosen_registry, configured_registry

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "full"),
    [
        ("debian", "docker.io/library/debian"),
        ("debian:12-slim", "docker.io/library/debian:12-slim"),
        ("nvidia/cuda:12.8.0", "docker.io/nvidia/cuda:12.8.0"),
        ("index.docker.io/debian", "docker.io/library/debian"),
        (f"debian:12@{DIGEST}", f"docker.io/library/debian:12@{DIGEST}"),
        (" GHCR.io/acme/a/b/\r\n", "ghcr.io/acme/a/b"),
        ("docker://localhost/a:V1", "localhost/a:V1"),
        ("http://registry/a", "registry/a"),
        ("[::1]:5000/a__b.c--d", "[::1]:5000/a__b.c--d"),
    ],
)
def test_names_as_docker_reads_them(text, full):
    assert str(Reference.parse(text)) == full


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "not an image's name"),
        ("ghcr.io/Acme/a", "need 'acme/a'"),
        ("ghcr.io/a/../b", "not an image's name"),
        ("ghcr.io/a?b", "not an image's name"),
        ("ghcr.io/a:", "not a tag"),
        ("ghcr.io/a:" + "x" * 129, "not a tag"),
        ("ghcr.io:99999/a", "not a registry's host"),
        ("ftp://ghcr.io/a", "does not lead to a registry"),
        ("a" * 100_000, "at most 255"),
        ("ghcr.io/a@sha256:abc", "64 hexadecimal"),
        ("https://me:hunter2@ghcr.io/a", "docker login"),
        ("me:hunter2/x@ghcr.io/a", "docker login"),
    ],
    ids=range(12),
)
def test_bad_names(text, said):
    with pytest.raises(UsageError, match=said) as caught:
        Reference.parse(text)
    assert "hunter2" not in str(caught.value)


@given(
    st.lists(st.sampled_from([*"aB0.-_/:@[] é", "localhost", "a.b", "://", DIGEST]), max_size=9).map("".join)
)
def test_a_name_is_refused_or_reads_back_the_same(text):
    with suppress(UsageError):
        reference = Reference.parse(text)
        assert str(reference).isascii()
        try:
            again = Reference.parse(str(reference))
        except UsageError as error:
            pytest.fail(str(error))
        assert again == reference


def test_the_registry_comes_from_the_variable_or_the_file(monkeypatch):
    monkeypatch.delenv("ENVBUILD_REGISTRY", raising=False)
    with pytest.raises(UsageError, match="No registry is named"):
        chosen_registry(None)
    config.path().write_bytes(b'\xef\xbb\xbf\r\n[registry]\r\nrepository = " ghcr.io/acme/images "\r\n')
    assert configured_registry().name == "ghcr.io/acme/images"
    monkeypatch.setenv("ENVBUILD_REGISTRY", "localhost:5000")
    assert configured_registry().name == "localhost:5000/envbuild"
    monkeypatch.setenv("ENVBUILD_REGISTRY", "")
    assert configured_registry() is None
    monkeypatch.setenv("ENVBUILD_REGISTRY", "localhost:5000/a:cpu")
    with pytest.raises(UsageError, match=r"ENVBUILD_REGISTRY: .* names one image"):
        configured_registry()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('registry = "a.test/b"', ":1: registry is a section"),
        ("\n[Registry]", "(?s):2: there is no section.*Did you mean 'registry'"),
        ('[registry]\nrepositry = "a"', "(?s):2: .*Did you mean 'repository'"),
        ("[registry]\nrepository = 3", ":2: repository must be text"),
        ('[registry]\nrepository = "a.test/B"', "config.toml: 'B' has capitals"),
        ("format = 2", "format 1"),
    ],
)
def test_bad_settings(text, said, monkeypatch):
    monkeypatch.delenv("ENVBUILD_REGISTRY", raising=False)
    config.path().write_text(text)
    with pytest.raises(UsageError, match=said):
        configured_registry()
