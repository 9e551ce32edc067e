"""Golden digests for the format of layers.

If one of these fails, the same lock now gives other bytes. Undo the change, or raise `source.FORMAT`, add
the new digests here, and say in the changelog that every image and tag changes.
"""

import shutil
from dataclasses import replace

import pytest

import envbuild
from envbuild.base.cache import Cache
from envbuild.base.files import fingerprint
from envbuild.base.progress import SILENT
from envbuild.image.native import source
from envbuild.image.native.build import build_base
from envbuild.image.plan import make_plan
from envbuild.model.lock_file import stored
from envbuild.model.wheel import Wheel
from envbuild.oci.store import LayerStore
from support.released import DIGESTS

GOLDEN = {1: DIGESTS}
GOLDEN_GROUPS = {1: {60: "4949b9e72d8c3647", 320: "18c31e8abc924740"}}


def plan_of(name):
    profile = envbuild.load_profile(name)
    return make_plan(profile, *stored(profile))


@pytest.mark.parametrize("name", list(DIGESTS))
def test_the_same_lock_gives_the_same_bytes(released, monkeypatch, name):
    for kind in ("layers", "recipes", "bytecode"):
        shutil.rmtree(released / kind)
    if name == "arm":
        monkeypatch.setattr("platform.machine", lambda: "aarch64")
    if name == "own-base":
        with Cache() as cache:
            store = LayerStore(cache)
            store.keep(build_base(plan_of("gpu"), store, SILENT))
    assert envbuild.build(name, locked=True).image.digest == GOLDEN[source.FORMAT][name]


@pytest.mark.parametrize("count", [60, 320])
def test_the_same_wheels_share_the_same_layers(released, count):
    plan = plan_of("gpu")
    names = ["nvidia-a", "cuda-b", "triton", "torch", *(f"p{n}" for n in range(count - 4))]
    wheels = tuple(Wheel(name, "1", "", 150_000_000 // (n + 1), "") for n, name in enumerate(names))
    layers = replace(plan, lock=replace(plan.lock, wheels=wheels)).wheel_layers
    groups = [[wheel.name for wheel in layer] for layer in layers]
    assert fingerprint(groups)[:16] == GOLDEN_GROUPS[source.FORMAT][count]
