from hypothesis import given
from hypothesis import strategies as st

from envbuild.prove import search


@given(st.lists(st.integers(0, 500), min_size=3, max_size=3).map(sorted))
def test_the_last_good_release_is_found_in_few_trials(positions):
    guess, last, newest = positions
    tried = []

    def works(position):
        tried.append(position)
        return position <= last

    assert search.last_good(guess, newest + 1, works) == last
    assert len(tried) <= (newest - guess).bit_length()
    assert all(guess < position <= newest for position in tried)


def test_with_no_hint_the_steps_back_widen():
    assert [search.widening(count) for count in (0, 1, 11)] == [[], [0], [10, 9, 7, 3, 0]]
