"""Fills the sandbox with one seeded random cluster: nodes, other schedulers' pods, and pods that wait."""

from shim.sandbox.manifests import SLOW_EXIT
from tests.support.differential.devices import claim, devices
from tests.support.differential.dice import NAMESPACES, NODE_NAMES, Dice
from tests.support.differential.storage import mount, storage, storage_settled
from tests.support.differential.survey import HELD

RESIDENTS = 14
PROBES = 120
TOPICS = ("rules", "rules", "rules", "sizes", "volumes", "devices")
SIZES = ("500m", "2", "3", "5")
RUNTIME = {"kind": "RuntimeClass", "metadata": {"name": "vm"}, "handler": "vm", "overhead": {"podFixed": {"cpu": "2"}}}


def build(cluster, seed):
    dice = Dice(seed)
    residents = [_resident(dice, f"resident-{index}") for index in range(RESIDENTS)]
    for manifest in (
        RUNTIME,
        *map(dice.namespace, NAMESPACES),
        *map(dice.node, NODE_NAMES),
        *storage(dice),
        *devices(dice),
        *residents,
        *(_probe(dice, index) for index in range(PROBES)),
    ):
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


def _enlarge(dice, pod):
    def init_container(name):
        sidecar = dice.maybe(restartPolicy=(0.5, lambda: "Always"), ports=(0.3, lambda: [dice.port()]))
        return {"name": name, "image": "pause", "resources": {"requests": {"cpu": dice.choice(SIZES)}}, **sidecar}

    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = dice.choice(SIZES)
    pod["spec"] |= dice.maybe(
        runtimeClassName=(0.4, lambda: RUNTIME["metadata"]["name"]),
        initContainers=(0.4, lambda: [init_container(name) for name in dice.subset(("first", "second"))]),
    )
