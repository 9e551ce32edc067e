"""Finding the release at which something starts or stops working, in few trials. Releases are positions."""

from bisect import bisect_left
from collections.abc import Callable


def first_good(bad: int, end: int, works: Callable[[int], bool]) -> int:
    """The first position after `bad` that works, or `end` if none before that does."""
    return bisect_left(range(end), True, lo=bad + 1, key=works)


def last_good(good: int, bad: int, works: Callable[[int], bool]) -> int:
    return first_good(good, bad, lambda position: not works(position)) - 1


def widening(count: int) -> list[int]:
    """Positions to try when nothing hints at one: the last, then ever further back, and the first."""
    steps = (count - (1 << power) for power in range(count.bit_length() + 1))
    return list(dict.fromkeys(max(step, 0) for step in steps)) if count else []
