"""Telling a cluster's troubles from failed checks, and one node from the rest."""

import pytest

from envbuild.reports import Check, Report
from envbuild.runtime.clusters import kubernetes, slurm
from envbuild.runtime.clusters.comparison import differences

EXIT = "envbuild-exit 1\n"


@pytest.mark.parametrize(
    ("state", "reason", "log", "phase", "trouble"),
    [
        ("PENDING", "Resources", "", "waiting", None),
        ("PENDING", "QOSMaxJobsPerUserLimit", "", "waiting", None),
        ("PENDING", "PartitionTimeLimit", "", "ended", "unschedulable"),
        ("PENDING", "QOSMaxGRESPerJob", "", "ended", "unschedulable"),
        ("COMPLETING", "None", "", "running", None),
        ("FAILED", "NonZeroExitCode", EXIT, "ended", None),
        ("FAILED", "NonZeroExitCode", "envbuild-stdout DUE TO TIME LIMIT\n" + EXIT, "ended", None),
        ("OUT_OF_MEMORY", "OutOfMemory", EXIT, "ended", "out-of-memory"),
        ("FAILED", "", EXIT + "slurmstepd: error: Detected 1 oom_kill event", "ended", "out-of-memory"),
        ("PREEMPTED", "None", EXIT, "ended", "preempted"),
        ("TIMEOUT", "TimeLimit", EXIT, "ended", "timed-out"),
        ("NODE_FAIL", "NodeDown", "", "ended", "lost"),
        ("CANCELLED", "None", EXIT, "ended", "lost"),
        ("FAILED", "", "envbuild: this node cannot see /x\n" + EXIT, "ended", "image-pull"),
        ("FORGOTTEN", "", EXIT, "ended", None),
        ("FORGOTTEN", "", "", "ended", "lost"),
    ],
)
def test_slurms_states(state, reason, log, phase, trouble):
    judged = slurm.judge(state, "n1", reason, log)
    assert (judged.phase, judged.trouble) == (phase, trouble)
    assert judged.status == (phase == "ended" and not trouble)


@pytest.mark.parametrize(
    ("text", "cards"),
    [
        ("(null)", {}),
        ("gpu:4", {"": 4}),
        ("gpu:t4:2(S:0,1),shard:t4:8,gpu:a100_1g.5gb:7(S:0-1)", {"t4": 2, "a100_1g.5gb": 7}),
        ("gpu:t4:no_consume:2,gpu:no_consume:1", {"t4": 2, "": 1}),
    ],
)
def test_gres(text, cards):
    assert slurm.gres(text) == cards


def ended(code, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason}}


DISRUPTED = {
    "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]
}


@pytest.mark.parametrize(
    ("container", "status", "phase", "trouble"),
    [
        (ended(1), {"phase": "Failed"}, "ended", None),
        (ended(0), DISRUPTED, "ended", None),
        (ended(1, "OOMKilled"), {}, "ended", "out-of-memory"),
        (ended(137), DISRUPTED, "ended", "preempted"),
        (
            ended(137),
            {"reason": "Evicted", "message": "low on resource: memory", **DISRUPTED},
            "ended",
            "out-of-memory",
        ),
        (ended(137), {"reason": "DeadlineExceeded"}, "ended", "timed-out"),
        (ended(128, "StartError"), {}, "ended", "lost"),
        ({"waiting": {"reason": "ErrImagePull"}}, {}, "waiting", "image-pull"),
        ({"waiting": {"reason": "ImagePullBackOff"}}, {}, "ended", "image-pull"),
        ({}, {"phase": "Failed", "reason": "UnexpectedAdmissionError"}, "ended", "unschedulable"),
        ({"running": {}}, {}, "running", None),
    ],
)
def test_a_pods_states(container, status, phase, trouble):
    containers = [{"name": "sidecar", "state": ended(9)}, {"name": "smoke", "state": container}]
    pod = {"metadata": {}, "spec": {"nodeName": "n1"}, "status": {**status, "containerStatuses": containers}}
    judged = kubernetes.judge({"kind": "Job"}, pod)
    assert (judged.phase, judged.trouble, judged.node) == (phase, trouble, "n1")


def test_a_deleted_job_is_lost():
    assert kubernetes.judge(None, None).trouble == "lost"


def report(*statuses, driver="12.8"):
    checks = tuple(Check("host.matmul", status, f"cuda:{n}") for n, status in enumerate(statuses))
    hardware = {"gpus": [{"name": "Tesla T4"}] * len(checks), "driver_cuda": driver}
    return Report("t4", "built", "", checks, hardware=hardware)


GOOD, BAD = report("passed", "passed"), report("passed", "failed")


@pytest.mark.parametrize(
    ("reports", "odd"),
    [
        ([GOOD, GOOD], {}),
        ([BAD], {}),
        ([BAD, BAD, BAD], {}),
        ([GOOD, BAD, GOOD], {"1": "host.matmul on cuda:1: failed, but passed on 2 of 3 nodes"}),
        ([BAD, GOOD], {"0": "host.matmul on cuda:1: failed, but passed on 1 of 2 nodes"}),
        ([GOOD, GOOD, report("passed")], {"2": "the GPUs: 1 x Tesla T4, but 2 x Tesla T4 on 2 of 3 nodes"}),
        ([report("passed"), BAD], {"1": "host.matmul on cuda:1: failed, and no other node has that check"}),
        (
            [GOOD, GOOD, report("passed", "passed", driver="12.2")],
            {"2": "the driver's CUDA: 12.2, but 12.8 on 2 of 3 nodes"},
        ),
    ],
)
def test_the_node_that_differs(reports, odd):
    found = differences({str(n): each for n, each in enumerate(reports)})
    assert {node: "; ".join(lines) for node, lines in found.items() if lines} == odd
