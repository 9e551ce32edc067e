from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild.environments.portable import startup


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for name in ("v/site/torch/lib/libc10.so", "old/libc10.so", "driver/libcuda.so.1", "stubs/libcuda.so.1"):
        (root / name).parent.mkdir(parents=True)
        (root / name).touch()
    return root


NAMES = st.lists(st.sampled_from(["old", "driver", "stubs", "gone", "v/site/torch/lib", "x/site-packages"]))


@given(NAMES, NAMES, NAMES)
def test_settled_variables_stay_settled_and_reach_the_driver(tree, shell, profile, python):
    def joined(names):
        return ":".join(f"{tree}/{name}" for name in names)

    env = {"LD_LIBRARY_PATH": joined(profile), "LD_PRELOAD": "/opt/venv/site/torch/lib/libc10.so /gone.so"}
    settings = {"isolated": True, "env": env, "image_prefix": "/opt/venv", "drivers": [f"{tree}/driver"]}
    place = (settings, f"{tree}/v", f"{tree}/v/site")
    once = startup.settle({"LD_LIBRARY_PATH": joined(shell), "PYTHONPATH": joined(python)}, *place)
    assert startup.settle(once, *place) == once
    folders = [Path(folder) for folder in once["LD_LIBRARY_PATH"].split(":")]
    assert next(folder for folder in folders if (folder / "libcuda.so.1").exists()).name == "driver"
    assert [folder.name for folder in folders if (folder / "libc10.so").exists()][:1] != ["old"]
    assert once["LD_PRELOAD"] == f"{tree}/v/site/torch/lib/libc10.so"
