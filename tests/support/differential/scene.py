"""Fills the sandbox with one seeded random cluster: nodes, other schedulers' pods, and pods that wait."""

from shim.sandbox.manifests import SLOW_EXIT
from tests.support.differential.core_answers import HELD
from tests.support.differential.devices import claim, devices
from tests.support.differential.dice import NAMESPACES, NODE_NAMES, Dice
from tests.support.differential.storage import mount, storage, storage_settled

RESIDENTS = 14
PROBES = 120
TOPICS = ("rules", "rules", "rules", "sizes", "volumes", "devices")
SIZES = ("500m", "2", "3", "5")
RESTART_ALL = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}}
RUNTIME = {"kind": "RuntimeClass", "metadata": {"name": "vm"}, "handler": "vm", "overhead": {"podFixed": {"cpu": "2"}}}


def build(cluster, seed):
    dice = Dice(seed)
    residents = [_resident(dice, f"resident-{index}") for index in range(RESIDENTS)]
    objects = [
        RUNTIME,
        *map(dice.namespace, NAMESPACES),
        *map(dice.node, NODE_NAMES),
        *storage(dice),
        *devices(dice),
        *residents,
        *(_probe(dice, index) for index in range(PROBES)),
    ]
    if cluster.is_at_least(37):
        _use_newer_fields(dice, objects)
    for manifest in objects:
        cluster.create(manifest)
    for pod in dice.sample(residents, 2):
        cluster.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], grace_seconds=3600)
    cluster.eventually(lambda: storage_settled(cluster))


def topic_of(probe):
    return probe["metadata"]["name"].partition("-")[0]


def _resident(dice, name):
    pod = dice.pod(name, 0.12, scheduler="other", nodeName=dice.choice(NODE_NAMES), annotations={SLOW_EXIT: "true"})
    if dice.chance(0.3):
        _enlarge(dice, pod)
    if dice.chance(0.3):
        mount(dice, pod)
    return pod


def _probe(dice, index):
    """Its name says what it is mostly about. Other rules are rare on those with claims, lest they hide the answer."""
    topic = TOPICS[index % len(TOPICS)]
    pod = dice.pod(f"{topic}-{index}", 0.3 if topic == "rules" else 0.04, annotations=HELD)
    if extend := {"sizes": _enlarge, "volumes": mount, "devices": claim}.get(topic):
        extend(dice, pod)
    return pod


def _use_newer_fields(dice, objects):
    """Declared node features, resizes of whole pods, and CSI drivers that must be on the node."""
    for each in objects:
        spec = each.get("spec", {})
        if each["kind"] == "Node" and dice.chance(0.6):
            each["status"]["declaredFeatures"] = ["RestartAllContainersOnContainerExits"]
        elif each["kind"] == "CSIDriver":
            spec["preventPodSchedulingIfMissing"] = dice.chance(0.7)
        elif each["kind"] == "Pod" and "nodeName" not in spec and dice.chance(0.1):
            spec["containers"][0] |= {"restartPolicy": "Never", "restartPolicyRules": [RESTART_ALL]}
        elif each["kind"] == "Pod" and "nodeName" in spec and dice.chance(0.3):
            wanted, allocated, actual = ({"cpu": dice.choice(SIZES)} for _ in range(3))
            pending = {"type": "PodResizePending", "status": "True", "reason": dice.choice(("Infeasible", "Deferred"))}
            spec |= {"resources": {"requests": wanted}, "initContainers": []}
            spec["containers"][0]["resources"]["requests"]["cpu"] = "100m"
            each["status"] = {
                "allocatedResources": allocated,
                "resources": {"requests": actual},
                "conditions": [pending],
            }


def _enlarge(dice, pod):
    def init_container(name):
        sidecar = dice.maybe(restartPolicy=(0.5, lambda: "Always"), ports=(0.3, lambda: [dice.port()]))
        return {"name": name, "image": "pause", "resources": {"requests": {"cpu": dice.choice(SIZES)}}, **sidecar}

    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = dice.choice(SIZES)
    pod["spec"] |= dice.maybe(
        runtimeClassName=(0.4, lambda: RUNTIME["metadata"]["name"]),
        initContainers=(0.4, lambda: [init_container(name) for name in dice.subset(("first", "second"))]),
    )
