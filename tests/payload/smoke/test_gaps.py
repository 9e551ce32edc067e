"""What old releases cannot do is not run, for a true reason, and hides no failure."""

import sys

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from packaging.version import Version

from envbuild.payload.smoke import gaps, inventory, report
from envbuild.payload.smoke.hardware import Hardware
from envbuild.payload.smoke.schedule import Result
from envbuild.payload.smoke.spec import Spec
from payload.support import fake_package, matching

NEW = {"bitsandbytes": "0.50.0", "transformers": "4.53.0", "peft": "0.4.0"}
RELEASES = st.lists(st.integers(0, 60), min_size=1, max_size=3).map(lambda parts: ".".join(map(str, parts)))


@seed(0)
@settings(max_examples=200, deadline=None)
@given(RELEASES, st.sampled_from(["", ".post2", ".dev0", "rc1", "+cu118"]), RELEASES)
def test_releases_compare_by_their_numbers(release, suffix, other):
    assert inventory.is_before(release + suffix, other) == (Version(release) < Version(other))


@pytest.mark.parametrize(
    ("feature", "package", "last_without", "first_with", "also_on_a_gpu"),
    [
        (gaps.KERNELS, "bitsandbytes", "0.45.5", "0.46.0", False),
        (gaps.FP4, "bitsandbytes", "0.46.1", "0.47.0", False),
        (gaps.MODELS_8BIT, "bitsandbytes", "0.46.1", "0.47.0", False),
        (gaps.RELOADING_8BIT, "bitsandbytes", "0.48.0", "0.48.1", False),
        (gaps.OPTIMIZERS, "bitsandbytes", "0.49.2", "0.50.0.dev0", False),
        (gaps.QUANTIZED_MODELS, "transformers", "4.52.4", "4.53.0", False),
        (gaps.LORA_4BIT, "peft", "0.3.0", "0.4.0", True),
        (gaps.SAVING_4BIT, "bitsandbytes", "0.41.2.post2", "0.41.3", True),
        (gaps.SAVING_4BIT, "transformers", "4.36.2", "4.37.0", True),
        (gaps.MODEL_CHECKPOINTS, "transformers", "4.35.2", "4.36.0", True),
    ],
)
def test_where_each_gap_ends(feature, package, last_without, first_with, also_on_a_gpu):
    old = NEW | {package: last_without}
    assert gaps.find([feature], old, on_gpu=False).cause.startswith(f"{package} {last_without} ")
    assert bool(gaps.find([feature], old, on_gpu=True)) == also_on_a_gpu
    assert gaps.find([], old, on_gpu=False) is None
    assert gaps.find([feature], NEW | {package: first_with}, on_gpu=False) is None
    assert gaps.find([feature], {}, on_gpu=False) is None


@pytest.fixture
def stack(tmp_path):
    """Packages that import, and on which every other check raises an error."""

    def install(**versions):
        torch = "class cuda:\n    is_initialized = staticmethod(bool)\n"
        torch += "set_num_threads = get_num_threads = manual_seed = int\n"
        fake_package(tmp_path / "site", "torch", torch, "2.4.1")
        for name, version in versions.items():
            fake_package(tmp_path / "site", name, "", version)
        return {"path": [tmp_path / "site"], "packages": {"torch": "2.4.1", **versions}}

    return install


def test_an_old_bitsandbytes_is_imported_and_not_run(suite, stack):
    only = ["import.*", "kernel.*", "optimizer.*", "devices.*"]
    done = suite.run(sys.executable, only=only, **stack(bitsandbytes="0.41.1"))
    assert done.check("import.bitsandbytes")["version"] == "0.41.1"
    assert done.ids("not-run") == matching(done.ids(), *only[1:]) >= {"kernel.nf4.forward", "devices.ddp"}
    assert done.check("optimizer.adam-8bit")["reason"] == "bitsandbytes 0.41.1 quantizes only on a GPU"
    assert (done.report["verdict"], done.status) == ("built", 0)


def test_what_a_release_can_do_must_work(suite, stack):
    done = suite.run(sys.executable, only=["kernel.*", "optimizer.*"], **stack(bitsandbytes="0.47.0"))
    assert done.ids("not-run") == matching(done.ids(), "optimizer.*")
    assert done.ids("failed") == matching(done.ids(), "kernel.*")


@pytest.mark.parametrize(
    ("versions", "plain"),
    [
        ({**NEW, "accelerate": "1.8.0"}, ""),
        ({**NEW, "accelerate": "1.8.0", "transformers": "4.31.0"}, "generate train resume lora"),
        ({"transformers": "4.41.2", "accelerate": "0.28.0"}, "generate train resume"),
        ({"transformers": "4.53.0", "accelerate": "1.8.0", "bitsandbytes": "0.50.0"}, "train resume"),
        ({"transformers": "4.53.0", "bitsandbytes": "0.50.0"}, "generate"),
    ],
    ids=["new", "old transformers", "no bitsandbytes", "no peft", "no accelerate"],
)
def test_plain_jobs_stand_in_for_quantized_ones(suite, stack, versions, plain):
    done = suite.run(sys.executable, only=["job.*"], **stack(**versions))
    assert matching(done.ids("failed"), "job.plain-*") == {f"job.plain-{name}" for name in plain.split()}


def test_bitsandbytes_is_needed_unless_the_lock_has_none(suite, stack):
    options = stack()
    assert suite.run(sys.executable, only=["import.*"], **options).ids() == {"import.torch"}
    done = suite.run(sys.executable, only=["import.*"], path=options["path"])
    assert set(done.failures) == {"import.bitsandbytes"}


@pytest.mark.parametrize(
    ("on_gpu", "verdict", "limits"), [("passed", "verified", ["cpu-kernels"]), ("not-run", "built", [])]
)
def test_a_gap_of_the_cpu_does_not_keep_a_gpu_from_being_verified(on_gpu, verdict, limits):
    gap = gaps.find([gaps.KERNELS], {"bitsandbytes": "0.43.3"}, on_gpu=False)
    results = [
        Result("kernel.nf4.forward", "cpu", "not-run", gap.cause, gap=gap),
        Result("kernel.nf4.forward", "cuda:0", on_gpu),
    ]
    built = report.build(Spec(), Hardware(Spec(), {}), {}, results, partial=False)
    assert (built["verdict"], [limit["id"] for limit in built["limits"]]) == (verdict, limits)
