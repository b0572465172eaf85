"""Timers, and the ranking that they are built on."""

from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from shim.util.ranking import Ranking
from shim.util.timers import Timers


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.none() | st.integers(0, 3))))
def test_a_ranking_is_a_stable_sort_of_the_latest_ranks(changes):
    ranking, ranks = Ranking(), {}
    for item, rank in changes:
        if rank != ranks.get(item):
            ranks.pop(item, None)
        if rank is None:
            ranking.discard(item)
        else:
            ranking.set(item, (rank,))
            ranks[item] = rank
        assert list(ranking) == sorted(ranks, key=ranks.get)
        assert not ranks or ranking.first() == min(ranks, key=ranks.get)


def test_timers_fire_once_in_the_order_of_their_latest_deadlines():
    timers, fired = Timers(100), []
    for name, delay in (("moved", 1), ("early", 2), ("cancelled", 2), ("moved", 3), ("late", 9)):
        timers.set(name, delay, partial(fired.append, name))
    timers.cancel("cancelled")
    timers.advance(103)
    timers.advance(50)
    assert (fired, timers.now, timers.next_deadline) == (["early", "moved"], 103, 109)
