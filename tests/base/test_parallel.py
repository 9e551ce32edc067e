import threading
from contextlib import closing
from itertools import count

import pytest

from envbuild.base.parallel import ahead, workers


def test_the_highest_rank_starts_first_and_equals_in_turn():
    busy, go, started = threading.Event(), threading.Event(), []
    with workers(1) as pool:
        pool.submit(lambda: (busy.set(), go.wait()))
        busy.wait()
        for name, rank in [("small", 1), ("large", 9), ("none", 0), ("large too", 9)]:
            pool.ranked(rank).submit(started.append, name)
        go.set()
    assert started == ["large", "large too", "small", "none"]


def test_the_first_failure_is_raised_and_nothing_starts_after_it():
    started = []
    with pytest.raises(ZeroDivisionError), workers(1) as pool:
        pool.submit(divmod, 1, 0)
        pool.submit(started.append, "later").result()
    assert started == []


@pytest.mark.parametrize("length", [0, 1, 3, 100])
def test_reading_ahead_keeps_the_order(length):
    assert list(ahead(iter(range(length)))) == list(range(length))


def test_reading_ahead_passes_on_a_failure():
    with pytest.raises(ZeroDivisionError):
        list(ahead(1 // n for n in range(9, -1, -1)))


def test_reading_ahead_is_bounded_and_ends_when_closed():
    endless, before = count(), threading.active_count()
    with closing(ahead(endless)) as items:
        assert next(items) == 0
    assert next(endless) < 10
    assert threading.active_count() <= before
