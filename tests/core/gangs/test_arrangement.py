"""The search by amounts, against brute force."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest

from shim.core.gangs.arrangement import MemberKind, Tie, arrange
from shim.core.gangs.search import STEPS


def solve(kinds, ties, free):
    """The layout, and the steps that it took."""
    steps, spent = arrange(kinds, ties, np.array(free)), 0
    try:
        while True:
            spent += next(steps)
    except StopIteration as end:
        return end.value, spent


def is_valid(kinds, ties, free, layout):
    used, counts, domains = np.zeros_like(free), Counter(), {}
    for number, node, count in layout:
        used[node] += count * np.array(kinds[number].demand)
        counts[number, node] += count
        for tie in kinds[number].ties:
            domains.setdefault(tie, set()).add(ties[tie].domains[node])
    whole = all(
        sum(counts[number, node] for node in range(len(free))) == kind.members for number, kind in enumerate(kinds)
    )
    allowed = all(count <= kinds[number].most[node] for (number, node), count in counts.items())
    return (
        whole
        and allowed
        and (used <= free).all()
        and all(len(each) == 1 and 0 not in each for each in domains.values())
    )


def brute_force(kinds, ties, free):
    nodes = range(len(free))
    for choice in itertools.product(*(itertools.combinations_with_replacement(nodes, kind.members) for kind in kinds)):
        if is_valid(kinds, ties, free, [(number, node, 1) for number, own in enumerate(choice) for node in own]):
            return True
    return False


def random_problem(dice):
    """Replicas, often alike, each perhaps within a rack and all perhaps within a block."""
    free = [[dice.randint(2, 8), dice.randint(2, 6)] for _ in range(4)]
    racks = np.array([dice.choice([0, 1, 1, 2, 2, 3, 3]) for _ in free])
    blocks = (racks + 1) // 2 if dice.random() < 0.7 else np.array([dice.randint(1, 2) for _ in free])
    kinds, ties = [], [Tie("block", blocks)] * dice.randint(0, 1)
    outer, replica = tuple(range(len(ties))), None
    while sum(kind.members for kind in kinds) < 4:
        if replica is None or dice.random() < 0.4:
            most = np.array([dice.choice([0, 1, 9, 9, 9]) for _ in free])
            sizes = dice.choice([[1], [2], [1, 1]])
            replica = [MemberKind(size, (dice.randint(1, 4), dice.randint(0, 3)), most) for size in sizes]
        inner = (len(ties),) if dice.random() < 0.6 else ()
        ties += [Tie("rack", racks)] * len(inner)
        kinds += [kind._replace(ties=outer + inner) for kind in replica]
    return kinds, ties, free


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_an_arrangement_exactly_if_there_is_one(seed):
    dice, outcomes = random.Random(seed), set()
    for _ in range(60):
        problem = random_problem(dice)
        layout, _ = solve(*problem)
        assert is_valid(*problem, layout) if layout else not brute_force(*problem)
        outcomes.add(bool(layout))
    assert outcomes == {True, False}


@pytest.mark.parametrize("seed", range(6))
def test_large_gangs_that_fill_their_nodes_exactly_are_found_within_a_few_attempts(seed):
    dice, sizes, counts, free = random.Random(seed), [7, 4, 3][: 2 + seed % 2], Counter(), []
    for _ in range(200):
        own = dice.choices(sizes, k=dice.randint(2, 5))
        counts.update(own)
        free.append([sum(own)])
    kinds = [MemberKind(counts[size], (size,), np.full(len(free), 99)) for size in sizes]
    layout, spent = solve(kinds, [], free)
    assert is_valid(kinds, [], free, layout)
    assert spent < 12 * STEPS


@pytest.mark.parametrize(("replicas", "fits"), [(40, True), (41, False)])
def test_alike_replicas_are_counted_and_not_permuted(replicas, fits):
    nodes = np.arange(200)
    ties = [Tie("block", nodes // 100 + 1), *[Tie("rack", nodes // 5 + 1)] * replicas]
    kinds = [MemberKind(2, (8,), np.ones_like(nodes), (0, 1 + number)) for number in range(replicas)]
    layout, spent = solve(kinds, ties, [[8]] * 200)
    assert bool(layout) == fits
    assert spent < STEPS
