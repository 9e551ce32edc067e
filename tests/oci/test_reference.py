from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild import UsageError
from envbuild.oci.reference import Reference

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
