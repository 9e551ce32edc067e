import shutil
import subprocess

import pytest

from support.cli import envbuild


@pytest.fixture
def own_cache(tiny, shared_cache, tmp_path, monkeypatch):
    """Call it to move to a private cache, which has what `tiny` has needed so far."""
    envbuild("build", "tiny")
    cache = tmp_path / "cache"
    (cache / "trees").mkdir(parents=True)
    subprocess.run(
        ["cp", "-al", *(shared_cache / kind for kind in ("files", "recipes", "layers")), cache], check=True
    )
    for python in (shared_cache / "trees").glob("*/usr/bin/python3.11"):
        subprocess.run(["cp", "-al", python.parents[2], cache / "trees"], check=True)
    yield lambda: monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(cache))
    shutil.rmtree(cache)
