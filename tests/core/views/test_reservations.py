"""Gangs and preemption in the views."""

import json

from shim.sandbox.manifests import node, pod
from tests.support.rig import Rig
from tests.support.views import view


def healthy(rig):
    return all(check["Succeeded"] for check in view(rig, "yunikorn.health"))


def test_a_gang_shows_its_placeholders_but_counts_only_pods():
    groups = [{"name": "workers", "minMember": 3, "minResource": {"cpu": "1", "memory": "64Mi"}}]
    annotations = {
        "yunikorn.apache.org/task-groups": json.dumps(groups),
        "yunikorn.apache.org/task-group-name": "workers",
    }
    rig = Rig()
    rig.apply(node("n"), pod("first", cpu=1, labels={"applicationId": "job"}, annotations=annotations))
    rig.apply(pod("second", cpu=1, labels={"applicationId": "job"}, annotations=annotations))

    (app,) = view(rig, "yunikorn.applications")
    (data,) = app["placeholderData"]
    assert (data["taskGroupName"], data["count"], data["replaced"]) == ("workers", 3, 1)
    assert sorted("placeholder" in each for each in app["allocations"]) == [False, False, True]
    replacing = [each["allocationKey"] for each in app["allocations"] if each.get("placeholderUsed")]
    assert replacing == [rig.get("Pod", "second")["metadata"]["uid"]]
    (summary,) = view(rig, "apps")
    assert (summary["placedPods"], summary["used"]["vcore"], summary["reserved"]["vcore"]) == (2, 2000, 1000)
    assert healthy(rig)


def test_capacity_reserved_for_a_preemptor_is_a_reservation_and_no_allocation():
    rig = Rig(
        """
        partitions:
          - name: default
            placementrules: [{name: provided}]
            queues:
              - name: root
                submitacl: '*'
                queues:
                  - name: guest
                  - {name: owner, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}
        """
    )
    rig.apply(node("n", cpu=2), pod("victim", cpu=2, nodeName="n", labels={"applicationId": "a", "queue": "guest"}))
    rig.apply(pod("urgent", cpu=2, labels={"applicationId": "b", "queue": "owner"}))
    rig.advance(2)

    (host,), (guest, owner) = view(rig, "yunikorn.nodes"), view(rig, "yunikorn.applications")
    assert host["reservations"] == owner["reservations"] == [rig.task("urgent").uid]
    assert (host["isReserved"], host["available"]["vcore"], len(host["allocations"])) == (True, 0, 1)
    assert guest["allocations"][0]["preempted"]
    assert owner["requests"][0]["triggeredPreemption"]
    assert view(rig, "yunikorn.queue", queue="root.guest")[0]["preemptingResource"]["vcore"] == 2000
    assert healthy(rig)
