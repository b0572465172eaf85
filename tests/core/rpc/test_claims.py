"""The Claims service over gRPC."""

import asyncio
import json
import re
import sys
from pathlib import Path

import grpc
import pytest

from shim.core.rpc.serve import serving
from si_proto import claims_pb2 as pb
from si_proto import claims_pb2_grpc, si_pb2, si_pb2_grpc
from si_proto.extensions_pb2 import NodeFacts, Options
from tests.support.devices import allocated, claim, device_class, gpus, pool, want

RM = "test"
ROOT = Path(__file__).parents[3]


def encode(*manifests):
    return [json.dumps(manifest).encode() for manifest in manifests]


def wanting(name, count=1, **metadata):
    return claim(name, want(count), **{"uid": f"{name}-uid", **metadata})


class Client:
    def __init__(self, channel):
        self.scheduler, self.claims = si_pb2_grpc.SchedulerStub(channel), claims_pb2_grpc.ClaimsStub(channel)

    async def register(self, **options):
        request = si_pb2.RegisterResourceManagerRequest(rmID=RM, options=Options(**options))
        await self.scheduler.RegisterResourceManager(request)

    async def publish(self, *manifests):
        await self.claims.Publish(pb.PublishRequest(rm_id=RM, objects=encode(*manifests)))

    async def unsuitable(self, *claims, nodes=("small", "large", "cordoned")):
        request = pb.UnsuitableNodesRequest(rm_id=RM, claims=encode(*claims), nodes=nodes)
        return [(entry.node, entry.reason) for entry in (await self.claims.UnsuitableNodes(request)).nodes]

    async def allocate(self, *claims, node=""):
        answer = await self.claims.Allocate(pb.AllocateRequest(rm_id=RM, claims=encode(*claims), node=node))
        allocations = map(json.loads, answer.allocations)
        return answer.node, [[result["device"] for result in each["devices"]["results"]] for each in allocations]

    async def deallocate(self, name, uid):
        await self.claims.Deallocate(pb.DeallocateRequest(rm_id=RM, key=f"default/{name}", uid=uid))


@pytest.fixture
async def address():
    async with serving("127.0.0.1:0") as port:
        yield f"127.0.0.1:{port}"


@pytest.fixture
async def client(address):
    sizes = {"small": 2, "large": 4, "cordoned": 1}
    nodes = [
        si_pb2.NodeInfo(nodeID=name, action=si_pb2.NodeInfo.CREATE, facts=NodeFacts(cordoned=name == "cordoned"))
        for name in sizes
    ]
    async with grpc.aio.insecure_channel(address) as channel:
        client = Client(channel)
        await client.register()
        async for _ in client.scheduler.UpdateNode(iter([si_pb2.NodeRequest(rmID=RM, nodes=nodes)])):
            pass
        await client.publish(device_class(), *(pool(name, gpus(size)) for name, size in sizes.items()))
        yield client


async def failure(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return f"{caught.value.code().name}: {caught.value.details()}"


async def test_each_unsuitable_node_is_given_once_and_nothing_is_taken(client):
    nodes = ["nowhere", "small", "large", "small"]
    for _ in range(2):
        assert await client.unsuitable(wanting("a", 2), wanting("b", 2), nodes=nodes) == [
            ("nowhere", "the node does not exist"),
            ("small", "claim b: request r0: too few devices are left beside the pod's other requests"),
        ]


async def test_allocation_takes_the_best_node_and_is_idempotent(client):
    for node in ("", "", "small"):
        assert await client.allocate(wanting("a"), node=node) == ("small", [["g0"]])
    assert await client.allocate(wanting("b"), wanting("a")) == ("small", [["g1"], ["g0"]])
    assert await client.allocate(wanting("c"), node="cordoned") == ("cordoned", [["g0"]])
    assert await failure(client.allocate(wanting("a"), node="large")) == (
        "RESOURCE_EXHAUSTED: node large: claim a: is allocated elsewhere"
    )


async def test_a_failed_allocation_takes_nothing(client):
    assert "RESOURCE_EXHAUSTED: 0/3 nodes" in await failure(client.allocate(wanting("a", 4), wanting("b")))
    assert await client.allocate(wanting("c", 4)) == ("large", [["g0", "g1", "g2", "g3"]])


async def test_deallocation_goes_by_uid_and_is_idempotent(client):
    await client.publish(allocated(wanting("a"), "large", "g3"))
    await client.deallocate("a", "another-uid")
    assert "held by other claims" in await failure(client.allocate(wanting("b", 4)))
    assert "still allocated under the UID a-uid" in await failure(client.allocate(wanting("a", uid="another-uid")))
    for _ in range(2):
        await client.deallocate("a", "a-uid")
    assert (await client.allocate(wanting("b", 4)))[0] == "large"


async def test_withdrawn_objects_no_longer_serve(client):
    for kind, key, reason in [("ResourceSlice", "small", "no device matches"), ("DeviceClass", "gpu", "not exist")]:
        await client.claims.Withdraw(pb.WithdrawRequest(rm_id=RM, objects=[pb.ObjectName(kind=kind, key=key)]))
        assert reason in dict(await client.unsuitable(wanting("a")))["small"]


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ([], "from 1 to 64 claims"),
        ([claim("a")], "needs a name and a UID"),
        ([wanting("a")] * 2, "given twice"),
        ([wanting("a"), wanting("b", namespace="other")], "in one namespace"),
        ([{"spec": []}], "cannot be read"),
    ],
)
async def test_malformed_claims_are_refused(client, claims, message):
    assert re.match(f"INVALID_ARGUMENT: .*{message}", await failure(client.allocate(*claims)))


async def test_one_bad_object_keeps_the_whole_request_from_applying(client):
    assert "INVALID_ARGUMENT: the kind 'Pod'" in await failure(client.publish(pool("small", []), {"kind": "Pod"}))
    assert await client.unsuitable(wanting("a")) == []


async def test_the_resource_manager_must_be_registered_and_synced(client):
    unknown = client.claims.Publish(pb.PublishRequest(rm_id="stranger"))
    assert (await failure(unknown)).startswith("FAILED_PRECONDITION")
    await client.register(hold_until_synced=True)
    assert (await failure(client.allocate(wanting("a")))).startswith("UNAVAILABLE")


async def test_the_documented_client_prints_what_the_manual_says(address):
    manual = (ROOT / "docs/reference/grpc.md").read_text()
    source, expected = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", manual, re.DOTALL).groups()
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", source, address, cwd=ROOT, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    assert (process.returncode, output.decode()) == (0, expected)
