import threading
from itertools import count

import pytest

from envbuild.base import cancellation
from envbuild.base.cache import Cache
from envbuild.base.parallel import ahead, workers


def test_a_failure_in_an_outer_pool_stops_inner_pools_and_reading_ahead():
    reading = threading.Event()

    def endless():
        for _ in count():
            reading.set()
            cancellation.check()
            yield

    def fail():
        reading.wait()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError), workers(1) as outer:
        outer.submit(fail)
        with workers(1) as inner:
            inner.submit(lambda: sum(1 for _ in ahead(endless()))).result()


def test_a_wait_for_a_locked_entry_ends_with_the_work_around_it(tmp_path):
    with Cache(tmp_path) as cache, cache.exclusive("entry"), pytest.raises(KeyError), workers(1) as pool:
        waiting = pool.submit(cache.exclusive("entry").__enter__)
        raise KeyError
    assert isinstance(waiting.exception(), cancellation.Cancelled)


def test_work_after_a_failure_starts_afresh():
    with pytest.raises(ZeroDivisionError), workers(1) as pool:
        pool.submit(divmod, 1, 0).result()
    cancellation.check()
    with workers(1) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]
