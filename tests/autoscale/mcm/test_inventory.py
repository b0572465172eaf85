"""From a node to its machine, and on to its MachineDeployment."""

import msgspec
import pytest

from shim.autoscale.mcm import objects
from shim.autoscale.mcm.inventory import Inventory, TargetCluster
from shim.autoscale.objects import CloudNode
from shim.sandbox import manifests


def put(store, type, name, owner=None, labels=None, **spec):
    owners = [{"kind": owner[0], "name": owner[1], "uid": owner[2], "controller": True}] if owner else []
    metadata = {"name": name, "uid": f"{name}-uid", "ownerReferences": owners, "labels": labels or {}}
    store.put(f"default/{name}", msgspec.convert({"metadata": metadata, "spec": spec}, type))
    return store.by_key[f"default/{name}"]


@pytest.mark.parametrize(
    ("name", "provider_id", "labels", "found"),
    [
        ("x", "cloud:///west/vm", {}, ["west"]),
        ("x", "cloud:///north/vm", {}, []),
        ("x", "", {}, []),
        ("x", "requested://unprovisioned", {}, ["unprovisioned"]),
        ("east-node", "spelled:///otherwise", {}, ["east"]),
        ("east-node", "", {objects.MACHINE_NAME_LABEL: "west"}, ["west"]),
        ("x", "requested://vanished", {}, []),
    ],
)
def test_a_node_is_matched_by_whole_ids_then_by_labels(name, provider_id, labels, found):
    inventory = Inventory("default", TargetCluster())
    put(inventory.machines, objects.Machine, "east", labels={"node": "east-node"}, providerID="cloud:///east/vm")
    put(inventory.machines, objects.Machine, "west", providerID="cloud:///west/vm")
    put(inventory.machines, objects.Machine, "unprovisioned")
    node = msgspec.convert(manifests.node(name, labels=labels, providerID=provider_id), CloudNode)
    assert [machine.metadata.name for machine in inventory.machines_for(node)] == found


def test_a_broken_chain_of_owners_leads_nowhere():
    inventory = Inventory("default", TargetCluster())
    deployment = put(inventory.deployments, objects.MachineDeployment, "pool")
    put(inventory.sets, objects.MachineSet, "set", ("MachineDeployment", "pool", "pool-uid"))
    owners = [("MachineSet", "set", "set-uid"), ("MachineSet", "set", "old"), ("Other", "set", "set-uid"), None]
    machines = [put(inventory.machines, objects.Machine, "machine", owner) for owner in owners]
    assert [inventory.deployment_of(machine) for machine in machines] == [deployment, None, None, None]
