"""The slurm runner. Nodes read the image from the cache, which they must therefore see."""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from envbuild.base import config
from envbuild.base.cache import Cache
from envbuild.base.progress import SILENT, Progress
from envbuild.image.built import Built
from envbuild.image.plan import Plan
from envbuild.model.profile import Profile
from envbuild.oci.store import LayerStore
from envbuild.oci.unpack import root_of
from envbuild.runtime.clusters import site, slurm_script
from envbuild.runtime.clusters.cluster import Cluster, JobError, Refused, State, Trouble, call
from envbuild.runtime.job import Job, Node

_TROUBLES: dict[str, Trouble] = {
    "OUT_OF_MEMORY": "out-of-memory",
    "PREEMPTED": "preempted",
    "TIMEOUT": "timed-out",
    "DEADLINE": "unschedulable",
    "CANCELLED": "lost",
    "NODE_FAIL": "lost",
    "BOOT_FAIL": "lost",
}
_FORGOTTEN = "FORGOTTEN"
_ENDED = ("COMPLETED", "FAILED", _FORGOTTEN, *_TROUBLES)
_WAITING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD")
# Reasons for which a job would wait for ever.
_HOPELESS = re.compile(r"BadConstraints|Invalid(Account|QOS)|Partition(Config|\w+Limit)|\w+PerJob\w*")
# What slurmstepd writes to the log. Without cgroups, a job that it kills for memory is only FAILED.
_STEPD_MESSAGES: dict[str, Trouble] = {
    r"Exceeded job memory limit|Detected \d+ oom.kill": "out-of-memory",
    "DUE TO TIME LIMIT": "timed-out",
    "DUE TO PREEMPTION": "preempted",
}
_NEEDS = re.compile("--(cpus-per-task|mem|time|gres|partition|account|constraint|nodelist)=")
_SHARE = "Set ENVBUILD_CACHE_DIR to a folder that the nodes share with this machine."
_FILE_LAG_SECONDS = 60
_CANCEL_SECONDS = 45


class Slurm(Cluster):
    name = "slurm"
    needs_files = True
    site: site.SlurmSite

    def __init__(self, profile: Profile, cache: Cache, progress: Progress) -> None:
        super().__init__(profile, cache, progress)
        self.site = site.load(site.SlurmSite, self.name, profile)
        self._job_name = f"envbuild-{profile.name}-{self.token}"
        self._ours = [f"--name={self._job_name}", f"--user={os.getuid()}"]
        self._folder = cache.scratch()  # Before the runner is entered, so that it outlasts the jobs.
        self._logs: dict[str, Path] = {}
        self._silent_since: dict[str, float] = {}

    def check(self) -> None:
        self._candidates()
        self._sbatch(None, "--test-only", "--wrap=true")

    def nodes(self) -> list[Node]:
        found = self._candidates()
        return [node for node, features in found.items() if self._meets_constraint(node, features)]

    def render(self, plan: Plan, image: str, job: Job, number: int) -> str:
        return slurm_script.script(self.site, self._directives(job.node), plan, image, job.command)

    def _directives(self, node: Node | None) -> list[str]:
        hardware = self.profile.hardware
        return slurm_script.directives(self.site, hardware, self.gpus(node), self._job_name, node)

    def _partitions(self) -> set[str]:
        named = self.site.partition or os.environ.get("SBATCH_PARTITION", "")
        for option in self.site.options:
            if option.startswith("--partition="):
                named = option.removeprefix("--partition=")
        default = [x[:-1] for x in _slurm("sinfo", "--noheader", "--format=%P").split() if x.endswith("*")]
        return set(named.split(",") if named else default)

    def _candidates(self) -> dict[Node, set[str]]:
        """The partition's nodes that have the processor and the GPUs, with their features."""
        hardware = self.profile.hardware
        partitions = self._partitions()
        kind = slurm_script.gpu_type(self.site, hardware.gpu) if hardware.gpu else ""
        found, offered = {}, set()
        for line in _slurm("scontrol", "--all", "--oneliner", "show", "nodes").splitlines():
            facts = dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line)))
            cards = gres(facts.get("Gres", ""))
            theirs = facts.get("Partitions", "").split(",")
            offered |= {f"{n} x {name or 'untyped'} in {x}" for name, n in cards.items() for x in theirs}
            count = cards[kind] if kind else cards.total()
            suits = facts.get("Arch", hardware.arch.name) == hardware.arch.name
            if suits and partitions & set(theirs) and count >= self.gpus(None):
                state = facts.get("State", "")
                down = re.search("DOWN|DRAIN|FAIL|MAINT|NOT_RESPONDING", state)
                node = Node(facts["NodeName"], count, f"in the state {state}" if down else "")
                found[node] = set(facts.get("AvailableFeatures", "").split(","))
        if found:
            return found
        where = f"no node in the partition {', '.join(sorted(partitions)) or '(none is the default)'}"
        if not hardware.gpu:
            raise JobError("unschedulable", f"{where} is {hardware.arch.name}")
        raise JobError(
            "unschedulable",
            f"{where} has {hardware.count} x {kind or 'any GPU'}. "
            f"The cluster's GPUs: {', '.join(sorted(offered)) or 'none'}",
            f"If one is the {hardware.gpu.name}, give its partition under [slurm] and its name under "
            f"[slurm.gpus] in {config.path()}.",
        )

    def _meets_constraint(self, node: Node, features: set[str]) -> bool:
        """Slurm itself judges the expression, but only for a node that is up."""
        if not self.site.constraint:
            return True
        if node.unavailable:
            return not features.isdisjoint(re.findall(r"[\w.=-]+", self.site.constraint))
        try:
            self._sbatch(node, "--test-only", "--wrap=true")
        except JobError:
            return False
        return True

    def _sbatch(self, node: Node | None, *words: str, script: str = "") -> str:
        try:  # On the command line, the directives outrank SBATCH_ variables.
            return _slurm("sbatch", *self._directives(node), *words, text=script)
        except Refused as error:
            if re.search("Unable to contact|no answer|timed out", error.said):
                raise
            asked = " ".join(filter(_NEEDS.match, self._directives(node)))
            raise JobError("unschedulable", f"{error.said.rstrip('.')}. It asked for {asked}") from None

    def _submit(self, built: Built, job: Job, number: int) -> str:
        assert built.image, "only Docker can run what Docker built"
        root = root_of(built.image, LayerStore(self.cache), SILENT).absolute()
        log = f"{number}.log"
        places = [f"--chdir={self._folder.absolute()}", f"--output={log}", f"--error={log}"]
        script = self.render(built.plan, str(root), job, number)
        said = self._sbatch(job.node, "--parsable", *places, script=script)
        ids: list[str] = re.findall(r"^(\d+)(?:;.*)?$", said, re.MULTILINE)
        if not ids:
            raise Refused("sbatch", f"it gave no job id: {said}")
        self._logs[ids[-1]] = self._folder / log
        return ids[-1]

    def _poll(self, job_ids: Sequence[str]) -> dict[str, State]:
        text = _slurm("squeue", "--noheader", "--states=all", "--format=%i|%T|%N|%r", *self._ours)
        rows = {row[0]: row[1:] for row in re.findall(r"^(.*?)\|(.*?)\|(.*?)\|(.*)", text, re.MULTILINE)}
        states = {}
        for job_id in job_ids:
            state, node, reason = rows.get(job_id, (_FORGOTTEN, "", ""))
            log = self._log(job_id).decode(errors="replace") if state in _ENDED else ""
            states[job_id] = judged = judge(state, node, reason, log)
            # A network file system may show the log only a while after the job has ended.
            if judged.trouble == "lost" and state not in _TROUBLES and reason != "JobLaunchFailure":
                since = self._silent_since.setdefault(job_id, time.monotonic())
                if time.monotonic() - since < _FILE_LAG_SECONDS:
                    states[job_id] = State("running", node, "its log has yet to arrive")
        return states

    def _log(self, job_id: str) -> bytes:
        with suppress(FileNotFoundError):
            return self._logs[job_id].read_bytes()
        return b""

    def _cancel(self, job_id: str) -> None:
        _slurm("scancel", "--quiet", job_id)

    def _cancel_all(self) -> None:
        _slurm("scancel", *self._ours)
        limit = time.monotonic() + _CANCEL_SECONDS
        while _slurm("squeue", "--noheader", *self._ours).strip() and time.monotonic() < limit:
            time.sleep(0.5)


def judge(state: str, node: str, reason: str, log: str) -> State:
    """What a job's state in squeue, and its log, come to."""
    if state in _WAITING:
        if _HOPELESS.fullmatch(reason):
            return State("ended", detail=f"Slurm holds it for {reason}", trouble="unschedulable")
        return State("waiting", detail="" if reason == "None" else reason)
    if state not in _ENDED:
        return State("running", node)
    said = f"Slurm reports {state} on {node}" if node else f"Slurm reports {state}"
    for pattern, trouble in _STEPD_MESSAGES.items():
        if found := re.search(rf"^.*slurmstepd.*({pattern}).*", log, re.MULTILINE):
            return State("ended", node, f"{said} ({found[1].lower()})", trouble=trouble)
    if state in _TROUBLES:
        return State("ended", node, said, trouble=_TROUBLES[state])
    if missing := re.search(f"{slurm_script.NO_IMAGE} (.*)", log):
        return State("ended", node, f"{node} cannot see {missing[1]}", trouble="image-pull", fix=_SHARE)
    if statuses := re.findall(rf"^{slurm_script.EXIT} (\d+)$", log, re.MULTILINE):
        return State("ended", node, status=int(statuses[-1]))
    if not log:
        return State("ended", node, f"{said}, and there is no log", trouble="lost", fix=_SHARE)
    return State("ended", node, f"{said}. Its log ends: {log[-500:]}", trouble="lost")


def gres(text: str) -> Counter[str]:
    """The GPUs by type in a node's `gpu:t4:2(S:0,1),gpu:1`."""
    cards: Counter[str] = Counter()
    for item in re.sub(r"\([^)]*\)", "", text).split(","):
        if found := re.fullmatch(r"gpu(?::(?!no_consume)([^:]+))?(?::no_consume)?:(\d+)", item):
            cards[found[1] or ""] += int(found[2])
    return cards


def _slurm(*command: str, text: str = "") -> str:
    """Users' default filters would hide our jobs, or spare them."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))}
    env.pop("SBATCH_WAIT", None)
    return call(command, text, env).decode(errors="replace")
