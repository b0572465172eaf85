"""Among many unschedulable classes, a change has only those tried that it may help, and misses none of them."""

import random

import pytest

from shim.core.queueing import requeue as requeuer
from shim.sandbox.manifests import node, pod
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

MANY = 4 * requeuer.FEW_CLASSES


def tries(rig, change):
    before = rig.core.cycle.attempts
    change()
    return rig.core.cycle.attempts - before


def of_own_sizes(least, **fields):
    return [queued(f"p{index}", "a", app="job", cpu=f"{least + index}m", **fields) for index in range(MANY)]


@pytest.fixture
def rig():
    return Rig(document(queue("a")))


def test_a_node_that_is_too_small_has_none_of_them_tried(rig):
    rig.apply(node("n0", cpu=1), *of_own_sizes(2000))
    assert tries(rig, lambda: rig.apply(node("n1", cpu=1))) == 0


def test_a_label_has_only_the_pod_tried_that_selects_it(rig):
    pods = [queued(f"p{index}", "a", nodeSelector={"pool": str(index)}) for index in range(MANY)]
    rig.apply(node("n0"), *pods)
    assert tries(rig, lambda: rig.apply(node("n0", labels={"pool": "7"}))) == 1
    assert rig.decided == ["p7"]


def test_a_pod_that_waited_through_a_full_node_gets_its_capacity_later(rig):
    rig.apply(node("n0"), *of_own_sizes(1000, nodeSelector={"pool": "new"}))
    rig.apply(node("n1", cpu=1, labels={"pool": "new"}), pod("squatter", cpu=1, nodeName="n1", schedulerName="other"))
    assert rig.decided == []
    rig.delete("Pod", "squatter")
    assert rig.decided == ["p0"]


def test_capacity_that_all_could_use_goes_to_the_first_without_trying_the_rest(rig):
    rig.apply(node("n0", cpu=2), queued("old", "a", cpu=2, nodeName="n0"), *of_own_sizes(1001))
    assert tries(rig, lambda: rig.delete("Pod", "old")) == 1
    assert rig.decided == ["p0"]


def test_nodes_that_gain_capacity_together_are_all_filled(rig):
    rig.apply(*of_own_sizes(1001))
    assert tries(rig, lambda: rig.apply(*(node(f"n{index}", cpu=2) for index in range(3)))) < 10
    assert rig.decided == ["p0", "p1", "p2"]


def test_quota_that_all_could_use_goes_to_the_first_without_trying_the_rest():
    rig = Rig(document(queue("a", max={"vcore": 2})))
    rig.apply(node("n0", cpu=64), queued("old", "a", cpu=2, nodeName="n0"), *of_own_sizes(1001))
    assert tries(rig, lambda: rig.delete("Pod", "old")) == 1
    assert rig.decided == ["p0"]


def test_their_reasons_are_brought_up_to_date_a_few_at_a_time(rig):
    rig.apply(node("n0", cpu=1), *of_own_sizes(2000))
    rig.apply(node("n1", cpu=1))
    for _ in range(MANY // requeuer.REFRESHED_AT_ONCE):
        assert tries(rig, lambda: rig.advance(requeuer.REFRESH_SECONDS)) == requeuer.REFRESHED_AT_ONCE
    assert {rig.reason(f"p{index}") for index in range(MANY)} == {"0/2 nodes are available: 2 insufficient cpu"}


def test_all_learn_in_turn_that_their_quota_has_been_spent():
    rig = Rig(document(queue("a", max={"vcore": 3})))
    rig.apply(node("n0", cpu=1), *of_own_sizes(2001))
    rig.apply(queued("small", "a"))
    for _ in range(2):
        rig.advance(1)
    assert all("quota" in rig.reason(f"p{index}") for index in range(MANY))


def test_capacity_reserved_for_a_starved_pod_is_offered_to_one_that_outranks_it(rig):
    rig.apply(node("n0", cpu=3), *(queued(f"old{index}", "a", nodeName="n0") for index in range(2)))
    rig.apply(queued("starved", "a", cpu=3))
    rig.apply(queued("younger", "a"))
    rig.advance(60)
    rig.apply(queued("important", "a", priority=10))
    assert "is reserved for it" in rig.reason("starved")
    assert rig.node_of("important") is None
    rig.delete("Pod", "old0")
    assert rig.node_of("important") == "n0"


def test_quota_reserved_for_a_starved_pod_is_offered_to_one_that_outranks_it():
    rig = Rig(document(queue("a", max={"vcore": 7})))
    rig.apply(node("n0", cpu=4), *(queued(f"old{index}", "a", nodeName="n0") for index in range(2)))
    rig.apply(queued("starved", "a", cpu=4))
    rig.apply(queued("younger", "a"))
    rig.advance(60)
    rig.apply(node("n1", cpu=5) | {"spec": {"taints": [{"key": "special", "effect": "NoSchedule"}]}})
    rig.apply(queued("important", "a", cpu=5, priority=10, tolerations=[{"operator": "Exists"}]), *of_own_sizes(8000))
    assert "is reserved for it" in rig.reason("starved")
    assert "quota" in rig.reason("important")
    rig.delete("Pod", "old0")
    assert rig.node_of("important") == "n1"


def play(seed):
    dice = random.Random(seed)
    fair = {"application.sort.policy": "fair"}
    limits = [{"users": ["*"], "maxresources": {"vcore": 5}, "maxapplications": 2}]
    leaves = queue("a", max={"vcore": 6}), queue("b", properties=fair), queue("c", limits=limits), queue("d")
    rig = Rig(document(*leaves))
    # Some plays have many changes arrive together, on many nodes.
    nodes, settling = dice.choice([(4, 0.6), (12, 0.15)])
    for turn in range(150):
        name, roll, leaf = f"n{dice.randrange(nodes)}", dice.random(), dice.choice("abcd")
        if roll < 0.2:
            changed = node(name, cpu=dice.randint(1, 6), labels={"pool": dice.choice("xy")})
            taints = [{"key": "special", "effect": "NoSchedule"}] * (dice.random() < 0.2)
            rig.watch(changed | {"spec": {"unschedulable": dice.random() < 0.2, "taints": taints}})
        elif roll < 0.4 and (running := [task for task in rig.cache.tasks.by_uid.values() if task.node]):
            rig.delete("Pod", dice.choice(running).name, settle=False)
        else:
            rules = dice.choice([{}, {"nodeSelector": {"pool": "x"}}, {"tolerations": [{"operator": "Exists"}]}])
            app, cpu = f"{leaf}{dice.randrange(3)}", f"{dice.randint(2, 20)}00m"
            rig.watch(queued(f"p{turn}", leaf, app=app, cpu=cpu, priority=dice.randrange(2), **rules))
        if dice.random() < settling:
            rig.settle()
            rig.bind()
    return rig.decided


@pytest.mark.parametrize("offers_checked", [0, 32])
@pytest.mark.parametrize("seed", range(16))
def test_the_decisions_are_those_of_trying_every_class_after_every_change(monkeypatch, seed, offers_checked):
    def requeue_all(self, root):
        if any(self._hints.take()):
            for eclass in self._waitlist:
                self._requeue(eclass)

    monkeypatch.setattr(requeuer, "FEW_CLASSES", 0)
    monkeypatch.setattr(requeuer, "MAX_OFFERS_CHECKED", offers_checked)
    decided = play(seed)
    monkeypatch.setattr(requeuer.Requeuer, "requeue", requeue_all)
    assert decided == play(seed)


@pytest.mark.parametrize(("topology", "placed_from"), [({}, 1), ({"ykshim.io/required-topology": "rack"}, 2)])
def test_gangs_of_their_own_sizes_are_tried_only_once_all_members_have_places(rig, monkeypatch, topology, placed_from):
    monkeypatch.setattr("shim.core.queueing.needs._SIZES_AT_ONCE", 10)
    labels = {"queue": "root.a", "kueue.x-k8s.io/pod-group-name": ""}
    annotations = {"kueue.x-k8s.io/pod-group-total-count": "2", **topology}
    rig.apply(node("tiny", cpu="10m", labels={"rack": "c"}))
    for index in range(MANY):
        fields = {"labels": labels | {"kueue.x-k8s.io/pod-group-name": f"g{index}"}, "annotations": annotations}
        rig.watch(*(pod(f"g{index}-{member}", cpu=f"{2000 - index}m", **fields) for member in range(2)))
    rig.settle()
    smallest = 2000 - (MANY - 1)
    for number, (rack, cpu) in enumerate([("a", 2000), ("b", smallest), ("a", smallest)][: placed_from + 1]):
        assert not rig.decided
        added = node(f"n{number}", cpu=f"{cpu}m", labels={"rack": rack})
        assert tries(rig, lambda added=added: rig.apply(added)) == (number == placed_from)
    assert sorted(rig.decided) == [f"g{MANY - 1}-0", f"g{MANY - 1}-1"]
