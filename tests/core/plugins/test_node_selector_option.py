"""Keeping to the nodes of `--node-selector`."""

from shim.sandbox import manifests
from tests.support.rig import Rig


def test_the_scheduler_keeps_to_its_own_nodes_and_follows_their_labels():
    rig = Rig(node_selector=b'{"matchLabels": {"pool": "batch"}}')
    rig.apply(manifests.node("n1"), manifests.pod("p"))
    assert rig.reason("p") == "0/1 nodes are available: 1 outside the scheduler's node selector"
    rig.apply(manifests.node("n1", labels={"pool": "batch"}))
    assert rig.node_of("p") == "n1"
