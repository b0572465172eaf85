"""The store of transitions, and what counts as stuck."""

import pytest

from shim.cache import history as store
from shim.cache.history import PASSING, History, NoHistory
from shim.cache.machines import Transition
from shim.cache.states import TABLES
from shim.sandbox import manifests
from tests.support.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    rig.history = History(lambda: rig.now)
    rig.cache.shared.observers.append(rig.history.record)
    return rig


def test_it_outlives_the_object_and_goes_on_with_its_namesake(rig):
    rig.apply(manifests.node("n1"))
    rig.advance(5)
    rig.delete("Node", "n1")

    assert rig.history.of("node", "n1")[-1].as_json() == {
        "time": "2027-01-15T08:00:05.000Z",
        "event": "RemoveNode",
        "from": "Healthy",
        "to": "Removed",
        "cause": "deleted",
    }
    rig.apply(manifests.node("n1", unschedulable=True))
    states = [step.target for step in rig.history.of("node", "n1")]
    assert states == ["Recovering", "Accepted", "Healthy", "Removed", "Recovering", "Accepted", "Draining"]


def test_it_is_bounded_and_pods_do_not_push_nodes_out(monkeypatch):
    monkeypatch.setattr(store, "OBJECTS_PER_MACHINE", 2)
    history = History(lambda: 0.0)
    for number in range(100):
        history.record(Transition("node", "n1", "DrainNode", "Healthy", "Draining", f"{number}" + "x" * 9999))
    for name in ("a/one", "a/two", "a/one", "a/three"):
        history.record(Transition("task", name, "InitTask", "New", "Pending", "created"))

    steps = history.of("node", "n1")
    assert (len(steps), steps[-1].cause[:3], len(steps[-1].cause)) == (store.STEPS_PER_OBJECT, "99x", store.MAX_CAUSE)
    assert len(history.of("pod", "a/one")) == 2
    with pytest.raises(NoHistory):
        history.of("pod", "a/two")


@pytest.mark.parametrize("asked", ["ml/trainer-O", "default/trainer-0"])
def test_an_unknown_name_gets_near_matches(rig, asked):
    rig.apply(manifests.pod("trainer-0", namespace="ml"), manifests.pod("web"))

    with pytest.raises(NoHistory, match=f"no history of pod {asked}; did you mean ml/trainer-0\\?"):
        rig.history.of("pod", asked)


def test_only_a_passing_state_can_be_stuck_in(rig):
    rig.apply(manifests.node("n1", cpu=1), manifests.pod("binding", cpu=1), manifests.pod("waiting", cpu=1))
    rig.advance(600)
    assert rig.history.stuck() == []

    rig.advance(100)
    assert rig.history.stuck() == [("task", "default/binding", "Allocated", 700)]
    rig.bind()
    assert rig.history.stuck() == []


def test_every_machine_has_passing_states_of_its_own():
    assert all(PASSING[table.kind].keys() <= set(table.states) for table in TABLES)
