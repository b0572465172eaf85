"""A preemptor's reservation, from the evictions to its start."""

import pytest

from shim.core.actions.reclaim.evictions import EXIT_SECONDS
from shim.sandbox.manifests import node
from tests.support.preemption import Arena, member, pod, queue

OWNER, GUEST = queue("owner", guaranteed={"vcore": 8}), queue("guest")


def one_guest_on_each(count):
    arena = Arena(OWNER, GUEST, nodes=[1] * count)
    arena.run(*(pod(f"g{n}", "guest", nodeName=f"n{n}") for n in range(1, count + 1)))
    return arena


def test_capacity_stays_reserved_through_a_slow_exit():
    arena = one_guest_on_each(2)
    assert arena.contend(pod("a", "owner")) == ["g2"]
    arena.terminate("g2")
    arena.apply(pod("thief", "guest", priority=9))
    arena.advance(EXIT_SECONDS - 1)
    arena.finish("g2")
    assert (arena.node_of("a"), arena.node_of("thief"), arena.evicted) == ("n2", None, ["g2"])
    assert not any(each.preempting for each in arena.partition.reservations.by_holder.values())


def test_a_victim_that_never_exits_is_given_up_on():
    arena = one_guest_on_each(2)
    arena.contend(pod("a", "owner"))
    arena.terminate("g2")
    arena.advance(EXIT_SECONDS)
    assert (arena.evicted, arena.task("a").nominated) == (["g2", "g1"], "n1")


def test_a_preemptor_does_not_wait_for_the_victim_of_another():
    arena = Arena(OWNER, GUEST, nodes=[2])
    arena.run(pod("g1", "guest"), pod("g2", "guest"))
    arena.contend(pod("a", "owner"))
    arena.contend(pod("b", "owner"))
    arena.finish("g2")
    assert (arena.node_of("a"), arena.node_of("b")) == ("n1", None)


def test_capacity_is_released_when_the_preemptor_is_deleted():
    arena = one_guest_on_each(1)
    arena.contend(pod("a", "owner"), pod("next", "guest"))
    arena.finish("a", "g1")
    assert arena.node_of("next") == "n1"


def test_a_cordon_of_the_nominated_node_leads_to_another_plan():
    arena = one_guest_on_each(2)
    arena.contend(pod("a", "owner"))
    arena.apply(node("n2", cpu=1, unschedulable=True))
    arena.finish("g2")
    assert arena.evicted == ["g2", "g1"]


@pytest.mark.parametrize("size", [1, 2])
def test_a_refused_eviction_leads_at_once_to_another_plan(size):
    arena = one_guest_on_each(3)
    askers = [member(f"m{n}", "owner", "gang", size) for n in range(size)] if size > 1 else [pod("m0", "owner")]
    refused = arena.contend(*askers)[-1]
    arena.refuse(refused)
    assert len(set(arena.evicted)) == len(arena.evicted) == size + 1
    arena.finish(*(name for name in arena.evicted if name != refused))
    assert arena.node_of("m0")


@pytest.mark.parametrize("terminating", [True, False])
def test_a_restart_in_the_middle_evicts_no_second_set(terminating):
    arena = one_guest_on_each(2)
    arena.contend(pod("a", "owner"), pod("thief", "guest", priority=9))
    arena.terminate(*["g2"] * terminating)
    arena.restart_core()
    arena.advance(30)
    arena.finish("g2")
    assert (arena.node_of("a"), arena.evicted) == ("n2", ["g2"])


def test_a_crowd_of_hopeless_pods_wakes_the_core_only_a_few_times_a_second():
    arena = Arena(OWNER, GUEST, nodes=[1])
    arena.apply(*(pod(f"huge{number}", "owner", cpu=2 + number) for number in range(200)))
    arena.run(pod("younger", "guest"))
    timers, wakings = arena.partition.timers, []
    while len(wakings) < 50:
        arena.advance(timers.next_deadline - timers.now + 0.001)
        wakings.append(timers.now)
    assert 1 <= sum(moment > timers.now - 1 for moment in wakings) <= 5


def test_a_restart_keeps_what_was_cleared_for_members_that_do_not_exist_yet():
    arena = one_guest_on_each(3)
    assert arena.contend(member("m0", "owner", "gang", 3)) == ["g1", "g2", "g3"]
    arena.terminate("g1", "g2", "g3")
    arena.finish("g1")
    arena.restart_core()
    arena.run(pod("thief", "guest", priority=9))
    arena.finish("g2")
    assert arena.node_of("thief") is None
    arena.finish("g3")
    assert arena.node_of("m0")
    assert arena.leftovers() == []
