"""The volume step on a real API server and volume controller. The tests play both the watches and the core."""

import asyncio
import json

import msgspec
import pytest

from shim.cache.mirror import Mirror
from shim.dispatch.steps import BindFailure, Binding, StaleDecision
from shim.dispatch.volumes import VolumeStep
from shim.kube.client import connect
from shim.kube.errors import ApiError, TransportError
from shim.kube.objects import Pod
from shim.model.meta import Metadata
from shim.model.volumes import KINDS
from tests.support import volumes
from tests.support.proxy import Proxy
from tests.support.volumes import DRIVER, HOSTNAME, SELECTED_NODE

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"


class Bench:
    """The step sees a change that it did not make only after `watch`, so every race can be staged."""

    def __init__(self, cluster, proxy, client):
        self.cluster, self.proxy = cluster, proxy
        self.timeout = 600
        self.stepped_aside = asyncio.Event()
        self.mirror = Mirror(lambda: None, lambda change: self.mirror.apply(change))
        self.step = VolumeStep(client, self.mirror, lambda: self.timeout, lambda node: {HOSTNAME: node})

    def watch(self):
        for kind, key in ((CLAIM, "default/data"), (VOLUME, "disk")):
            found = self.cluster.find(kind, key.rpartition("/")[2])
            self.mirror.watched(kind, key, found and msgspec.json.decode(json.dumps(found), type=KINDS[kind]))

    def add_claim(self, class_name="dynamic", **options):
        self.uid = self.cluster.create(volumes.claim("data", class_name, **options))["metadata"]["uid"]
        self.watch()

    def add_volume(self, **options):
        self.cluster.create(volumes.volume("disk", on="n1", **options))
        self.wait_phase(VOLUME, "disk", "Available")

    def provision(self, node):
        reference = {"namespace": "default", "name": "data", "uid": self.uid}
        self.cluster.create(volumes.volume("disk", "dynamic", on=node, claimRef=reference))
        self.wait_phase(CLAIM, "data", "Bound")

    def wait_phase(self, kind, name, phase):
        self.cluster.eventually(lambda: self.cluster.get(kind, name)["status"]["phase"] == phase)
        self.watch()

    def decision(self, volume="", pod="pod"):
        binding = Binding(Pod(Metadata(name=pod, uid=pod)), "n1", self.stepped_aside.set)
        return binding, json.dumps({"choices": [{"claim": "default/data", "uid": self.uid, "volume": volume}]}).encode()

    async def waiting(self, decision):
        """The task that settles the decision, once it has stepped aside."""
        await self.step.prepare(*decision)
        task = asyncio.create_task(self.step.settle(*decision))
        await self.stepped_aside.wait()
        return task

    def selected_node(self):
        return self.cluster.get(CLAIM, "data")["metadata"].get("annotations", {}).get(SELECTED_NODE)

    def select_node(self, node):
        self.cluster.patch(CLAIM, "data", {"metadata": {"annotations": {SELECTED_NODE: node}}})

    def reserved_for(self):
        return self.cluster.get(VOLUME, "disk")["spec"].get("claimRef", {}).get("name")


@pytest.fixture
async def bench(sandbox, cluster, tmp_path):
    cluster.create(volumes.storage_class("local"))
    cluster.create(volumes.storage_class("dynamic", DRIVER))
    with Proxy(sandbox.kubeconfig, tmp_path) as proxy:
        async with await connect(str(proxy.kubeconfig)) as client:
            yield Bench(cluster, proxy, client)


async def test_a_reserved_volume_gets_bound_and_then_stays_so(bench):
    bench.add_claim("local")
    bench.add_volume()
    decision = bench.decision("disk")
    await bench.step.prepare(*decision)
    assert bench.mirror.get(VOLUME, "disk", KINDS[VOLUME]).spec.claim_ref.uid == bench.uid

    bench.cluster.eventually(lambda: bench.cluster.get(CLAIM, "data")["status"]["phase"] == "Bound")
    await bench.step.undo(*decision)
    assert bench.reserved_for() == "data"
    bench.watch()
    await bench.step.settle(*decision)
    assert not bench.stepped_aside.is_set()


async def test_a_reservation_that_the_controller_has_not_taken_up_is_undone(bench):
    bench.add_claim("local", volumeMode="Block")  # The controller leaves such a mismatch alone.
    bench.add_volume()
    await bench.step.prepare(*bench.decision("disk"))
    assert bench.reserved_for() == "data"
    await bench.step.undo(*bench.decision("disk"))
    assert bench.reserved_for() is None


async def test_a_volume_that_another_claim_took_first_is_left_to_it(bench):
    bench.add_claim("local")
    bench.add_volume()
    bench.cluster.patch(VOLUME, "disk", {"spec": {"claimRef": {"namespace": "default", "name": "rival"}}})
    with pytest.raises(StaleDecision, match="volume claim data: volume disk is no longer free"):
        await bench.step.prepare(*bench.decision("disk"))
    await bench.step.undo(*bench.decision("disk"))
    assert bench.reserved_for() == "rival"
    assert not bench.mirror.get(VOLUME, "disk", KINDS[VOLUME]).free


async def test_an_unrelated_edit_or_a_lost_reply_does_not_fail_the_write(bench):
    bench.add_claim()
    bench.cluster.patch(CLAIM, "data", {"metadata": {"labels": {"edited": "yes"}}})
    await bench.step.prepare(*bench.decision())
    assert bench.selected_node() == "n1"

    fault = bench.proxy.drop_reply("PATCH", times=2)
    await bench.step.undo(*bench.decision())
    assert bench.selected_node() is None
    await bench.step.prepare(*bench.decision())
    assert (bench.selected_node(), fault.hits) == ("n1", 2)


async def test_a_conflict_whose_reply_is_lost_is_still_a_conflict(bench):
    bench.add_claim()
    bench.cluster.patch(CLAIM, "data", {"metadata": {"labels": {"edited": "yes"}}})
    fault = bench.proxy.drop_reply("PATCH")
    await bench.step.prepare(*bench.decision())
    assert (bench.selected_node(), fault.hits) == ("n1", 1)


async def test_a_write_that_could_not_be_read_back_is_still_undone(bench):
    bench.add_claim()
    bench.proxy.drop_reply("PATCH")
    bench.proxy.answer("GET", 503, times=2)
    for attempt in (bench.step.prepare, bench.step.undo):
        with pytest.raises(ApiError):
            await attempt(*bench.decision())
    assert bench.selected_node() == "n1"
    await bench.step.undo(*bench.decision())
    assert bench.selected_node() is None


async def test_a_write_that_never_arrived_is_reported(bench):
    bench.add_claim()
    bench.proxy.reset("PATCH")
    with pytest.raises(TransportError):
        await bench.step.prepare(*bench.decision())
    assert bench.selected_node() is None


async def test_the_node_stays_selected_until_its_last_pod_is_undone(bench):
    bench.add_claim()
    for pod in ("first", "second"):
        await bench.step.prepare(*bench.decision(pod=pod))
    assert bench.proxy.count("PATCH") == 1
    await bench.step.undo(*bench.decision(pod="first"))
    assert bench.selected_node() == "n1"
    await bench.step.undo(*bench.decision(pod="second"))
    assert bench.selected_node() is None


async def test_a_node_that_someone_else_selected_is_never_changed(bench):
    bench.add_claim(annotations={SELECTED_NODE: "n1"})
    await bench.step.prepare(*bench.decision())
    await bench.step.undo(*bench.decision())
    assert bench.selected_node() == "n1"

    bench.select_node("n2")
    bench.watch()
    with pytest.raises(StaleDecision, match="provisioned for node n2"):
        await bench.step.prepare(*bench.decision())
    assert bench.proxy.count("PATCH") == 0


async def test_the_wait_ends_when_the_volume_is_provisioned(bench):
    bench.add_claim()
    settling = await bench.waiting(bench.decision())
    requests = len(bench.proxy.requests)
    bench.provision("n1")
    await settling
    assert len(bench.proxy.requests) == requests


@pytest.mark.parametrize(
    ("happening", "failure", "message"),
    [
        (lambda bench: bench.provision("n2"), BindFailure, "its volume disk cannot be reached from node n1"),
        (lambda bench: bench.select_node(None), BindFailure, "the provisioner gave up on node n1"),
        (lambda bench: bench.cluster.delete(CLAIM, "data"), StaleDecision, "deleted"),
    ],
)
async def test_the_wait_fails_as_soon_as_it_is_hopeless(bench, happening, failure, message):
    bench.add_claim()
    settling = await bench.waiting(bench.decision())
    happening(bench)
    bench.watch()
    with pytest.raises(BindFailure, match=f"volume claim data: {message}") as raised:
        await settling
    assert raised.type is failure


async def test_the_wait_has_a_timeout(bench):
    bench.timeout = 0.01
    bench.add_claim()
    settling = await bench.waiting(bench.decision())
    with pytest.raises(BindFailure, match=r"volume claim data: not bound within 0\.01 s"):
        await settling
