"""The core against the cache, over the rig."""

from types import SimpleNamespace

import msgspec
import pytest

from shim.audit import core_comparer
from shim.audit.auditor import Auditor
from shim.core.views.registry import query
from shim.sandbox import manifests
from tests.support import devices
from tests.support.gangs import Gang, reserved
from tests.support.rig import Rig
from tests.support.views import QUEUES, busy_cluster


class RigQueries:
    def __init__(self, rig):
        self.rig, self.before_each = rig, lambda: None

    async def batches(self, name, **arguments):
        self.before_each()
        yield [msgspec.json.encode(record) for record in query(self.rig.core, name, arguments)]

    async def all(self, name, kind, **arguments):
        return [
            msgspec.json.decode(line, type=kind) async for lines in self.batches(name, **arguments) for line in lines
        ]

    async def one(self, name, kind):
        return (await self.all(name, kind))[0]


@pytest.fixture
def rig():
    rig = Rig(QUEUES)
    rig.apply(*busy_cluster())
    devices.carry_out(rig, "train-0")
    rig.bind()
    return rig


@pytest.fixture
def queries(rig, monkeypatch):
    monkeypatch.setattr(core_comparer, "PAUSE_SECONDS", 0)
    return RigQueries(rig)


@pytest.fixture
def link(rig):
    return SimpleNamespace(restart=lambda cause: rig.restart_core())


@pytest.fixture
def auditor(rig, queries, link):
    return Auditor(SimpleNamespace(cache=rig.cache, link=link), [], queries, lambda: "")


def lose_requests(rig):
    for request in rig.cache.differences():
        rig.core.receive(type(request)(order=request.order), rig.now)


async def test_waiting_pods_writes_in_flight_and_reservations_are_no_drift(rig, auditor):
    rig.apply(Gang("team").pod(0), manifests.pod("gated", schedulingGates=[{"name": "hold"}]))
    assert reserved(rig)
    assert rig.in_flight()

    assert (await auditor.audit())["items"] == []


async def test_requests_that_are_on_their_way_are_no_drift(rig, queries, auditor):
    rig.watch(manifests.node("gpu-1", cpu=16))
    requests, turns = rig.cache.differences(), iter(range(30, -1000, -1))
    queries.before_each = lambda: next(turns) or [rig.core.receive(request, rig.now) for request in requests]

    assert (await auditor.audit())["items"] == []


async def test_lost_requests_are_found_and_sent_again(rig, auditor):
    rig.watch(manifests.node("spare"), manifests.gpu_slice("gpu-1", 8), manifests.pod("new"))
    rig.delete("Pod", "other", settle=False)
    gone = next(key for key, ask in rig.core.partition.asks.items() if ask.name == "other")
    lose_requests(rig)

    report = await auditor.audit()

    assert {(item.kind, item.name) for item in report["items"]} == {
        ("Node", "spare"),
        ("NodeUsage", "gpu-1"),
        ("Pod", gone),
        ("Pod", "default/new"),
        ("ResourceSlice", "gpu-1-gpu.example.com"),
    }
    assert (report["found"], report["unrepaired"], auditor.found["core", "Pod"]) == (5, 0, 2)
    assert rig.node_of("new")


async def test_a_repair_that_does_not_help_is_not_tried_again(rig, auditor, link):
    restarts = []
    link.restart = lambda cause: restarts.append(rig.restart_core())
    rig.cache.tasks.loads.by_node["gpu-1"].used["vcore"] += 1

    reports = [await auditor.audit() for _ in range(2)]

    assert [(report["found"], report["unrepaired"]) for report in reports] == [(1, 1), (1, 1)]
    assert len(restarts) == 1
