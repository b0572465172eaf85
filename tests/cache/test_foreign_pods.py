"""When a decision lets another scheduler go first, and what the core hears of that scheduler's nominated pods."""

import pytest

from shim.cache.foreign_pods import MAX_DELAY_SECONDS, MEMORY_SECONDS, PAUSE_SECONDS, QUIET_SECONDS
from shim.sandbox import manifests
from si_proto import si_pb2
from tests.support import devices
from tests.support.rig import Rig

GPU = "nvidia.com/gpu"
UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


def theirs(name="theirs", status=None, **fields):
    return manifests.pod(name, scheduler="default-scheduler", **fields) | {"status": status or {}}


def pinned(node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def listening(port):
    return [{"name": "main", "ports": [{"containerPort": port, "hostPort": port}]}]


def delay(rig, waited=0.0):
    assert not rig.cache.decisions.objection(rig.task("ours"))
    return rig.cache.decisions.delay(rig.task("ours"), waited)


@pytest.fixture
def rig():
    """`ours` has been given 2 of the 3 free CPUs of n1."""
    rig = Rig()
    rig.apply(manifests.node("n1", cpu=4, labels={"pool": "a"}), theirs("running", cpu=1, nodeName="n1"))
    rig.apply(manifests.pod("ours", cpu=2))
    return rig


@pytest.mark.parametrize(
    ("pods", "contested"),
    [
        ([theirs(cpu=2)], True),
        ([theirs(cpu=2, status=UNSCHEDULABLE)], True),
        ([theirs(cpu=1)], False),
        ([theirs("a", cpu=1), theirs("b", cpu="500m")], True),
        ([theirs(cpu=4)], False),
        ([theirs(cpu=4, priority=10)], True),
        ([theirs(cpu=5, priority=10)], False),
        ([theirs(memory="32705Mi")], False),
        ([theirs(memory="32700Mi")], True),
        ([theirs(cpu=2, nodeSelector={"pool": "a"})], True),
        ([theirs(cpu=2, nodeSelector={"pool": "b"})], False),
        ([theirs(cpu=2, affinity=pinned("n1"))], True),
        ([theirs(cpu=2, affinity=pinned("n2"))], False),
        ([theirs(cpu=2, schedulingGates=[{"name": "later"}])], False),
        ([theirs(cpu=2, claims=["gpu"])], False),
        ([theirs(cpu=2, resources={GPU: "1"})], False),
    ],
)
def test_a_decision_waits_only_where_their_pods_could_land_and_not_all_fit(rig, pods, contested):
    rig.apply(*pods)
    assert delay(rig) == QUIET_SECONDS * contested
    for pod in pods:
        rig.delete("Pod", pod["metadata"]["name"])
    assert delay(rig) == 0


def test_a_taint_keeps_a_node_uncontested():
    rig, taint = Rig(), {"key": "pool", "value": "batch", "effect": "NoSchedule"}
    rig.apply(manifests.node("n1", cpu=2, taints=[taint]), manifests.pod("ours", cpu=2, tolerations=[taint]))
    rig.apply(theirs())
    assert delay(rig) == 0
    rig.apply(theirs(tolerations=[taint]))
    assert delay(rig) > 0


def test_a_host_port_is_contested():
    rig = Rig()
    rig.apply(manifests.node("n1"), manifests.pod("ours", containers=listening(80)), theirs(containers=listening(81)))
    assert delay(rig) == 0
    rig.apply(theirs(containers=listening(80)))
    assert delay(rig) > 0


def test_the_wait_lasts_while_their_scheduler_gets_on_but_has_a_bound(rig):
    rig.apply(theirs(cpu=2))
    waited = 0
    while delay(rig, waited):
        rig.advance(0.5)
        waited += 0.5
        rig.apply(theirs(f"p{waited}"), theirs(f"p{waited}", nodeName="elsewhere"))
    assert waited == MAX_DELAY_SECONDS
    assert delay(rig) == 0, "nor does a new decision for the same pod wait again"


def test_a_pod_that_stays_unschedulable_costs_one_pause_however_busy_its_scheduler_is(rig):
    rig.apply(theirs(cpu=2, status=UNSCHEDULABLE))
    rig.advance(QUIET_SECONDS)
    rig.apply(theirs("new"), theirs("new", nodeName="elsewhere"))
    assert delay(rig, QUIET_SECONDS) == 0


@pytest.mark.parametrize(
    "wish",
    [{"claims": ["gpu"]}, {"resources": {GPU: "1"}}, {"resources": {"deviceclass.resource.kubernetes.io/gpu": "1"}}],
)
def test_devices_are_contested_however_they_are_asked_for_and_a_little_longer(wish):
    rig = Rig()
    rig.apply(*devices.cluster(n1=devices.gpus(8)), devices.device_class(extendedResourceName=GPU))
    rig.apply(*devices.job("ours"), theirs("plain"))
    contested = lambda: rig.cache.decisions.devices_are_contested(rig.task("ours"))  # noqa: E731
    assert (delay(rig), contested()) == (0, False)

    rig.apply(theirs(**wish))
    assert (delay(rig), contested()) == (QUIET_SECONDS, True)
    rig.delete("Pod", "theirs")
    assert (delay(rig), contested()) == (PAUSE_SECONDS, True)
    rig.advance(MEMORY_SECONDS)
    assert not contested()


@pytest.mark.parametrize(("reach", "contested"), [({"nodeName": "n1"}, False), ({"allNodes": True}, True)])
def test_a_device_is_contested_from_every_node_that_reaches_it(reach, contested):
    rig = Rig()
    rig.apply(manifests.node("n1"), devices.device_class(), devices.pool("p", devices.gpus(1), **reach))
    rig.apply(*devices.job("ours"), theirs(claims=["gpu"], affinity=pinned("n2")))
    assert bool(delay(rig)) == contested


@pytest.mark.parametrize(("priority", "stale"), [(-1, False), (0, True)])
def test_a_nomination_overtakes_a_decision_that_does_not_outrank_it(rig, priority, stale):
    rig.watch(theirs(cpu=2, priority=priority, status={"nominatedNodeName": "n1"}))
    assert ("nominated" in rig.cache.decisions.objection(rig.task("ours"))) == stale


def test_the_core_hears_of_a_nomination_for_as_long_as_it_has_the_node():
    rig, heard = Rig(), []
    receive = rig.core.receive

    def listen(request, now):
        if isinstance(request, si_pb2.AllocationRequest):
            heard.extend("release" for _ in request.releases.allocationsToRelease)
            heard.extend(each.nodeID or f"nominated to {each.facts.nominated_node}" for each in request.allocations)
        receive(request, now)

    rig.core.receive = listen
    rig.apply(manifests.node("n2"), theirs(status={"nominatedNodeName": "n1"}))
    assert heard == []
    rig.apply(manifests.node("n1"))
    rig.apply(theirs(status={"nominatedNodeName": "n1", **UNSCHEDULABLE}))
    rig.apply(theirs(status={"nominatedNodeName": "n2"}))
    rig.apply(theirs(nodeName="n2"))
    assert heard == ["nominated to n1", "release", "nominated to n2", "release", "n2"]


@pytest.mark.parametrize(("priority", "placed"), [(-1, 4), (0, 1), (1000, 1)])
def test_a_nominated_pod_keeps_its_cpus_from_pods_that_do_not_outrank_it(priority, placed):
    rig = Rig()
    rig.apply(manifests.node("n1", cpu=4), theirs(cpu=3, priority=priority, status={"nominatedNodeName": "n1"}))
    rig.apply(*(manifests.pod(f"ours-{index}", cpu=1) for index in range(4)))
    rig.bind()
    rig.restart_core()
    assert len(rig.decided) == placed
    rig.delete("Pod", "theirs")
    assert len(rig.decided) == 4


def test_what_a_foreign_preemptor_frees_is_not_refilled():
    rig = Rig()
    rig.apply(manifests.node("n1", cpu=4), *(manifests.pod(f"ours-{index}", cpu=1) for index in range(9)))
    rig.bind()
    rig.apply(theirs(cpu=4, priority=1000, status={"nominatedNodeName": "n1"}))
    for victim in list(rig.decided):
        rig.delete("Pod", victim)
    rig.advance(3600)
    rig.apply(theirs(cpu=4, priority=1000, nodeName="n1"))
    assert len(rig.decided) == 4
