"""What is written on a PodGroup as its gang ends or is preempted. The end-to-end tests cover its start."""

import pytest

from shim.cache.gangs.gang import STATE
from shim.dispatch.gang_statuses import GangStatuses
from shim.kube import kinds
from shim.sandbox.manifests import node, pod
from tests.support import pod_groups as make
from tests.support.gangs import Gang, finish
from tests.support.rig import Rig


def running(*manifests):
    rig = Rig()
    rig.apply(node("n1"), *manifests)
    rig.bind()
    return rig, GangStatuses(None, rig.cache), rig.task("a").gang


def written(statuses, gang):
    return [write.body["status"] for write in statuses.writes(gang) if "status" in write.body]


def test_a_pod_group_is_a_disruption_target_once_all_its_pods_are_preempted():
    rig, statuses, gang = running(make.pod_group("g", 2), make.in_pod_group("g", "a"), make.in_pod_group("g", "b"))
    statuses.evicting([rig.task("a"), rig.task("b")], "preempted by urgent")
    said = []
    for name in "ab":
        victim = rig.get("Pod", name) | {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}
        victim["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
        rig.apply(victim)
        said += [
            (each["type"], each["reason"], each["message"])
            for it in written(statuses, gang)
            for each in it["conditions"]
        ]
    assert said == [("DisruptionTarget", "PreemptionByScheduler", "preempted by urgent")]


@pytest.mark.parametrize(
    ("kind", "last", "phase"),
    [
        (kinds.COSCHEDULING_POD_GROUP, "Succeeded", "Finished"),
        (kinds.COSCHEDULING_POD_GROUP, "Failed", "Failed"),
        (kinds.VOLCANO_POD_GROUP, "Succeeded", "Completed"),
    ],
)
def test_the_last_phase_is_written_once(kind, last, phase):
    if kind is kinds.VOLCANO_POD_GROUP:
        pods = [make.in_volcano_group("g", name) for name in "ab"]
    else:
        pods = [pod(name, labels={"scheduling.x-k8s.io/pod-group": "g"}) for name in "ab"]
    rig, statuses, gang = running(make.thing(kind, "g", {"minMember": 2}), *pods)
    finish(rig, "a"), finish(rig, "b", last)
    assert [each["phase"] for each in written(statuses, gang) + written(statuses, gang)] == [phase]


def test_a_new_leader_does_not_erase_stored_state_before_it_has_read_it():
    old = Rig()
    old.apply(node("n1", cpu=2), *Gang("g", parameters="placeholderTimeoutInSeconds=20").pods(3))
    for task in old.cache.tasks.by_key.values():
        old.manifests["Pod", task.name]["metadata"]["annotations"][STATE] = task.gang.stored_state(task.pod)
    rig = Rig()
    rig.watch(*old.manifests.values())
    statuses, gang = GangStatuses(None, rig.cache), rig.task("g-0").gang
    assert not list(statuses.writes(gang))
    rig.advance(20)
    assert ["dissolved" in write.body["metadata"]["annotations"][STATE] for write in statuses.writes(gang)] == [
        True
    ] * 3
