"""The Kubernetes Job that runs a command in a profile's image."""

import math
import re
from typing import Any

from envbuild.model import layout
from envbuild.model.profile import Hardware, Profile
from envbuild.runtime.clusters.cluster import framed
from envbuild.runtime.clusters.site import KubernetesSite
from envbuild.runtime.job import Job

GPU = "nvidia.com/gpu"
RUN_LABEL = "envbuild.io/run"
CONTAINER = "smoke"
# As Node Feature Discovery labels them.
_XEON = {
    "feature.node.kubernetes.io/cpu-model.vendor_id": "Intel",
    "feature.node.kubernetes.io/cpu-cpuid.AVX512F": "true",
}


def job_name(profile: str, token: str, number: int) -> str:
    """Within the 63 characters of a label, whatever the profile is called."""
    return re.sub(r"[^a-z0-9]+", "-", f"envbuild-{profile.lower()[:30]}-{token}-{number}")


def selector(site: KubernetesSite, hardware: Hardware) -> dict[str, str]:
    labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": hardware.arch.debian}
    gpu = hardware.gpu
    if gpu and gpu.name in site.gpus:
        labels[site.gpu_label] = site.gpus[gpu.name]
    elif gpu:  # As NVIDIA's GPU Feature Discovery labels them.
        labels[f"{GPU}.compute.major"] = str(gpu.capability[0])
        labels[f"{GPU}.compute.minor"] = str(gpu.capability[1])
    if hardware.cpu == "xeon":
        labels |= _XEON
    return {name: value for name, value in (labels | dict(site.node_selector)).items() if value}


def tolerations(site: KubernetesSite, hardware: Hardware) -> list[dict[str, str]]:
    """The site writes them as `kubectl taint` does: KEY[=VALUE][:EFFECT]."""
    implied = [f"{GPU}:NoSchedule"] if hardware.gpu else []
    if hardware.cpu == "arm64":
        implied.append("kubernetes.io/arch=arm64:NoSchedule")
    found = []
    for text in (*implied, *site.tolerations):
        pair, _, effect = text.partition(":")
        key, equals, value = pair.partition("=")
        fields = {"key": key, "operator": "Equal" if equals else "Exists", "value": value, "effect": effect}
        found.append({name: field for name, field in fields.items() if field})
    return found


def describe(
    site: KubernetesSite, profile: Profile, image: str, job: Job, gpus: int, token: str, number: int
) -> dict[str, Any]:
    memory = f"{site.megabytes(gpus)}Mi"
    limits = {"memory": memory} | ({GPU: str(gpus)} if gpus else {})
    container = {
        "name": CONTAINER,
        "image": image,
        # Kubernetes would expand $(NAME) and $$.
        "command": [word.replace("$", "$$") for word in framed(job.command)],
        "resources": {"requests": {"cpu": str(site.cpus), **limits}, "limits": limits},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}, {"name": "tmp", "mountPath": "/tmp"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod: dict[str, Any] = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": math.ceil(60 * site.run_minutes),
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": layout.UID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "nodeSelector": selector(site, profile.hardware),
        "tolerations": tolerations(site, profile.hardware),
        "containers": [container],
        "volumes": [
            # The default /dev/shm of 64 MB is too little for NCCL. Only what is used takes memory.
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": memory}},
            {"name": "tmp", "emptyDir": {}},
        ],
    }
    if site.pull_secret:
        pod["imagePullSecrets"] = [{"name": site.pull_secret}]
    if site.runtime_class:
        pod["runtimeClassName"] = site.runtime_class
    if job.node:  # Unlike nodeName, this waits for the node's GPUs to be free.
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [job.node.name]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["affinity"] = {"nodeAffinity": required}
    labels = {**site.labels, "app.kubernetes.io/managed-by": "envbuild", RUN_LABEL: token}
    namespace = {"namespace": site.namespace} if site.namespace else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": job_name(profile.name, token, number), **namespace, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            # With these two, the cluster removes the Job by itself if envbuild is killed.
            "activeDeadlineSeconds": math.ceil(60 * (site.wait_minutes + site.run_minutes + 5)),
            "ttlSecondsAfterFinished": 600,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
