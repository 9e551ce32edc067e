"""Running the smoke suite on a cluster: many profiles at once, on one node each or on all."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from envbuild.api.audit import audit_image, with_audit
from envbuild.api.build import build_image, describe
from envbuild.api.list import failed_audit, record_verdict
from envbuild.api.result import Result
from envbuild.api.steps import diagnosed
from envbuild.base.errors import EnvbuildError, UsageError, explained, suggest
from envbuild.base.progress import SILENT, Progress
from envbuild.image.built import Built
from envbuild.model import layout
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.oci.unpack import root_of
from envbuild.publish import records as prebuilt
from envbuild.publish import remote
from envbuild.reports import Check, Report
from envbuild.resolve.folder import ensure
from envbuild.runtime import suite
from envbuild.runtime.clusters import comparison as comparing
from envbuild.runtime.clusters.cluster import Cluster, JobError
from envbuild.runtime.clusters.kubernetes import Kubernetes
from envbuild.runtime.clusters.slurm import Slurm
from envbuild.runtime.job import Job, Node
from envbuild.runtime.runners import CLUSTERS


@dataclass(frozen=True)
class Run:
    """One job. It has a result if the suite reported, and an error if not."""

    profile: str
    node: str | None = None
    result: Result | None = None
    error: EnvbuildError | None = None
    differs: tuple[str, ...] = ()
    """How this node departs from the others."""

    @property
    def outcome(self) -> str:
        if isinstance(self.error, JobError):
            return self.error.outcome
        return "error" if self.error else "finished"

    @property
    def name(self) -> str:
        return self.profile + f" on {self.node}" * bool(self.node)

    def column(self) -> Report:
        """For a matrix. A job that was cut short has one check, which did not run."""
        if self.result and self.result.report:
            odd = f" This node differs: {'; '.join(self.differs)}." * bool(self.differs)
            return replace(self.result.report, profile=self.name, summary=self.result.report.summary + odd)
        cause = self.error.cause if self.error else ""
        checks = (Check("job", "not-run", "cluster", cause),)
        return Report(f"{self.name} ({self.outcome})", "failed", "No check ran.", checks)


@dataclass(frozen=True)
class Rendered:
    profile: str
    node: str | None
    text: str


@dataclass(frozen=True)
class _Target:
    session: Session
    cluster: Cluster
    result: Result
    built: Built
    audited: Report | None


def smoke_fleet(
    profiles: Sequence[ProfileRef],
    runner: str,
    *,
    each_node: bool = False,
    only: Sequence[str] = (),
    locked: bool = False,
    audit: bool = False,
    progress: Progress = SILENT,
) -> list[Run]:
    """Submits each profile as soon as its image is there, then waits for all. One's trouble stops no other.

    Any exception, Ctrl-C included, cancels the jobs. With `audit`, each image is also audited here.
    """
    with _clusters(profiles, runner, progress) as clusters:
        runs: dict[int, list[Run]] = {}
        started = {}
        for number, (session, cluster) in enumerate(clusters):
            try:
                with explained():
                    cluster.check()
                    nodes: Sequence[Node | None] = cluster.nodes() if each_node else [None]
                    target = _prepare(session, cluster, locked, audit)
            except EnvbuildError as error:
                runs[number] = [Run(session.profile.name, error=error)]
            else:
                started[number] = target, [_begin(target, node, only) for node in nodes]
        for number, (target, futures) in started.items():
            runs[number] = _conclude(target, [future.result() for future in futures], keep=not only)
        return [run for number in sorted(runs) for run in runs[number]]


def render_jobs(
    profiles: Sequence[ProfileRef],
    runner: str,
    *,
    each_node: bool = False,
    only: Sequence[str] = (),
    locked: bool = False,
    progress: Progress = SILENT,
) -> list[Rendered]:
    """The batch scripts or manifests. Nothing is built, and only `each_node` asks the cluster anything."""
    rendered = []
    with _clusters(profiles, runner, progress) as clusters:
        for session, cluster in clusters:
            if each_node:
                cluster.check()
            nodes: Sequence[Node | None] = cluster.nodes() if each_node else [None]
            plan = ensure(session, locked=locked).plan
            image = remote.presumed(session, plan, cluster.needs_files)
            for number, node in enumerate(nodes, 1):
                task = Job([layout.SUITE, *suite.arguments(only)], node=node)
                text = cluster.render(plan, image, task, number)
                rendered.append(Rendered(session.profile.name, node.name if node else None, text))
    return rendered


@contextmanager
def _clusters(
    profiles: Sequence[ProfileRef], runner: str, progress: Progress
) -> Iterator[list[tuple[Session, Cluster]]]:
    if runner not in CLUSTERS:
        raise UsageError(f"{runner!r} is not a cluster's runner.", suggest(runner, CLUSTERS))
    kind = Slurm if runner == Slurm.name else Kubernetes
    with ExitStack() as stack:
        sessions = [stack.enter_context(open_session(profile, progress)) for profile in profiles]
        yield [
            (session, session.resources.enter_context(kind(session.profile, session.cache, progress)))
            for session in sessions
        ]


def _prepare(session: Session, cluster: Cluster, locked: bool, audit: bool) -> _Target:
    prebuilt.configured_registry()  # A slip in its name shows now, and not after the job.
    if cluster.needs_files:
        result, built = build_image(session, "native", locked, unpack=True)
        assert built.image
        root_of(built.image, session.store, session.progress)
    else:
        state = ensure(session, locked=locked)
        result, built = state.result, remote.published(session, state.plan)
    audited = audit_image(session, build_image(session, "native", locked, unpack=True)[1]) if audit else None
    result = replace(result, image=describe(built, False), runner=cluster.name, reference=built.reference)
    return _Target(session, cluster, result, built, audited)


def _begin(target: _Target, node: Node | None, only: Sequence[str]) -> Future[Run]:
    """Ctrl-C reaches only the main thread, so it never cuts a submission in two."""
    future: Future[Run] = Future()

    def work() -> None:
        try:
            future.set_result(_run(target, node, only))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def _run(target: _Target, node: Node | None, only: Sequence[str]) -> Run:
    session, where = target.session, [node.name if node else None]

    def start(task: Job) -> int:
        task = replace(task, node=node, placed=partial(where.insert, 0))
        return target.cluster.run(target.built, task, session.progress)

    try:
        with explained():
            report = diagnosed(session, suite.run_suite([layout.SUITE], start, SILENT, only))
    except EnvbuildError as error:
        return Run(session.profile.name, where[0], error=error)
    report = with_audit(report, target.audited) if target.audited else report
    facts = {**target.result.facts, **({"Node": where[0]} if where[0] else {})}
    return Run(session.profile.name, where[0], replace(target.result, report=report, facts=facts))


def _conclude(target: _Target, runs: list[Run], keep: bool) -> list[Run]:
    """One bad node is no fault of the image, so the verdict that is kept is that of a usual node."""
    reports = {str(run.node): run.result.report for run in runs if run.result and run.result.report}
    odd = comparing.differences(reports)
    runs = [replace(run, differs=odd.get(str(run.node), ())) for run in runs]
    session, plan = target.session, target.built.plan
    if not (reports and keep) or (failed_audit(session.cache, plan) and not target.audited):
        return runs
    usual = min((run for run in runs if run.result), key=lambda run: len(run.differs))
    assert usual.result
    record_verdict(session.cache, plan, usual.result)
    if attached := remote.attach_verdict(session, target.built):
        result = replace(usual.result, facts={**usual.result.facts, "Attached": attached})
        return [replace(run, result=result) if run is usual else run for run in runs]
    return runs
