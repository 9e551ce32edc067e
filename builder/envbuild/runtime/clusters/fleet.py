"""Running the smoke suite on a cluster: on one node that it chooses, or on every node."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from envbuild.base.errors import EnvbuildError, UsageError, explained, suggest
from envbuild.base.progress import SILENT, Progress
from envbuild.image.built import Built
from envbuild.model.session import Session
from envbuild.reports import Report
from envbuild.runtime.checks import suite_command
from envbuild.runtime.clusters.cluster import Cluster
from envbuild.runtime.clusters.comparison import differences
from envbuild.runtime.clusters.kubernetes import Kubernetes
from envbuild.runtime.clusters.slurm import Slurm
from envbuild.runtime.job import Job, Node
from envbuild.runtime.runners import CLUSTERS
from envbuild.runtime.suite import run_suite


@dataclass
class NodeReport:
    """It has a report if the suite gave one, and an error if not."""

    node: str | None
    report: Report | None = None
    error: EnvbuildError | None = None
    differs: tuple[str, ...] = ()


def open_cluster(session: Session, runner: str) -> Cluster:
    """The cluster's jobs are cancelled when the session ends."""
    if runner not in CLUSTERS:
        raise UsageError(f"{runner!r} is not a cluster's runner.", suggest(runner, CLUSTERS))
    kind = Slurm if runner == Slurm.name else Kubernetes
    return session.resources.enter_context(kind(session.profile, session.cache, session.progress))


def submit(
    cluster: Cluster, built: Built, node: Node | None, only: Sequence[str], progress: Progress
) -> Future[NodeReport]:
    """Ctrl-C reaches only the main thread, so it never cuts a submission in two."""
    future: Future[NodeReport] = Future()
    outcome = NodeReport(node.name if node else None)

    def placed(name: str) -> None:
        outcome.node = name

    def start(job: Job) -> int:
        return cluster.run(built, replace(job, node=node, placed=placed), progress)

    def work() -> None:
        try:
            with explained():
                outcome.report = run_suite(suite_command(built.plan), start, SILENT, only)
        except EnvbuildError as error:
            outcome.error = error
        except Exception as error:
            future.set_exception(error)
            return
        future.set_result(outcome)

    threading.Thread(target=work, daemon=True).start()
    return future


def gather(futures: Sequence[Future[NodeReport]]) -> list[NodeReport]:
    """Waits for one profile's jobs, and notes how each node departs from the others."""
    outcomes = [future.result() for future in futures]
    odd = differences({str(each.node): each.report for each in outcomes if each.report})
    return [replace(each, differs=odd.get(str(each.node), ())) for each in outcomes]
