"""The kubernetes runner. It drives kubectl, so every login that works for the user works here."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from envbuild.base import config
from envbuild.base.cache import Cache
from envbuild.base.errors import UsageError
from envbuild.base.progress import Progress
from envbuild.image.built import Built
from envbuild.image.plan import Plan
from envbuild.model.profile import Profile
from envbuild.runtime.clusters import kubernetes_job, site
from envbuild.runtime.clusters.cluster import Cluster, JobError, Refused, State, Trouble, call
from envbuild.runtime.clusters.kubernetes_job import CONTAINER, GPU, RUN_LABEL
from envbuild.runtime.job import Job, Node

Object = dict[str, Any]

_CANNOT_PULL = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CANNOT_START = ("CreateContainerConfigError", "CreateContainerError", "StartError", "ContainerStatusUnknown")


class Kubernetes(Cluster):
    name = "kubernetes"
    needs_files = False
    site: site.KubernetesSite

    def __init__(self, profile: Profile, cache: Cache, progress: Progress) -> None:
        super().__init__(profile, cache, progress)
        self.site = site.load(site.KubernetesSite, self.name, profile)
        self._ours = f"--selector={RUN_LABEL}={self.token}"
        self._pods: dict[str, Object] = {}

    def check(self) -> None:
        if "KUBERNETES_SERVICE_HOST" not in os.environ:  # Inside a pod, no kubeconfig is needed.
            try:
                self._kubectl("config", "view", "--minify")
            except Refused as error:
                fix = f"Set KUBECONFIG, or `context` under [kubernetes] in {config.path()}."
                raise UsageError(f"kubectl has no cluster to use ({error.said}).", fix) from None
        try:
            if not self.site.autoscale:
                self.nodes()
        except Refused as error:
            if "(Forbidden)" not in error.said:  # Many users may not list nodes. The scheduler will tell.
                raise

    def nodes(self) -> list[Node]:
        hardware = self.profile.hardware
        wanted = kubernetes_job.selector(self.site, hardware)
        tolerated = kubernetes_job.tolerations(self.site, hardware)
        found, offered = [], set()
        for item in self._get("nodes"):
            labels = item["metadata"].get("labels", {})
            count = str(item.get("status", {}).get("allocatable", {}).get(GPU, ""))
            gpus = int(count) if count.isdigit() else 0
            if gpus:
                offered.add(f"{gpus} x {labels.get(self.site.gpu_label, 'unlabelled')}")
            node = Node(item["metadata"]["name"], gpus, unavailable(item, tolerated))
            # A taint of the site's own keeps a node for other work. One of Kubernetes' says that it is down.
            reserved = node.unavailable != "" and "node.kubernetes.io/" not in node.unavailable
            if wanted.items() <= labels.items() and gpus >= self.gpus(None) and not reserved:
                found.append(node)
        if found:
            return found
        detail = f"no node that is open to it has {', '.join(map('='.join, wanted.items()))}"
        if hardware.gpu:
            detail += f" and {hardware.count} x {GPU}. "
            detail += f"The cluster's GPUs: {', '.join(sorted(offered)) or 'none'}"
        raise JobError(
            "unschedulable",
            detail,
            f"Under [kubernetes] in {config.path()}, set `gpus`, `node-selector` or `tolerations`, "
            "or `autoscale = true` if such nodes start on demand.",
        )

    def render(self, plan: Plan, image: str, job: Job, number: int) -> str:
        gpus = self.gpus(job.node)
        described = kubernetes_job.describe(self.site, self.profile, image, job, gpus, self.token, number)
        return json.dumps(described, indent=2) + "\n"

    def _submit(self, built: Built, job: Job, number: int) -> str:
        assert built.reference, "nodes pull the image from a registry"
        # `apply` would copy the Job into an annotation, whose size is limited.
        self._kubectl("create", "--filename=-", text=self.render(built.plan, built.reference, job, number))
        return kubernetes_job.job_name(self.profile.name, self.token, number)

    def _poll(self, job_ids: Sequence[str]) -> dict[str, State]:
        items = self._get("jobs,pods", self._ours)
        jobs = {x["metadata"]["name"]: x for x in items if x["kind"] == "Job"}
        pods = {x["metadata"]["labels"].get("job-name"): x for x in items if x["kind"] == "Pod"}
        self._pods |= pods
        states = {}
        for name in job_ids:
            gone = name in self._pods and name not in pods
            states[name] = state = judge(jobs.get(name), self._pods.get(name), gone)
            if name not in pods or (state.trouble == "lost" and state.phase == "ended"):
                states[name] = self._from_events(name) or state
        return states

    def _from_events(self, name: str) -> State | None:
        """Only events tell why a pod was never made, or went between two looks."""
        subject = self._pods[name]["metadata"]["name"] if name in self._pods else name
        with suppress(Refused):
            for event in self._get("events", f"--field-selector=involvedObject.name={subject}"):
                reason, message = event.get("reason"), event.get("message", "")
                if reason in ("Preempted", "Evicted", "TaintManagerEviction"):
                    return State("ended", detail=message, trouble="preempted")
                if reason == "FailedCreate":  # A quota frees up in time. Other refusals stay.
                    waits = "exceeded quota" in message or "forbidden" not in message
                    return State("waiting" if waits else "ended", detail=message, trouble="unschedulable")
        return None

    def _log(self, job_id: str) -> bytes:
        return self._kubectl("logs", self._pods[job_id]["metadata"]["name"], "-c", CONTAINER)

    def _cancel(self, job_id: str) -> None:
        self._kubectl("delete", "job", job_id, "--wait=false")

    def _cancel_all(self) -> None:
        self._kubectl("delete", "jobs", self._ours, "--cascade=background", "--wait=false")
        self._kubectl("delete", "pods", self._ours, "--ignore-not-found", "--timeout=30s")

    def _get(self, *words: str) -> list[Object]:
        return list(json.loads(self._kubectl("get", *words, "--output=json"))["items"])

    def _kubectl(self, *words: str, text: str = "") -> bytes:
        chosen = {"context": self.site.context, "namespace": self.site.namespace}
        return call(["kubectl", *(f"--{k}={v}" for k, v in chosen.items() if v), *words], text)


def unavailable(node: Object, tolerated: list[dict[str, str]]) -> str:
    """The taints that keep our pod off the node."""
    keys = [
        taint["key"]
        for taint in node.get("spec", {}).get("taints") or ()
        if taint["effect"] != "PreferNoSchedule" and not any(_tolerates(x, taint) for x in tolerated)
    ]
    return f"tainted {', '.join(dict.fromkeys(keys))}" if keys else ""


def _tolerates(toleration: dict[str, str], taint: dict[str, str]) -> bool:
    same = all(toleration.get(field, taint[field]) == taint[field] for field in ("key", "effect"))
    return same and (toleration["operator"] == "Exists" or toleration.get("value") == taint.get("value"))


def judge(job: Object | None, pod: Object | None, gone: bool = False) -> State:
    """What a Job and its pod come to. A pod that is `gone` is given as it was last seen."""
    if pod:
        state = _judge_pod(pod)
        if state.phase == "ended" or (job and not gone):
            return state
    if job is None or gone:
        return State("ended", detail=f"its {'pod' if job else 'Job'} was deleted", trouble="lost")
    if failed := _condition(job, "Failed", "True"):
        trouble: Trouble = "timed-out" if failed.get("reason") == "DeadlineExceeded" else "lost"
        return State("ended", detail=failed.get("message", ""), trouble=trouble)
    return State("waiting")


def _judge_pod(pod: Object) -> State:
    status = pod.get("status", {})
    node = pod["spec"].get("nodeName", "")
    containers = {x["name"]: x.get("state", {}) for x in status.get("containerStatuses") or ()}
    container = containers.get(CONTAINER, {})
    ended, waiting = container.get("terminated", {}), container.get("waiting", {})
    reason, message = status.get("reason", ""), status.get("message", "")

    def cut_short(trouble: Trouble, detail: str) -> State:
        return State("ended", node, f"{detail} (on {node})" if node else detail, trouble=trouble)

    if ended.get("exitCode") == 0:
        return State("ended", node)
    if ended.get("reason") == "OOMKilled":
        return cut_short("out-of-memory", "the kernel killed one of its processes")
    if reason == "DeadlineExceeded":
        return cut_short("timed-out", message)
    if reason == "Evicted" and "memory" in message:
        return cut_short("out-of-memory", message)
    if disrupted := _condition(pod, "DisruptionTarget", "True"):
        return cut_short("preempted", disrupted.get("message") or disrupted.get("reason", ""))
    if reason in ("Evicted", "Preempting", "Terminated", "NodeShutdown"):
        return cut_short("preempted", message)
    if pod["metadata"].get("deletionTimestamp"):
        return cut_short("lost", "its pod was deleted")
    if waiting.get("reason") in _CANNOT_PULL:
        return cut_short("image-pull", waiting.get("message") or waiting["reason"])
    stuck = ended or waiting
    if stuck.get("reason") in _CANNOT_START:
        return cut_short("lost", stuck.get("message") or stuck["reason"])
    if ended:
        return State("ended", node, status=ended["exitCode"])
    if status.get("phase") == "Failed":  # The kubelet turned it away.
        return cut_short("unschedulable", message or reason)
    if "running" in container:
        return State("running", node)
    if node:
        pulling = waiting.get("reason") == "ErrImagePull"
        detail = waiting.get("message") or waiting.get("reason", "")
        return State("waiting", node, detail, trouble="image-pull" if pulling else "timed-out")
    return State("waiting", detail=_condition(pod, "PodScheduled", "False").get("message", ""))


def _condition(item: Object, kind: str, status: str) -> dict[str, str]:
    conditions = item.get("status", {}).get("conditions") or ()
    return next((x for x in conditions if (x["type"], x["status"]) == (kind, status)), {})
