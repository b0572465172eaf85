"""ykshim's answer for each node, read from a core in which a quota keeps the pod waiting."""

import numpy as np

from shim.core.state.diagnosis import Cause, Diagnosis

QUEUES = """
partitions:
  - name: default
    placementrules: [{name: provided}, {name: fixed, value: root.open}]
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: open}, {name: held, resources: {max: {memory: 1}}}]
"""
HELD = {"yunikorn.apache.org/queue": "root.held"}  # the annotations of a pod that is never placed

_ELSEWHERE = Cause("elsewhere", "not asked about")


def ask_of(rig, pod):
    meta = pod["metadata"]
    return rig.core.partition.asks[rig.get("Pod", meta["name"], meta["namespace"])["metadata"]["uid"]]


def refusals(rig, pod):
    """For each node's name, why the pod cannot go there, or None if it can."""
    partition, ask = rig.core.partition, ask_of(rig, pod)

    def refusal(node):
        found = partition.framework.find(ask, {}, (np.arange(len(partition.nodes.slots)) == node.index, _ELSEWHERE))
        return found.causes[-1].describe(ask) if isinstance(found, Diagnosis) else None

    return {name: refusal(node) for name, node in partition.nodes.by_name.items()}
