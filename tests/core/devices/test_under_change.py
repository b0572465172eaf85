"""After any run of changes the core must stand where a fresh one would, with no pod left waiting that could run."""

import random

import pytest

from shim.core.state.diagnosis import Diagnosis
from shim.model.resources import DEVICES_SUFFIX
from shim.sandbox.manifests import node, pod
from tests.support import devices as dra
from tests.support.rig import Rig

NODES, CLAIMS = ("n0", "n1", "n2"), ("c0", "c1", "c2", "c3")
RESOURCE = "example.com/gpu"
QUEUES = f"""
partitions:
- name: default
  queues:
  - name: root
    submitacl: '*'
    queues: [{{name: default, resources: {{max: {{red{DEVICES_SUFFIX}: 2}}}}}}]
"""


def a_node(dice):
    offers = {RESOURCE: "1"} if dice.random() < 0.2 else {}
    return node(dice.choice(NODES), labels={"rack": dice.choice("ab")}, resources=offers)


def a_slice(dice):
    rack = {"matchExpressions": [{"key": "rack", "operator": "In", "values": [dice.choice("ab")]}]}
    reaches = [
        *({"nodeName": name} for name in NODES),
        {"allNodes": True},
        {"nodeSelector": {"nodeSelectorTerms": [rack]}},
    ]
    partitioned = dice.random() < 0.3
    listed = [
        dra.device(
            f"g{index}",
            memory="4",
            colour=dice.choice(("red", "blue")),
            draws={"board": {"slots": dice.randint(1, 2)}} if partitioned else None,
            fields={"allowMultipleAllocations": dice.random() < 0.2},
        )
        for index in dice.sample(range(8), dice.randint(0, 3))
    ]
    return dra.pool(
        dice.choice("pqr"),
        listed,
        slice_name=f"s{dice.randrange(4)}",
        generation=dice.randint(1, 2),
        slices=dice.randint(1, 2),
        counters={"board": {"slots": 2}} if partitioned and dice.random() < 0.8 else None,
        **dice.choice(reaches),
    )


def a_class(dice):
    serving = {"extendedResourceName": RESOURCE} if dice.random() < 0.5 else {}
    return dra.device_class(dice.choice(("gpu", "red")), dice.choice(("true", dra.has("colour", "red"))), **serving)


def a_taint_rule(dice):
    spec = {"deviceSelector": {"pool": dice.choice("pqr")}, "taint": {"key": "repair", "effect": "NoExecute"}}
    return {"kind": "DeviceTaintRule", "metadata": {"name": "rule"}, "spec": spec}


def a_claim(dice):
    wanted = dra.want(dice.choice((1, 1, 2, "all")), of=dice.choice(("gpu", "gpu", "red")), memory="2")
    made = dra.claim(dice.choice(CLAIMS), wanted, uid=str(dice.random()))
    if dice.random() < 0.2:
        return dra.allocated(made, dice.choice(NODES), f"g{dice.randrange(8)}", pool=dice.choice("pqr"))
    return made


def a_pod(dice):
    needs = (
        {"resources": {RESOURCE: "1"}} if dice.random() < 0.2 else {"claims": dice.sample(CLAIMS, dice.randint(1, 2))}
    )
    return pod(f"p{dice.randrange(10**6)}", labels={"applicationId": "app"}, **needs)


def change(rig, dice):
    roll = dice.random()
    # A finalizer keeps the claims of a bound pod in place.
    pods = [manifest["spec"] for (kind, _), manifest in rig.manifests.items() if kind == "Pod"]
    kept = {entry["name"] for spec in pods if "nodeName" in spec for entry in spec.get("resourceClaims", ())}
    removable = [key for key, each in rig.manifests.items() if each["metadata"]["name"] not in (*kept, "default")]
    if roll < 0.25:
        rig.delete(*dice.choice(removable))
    elif roll < 0.35 and (flying := [task.pod.metadata.name for task in rig.in_flight()]):
        name = dice.choice(flying)
        grants = rig.grants(name).get("devices", {}).get("claims", [])
        if grants and all(("ResourceClaim", f"default/{grant['name']}") in rig.manifests for grant in grants):
            dra.carry_out(rig, name)
    else:
        maker = dice.choice((a_node, a_slice, a_slice, a_slice, a_class, a_taint_rule, a_claim, a_claim, a_pod, a_pod))
        if (made := maker(dice))["metadata"]["name"] not in kept:
            rig.apply(made)


def standing(rig):
    partition = rig.core.partition
    devices = partition.framework.devices
    return (
        sorted((*record[:-1], sorted(len(each.pods) for each in record.holders)) for record in devices.inventory()),
        [record[:-1] for record in devices.pools()],
        devices.capacity(),
        {ask.key: ask.node and ask.node.name for ask in partition.asks.values()},
    )


@pytest.mark.parametrize("seed", range(40))
def test_the_core_stands_where_a_fresh_one_would(seed):
    dice, rig = random.Random(seed), Rig(QUEUES)
    rig.apply(dra.device_class(), *map(node, NODES), *(a_slice(dice) for _ in range(3)))
    rig.apply(*(a_claim(dice) for _ in range(4)))
    for _ in range(50):
        change(rig, dice)
        partition = rig.core.partition
        waiting = [ask for ask in partition.asks.values() if not ask.node]
        assert all(isinstance(partition.find(ask.app, ask), Diagnosis) for ask in waiting)
    # Only a core that saw a device remembers its classes after it has gone, so quotas are lifted for the comparison.
    rig.configure(QUEUES.replace(": 2", ": 100"))
    before = standing(rig)
    rig.restart_core()
    assert standing(rig) == before
    for kind, key in [key for key in rig.manifests if key[0] in ("Pod", "ResourceClaim")]:
        rig.delete(kind, key)
    assert not any(app.allocated for app in rig.core.partition.apps.active.values())
    assert not any(record.holders for record in rig.core.partition.framework.devices.inventory())
