"""Progress on standard error: bars on a terminal, plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from envbuild.base.progress import Advance, Progress, human_size, ignore

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 10


def progress() -> Progress:
    return _Terminal() if sys.stderr.isatty() else _Lines()


class _Lines(Progress):
    def note(self, text: str) -> None:
        sys.stderr.write(f"{text}\n")

    def status(self, text: str) -> None:
        if text:
            self.note(f"  {text}")

    @contextmanager
    def bar(self, label: str, total_bytes: int) -> Iterator[Advance]:
        if not total_bytes:
            yield ignore
            return
        self.note(f"{label} {human_size(total_bytes)}")
        done, said, mutex = 0, time.monotonic(), threading.Lock()

        def advance(amount: int) -> None:
            nonlocal done, said
            with mutex:
                done += amount
                if time.monotonic() - said > _SECONDS_BETWEEN_LINES and done < total_bytes:
                    said = time.monotonic()
                    self.note(f"{label}: {human_size(done)} of {human_size(total_bytes)}")

        yield advance


class _Terminal(Progress):
    """The display is live only while it has a bar, so a user's command gets a clean terminal."""

    def __init__(self) -> None:
        self._live: rich.progress.Progress | None = None

    def note(self, text: str) -> None:
        if self._live:
            self._live.console.print(text, markup=False, highlight=False)
        else:
            sys.stderr.write(f"\x1b[K{text}\n")

    def status(self, text: str) -> None:
        # With wrapping off, a long line cannot leave its start behind on the row above.
        line = "".join(filter(str.isprintable, text))
        sys.stderr.write(f"\x1b[K\x1b[?7l  {line}\x1b[?7h\r" if line else "\x1b[K")
        sys.stderr.flush()

    @contextmanager
    def bar(self, label: str, total_bytes: int) -> Iterator[Advance]:
        if not total_bytes:
            yield ignore
            return
        from rich import console, progress

        outermost = self._live is None
        live = self._live = self._live or progress.Progress(
            progress.TextColumn("{task.description:<11}"),
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=console.Console(stderr=True),
            refresh_per_second=4,
            redirect_stdout=False,
        )
        task = live.add_task(label, total=total_bytes)
        live.start()
        pending, mutex = 0, threading.Lock()

        def advance(amount: int) -> None:
            nonlocal pending
            with mutex:  # rich's own bookkeeping is too slow for every small file.
                pending += amount
                if abs(pending) >= total_bytes // 1000:
                    live.advance(task, pending)
                    pending = 0

        try:
            yield advance
            live.update(task, completed=total_bytes)
        finally:
            if outermost:
                live.stop()
                self._live = None
