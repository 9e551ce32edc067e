"""Naming the registry in the settings file."""

import pytest

from envbuild import UsageError
from envbuild.base import config
from envbuild.publish.registries import chosen_registry, configured_registry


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
