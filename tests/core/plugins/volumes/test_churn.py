"""Whatever changes, in whatever order: no pod sleeps through its chance, and nothing is counted that should not be."""

import random

import pytest

from shim.core.state.diagnosis import Diagnosis
from shim.sandbox import manifests
from tests.support import volumes
from tests.support.volumes import DRIVER, SELECTED_NODE, ZONE

NAMES = "abcd"


def random_manifests(dice):
    name, node, zone = dice.choice(NAMES), f"n{dice.randrange(3)}", f"z{dice.randrange(3)}"
    class_name, size = dice.choice(("local", "dynamic")), f"{dice.randint(1, 3)}Gi"
    place = dice.choice((node, {ZONE: zone}))
    modes = [dice.choice(("ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"))]
    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]}]
    pod = volumes.pod(f"pod-{dice.getrandbits(32)}", *dice.sample(NAMES, dice.randint(1, 2)))
    return dice.choice(
        (
            [pod],
            [pod],
            [pod | {"spec": pod["spec"] | {"schedulerName": "other", "nodeName": node}}],
            [manifests.node(node, labels={ZONE: zone})],
            [volumes.claim(name, class_name, size)],
            [volumes.claim(name, class_name, size)],
            [volumes.claim(name, "dynamic", size, annotations={SELECTED_NODE: node})],
            [volumes.seen_volume(name, class_name, size, on=place)],
            [volumes.seen_volume(name, class_name, size, on=place, claimRef={"namespace": "default", "name": "a"})],
            volumes.seen_pair(name, modes=modes, on=place, labels=dice.choice(({}, {ZONE: zone}))),
            [volumes.storage_class("local"), volumes.storage_class("dynamic", DRIVER)],
            [volumes.storage_class("dynamic", DRIVER, allowedTopologies=zones)],
            [volumes.csi_driver(reports_capacity=dice.random() < 0.7)],
            [volumes.capacity(node, capacity=size)],
            [volumes.csi_node(node, dice.randint(0, 2))],
            [volumes.attachment(name, node)],
        )
    )


def change_something(dice, rig):
    existing = [(kind, key) for kind, key in rig.manifests if kind != "Namespace"]
    if existing and dice.random() < 0.3:
        rig.delete(*dice.choice(existing))
    else:
        rig.apply(*random_manifests(dice))


def refusals(rig):
    partition = rig.core.partition
    found = {ask: partition.find(ask.app, ask) for ask in partition.asks.values() if not ask.node}
    assert all(isinstance(diagnosis, Diagnosis) for diagnosis in found.values()), "a pod was not requeued"
    return {ask.name: diagnosis.describe(ask) for ask, diagnosis in found.items()}


@pytest.mark.parametrize("seed", range(12))
def test_a_core_that_followed_every_change_agrees_with_a_new_one(rig, seed):
    dice = random.Random(seed)
    for _ in range(8):
        for _ in range(20):
            change_something(dice, rig)
            before = refusals(rig)
        rig.restart_core()
        assert refusals(rig) == before
