"""Finding the newest release that works, in few trials."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def last_good(items: Sequence[T], good: int, works: Callable[[T], bool]) -> T:
    """The last item that works, given that the one at `good` does and that the next after all does not."""
    first_bad = bisect_left(items, True, lo=good + 1, key=lambda item: not works(item))
    return items[first_bad - 1]


def widening(count: int) -> list[int]:
    """Positions to try when nothing hints at one: the last, then ever further back, and the first."""
    steps = (count - (1 << power) for power in range(count.bit_length() + 1))
    return list(dict.fromkeys(max(step, 0) for step in steps)) if count else []
