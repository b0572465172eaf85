"""Who may take from whom."""

import pytest

from shim.sandbox.manifests import node
from tests.support.preemption import DELAY, Arena, budget, document, pod, queue

OWNER, GUEST = queue("owner", guaranteed={"vcore": 2}), queue("guest")
OPT_OUT = {"yunikorn.apache.org/allow-preemption": "false"}


def full_of(*pods, queues=(OWNER, GUEST), **options):
    arena = Arena(*queues, nodes=[len(pods)], **options)
    for each in pods:
        arena.run(each)
    return arena


def guests(count, queue="guest", **more):
    return [pod(f"g{number}", queue, app="guests", **more) for number in range(count)]


def daemon(name, **more):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    manifest = pod(name, "guest", affinity=affinity, **more)
    manifest["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d"}]
    return manifest


def test_the_newest_pod_goes_once_the_delay_has_passed_and_both_sides_are_told():
    arena = full_of(*guests(3))
    arena.apply(pod("a", "owner"))
    arena.advance(DELAY - 1)
    assert arena.evicted == []
    arena.advance(1)
    grounds = "queue root.owner is guaranteed 2 vcore"
    assert ("g2", "Preempted", f"preempted for pod default/a of queue root.owner: {grounds}") in arena.events
    assert ("a", "Preempting", f"preempting default/g2 of queue root.guest: {grounds}") in arena.events
    assert arena.task("a").nominated == "n1"
    assert arena.reason("a").startswith("room is being made for it on n1; 0/1 nodes")


def test_a_queue_takes_no_more_than_its_guarantee():
    arena = full_of(*guests(4))
    assert arena.contend(*(pod(f"a{number}", "owner") for number in range(3))) == ["g2", "g3"]


def test_a_victim_keeps_its_guarantee_and_so_does_its_parent():
    team = queue("team", queue("guest"), guaranteed={"vcore": 3})
    arena = full_of(*guests(4, "team.guest"), queues=(OWNER, team))
    assert arena.contend(pod("a", "owner"), pod("b", "owner")) == ["g3"]


def test_a_queue_within_its_guarantee_gives_nothing():
    arena = full_of(*guests(1), queues=(OWNER, queue("guest", guaranteed={"vcore": 1})))
    assert arena.contend(pod("a", "owner")) == []


def test_a_full_parent_does_not_stop_a_child_from_taking_from_its_sibling():
    team = queue("team", OWNER, GUEST, guaranteed={"vcore": 2, "memory": "64Mi"})
    arena = full_of(*guests(2, "team.guest"), queues=(team,))
    assert arena.contend(pod("a", "team.owner")) == ["g1"]


@pytest.mark.parametrize(
    ("owner", "guest", "priority", "taken"),
    [
        ({}, {}, 0, True),
        ({}, {}, 1, False),
        ({"priority_offset": 1}, {}, 1, True),
        ({}, {"priority_offset": 1}, 0, False),
        ({}, {"priority_policy": "fence"}, 100, True),
        ({"priority_policy": "fence", "priority_offset": -1}, {}, 0, False),
        ({}, {"preemption_policy": "disabled"}, 0, False),
        ({}, {"preemption_policy": "fence"}, 0, True),
        ({"preemption_policy": "fence"}, {}, 0, False),
    ],
)
def test_priorities_and_fences(owner, guest, priority, taken):
    queues = (queue("owner", guaranteed={"vcore": 2}, **owner), queue("guest", **guest))
    arena = full_of(*guests(1, priority=priority), queues=queues)
    assert bool(arena.contend(pod("a", "owner"))) == taken


@pytest.mark.parametrize("by_class", [False, True])
def test_a_pod_that_opted_out_goes_last(by_class):
    arena = Arena(OWNER, GUEST, nodes=[1, 1])
    arena.apply({"kind": "PriorityClass", "metadata": {"name": "shy", "annotations": OPT_OUT}})
    shy = pod("shy", "guest", priority=-5, **({"priorityClassName": "shy"} if by_class else {"annotations": OPT_OUT}))
    arena.run(pod("willing", "guest"), shy)
    assert arena.contend(pod("a", "owner")) == ["willing"]
    assert arena.contend(pod("b", "owner")) == ["shy"]


def test_those_that_never_preempt_and_those_that_are_never_taken():
    assert full_of(*guests(1)).contend(pod("a", "owner", preemptionPolicy="Never")) == []
    assert full_of(*guests(1), preemption={"enabled": False}).contend(pod("a", "owner")) == []
    assert full_of(pod("own", "owner")).contend(pod("a", "owner", priority=9)) == []
    assert full_of(daemon("d")).contend(pod("a", "owner")) == []
    assert full_of(pod("other", "guest", scheduler="other", nodeName="n1")).contend(pod("a", "owner")) == []


def test_a_daemon_set_needs_no_guarantee_and_no_delay():
    arena = full_of(pod("low", "owner"), pod("high", "owner", priority=1))
    arena.apply(daemon("d1"), daemon("d2"))
    assert arena.evicted == ["low"]


def test_an_ancestors_max_is_a_fence_even_when_nodes_have_capacity():
    arena = Arena(queue("team", OWNER, GUEST, most={"vcore": 2}), queue("outside"), nodes=[8])
    arena.run(*guests(2, "team.guest"), pod("out", "outside", priority=-1))
    assert arena.contend(pod("a", "team.owner")) == ["g1"]
    arena.apply(pod("again", "team.guest", priority=5))
    arena.finish("g1")
    assert (arena.node_of("a"), arena.node_of("again")) == ("n1", None)


def test_a_preemptor_starts_when_the_last_of_several_victims_has_left_the_max():
    team = queue("team", queue("owner", guaranteed={"vcore": 3}), queue("guest"), most={"vcore": 3})
    arena = Arena(team, nodes=[3, 3])
    arena.run(*(pod(f"g{n}", "team.guest", nodeName="n2") for n in range(3)))
    for victim in arena.contend(pod("a", "team.owner", 3)):
        assert not arena.node_of("a")
        arena.finish(victim)
    assert arena.node_of("a") == "n1"


def test_one_victim_serves_for_both_the_node_and_the_max():
    team = queue(
        "team", queue("owner", guaranteed={"vcore": 1}), queue("guest", guaranteed={"vcore": 1}), most={"vcore": 2}
    )
    arena = Arena(team, nodes=[1, 1])
    arena.run(pod("old", "team.guest", nodeName="n1"), pod("young", "team.guest", nodeName="n2"))
    assert arena.contend(pod("a", "team.owner", nodeSelector={"kubernetes.io/hostname": "n1"})) == ["old"]


@pytest.mark.parametrize(
    "limits",
    [
        {"maxapplications": 1},
        {"limits": [{"limit": "each", "users": ["*"], "maxresources": {"vcore": 1}}]},
        {"limits": [{"limit": "each", "users": ["*"], "maxapplications": 1}]},
    ],
)
def test_limits_start_no_preemption(limits):
    owner = queue("owner", guaranteed={"vcore": 2}, limits=limits)
    arena = full_of(pod("first", "owner"), *guests(1), queues=(owner, queue("guest")))
    assert arena.contend(pod("a", "owner")) == []


def test_a_budget_counts_across_victims_and_across_preemptors():
    arena = full_of(*guests(3, labels={"kind": "web"}))
    assert arena.contend(budget("web", 1, kind="web"), pod("large", "owner", 2)) == []
    assert arena.contend(pod("a", "owner"), pod("b", "owner")) == ["g2"]
    assert arena.contend(budget("web", 2, kind="web")) == ["g1"]


def test_plain_deletes_know_no_budget():
    arena = full_of(*guests(1, labels={"kind": "web"}), delete_victims=True)
    assert arena.contend(budget("web", 0, kind="web"), pod("a", "owner")) == ["g0"]


@pytest.mark.parametrize("enabled", [True, False])
def test_a_queue_above_a_lowered_max_is_shrunk_by_no_more_than_it_takes(enabled):
    arena = Arena(queue("guest"))
    arena.run(node("n1"), pod("large", "guest", 3, priority=1), *guests(2))
    lowered = queue("guest", most={"vcore": 2}, quota_preemption_delay="60s")
    arena.configure(document(lowered, quotapreemptionenabled=enabled))
    arena.advance(59)
    assert arena.evicted == []
    arena.advance(1)
    arena.advance(60)
    assert arena.evicted == ["large"] * enabled
