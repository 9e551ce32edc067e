import os
import tracemalloc
from dataclasses import dataclass

import pytest

import envbuild
from envbuild.base.cache import Cache
from envbuild.base.progress import SILENT
from envbuild.image.file import File
from envbuild.image.native.layers import FileLayer
from envbuild.image.native.pipeline import make_layers
from envbuild.image.native.source import LayerSource
from envbuild.image.plan import make_plan
from envbuild.model.lock_file import stored
from envbuild.oci.store import LayerStore


def make(source):
    """The layer's unpacked files."""
    profile = envbuild.load_profile("gpu")
    with Cache() as cache:
        store = LayerStore(cache)
        plan = make_plan(profile, *stored(profile))
        layers = make_layers(plan, None, [source], store, SILENT, True, lambda _: None)
        return store.tree_path(layers[source.key])


def test_a_new_kind_of_layer_needs_only_the_interface(released):
    @dataclass(frozen=True)
    class Greeting(LayerSource):
        def write(self, writer, tools):
            writer.file("etc/greeting", f"hello from {tools.python}".encode())

    assert (make(Greeting("greeting", "key", ())) / "etc/greeting").read_text() == "hello from 3.11"


def test_a_large_file_is_streamed(released, tmp_path):
    weights = tmp_path / "weights"
    weights.write_bytes(b"start")
    os.truncate(weights, 128 << 20)
    tracemalloc.start()
    try:
        tree = make(FileLayer("weights", "key", (), {"/models/weights": File.at(weights)}))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert File.at(tree / "models/weights").sha256 == File.at(weights).sha256
    assert peak < 48 << 20


@pytest.mark.parametrize("later", [b"two", b"", b"longer"])
def test_a_file_that_changes_meanwhile_is_not_cached(released, tmp_path, later):
    path = tmp_path / "config"
    path.write_bytes(b"one")
    source = FileLayer("config", "key", (), {"/config": File.at(path)})
    path.write_bytes(later)
    with pytest.raises(envbuild.EnvbuildError, match="config changed during the build"):
        make(source)
    path.write_bytes(b"one")
    assert (make(source) / "config").read_bytes() == b"one"
