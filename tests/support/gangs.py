"""Gangs as manifests, and what the core reserves for them."""

import json
from collections import Counter

from shim.sandbox import manifests
from tests.support.devices import claim

PREFIX = "yunikorn.apache.org/"


def group(name="w", size=3, cpu=1, **fields):
    return {"name": name, "minMember": size, "minResource": {"cpu": str(cpu)}, **fields}


def template(name, *wants):
    return {"kind": "ResourceClaimTemplate", "metadata": {"name": name}, "spec": {"spec": claim(name, *wants)["spec"]}}


class Gang:
    def __init__(self, app, *groups, parameters="", queue=""):
        self.app, self.groups = app, list(groups or [group()])
        self._labels = {"applicationId": app} | ({"queue": queue} if queue else {})
        self._annotations = {
            PREFIX + "task-groups": json.dumps(self.groups),
            PREFIX + "schedulingPolicyParameters": parameters,
        }

    def pod(self, suffix, group=None, *, cpu=1, labels=None, **fields):
        """By default a member of the first group."""
        member = {PREFIX + "task-group-name": self.groups[0]["name"] if group is None else group}
        labels, annotations = self._labels | (labels or {}), self._annotations | member
        return manifests.pod(f"{self.app}-{suffix}", cpu=cpu, labels=labels, annotations=annotations, **fields)

    def pods(self, count, **fields):
        return [self.pod(index, **fields) for index in range(count)]


def placed(rig, prefix):
    """How many of the pods whose names start so are on each node."""
    tasks = rig.cache.tasks.by_key.values()
    return Counter(task.node for task in tasks if task.node and task.pod.metadata.name.startswith(prefix))


def reserved(rig):
    """How many placeholders are on each node."""
    return Counter(ask.node.name for ask in rig.core.partition.asks.values() if ask.reservation and ask.node)


def finish(rig, name, phase="Succeeded"):
    rig.apply(rig.get("Pod", name) | {"status": {"phase": phase}})


def events(rig, reason):
    return [message for _, said, message in rig.events if said == reason]
