"""Terse builders of DRA manifests, what the API server would make of a decision, and the device rule on its own."""

import itertools
from types import SimpleNamespace

import msgspec

from shim.core.plugins.candidates import Candidates
from shim.core.plugins.devices.plugin import Devices
from shim.core.plugins.plugin import Context
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.events import EventBus
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import NodeFacts, NodeTable
from shim.core.state.outbox import Outbox
from shim.model.devices import CHARGES_ANNOTATION
from shim.model.rules import PodClaim
from shim.sandbox import manifests
from shim.util.timers import Timers
from si_proto.extensions_pb2 import Options

DRIVER = manifests.GPU_DRIVER
_TYPES = {bool: "bool", int: "int", str: "string"}


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def has(attribute, value):
    """A selector on an attribute of the driver."""
    return f"device.attributes['{DRIVER}'].{attribute} == {value!r}"


def device_class(name="gpu", *expressions, **spec):
    return {"kind": "DeviceClass", "metadata": {"name": name}, "spec": {"selectors": selectors(*expressions), **spec}}


def device(name, *, memory=None, draws=None, fields=None, **attributes):
    """`draws` gives amounts by counter set and counter, and `fields` anything else."""
    spec = {"name": name, "attributes": {key: {_TYPES[type(value)]: value} for key, value in attributes.items()}}
    if memory:
        spec["capacity"] = {"memory": memory if isinstance(memory, dict) else {"value": memory}}
    if draws:
        spec["consumesCounters"] = [{"counterSet": group, "counters": _amounts(of)} for group, of in draws.items()]
    return spec | (fields or {})


def gpus(count, prefix="g", **traits):
    return [device(f"{prefix}{index}", **traits) for index in range(count)]


def shareable(name, memory, **traits):
    return device(name, memory=memory, fields={"allowMultipleAllocations": True}, **traits)


def pool(name, devices, *, slice_name=None, generation=1, slices=1, counters=None, driver=DRIVER, **reach):
    """One slice, on the node of the pool's name unless another reach is given."""
    spec = {"driver": driver, "pool": {"name": name, "generation": generation, "resourceSliceCount": slices}}
    if counters:
        spec["sharedCounters"] = [{"name": group, "counters": _amounts(of)} for group, of in counters.items()]
    spec |= {"devices": devices, **(reach or {"nodeName": name})}
    return {"kind": "ResourceSlice", "metadata": {"name": slice_name or name}, "spec": spec}


def want(count=1, *expressions, of="gpu", memory=None, **fields):
    amount = {"allocationMode": "All"} if count == "all" else {"count": count}
    capacity = {"capacity": {"requests": {"memory": memory}}} if memory else {}
    return {"deviceClassName": of, "selectors": selectors(*expressions), **amount, **capacity, **fields}


def claim(name, *wants, same=None, distinct=None, config=(), **metadata):
    """Requests are named r0, r1 and so on. A list stands for alternatives, named a0, a1 and so on."""
    requests = [
        {"name": f"r{index}", "firstAvailable": [{"name": f"a{rank}", **each} for rank, each in enumerate(wanted)]}
        if isinstance(wanted, list)
        else {"name": f"r{index}", "exactly": wanted}
        for index, wanted in enumerate(wants or [want()])
    ]
    kinds = {"matchAttribute": same, "distinctAttribute": distinct}
    constraints = [{kind: f"{DRIVER}/{attribute}"} for kind, attribute in kinds.items() if attribute]
    devices = {"requests": requests, "constraints": constraints, "config": list(config)}
    metadata = {"name": name, "namespace": "default", **metadata}
    return {"kind": "ResourceClaim", "metadata": metadata, "spec": {"devices": devices}}


def allocated(manifest, node, *names, users=(), **result):
    """The claim, holding these devices of the node's pool, and reserved for the pods of these UIDs."""
    results = [{"request": "r0", "driver": DRIVER, "pool": node, "device": name, **result} for name in names]
    pin = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": pin}
    return manifest | {"status": {"allocation": allocation, "reservedFor": [_consumer(uid) for uid in users]}}


def job(name, *wants, same=None, distinct=None, **pod):
    """A pod, and a claim of the same name."""
    return claim(name, *wants, same=same, distinct=distinct), manifests.pod(name, claims=[name], **pod)


def cluster(**devices):
    """The class `gpu` of all devices, and these nodes with their devices."""
    return device_class(), *map(manifests.node, devices), *(pool(node, own) for node, own in devices.items())


def allocations(rig, pod):
    return [grant["allocation"] for grant in rig.grants(pod)["devices"]["claims"]]


def results(rig, pod):
    return [result for allocation in allocations(rig, pod) for result in allocation["devices"].get("results", [])]


def granted(rig, pod):
    return [result["device"] for result in results(rig, pod)]


def carry_out(rig, pod):
    """Write the claims of the pod's decision, and bind it."""
    uid = rig.get("Pod", pod)["metadata"]["uid"]
    for grant in rig.grants(pod)["devices"]["claims"]:
        stored = rig.get("ResourceClaim", grant["name"])
        users = [*stored.get("status", {}).get("reservedFor", []), _consumer(uid)]
        if "charges" in grant:
            stored["metadata"].setdefault("annotations", {})[CHARGES_ANNOTATION] = grant["charges"]
        rig.apply(stored | {"status": {"allocation": grant["allocation"], "reservedFor": users}})
    rig.bind(pod)


def deallocate(rig, name):
    rig.apply(rig.get("ResourceClaim", name) | {"status": {}})


def sent(rig, field):
    """All that the core has said under one field of its SyncResponses."""
    return [item for response in rig.sync_responses for item in getattr(response, field)]


class Bench:
    """The device plugin without the rest of the core. Asks are placed and lifted by hand, as dry runs do."""

    def __init__(self, *manifests, **options):
        hints = RequeueHints()
        self.nodes, self.outbox, self.charges = NodeTable(hints), Outbox(), {}
        self._arrivals = itertools.count(1)
        transaction = SimpleNamespace(recharge=self._recharge)
        context = Context(self.nodes, hints, Timers(0), self.outbox, Options(**options), EventBus(), transaction)
        self.plugin = Devices(context)
        self.apply(*manifests)

    def apply(self, *manifests):
        for manifest in manifests:
            kind, name = manifest["kind"], manifest["metadata"]["name"]
            if kind == "Node":
                self.nodes.add(name, {}, NodeFacts(labels=manifest["metadata"]["labels"]), {})
            else:
                stored = manifest | {"metadata": {"uid": name, **manifest["metadata"]}}
                current = msgspec.json.decode(msgspec.json.encode(stored), type=Devices.kinds[kind])
                self.plugin.apply(current.metadata.key, kind, current)

    def ask(self, key, *claims, **fields):
        """Each claim is a name or a PodClaim."""
        entries = tuple(PodClaim(entry, entry) if isinstance(entry, str) else entry for entry in claims)
        fields = {"app": Application("app", None, "user", (), {}, 0, 0), "arrival": next(self._arrivals), **fields}
        ask = Ask(key, {}, namespace="default", name=key, claims=entries, **fields)
        self.plugin.track(ask)
        return ask

    def filter(self, ask, headroom=None):
        candidates = Candidates(self.nodes, headroom or {})
        self.plugin.filter(ask, candidates)
        return candidates

    def find(self, ask, headroom=None):
        """The best node and its grant, or None."""
        candidates = self.filter(ask, headroom)
        node = None if candidates.blocker else next(candidates.best_first(fullest_first=False), None)
        return node and (node.name, self.plugin.choose(ask, node, candidates))

    def place(self, ask, node, grant=None):
        ask.node, ask.grants = self.nodes.by_name[node], {"devices": grant} if grant else {}
        self.plugin.reserve(ask, ask.node)
        return ask

    def lift(self, ask):
        self.plugin.unreserve(ask, ask.node)
        ask.node, ask.grants = None, {}

    def _recharge(self, ask, amounts):
        self.charges.pop(ask.key, None)
        if amounts:
            self.charges[ask.key] = dict(amounts)


def _consumer(uid):
    return {"resource": "pods", "name": uid, "uid": uid}


def _amounts(counters):
    return {name: {"value": str(amount)} for name, amount in counters.items()}
