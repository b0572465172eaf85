"""The cluster at one revision, read with none of the product's code. It knows only what these tests create."""

import json
from collections import Counter, defaultdict

from shim.sandbox.manifests import GPU_CLASS
from tests.support.queues import PREFIX

OURS = "yunikorn"
CPU = "vcore"
GPU = f"{GPU_CLASS}.deviceclass.resource.k8s.io/devices"


def name_of(item):
    return item["metadata"]["name"]


def node_of(pod):
    return pod["spec"].get("nodeName")


def label(pod, name):
    """Or the annotation of that name."""
    return (pod["metadata"].get("annotations", {}) | pod["metadata"].get("labels", {})).get(PREFIX + name, "")


def is_ours(pod):
    return pod["spec"]["schedulerName"] == OURS


def cpus(pod):
    return _cores(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def capacity(node):
    return _cores(node["status"]["allocatable"]["cpu"])


def claim_names(pod):
    """None stands for a claim that is yet to be made from its template."""
    made = {entry["name"]: entry["resourceClaimName"] for entry in pod["status"].get("resourceClaimStatuses", ())}
    return [use.get("resourceClaimName") or made.get(use["name"]) for use in pod["spec"].get("resourceClaims", ())]


def devices(claim):
    """The pool, which is named after its node, and the name of each device that the claim holds."""
    results = claim["status"].get("allocation", {}).get("devices", {}).get("results", ())
    return [(result["pool"], result["device"]) for result in results]


def reservers(claim):
    return {consumer["uid"] for consumer in claim["status"].get("reservedFor", ())}


class State:
    def __init__(self, objects, last_good=None):
        """`last_good` are the quotas that count while the configuration is invalid."""
        self.objects, self._last_good = objects, last_good
        self.nodes, self.claims = objects["Node"], objects["ResourceClaim"]
        live = [pod for pod in objects["Pod"].values() if pod["status"]["phase"] not in ("Succeeded", "Failed")]
        self.bound = [pod for pod in live if node_of(pod)]
        self.pending = [pod for pod in live if not node_of(pod) and is_ours(pod)]
        self._foreign_pending = [pod for pod in live if not node_of(pod) and not is_ours(pod)]

    def quotas(self):
        """Queue -> resource -> maximum."""
        config = self.objects["ConfigMap"].get("yunikorn-configs")
        try:
            queues = json.loads(config["data"]["queues.yaml"])["partitions"][0]["queues"][0]["queues"] if config else []
        except (ValueError, KeyError):
            return self._last_good
        return {f"root.{queue['name']}": queue["resources"].get("max", {}) for queue in queues}

    def cpus_on(self, node):
        return sum(cpus(pod) for pod in self.bound if node_of(pod) == node)

    def cpus_nominated(self, node, against):
        """Those that another scheduler's pods have been promised, and that the pod `against` may not take."""
        return sum(
            cpus(pod)
            for pod in self._foreign_pending
            if pod["status"].get("nominatedNodeName") == node and pod["spec"]["priority"] >= against["spec"]["priority"]
        )

    def holders(self):
        holders = defaultdict(list)
        for name, claim in self.claims.items():
            for device in devices(claim):
                holders[device].append(name)
        return holders

    def free_gpus(self):
        held = self.holders()
        slices = [item["spec"] for item in self.objects["ResourceSlice"].values()]
        offered = [(spec["nodeName"], device["name"]) for spec in slices for device in spec["devices"]]
        return Counter(node for node, device in offered if (node, device) not in held)

    def claims_of(self, pods):
        names = dict.fromkeys(name for pod in pods for name in claim_names(pod))
        return [self.claims[name] for name in names if name in self.claims]

    def usage(self, queue):
        pods = [pod for pod in self.bound if label(pod, "queue") == queue]
        return {CPU: sum(map(cpus, pods)), GPU: sum(len(devices(claim)) for claim in self.claims_of(pods))}


def _cores(quantity):
    return int(quantity[:-1]) / 1000 if quantity.endswith("m") else int(quantity)
