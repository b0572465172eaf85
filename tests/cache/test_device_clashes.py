"""Which of our pods goes when another scheduler's claim turns up on its device."""

from datetime import UTC, datetime

import pytest

from shim.cache.device_clashes import RACE_SECONDS
from shim.sandbox import manifests
from tests.support import devices
from tests.support.rig import Rig

COUNTERS = {"gpu": {"memory": "80Gi"}}
WHOLE, HALF = {"gpu": {"memory": "80Gi"}}, {"gpu": {"memory": "40Gi"}}


def start(rig, name, device, scheduler="yunikorn", **result):
    """A pod that is bound now, and its claim. Gives the pod."""
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": _stamp(rig.now)}
    pod = manifests.pod(name, claims=[name], scheduler=scheduler, nodeName="n1") | {"status": {"conditions": [bound]}}
    pod["metadata"]["uid"] = name
    rig.apply(devices.allocated(devices.claim(name), "n1", device, users=[name], **result), pod)
    return pod


def _stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def losers(rig):
    return [task.pod.metadata.name for task, _ in rig.cache.device_clashes.losers(rig.now)]


@pytest.fixture
def rig():
    rig = Rig()
    rig.apply(*devices.cluster(n1=devices.gpus(2)))
    return rig


@pytest.mark.parametrize(("lead", "expected"), [(0, ["ours"]), (RACE_SECONDS, ["ours"]), (RACE_SECONDS + 1, [])])
def test_ours_yields_within_a_minute_however_late_we_learn_of_it(rig, lead, expected):
    start(rig, "bystander", "g1")
    start(rig, "ours", "g0")
    rig.advance(lead)
    start(rig, "theirs", "g0", "other")
    assert losers(rig) == expected
    rig.advance(3600)
    rig.restart_core()
    assert losers(rig) == expected


def test_ours_yields_if_it_came_last(rig):
    start(rig, "theirs", "g0", "other")
    rig.advance(3600)
    start(rig, "ours", "g0")
    assert losers(rig) == ["ours"]


def test_nobody_goes_for_a_claim_whose_pod_has_ended(rig):
    start(rig, "ours", "g0")
    start(rig, "theirs", "g0", "other")
    rig.delete("Pod", "theirs")
    assert losers(rig) == []


def test_overlapping_partitions_clash_though_the_slice_comes_after_the_claims(rig):
    start(rig, "ours", "half")
    start(rig, "theirs", "whole", "other")
    rig.apply(
        devices.pool(
            "n1", [devices.device("half", draws=HALF), devices.device("whole", draws=WHOLE)], counters=COUNTERS
        )
    )
    rig.restart_core()
    assert losers(rig) == ["ours"]


def test_of_several_shares_only_as_many_go_as_must(rig):
    def share(name, scheduler="yunikorn"):
        rig.advance(1)
        return start(rig, name, "g", scheduler, shareID=name, consumedCapacity={"memory": "40Gi"})

    rig.apply(devices.pool("n1", [devices.shareable("g", "80Gi")]))
    share("older")
    younger = share("younger")
    share("theirs", "other")
    assert losers(rig) == ["younger"]

    younger["metadata"]["deletionTimestamp"] = _stamp(rig.now)
    rig.apply(younger)
    assert losers(rig) == []
    rig.delete("Pod", "younger")
    assert losers(rig) == []
    rig.apply(devices.claim("younger"))
    assert losers(rig) == []
