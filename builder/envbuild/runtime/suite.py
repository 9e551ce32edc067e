"""Starting the smoke suite by any means, and reading its report. A bundle's installer uses this too."""

from collections import deque
from collections.abc import Callable, Sequence

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.base.progress import Progress
from envbuild.reports.model import Report
from envbuild.runtime.job import Job


def arguments(only: Sequence[str]) -> list[str]:
    return ["--json", *(f"--only={pattern}" for pattern in only)]


def run_suite(
    command: Sequence[str], start: Callable[[Job], int], progress: Progress, only: Sequence[str] = ()
) -> Report:
    """`start` runs a job to its end, and returns the exit status."""
    output, log = bytearray(), _Log(progress)
    status = start(Job([*command, *arguments(only)], stdout=output.extend, stderr=log.write))
    progress.status("")
    if not output.strip():
        raise EnvbuildError(f"The smoke suite ended with status {status} and no report:\n{log.tail()}")
    try:
        return Report.parse(bytes(output))
    except EnvbuildError as error:
        if status == UsageError.exit_status:
            raise UsageError(error.cause, error.fix) from None
        raise


class _Log:
    """Shows each line of the suite's standard error as the status, and keeps the last ones."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._lines: deque[str] = deque(maxlen=20)
        self._unfinished = b""

    def write(self, data: bytes) -> None:
        lines = (self._unfinished + data).split(b"\n")
        self._unfinished = lines.pop()
        for line in lines:
            self._lines.append(line.decode(errors="replace"))
            self._progress.status(self._lines[-1])

    def tail(self) -> str:
        return "\n".join([*self._lines, self._unfinished.decode(errors="replace")]).strip()
