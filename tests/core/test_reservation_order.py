"""Of any reservations one comes last. Otherwise they would take each other's nodes for ever, and scheduling stops."""

import random
from graphlib import TopologicalSorter

import pytest

from shim.core.state.reservations import Reason
from tests.support.preemption import Arena, pod, queue


@pytest.mark.parametrize("seed", range(10))
def test_reservations_never_outrank_each_other_in_a_circle(seed):
    dice = random.Random(seed)
    arena = Arena(queue("x", queue("a"), queue("b")), queue("y", priority_policy="fence"))
    arena.run(*(pod(f"p{n}", dice.choice(["x.a", "x.b", "y"]), priority=dice.choice([0, 0, 1])) for n in range(12)))
    reservations, own = arena.partition.reservations, {}
    for ask in arena.partition.asks.values():
        own[ask] = reservations.open(ask, Reason.BACKFILL, arena.now)
        own[ask].usage = tuple(dice.random() for _ in ask.app.queue.lineage)  # each is from another moment
    behind = {own[ask]: reservations.outranked_by(ask, own[ask]) for ask in own}
    assert [len(behind[each]) for each in TopologicalSorter(behind).static_order()] == list(range(12))
