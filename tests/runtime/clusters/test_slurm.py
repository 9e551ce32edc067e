import os
import signal
from pathlib import Path

import pytest

from runtime.clusters.scripted import LONG_GOOD, attached, ending, judged_by_a_later_suite, slow_job, smoke
from support.cli import envbuild, envbuild_json

pytestmark = [pytest.mark.fleet, pytest.mark.usefixtures("slurm", "small")]


@pytest.mark.stack
def test_cpu_is_verified_and_the_registry_learns_it(repository, registry):
    digest = envbuild_json("push", "cpu", "--force")["image"]["digest"]
    before = attached(registry, digest)
    data = envbuild_json("make", "cpu", "--runner=slurm", "--require-hardware")
    assert (data["verdict"], data["runner"]) == ("verified", "slurm")
    assert data["image"]["digest"] in data["facts"]["Attached"]
    assert attached(registry, digest) == [*before, "verified"]
    assert data["hardware"]["cpu"]["name"] in envbuild_json("pull", "cpu")["facts"]["Verified on"]


@pytest.mark.parametrize("through", ["apptainer", "sandbox"])
def test_a_check_passes_or_fails(site, through):
    site(f'[slurm]\nthrough = "{through}"\nsetup = ["echo {{ noise"]\noptions = ["--comment=a \\"b\\" #c"]\n')
    good, bad = smoke("slurm", "good"), smoke("slurm", "bad", status=1)
    assert [check["status"] for check in good["checks"] + bad["checks"]] == ["passed", "failed"]
    assert (bad["outcome"], bad["verdict"], bad["node"]) == ("finished", "failed", "n1")


@pytest.mark.parametrize("through", ["apptainer", "sandbox"])
def test_a_long_argument_arrives(site, through):
    site(f'[slurm]\nthrough = "{through}"\n')
    assert [check["status"] for check in smoke("slurm", LONG_GOOD)["checks"]] == ["passed"]


def test_a_gpu_profile_with_no_such_node_is_refused_before_any_build(tmp_path):
    env = {"ENVBUILD_CACHE_DIR": tmp_path / "empty"}
    data = envbuild_json("smoke", "a100-cu128", "--runner=slurm", status=1, env=env)
    assert data["outcome"] == "unschedulable"
    assert "1 x a100" in data["error"]["cause"] and "2 x tesla_t4 in main" in data["error"]["cause"]
    assert not (tmp_path / "empty/files").exists()


def test_slurm_accepts_the_script_for_the_sites_gpus(site, slurm):
    site('[slurm]\noptions = ["--comment=a \\"b\\" #c"]\n[slurm.gpus]\n"Tesla T4" = "tesla_t4"\n')
    (job,) = envbuild_json("smoke", "t4-cu121", "--runner=slurm", "--dry-run", "--each-node")["jobs"]
    number = slurm.run("sbatch", "--parsable", "--hold", input=job["text"])
    shown = slurm.run("scontrol", "show", "job", number)
    slurm.run("scancel", number)
    assert "gpu:tesla_t4:2" in shown and "ReqNodeList=n3" in shown and 'Comment=a "b" #c' in shown


def test_each_node_points_out_the_one_that_differs(site, slurm, project):
    (project / "profiles/good.py").write_text("import os\nassert not os.path.exists('/mnt/profiles')\n")
    site(f"[slurm]\nsetup = ['[ $SLURMD_NODENAME != n2 ] || export APPTAINER_BIND={project}:/mnt']\n")
    words = ["small", "--runner=slurm", "--each-node", "--only=script.good*", "--markdown=matrix.md"]
    shown = envbuild("smoke", *words, status=1).stdout
    assert shown.count(" differs for ") == 1 and "n2 differs for small: script.good" in shown
    assert "| small on n1 | small on n2 | small on n3 |" in Path("matrix.md").read_text()


def test_each_node_names_a_drained_node_and_keeps_to_the_constraint(site, slurm):
    slurm.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=repair")
    try:
        rows = smoke("slurm", "good", "--each-node", status=1)["results"]
        site('[slurm]\nconstraint = "big"\n')
        big = smoke("slurm", "good", "--each-node")["results"]
    finally:
        slurm.run("scontrol", "update", "NodeName=n1", "State=RESUME")
        slurm.until(slurm.idle)
    assert [row["outcome"] for row in rows] == ["unschedulable", "finished", "finished"]
    assert [row["node"] for row in big] == ["n3"]


def test_profiles_run_at_once_and_one_refusal_stops_no_other(slurm, project):
    (project / "profiles/twin.toml").write_text('extends = "small"\n')
    with slow_job("slurm", "twin") as process:
        slurm.until(lambda: len(slurm.jobs("--states=running")) == 2)
    assert process.returncode == 128 + signal.SIGTERM
    data = envbuild_json("smoke", "t4-cu121", "small", "--runner=slurm", "--only=script.good*", status=1)
    assert [row["outcome"] for row in data["results"]] == ["unschedulable", "finished"]


@pytest.mark.parametrize(
    ("settings", "script", "outcome", "words"),
    [
        ("memory-gb = 0.25", "greedy", "out-of-memory", "memory-gb"),
        ("memory-gb = 900", "good", "unschedulable", "--mem=921600M"),
        ('partition = "nowhere"', "good", "unschedulable", "nowhere"),
        ('options = ["--hold"]\nwait-minutes = 0.02', "good", "unschedulable", "JobHeld"),
        ("setup = ['kill -9 $$']", "good", "lost", "FAILED"),
    ],
)
def test_trouble_is_not_a_failed_check(site, settings, script, outcome, words):
    site(f"[slurm]\n{settings}\n")
    data = smoke("slurm", script, status=1)
    assert data["outcome"] == outcome and words in str(data["error"]) and "checks" not in data


def test_a_time_out(site):
    site("[slurm]\nrun-minutes = 1\n")
    assert smoke("slurm", "slow", status=1)["outcome"] == "timed-out"


def test_preemption(slurm):
    with slow_job("slurm") as process:
        slurm.until(lambda: slurm.jobs("--states=running"))
        slurm.run("sbatch", "--partition=urgent", "--nodes=3", "--exclusive", "--wrap=true")
        status, data = ending(process)
    assert (status, data["outcome"]) == (1, "preempted")


def test_ctrl_c_cancels_our_jobs_and_no_others(slurm, shared_cache, site, tmp_path):
    (work := tmp_path / "work").mkdir()
    site(f'[slurm]\nsetup = ["export TMPDIR={work}"]\n')
    slurm.run("sbatch", "--job-name=theirs", "--hold", "--wrap=true")
    with slow_job("slurm") as other:
        before = slurm.until(lambda: slurm.jobs("--states=running") and slurm.jobs())

        with slow_job("slurm", "--each-node") as process:
            slurm.until(lambda: len(list(work.glob("tmp.*"))) == 3 and len(slurm.jobs()) == 5)
            os.killpg(process.pid, signal.SIGINT)
            assert ending(process)[0] == 130
        assert sorted(slurm.jobs()) == sorted(before) and other.poll() is None
        assert len(list(shared_cache.glob("tmp/*/*/[0-9].log"))) == 1
        assert len(list(work.glob("tmp.*"))) == 1


def test_the_running_release_s_suite_judges(small, tmp_path):
    assert judged_by_a_later_suite("slurm", tmp_path / "later")
