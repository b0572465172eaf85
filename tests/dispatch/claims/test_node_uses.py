"""What a pod's status says that its devices take of the node."""

import json
from types import SimpleNamespace

import msgspec
import pytest

from shim.cache.pod_size import pod_size
from shim.dispatch.claims.pods import record_node_uses
from shim.dispatch.steps import BindFailure
from shim.kube.objects import Pod
from shim.model.devices import DeviceGrant, NodeUse
from shim.sandbox import manifests

GRANT = DeviceGrant(node_uses=(NodeUse("c", "cpu", "2", "0", "0"), NodeUse("c", "memory", "0", "1Gi", "2Gi")))
CONTAINERS = [{"name": name, "resources": {"claims": [{"name": "c"}]}} for name in "ab"]
MANIFEST = manifests.pod("p", claims=["c"], containers=[*CONTAINERS, {"name": "other"}], nodeName="n1")
FIELDS = ("nodeAllocatableResourceClaimStatuses", "extraNodeAllocatableResources")


async def recorded(grant, kept, status=None):
    """The pod afterwards, on a server that knows only the `kept` fields."""
    stored = MANIFEST | {"status": status or {}}

    async def patch(path, body):
        stored["status"] = {name: value for name, value in body["status"].items() if name in kept}
        return json.dumps(stored).encode()

    await record_node_uses(SimpleNamespace(patch=patch), msgspec.convert(stored, Pod), grant)
    return stored


@pytest.mark.parametrize("field", FIELDS)
async def test_either_release_counts_the_same_size_and_a_later_attempt_clears_it(field):
    stored = await recorded(GRANT, [field])
    assert pod_size(msgspec.convert(stored, Pod)) == {"vcore": 2000, "memory": 5 << 30, "pods": 1}
    assert (await recorded(DeviceGrant(), [field], stored["status"]))["status"] == {field: []}


async def test_a_container_may_use_all_that_its_devices_take():
    _, first, _ = (await recorded(GRANT, FIELDS))["status"]["extraNodeAllocatableResources"]
    assert first == {"containerName": "a", "requests": {"memory": "2Gi"}, "limits": {"cpu": "2", "memory": "3Gi"}}


@pytest.mark.parametrize(("claim", "kept"), [("c", ()), ("", FIELDS[:1])])
async def test_the_pod_is_not_bound_if_the_server_keeps_no_field_that_can_hold_it(claim, kept):
    with pytest.raises(BindFailure, match="cannot record"):
        await recorded(DeviceGrant(node_uses=(*GRANT.node_uses, NodeUse(claim, "cpu", "1", "0", "0"))), kept)
