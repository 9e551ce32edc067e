"""Thread pools in which the first failure, or Ctrl-C, stops all the work around them."""

import heapq
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import ParamSpec, TypeVar

from envbuild.base import cancellation
from envbuild.base.cancellation import Cancelled

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

_AHEAD = 3


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Pool:
    """Of the tasks that wait, that of the highest rank starts first, and of equals the earliest."""

    _executor: ThreadPoolExecutor
    _rank: float = 0
    _waiting: list[tuple[float, int, Callable[[], None]]] = field(default_factory=list)
    _order: Iterator[int] = field(default_factory=count)
    _mutex: threading.Lock = field(default_factory=threading.Lock)

    def ranked(self, rank: float) -> "Pool":
        """The same pool, for tasks of this rank. Rank by size, or the largest is left running alone."""
        return replace(self, _rank=rank)

    def submit(self, task: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def guarded() -> None:
            try:
                cancellation.check()
                future.set_result(task(*args, **kwargs))
            except BaseException as error:
                if isinstance(error, Exception) and not isinstance(error, Cancelled):
                    cancellation.current().cancel(error)
                future.set_exception(error)

        with self._mutex:
            self._executor.submit(self._run_next)
            heapq.heappush(self._waiting, (-self._rank, next(self._order), guarded))
        return future

    def map(self, task: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        futures = [self.submit(task, item) for item in items]
        return [future.result() for future in futures]

    def _run_next(self) -> None:
        with self._mutex:
            _, _, task = heapq.heappop(self._waiting)
        task()


@contextmanager
def workers(count: int) -> Iterator[Pool]:
    with cancellation.scope() as scope:
        executor = _threads(count)
        try:
            yield Pool(executor)
        except Exception as error:
            scope.cancel(error)
            executor.shutdown()
            if scope.failure and scope.failure is not error:
                raise scope.failure from None
            raise
        except BaseException:
            # Do not keep someone who pressed Ctrl-C waiting for a stalled connection.
            scope.cancel(Cancelled())
            executor.shutdown(wait=False)
            raise
        executor.shutdown()


def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "envbuild", initializer=cancellation.current().join)


def ahead(items: Iterator[T]) -> Generator[T]:
    """The items, made on another thread while the last ones are used. Closing it ends that thread."""
    with _threads(1) as thread:

        def more() -> Future[list[T]]:
            return thread.submit(list, islice(items, _AHEAD))

        coming = more()
        while ready := coming.result():
            coming = more()
            yield from ready
