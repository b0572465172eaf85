"""Seeded random storage: classes, volumes, claims, capacities and attach limits."""

from tests.support.differential.dice import HOSTNAME, NAMESPACES, NODE_LABELS, NODE_NAMES, ZONE

DRIVER = "disk.example.com"
NAMESPACE = NAMESPACES[0]
SIZES = ("1Gi", "5Gi", "20Gi")
BOUND_CLAIMS = tuple(f"bound-{index}" for index in range(8))
UNBOUND_CLAIMS = tuple(f"unbound-{index}" for index in range(8))


def storage(dice):
    yield {"kind": "CSIDriver", "metadata": {"name": DRIVER}, "spec": {"storageCapacity": dice.chance(0.6)}}
    yield from _classes(dice)
    for zone in NODE_LABELS[ZONE]:
        yield _capacity(dice, zone)
    for name in NODE_NAMES:
        if dice.chance(0.8):
            limit = dice.maybe(allocatable=(0.7, lambda: {"count": dice.randint(1, 3)}))
            drivers = [{"name": DRIVER, "nodeID": name, **limit}]
            yield {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}
    for index in range(8):
        yield _volume(dice, f"free-{index}", dice.choice(("local", "local", "dynamic")), "ReadWriteOnce")
    for name in BOUND_CLAIMS:
        yield from _bound_pair(dice, name)
    for name in UNBOUND_CLAIMS:
        yield _claim(name, _claim_spec(dice))


def mount(dice, pod):
    """Give the pod some volumes. One that is already running has only claims that are bound."""
    running = "nodeName" in pod["spec"]
    names = BOUND_CLAIMS if running else (*BOUND_CLAIMS, *UNBOUND_CLAIMS, "missing")
    sources = [{"persistentVolumeClaim": {"claimName": name}} for name in dice.subset(names)]
    if not running and dice.chance(0.2):
        sources[0] = {"ephemeral": {"volumeClaimTemplate": {"spec": _claim_spec(dice)}}}
    pod["metadata"]["namespace"] = NAMESPACE
    pod["spec"]["volumes"] = [{"name": f"v{index}", **source} for index, source in enumerate(sources)]


def storage_settled(api):
    """Whether the controllers have done all that they will."""
    claims = api.list("PersistentVolumeClaim")
    ephemeral = sum("ephemeral" in volume for pod in api.list("Pod") for volume in pod["spec"].get("volumes", ()))
    return (
        sum("ownerReferences" in claim["metadata"] for claim in claims) == ephemeral
        and all(claim["status"]["phase"] == "Bound" for claim in claims if claim["metadata"]["name"] in BOUND_CLAIMS)
        and all(volume["status"]["phase"] != "Pending" for volume in api.list("PersistentVolume"))
    )


def _classes(dice):
    def storage_class(name, provisioner, mode, **more):
        fields = {"provisioner": provisioner, "volumeBindingMode": mode, **more}
        return {"kind": "StorageClass", "metadata": {"name": name}, **fields}

    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": dice.subset(NODE_LABELS[ZONE])}]}]
    yield storage_class("local", "kubernetes.io/no-provisioner", "WaitForFirstConsumer")
    yield storage_class("dynamic", DRIVER, "WaitForFirstConsumer", **dice.maybe(allowedTopologies=(0.5, lambda: zones)))
    yield storage_class("immediate", DRIVER, "Immediate")


def _capacity(dice, zone):
    size = (0.7, lambda: dice.choice(SIZES))
    return {
        "kind": "CSIStorageCapacity",
        "metadata": {"name": zone},
        "storageClassName": "dynamic",
        "nodeTopology": {"matchLabels": {ZONE: zone}},
        **dice.maybe(capacity=size, maximumVolumeSize=size),
    }


def _volume(dice, name, class_name, mode):
    def terms():
        hosts = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": dice.subset(NODE_NAMES, 5)}]}
        return {"required": {"nodeSelectorTerms": dice.some(lambda: dice.choice((hosts, dice.node_term())))}}

    labels = dice.labels({"speed": ("fast", "slow")}) | dice.labels({ZONE: ("a", "b__c")}, 0.25)
    spec = {
        "storageClassName": class_name,
        "capacity": {"storage": dice.choice(SIZES)},
        "accessModes": [mode],
        "csi": {"driver": DRIVER, "volumeHandle": name},
        **dice.maybe(nodeAffinity=(0.6, terms)),
    }
    return {"kind": "PersistentVolume", "metadata": {"name": name, "labels": labels}, "spec": spec}


def _bound_pair(dice, name):
    mode = dice.choice(("ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"))
    volume = _volume(dice, name, "", mode)
    volume["spec"]["claimRef"] = {"namespace": NAMESPACE, "name": name}
    yield volume
    needs = {"accessModes": [mode], "resources": {"requests": {"storage": SIZES[0]}}}
    yield _claim(name, {"storageClassName": "", "volumeName": name, **needs})


def _claim_spec(dice):
    return {
        "storageClassName": dice.choice(("local",) * 5 + ("dynamic",) * 5 + ("immediate", "missing")),
        "accessModes": [dice.choice(("ReadWriteOnce",) * 6 + ("ReadWriteMany",))],
        "resources": {"requests": {"storage": dice.choice(SIZES)}},
        **dice.maybe(selector=(0.2, lambda: {"matchLabels": {"speed": "fast"}})),
    }


def _claim(name, spec):
    return {"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec}
