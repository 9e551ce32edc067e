"""Taking a project through the tools, and keeping what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from projects import report
from projects.contenders import Contender
from projects.disk import Disk
from projects.listing import Project
from projects.results import LOCKED, TIMED_OUT, Result, Results
from projects.trial import Ended, Trial

_DEFAULT_PYTHON = "3.11"
_TIMED_LOCKS = 3


@dataclass(frozen=True)
class Run:
    contenders: Sequence[Contender]
    disk: Disk
    results: Results
    limit_s: float
    locks_only: bool
    again: bool

    def take(self, project: Project) -> None:
        for contender in self.contenders:
            if self._is_done(project, contender):
                continue
            with self.disk.in_use():
                attempt = self._best_lock if self.locks_only else self._try
                result = attempt(project, contender)
            self.results.write(project.name, contender.name, result, locks_only=self.locks_only)
            times = ", ".join(f"{step} {seconds:.1f} s" for step, seconds in result.seconds.items())
            print(f"{project.name} with {contender.name}: {report.summary(result)}; {times}", flush=True)

    def _is_done(self, project: Project, contender: Contender) -> bool:
        """uv's result lapses when envbuild has since chosen another Python."""
        earlier = self.results.read(project.name, contender.name, locks_only=self.locks_only)
        if earlier is None or self.again:
            return False
        return earlier.outcome != TIMED_OUT and earlier.python in ("", self._python(project))

    def _best_lock(self, project: Project, contender: Contender) -> Result:
        """The first lock only warms the caches and builds the sources. No lock sees an earlier one."""
        tries = []
        for _ in range(1 + _TIMED_LOCKS):
            tries.append(self._try(project, contender))
            if tries[-1].outcome != LOCKED:
                return tries[-1]
        return min(tries[1:], key=lambda result: result.seconds["lock"])

    def _try(self, project: Project, contender: Contender) -> Result:
        with self.disk.scratch() as scratch:
            trial = Trial(project, scratch, self.limit_s)
            try:
                contender.lock(trial, self._python(project))
                if not self.locks_only:
                    contender.build(trial)
            except Ended as end:
                trial.result.outcome = end.outcome
                trial.result.message = f"{trial.result.message}\n{end.message}".strip()
        return trial.result

    def _python(self, project: Project) -> str:
        """The one that envbuild chose, if it has."""
        ours = self.results.read(project.name, "envbuild", locks_only=self.locks_only)
        return (ours.python if ours else "") or project.python or _DEFAULT_PYTHON
