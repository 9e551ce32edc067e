"""`envbuild smoke --runner slurm` and `--runner kubernetes`, for many profiles at once."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from envbuild.api.result import Result
from envbuild.api.steps import Builder, diagnosed, lock_and_build, result_of
from envbuild.base.errors import EnvbuildError, explained
from envbuild.base.progress import SILENT, Progress
from envbuild.image.built import Built
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.oci.unpack import root_of
from envbuild.publish import remote
from envbuild.publish.registries import configured_registry
from envbuild.reports import Check, Report
from envbuild.resolve.folder import ensure
from envbuild.runtime import suite, verdicts
from envbuild.runtime.checks import suite_command
from envbuild.runtime.clusters import fleet
from envbuild.runtime.clusters.cluster import Cluster, JobError
from envbuild.runtime.job import Job, Node
from envbuild.runtime.review import audit_image, with_review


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
        return f"{self.profile} on {self.node}" if self.node else self.profile

    def column(self) -> Report:
        """For a matrix. A job that was cut short has one check, which did not run."""
        if self.result and self.result.report:
            odd = f" This node differs: {'; '.join(self.differs)}." if self.differs else ""
            return replace(self.result.report, profile=self.name, summary=self.result.report.summary + odd)
        cause = self.error.cause if self.error else ""
        checks = (Check("job", "not-run", "cluster", cause),)
        return Report(f"{self.name} ({self.outcome})", "failed", "No check ran.", checks)


@dataclass(frozen=True)
class Rendered:
    profile: str
    node: str | None
    text: str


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
    with ExitStack() as stack:
        sessions = [stack.enter_context(open_session(profile, progress)) for profile in profiles]
        clusters = [fleet.open_cluster(session, runner) for session in sessions]
        waits = [
            _submit(session, cluster, each_node, only, locked, audit)
            for session, cluster in zip(sessions, clusters, strict=True)
        ]
        with explained():
            return [run for wait in waits for run in wait()]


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
    for profile in profiles:
        with open_session(profile, progress) as session:
            cluster = fleet.open_cluster(session, runner)
            if each_node:
                cluster.check()
            nodes: Sequence[Node | None] = cluster.nodes() if each_node else [None]
            plan = ensure(session, locked).plan
            image = remote.presumed(session, plan, cluster.needs_files)
            command = [*suite_command(plan), *suite.arguments(only)]
            for number, node in enumerate(nodes, 1):
                text = cluster.render(plan, image, Job(command, node=node), number)
                rendered.append(Rendered(plan.profile.name, node.name if node else None, text))
    return rendered


def _submit(
    session: Session, cluster: Cluster, each_node: bool, only: Sequence[str], locked: bool, audit: bool
) -> Callable[[], list[Run]]:
    """Returns a function that waits for the profile's jobs."""
    name = session.profile.name
    try:
        with explained():
            cluster.check()
            nodes: Sequence[Node | None] = cluster.nodes() if each_node else [None]
            result, built = _image(session, cluster, locked)
            audited = None
            if audit:
                audited = audit_image(session, lock_and_build(Builder(session, unpack=True), locked)[1])
    except EnvbuildError as error:
        refused = Run(name, error=error)
        return lambda: [refused]
    futures = [fleet.submit(cluster, built, node, only, session.progress) for node in nodes]

    def run_of(each: fleet.NodeReport) -> Run:
        if each.report is None:
            return Run(name, each.node, error=each.error)
        report = with_review(diagnosed(session, each.report), built.plan, audited)
        facts = {**result.facts, "Node": each.node} if each.node else result.facts
        return Run(name, each.node, replace(result, report=report, facts=facts), differs=each.differs)

    def wait() -> list[Run]:
        runs = [run_of(each) for each in fleet.gather(futures)]
        return runs if only else _keep_verdict(session, built, runs, audit)

    return wait


def _image(session: Session, cluster: Cluster, locked: bool) -> tuple[Result, Built]:
    configured_registry()  # A slip in its name shows now, and not after the job.
    if cluster.needs_files:
        result, built = lock_and_build(Builder(session, unpack=True), locked)
        assert built.image
        root_of(built.image, session.store, session.progress)
    else:
        state = ensure(session, locked)
        built = remote.published(session, state.plan)
        result = result_of(state, built)
    return replace(result, runner=cluster.name, reference=built.reference), built


def _keep_verdict(session: Session, built: Built, runs: list[Run], audited: bool) -> list[Run]:
    """One bad node is no fault of the image, so the verdict that is kept is that of a usual node."""
    usual = min((run for run in runs if run.result), key=lambda run: len(run.differs), default=None)
    if usual is None:
        return runs
    assert usual.result and usual.result.report
    if not verdicts.record(session.cache, built, usual.result.report, audited):
        return runs
    if attached := remote.attach_verdict(session, built):
        result = replace(usual.result, facts={**usual.result.facts, "Attached": attached})
        return [replace(run, result=result) if run is usual else run for run in runs]
    return runs
