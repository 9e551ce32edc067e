"""Stopping all the threads of a piece of work, when one fails or the user presses Ctrl-C.

The outermost thread pool opens a scope, and the pools and threads inside it share that scope. Work that
takes long calls `check` between its steps. Outside any scope, nothing is ever cancelled.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Cancelled(Exception):
    """Ends a thread whose work has failed elsewhere or was interrupted."""


class Scope:
    def __init__(self) -> None:
        self.stopped = threading.Event()
        self.failure: Exception | None = None

    def cancel(self, reason: Exception) -> None:
        """The first reason is the one to report."""
        self.failure = self.failure or reason
        self.stopped.set()

    def join(self) -> None:
        """Makes this the scope of a new thread."""
        _current.set(self)


_current: ContextVar[Scope | None] = ContextVar("cancellation", default=None)


def current() -> Scope:
    return _current.get() or Scope()


@contextmanager
def scope() -> Iterator[Scope]:
    """The scope that is open already, else a new one until the block ends."""
    active = current()
    token = _current.set(active)
    try:
        yield active
    finally:
        _current.reset(token)


def check() -> None:
    active = _current.get()
    if active and active.stopped.is_set():
        raise Cancelled


def sleep(seconds: float) -> None:
    current().stopped.wait(seconds)
    check()
