"""What the Slurm and Kubernetes runners share: following jobs, and leaving none behind."""

import os
import shutil
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, Self

from envbuild.base import cancellation, config
from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import Progress
from envbuild.image.built import Built
from envbuild.image.plan import Plan
from envbuild.model.profile import Profile
from envbuild.reports.model import printable
from envbuild.runtime.clusters.site import Site
from envbuild.runtime.job import Job, Node
from envbuild.runtime.process import write_stderr, write_stdout

Trouble = Literal["unschedulable", "image-pull", "out-of-memory", "preempted", "timed-out", "lost"]

_MARK = b"envbuild-stdout "
# A cluster keeps one log for both streams, and a site's own scripts write to it too.
FRAME = (
    'out=$("$@"); status=$?; printf "%s\\n" "$out" | while IFS= read -r line; '
    f'do printf "{_MARK.decode()}%s\\n" "$line"; done; exit $status'
)
"""A shell script that runs its arguments, and marks each line of their standard output."""

_MESSAGES: dict[Trouble, tuple[str, str]] = {
    "unschedulable": ("cannot be scheduled", "Check the site's settings in {config}."),
    "image-pull": ("could not get its image", "Check that nodes reach it, and `pull-secret` in {config}."),
    "out-of-memory": ("ran out of memory", "Raise `memory-gb` in {config}."),
    "preempted": ("was preempted", "Run it again."),
    "timed-out": ("ran out of time", "Raise `run-minutes` in {config}."),
    "lost": ("ended without a report", "Run it again. If this repeats, ask who runs the cluster."),
}
_CALL_SECONDS = 90
_OUTAGE_SECONDS = 180
_SLOWEST_POLL_SECONDS = 10


class JobError(EnvbuildError):
    """The cluster did not see a job through. This says nothing about the image."""

    def __init__(self, outcome: Trouble, detail: str, fix: str = "") -> None:
        what, usual = _MESSAGES[outcome]
        cause = f"The job {what}: {printable(detail).strip().rstrip('.')}."
        super().__init__(cause, fix or usual.format(config=config.path()))
        self.outcome = outcome


@dataclass(frozen=True)
class State:
    phase: Literal["waiting", "running", "ended"]
    node: str = ""
    detail: str = ""
    status: int = 0
    trouble: Trouble | None = None
    """Once ended, what cut it short. While waiting, what to call it if the wait is too long."""
    fix: str = ""

    def __str__(self) -> str:
        where = f" on {self.node}" if self.node else ""
        why = f" ({self.detail})" if self.detail else ""
        return self.phase + where + why


class Cluster(ABC):
    """A runner for one profile. Many threads may run jobs; leaving the `with` block cancels them all."""

    name: str
    needs_files: bool
    has_gpu = True
    site: Site

    def __init__(self, profile: Profile, cache: Cache, progress: Progress) -> None:
        self.profile = profile
        self.cache = cache
        self._progress = progress
        self.token = os.urandom(6).hex()
        """Marks the jobs of this runner, and no others."""
        self._mutex = threading.Lock()
        self._closed = threading.Event()
        self._submitted = 0
        self._states: dict[str, State] = {}
        self._due = self._answered = self._began = 0.0

    @abstractmethod
    def check(self) -> None:
        """Raises JobError if no node could ever run the profile. Needs no image."""

    @abstractmethod
    def nodes(self) -> list[Node]:
        """Those that have the profile's hardware."""

    @abstractmethod
    def render(self, plan: Plan, image: str, job: Job, number: int) -> str:
        """What would be submitted. `image` is where the nodes find it."""

    @abstractmethod
    def _submit(self, built: Built, job: Job, number: int) -> str:
        """The job's id."""

    @abstractmethod
    def _poll(self, job_ids: Sequence[str]) -> dict[str, State]: ...

    @abstractmethod
    def _log(self, job_id: str) -> bytes: ...

    @abstractmethod
    def _cancel(self, job_id: str) -> None: ...

    @abstractmethod
    def _cancel_all(self) -> None:
        """Ends and removes all our jobs."""

    def gpus(self, node: Node | None) -> int:
        hardware = self.profile.hardware
        return (node.gpus if node else hardware.count) if hardware.gpu else 0

    def run(self, built: Built, job: Job, progress: Progress) -> int:
        if job.node and job.node.unavailable:
            detail = f"{job.node.name} is {job.node.unavailable}"
            raise JobError("unschedulable", detail, "Run it again when the node is back.")
        with self._turn():
            self._submitted += 1
            job_id = self._submit(built, job, self._submitted)
            self._states[job_id] = State("waiting")
            self._due = self._answered = self._began = time.monotonic()
        state = self._follow(job_id, job, progress)
        with self._turn():
            if state.trouble:
                with suppress(EnvbuildError):  # It may have ended. `_cancel_all` comes after in any case.
                    self._cancel(job_id)
                raise JobError(state.trouble, state.detail, state.fix)
            output, rest = unframe(self._log(job_id))
        (job.stderr or write_stderr)(rest)
        (job.stdout or write_stdout)(output)
        return state.status

    def _follow(self, job_id: str, job: Job, progress: Progress) -> State:
        limit = time.monotonic() + 60 * self.site.wait_minutes
        shown = ""
        started = False
        while True:
            state = self._state(job_id)
            if state.node and job.placed:
                job.placed(state.node)
            if state.phase == "ended":
                return state
            started = started or state.phase == "running"
            if not started and time.monotonic() > limit:
                detail = f"it waited {self.site.wait_minutes:g} minutes ({state.detail or 'no reason given'})"
                return State("ended", detail=detail, trouble=state.trouble or "unschedulable")
            if str(state) != shown:
                shown = str(state)
                progress.note(printable(f"{self.profile.name}: job {job_id} is {shown}"))
            self._closed.wait(0.5)

    def _state(self, job_id: str) -> State:
        """One question to the scheduler serves all jobs, and it is asked less often as time goes by."""
        with self._turn():
            now = time.monotonic()
            if now >= self._due:
                unfinished = [name for name, state in self._states.items() if state.phase != "ended"]
                try:
                    self._states |= self._poll(unfinished)
                    self._answered = now
                except EnvbuildError:
                    if now - self._answered > _OUTAGE_SECONDS:
                        raise
                self._due = time.monotonic() + min(1 + (now - self._began) / 20, _SLOWEST_POLL_SECONDS)
            return self._states[job_id]

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One call at a time, however many nodes there are, and none once the run is over."""
        with self._mutex:
            if self._closed.is_set():
                raise cancellation.Cancelled
            yield

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        with self._mutex:  # A submission that is under way ends first.
            try:
                if self._submitted:
                    self._cancel_all()
            except EnvbuildError as error:
                left = f"Jobs marked {self.token} may be left until their time limit."
                self._progress.note(f"{left} {error.cause}")


def framed(command: Sequence[str]) -> list[str]:
    """The words stay apart, since the kernel limits the length of each."""
    return ["/bin/sh", "-c", FRAME, "sh", *command]


def unframe(log: bytes) -> tuple[bytes, bytes]:
    """The standard output of a command that ran under FRAME, and the rest of the log."""
    output, rest = bytearray(), bytearray()
    for line in log.split(b"\n"):
        other, marked, own = line.partition(_MARK)
        if marked:
            output += own + b"\n"
        if other:
            rest += other + b"\n"
    return bytes(output), bytes(rest)


class Refused(EnvbuildError):
    """A scheduler's program ran, and said no."""

    def __init__(self, program: str, said: str) -> None:
        self.said = printable(" ".join(said.split()))[-1500:]
        fix = f"Check that `{program}` works for you here, and the site's settings in {config.path()}."
        super().__init__(f"{program} failed: {self.said}", fix)


def call(command: Sequence[str], text: str = "", env: Mapping[str, str] | None = None) -> bytes:
    """Runs a scheduler's program out of Ctrl-C's reach, so that no submission or clean-up is half done."""
    if not shutil.which(command[0]):
        raise EnvbuildError(f"There is no `{command[0]}` on PATH.", "Install it, or use a login node.")
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True)
    try:
        output, said = process.communicate(os.fsencode(text), timeout=_CALL_SECONDS)
    except subprocess.TimeoutExpired:
        with process:
            process.kill()
        raise Refused(command[0], f"no answer in {_CALL_SECONDS} seconds") from None
    if process.returncode:
        raise Refused(command[0], said.decode(errors="replace"))
    return output
