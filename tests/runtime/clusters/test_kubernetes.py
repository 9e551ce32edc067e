import json
import os
import signal

import pytest

from envbuild.model.profile import available
from runtime.clusters.kube_cluster import NODE
from runtime.clusters.scripted import LONG_GOOD, attached, ending, judged_by_a_later_suite, slow_job, smoke
from support.cli import envbuild, envbuild_json

pytestmark = [pytest.mark.fleet, pytest.mark.usefixtures("kube")]

SITE = """
[kubernetes]
namespace = "default"
pull-secret = "registry-login"
tolerations = ["team=ml:NoSchedule", "spot"]
labels = { "example.com/team" = "ml" }
gpus = { T4 = "Tesla-T4" }
"""


def running(kube):
    return kube.kubectl("get", "pods", "--field-selector=status.phase=Running", "--output=name").split()


def add_node(kube, name, product, gpus, taints=()):
    """The scheduler takes it for real, but no kubelet stands behind it."""
    labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "nvidia.com/gpu.product": product}
    room = {"cpu": "8", "memory": "64Gi", "pods": "10", "nvidia.com/gpu": str(gpus)}
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("nvidia.com/gpu", *taints)]
    kube.create("Node", name, labels=labels, spec={"taints": taints}, status={"capacity": room})
    kube.kubectl("taint", "node", name, "node.kubernetes.io/not-ready-")


@pytest.mark.parametrize("settings", ["", SITE])
def test_the_api_server_accepts_every_profiles_job_as_restricted(kube, site, settings):
    site(settings)
    manifests = envbuild("smoke", "--all", "--runner=kubernetes", "--dry-run").stdout
    words = ["create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    assert len(kube.kubectl(*words, input=manifests).splitlines()) == len(available()) > 5


def test_a_check_passes_or_fails():
    good, bad = smoke("kubernetes", "good"), smoke("kubernetes", "bad", "--each-node", status=1)["results"][0]
    assert [check["status"] for check in good["checks"] + bad["checks"]] == ["passed", "failed"]
    assert (bad["outcome"], bad["verdict"], bad["node"]) == ("finished", "failed", NODE)
    assert good["reference"].endswith(f"@{good['image']['digest']}")


def test_a_long_argument_arrives():
    assert [check["status"] for check in smoke("kubernetes", LONG_GOOD)["checks"]] == ["passed"]


@pytest.mark.stack
def test_cpu_is_verified_and_the_registry_learns_it(tmp_path, registry):
    digest = envbuild_json("push", "cpu", "--force")["image"]["digest"]
    before = attached(registry, digest)
    env = {"ENVBUILD_CACHE_DIR": tmp_path / "empty"}
    data = envbuild_json("smoke", "cpu", "--runner=kubernetes", "--require-hardware", env=env)
    assert data["verdict"] == "verified" and data["image"]["digest"] in data["facts"]["Attached"]
    assert attached(registry, digest) == [*before, "verified"]
    assert data["hardware"]["cpu"]["name"] in envbuild_json("pull", "cpu")["facts"]["Verified on"]


def test_all_gathers_one_matrix(registry, project):
    env = {"ENVBUILD_REGISTRY": f"{registry.host}/only-small"}
    envbuild("push", "small", env=env)
    shown = envbuild("smoke", "--all", "--runner=kubernetes", "--only=script.good*", status=1, env=env)
    rows = {line.split()[0]: line.split()[2] for line in shown.stdout.strip().splitlines()[1:]}
    assert rows == dict.fromkeys(available(), "unschedulable") | {"small": "built", "cpu": "image-pull"}
    assert "nvidia.com/gpu.compute.major=8" in shown.stderr and "envbuild push cpu" in shown.stderr


def test_the_scheduler_puts_gpu_jobs_on_the_right_nodes(kube, site):
    site(SITE)
    add_node(kube, "a100", "A100", 8)
    add_node(kube, "one-t4", "Tesla-T4", 1)
    add_node(kube, "four-t4", "Tesla-T4", 4, ["spot"])
    add_node(kube, "kept", "Tesla-T4", 4, ["other-team"])
    words = ["--runner=kubernetes", "--dry-run"]
    jobs = envbuild_json("smoke", "t4-cu121", *words, "--each-node")["jobs"]
    pods = {job["node"]: json.loads(job["text"])["spec"]["template"]["spec"] for job in jobs}
    gpus = {node: pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] for node, pod in pods.items()}
    assert gpus == {"one-t4": "1", "four-t4": "4"}
    kube.kubectl("create", "--filename=-", input=envbuild("smoke", "t4x2-cu128", *words).stdout)
    placed = kube.until(lambda: kube.kubectl("get", "pods", "--output=jsonpath={.items[*].spec.nodeName}"))
    kube.kubectl("delete", "jobs,pods", "--all", "--force")
    assert placed == "four-t4"


@pytest.mark.parametrize(
    ("settings", "script", "outcome", "words"),
    [
        ("cpus = 1\nmemory-gb = 0.25", "greedy", "out-of-memory", "memory-gb"),
        ("cpus = 1\nrun-minutes = 0.1", "slow", "timed-out", "run-minutes"),
        ("cpus = 999\nwait-minutes = 0.1", "good", "unschedulable", "Insufficient cpu"),
        ('runtime-class = "absent"', "good", "unschedulable", "RuntimeClass"),
    ],
)
def test_trouble_is_not_a_failed_check(site, settings, script, outcome, words):
    site(f"[kubernetes]\n{settings}\n")
    data = smoke("kubernetes", script, status=1)
    assert data["outcome"] == outcome and words in str(data["error"]) and "checks" not in data


def test_an_image_that_the_node_cannot_pull(registry, project):
    (project / "profiles/good.py").write_text("print('in a layer that the node does not have')\n")
    digest = envbuild_json("push", "small")["image"]["digest"]
    registry.blob(json.loads(registry.blob(digest).read_text())["layers"][-1]["digest"]).unlink()
    assert smoke("kubernetes", "good", status=1)["outcome"] == "image-pull"


def test_preemption(kube, site):
    site(f"[kubernetes]\ncpus = {os.cpu_count()}\n")
    kube.kubectl("create", "priorityclass", "urgent", "--value=1000")
    with slow_job("kubernetes") as process:
        (ours,) = kube.until(lambda: running(kube))
        spec = json.loads(kube.kubectl("get", ours, "--output=json"))["spec"]
        urgent = {key: spec[key] for key in ("containers", "volumes", "securityContext")}
        kube.create("Pod", "urgent", spec=urgent | {"priorityClassName": "urgent"})
        status, data = ending(process)
    kube.kubectl("delete", "pod", "urgent", "--now")
    assert (status, data["outcome"]) == (1, "preempted")


def test_a_user_with_only_the_documented_rights(kube, site):
    kube.kubectl(
        "create", "role", "x", "--verb=create,get,list,delete", "--resource=jobs,pods,pods/log,events"
    )
    kube.kubectl("create", "rolebinding", "x", "--role=x", "--user=member")
    site('[kubernetes]\ncontext = "member"\ncpus = 1\n')
    assert smoke("kubernetes", "good")["outcome"] == "finished"


def test_ctrl_c_cancels_our_jobs_and_no_others(kube):
    with slow_job("kubernetes") as other:
        kube.until(lambda: running(kube))
        before = kube.names()
        with slow_job("kubernetes") as process:
            kube.until(lambda: len(running(kube)) == 2)
            os.killpg(process.pid, signal.SIGINT)
            assert ending(process)[0] == 130
        assert kube.names() == before and other.poll() is None


def test_a_context_that_does_not_exist(site):
    site('[kubernetes]\ncontext = "absent"\n')
    assert "no cluster to use" in smoke("kubernetes", "good", status=2)["error"]["cause"]


def test_the_running_release_s_suite_judges(small, tmp_path):
    assert judged_by_a_later_suite("kubernetes", tmp_path / "later")
