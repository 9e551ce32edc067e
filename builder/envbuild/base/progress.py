"""How long commands tell their caller what is happening."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Progress:
    """Shows nothing. Subclass it to follow a command; any thread may call it."""

    def note(self, text: str) -> None:
        """One line of news."""

    def status(self, text: str) -> None:
        """What is going on right now. The next call outdates it."""

    @contextmanager
    def bar(self, label: str, total_bytes: int) -> Iterator[Advance]:
        """Work that is counted in bytes. The command calls the result with each amount done."""
        yield ignore


def ignore(_amount: int) -> None:
    pass


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.2f} GB"


SILENT = Progress()
