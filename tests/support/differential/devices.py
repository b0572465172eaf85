"""Seeded random devices, and claims for them."""

from shim.sandbox import manifests
from shim.sandbox.manifests import GPU_CLASS, GPU_DRIVER
from tests.support.differential.dice import NAMESPACES, NODE_LABELS, NODE_NAMES, ZONE

NAMESPACE = NAMESPACES[0]
FRESH_CLAIMS = tuple(f"fresh-{index}" for index in range(16))
HELD_CLAIMS = tuple(f"held-{name}" for name in NODE_NAMES[:4])
SELECTORS = (
    f'device.attributes["{GPU_DRIVER}"].model == "a100"',
    f'device.attributes["{GPU_DRIVER}"].numa == 0',
    f'device.capacity["{GPU_DRIVER}"].memory.compareTo(quantity("40Gi")) > 0',
)
HOLDER = {"apiGroup": "example.com", "resource": "holders", "name": "holder", "uid": "holder"}


def devices(dice):
    yield manifests.gpu_class()
    for name in NODE_NAMES[:-1]:
        yield _slice(dice, name, nodeName=name)
    if dice.chance(0.4):
        zone = {"key": ZONE, "operator": "In", "values": dice.subset(NODE_LABELS[ZONE])}
        yield _slice(dice, "fabric", nodeSelector={"nodeSelectorTerms": [{"matchExpressions": [zone]}]})
    for name in FRESH_CLAIMS:
        yield _fresh_claim(dice, name)
    for name in HELD_CLAIMS:
        yield _held_claim(name)


def claim(dice, pod):
    """Give the pod some claims."""
    names = dice.subset((*FRESH_CLAIMS, *HELD_CLAIMS[:2]), dice.choice((1, 2)))
    pod["metadata"]["namespace"] = NAMESPACE
    pod["spec"]["resourceClaims"] = [{"name": name, "resourceClaimName": name} for name in names]


def _slice(dice, pool, **reach):
    def device(index):
        attributes = {"model": {"string": dice.choice(("a100", "t4"))}, "numa": {"int": dice.randint(0, 1)}}
        return {
            "name": f"gpu-{index}",
            "attributes": attributes,
            "capacity": {"memory": {"value": dice.choice(("16Gi", "80Gi"))}},
            **dice.maybe(taints=(0.1, lambda: [{"key": "hot", "effect": "NoSchedule"}])),
        }

    spec = {
        "driver": GPU_DRIVER,
        "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1},
        "devices": [device(index) for index in range(dice.randint(1, 6))],
    }
    return {"kind": "ResourceSlice", "metadata": {"name": pool}, "spec": spec | reach}


def _need(dice):
    amount = {"allocationMode": "All"} if dice.chance(0.12) else {"count": dice.choice((1, 1, 1, 2, 2, 3))}
    return {"deviceClassName": GPU_CLASS, **amount} | dice.maybe(
        selectors=(0.5, lambda: [{"cel": {"expression": dice.choice(SELECTORS)}}]),
        tolerations=(0.3, lambda: [{"key": "hot", "operator": "Exists"}]),
    )


def _request(dice, name):
    if dice.chance(0.2):
        return {"name": name, "firstAvailable": [{"name": option, **_need(dice)} for option in ("best", "next")]}
    return {"name": name, "exactly": _need(dice)}


def _fresh_claim(dice, name):
    def constraints():
        return [{"matchAttribute": f"{GPU_DRIVER}/{dice.choice(('numa', 'model'))}"}]

    requests = [_request(dice, f"r{index}") for index in range(dice.choice((1, 1, 2)))]
    wanted = {"requests": requests, **dice.maybe(constraints=(0.3, constraints))}
    return manifests.gpu_claim(name, namespace=NAMESPACE) | {"spec": {"devices": wanted}}


def _held_claim(name):
    node = name.removeprefix("held-")
    results = [{"request": "gpu", "driver": GPU_DRIVER, "pool": node, "device": "gpu-0"}]
    pinned = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [pinned]}}
    status = {"allocation": allocation, "reservedFor": [HOLDER]}
    return manifests.gpu_claim(name, namespace=NAMESPACE) | {"status": status}
