"""Which report stands for an image."""

from dataclasses import replace

import pytest

import envbuild
from envbuild.base.cache import Cache
from envbuild.image.built import Built
from envbuild.image.plan import make_plan
from envbuild.model import lock_file, profile
from envbuild.oci.model import Image
from envbuild.reports import Check, Report
from envbuild.runtime import verdicts


@pytest.fixture
def native(project, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path / "cache"))
    cpu = profile.load("cpu")
    plan = make_plan(cpu, *lock_file.stored(cpu))
    return Built.of(plan, Image.of((), "amd64", plan.settings))


def after(built, *checks, audited=True):
    """The verdict that `push` goes by, after a run with these checks."""
    verdict = "failed" if any(check.status == "failed" for check in checks) else "built"
    with Cache() as cache:
        verdicts.record(cache, built, Report("cpu", verdict, "", checks), audited)
        return verdicts.recorded(cache, built.plan).verdict


def test_a_failure_outlasts_a_pass_by_dockers_image_and_a_prune(native):
    assert after(native, Check("script.a", "failed", "cpu")) == "failed"
    assert after(replace(native, image=None), Check("script.a", "passed", "cpu")) == "failed"
    envbuild.prune_cache(everything=True)
    with Cache() as cache:
        assert verdicts.recorded(cache, native.plan).verdict == "failed"
    assert after(native, Check("script.a", "passed", "cpu")) == "built"


def test_a_failure_outlasts_a_run_that_did_not_look_for_it(native):
    on_cpu = Check("job.causal", "passed", "cpu")
    assert after(native, Check("job.causal", "failed", "cuda:0")) == "failed"
    assert after(native, on_cpu) == "failed"
    assert after(native, on_cpu, Check("job.causal", "not-run", "cuda:0")) == "failed"
    assert after(native, on_cpu, Check("job.causal", "passed", "cuda:0")) == "built"

    assert after(native, Check("audit.files", "failed", "image")) == "failed"
    assert after(native, on_cpu, audited=False) == "failed"
    assert after(native, on_cpu) == "built"
