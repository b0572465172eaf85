"""Nodes, claims and queues, and the way in for every kind."""

from collections.abc import Awaitable, Callable

from shim.admin.explain import owners, pods
from shim.admin.explain.inquiry import Inquiry, Unknown, commonest, plural
from shim.admin.namespaces import needs_cluster
from shim.admin.queries import Record
from shim.cache.nodes import NodeRecord
from shim.cache.states import OPEN_STATES, NodeState
from shim.model.devices import ResourceClaim, deletion


async def explain(inquiry: Inquiry, kind: str, name: str) -> Record:
    """Any kind that is not in `KINDS` is that of an owner of pods. Raises Refusal."""
    if inquiry.confined and kind in ("node", "device"):
        raise needs_cluster(f"a {kind}")
    record = await (KINDS[kind](inquiry, name) if kind in KINDS else owners.owner(inquiry, kind, name))
    lead = {"kind": kind, **{key: record[key] for key in ("name", "state", "summary")}}
    return lead | {key: value for key, value in record.items() if value is not None}


async def _node(inquiry: Inquiry, name: str) -> Record:
    cache = inquiry.cache
    node = cache.nodes.by_name.get(name)
    if node is None:
        if past := inquiry.past("node", name, "Node"):
            return past
        raise Unknown("node", name, cache.nodes.by_name)
    tasks = cache.tasks.loads.tasks_on(name)
    record: Record = {
        "name": name,
        "state": node.state,
        "taints": [str(taint) for taint in node.facts.taints],
        **pods.first_pods(tasks),
    }
    status = _node_status(node)
    if node.known_to_core:
        record |= await inquiry.core_part("explain-node", name=name)
    return record | {"summary": f"Node {name} {status}, and has {plural(len(tasks), 'pod')}.{_demand(record)}"}


def _demand(record: Record) -> str:
    if "reasons" not in record:
        return ""
    return f" {commonest(record['reasons'])}." if record["reasons"] else " No pod is waiting."


def _node_status(node: NodeRecord) -> str:
    facts = node.facts
    if node.state == NodeState.REJECTED:
        return "was refused by the core, or got no answer, and will be sent again"
    if node.state not in OPEN_STATES:
        return "is closed until the core has counted what runs on it"
    troubles = ["cordoned"] if facts.cordoned else []
    troubles += [f"not ready ({node.not_ready})"] if node.not_ready else []
    return f"is {' and '.join(troubles) or 'open'}"


async def _claim(inquiry: Inquiry, name: str) -> Record:
    cache, key = inquiry.cache, inquiry.key(name)
    claim = cache.mirror.get("ResourceClaim", key, ResourceClaim)
    if claim is None:
        known = [each.metadata.key for each in cache.mirror.all("ResourceClaim", ResourceClaim)]
        raise Unknown("claim", key, inquiry.visible(known))
    record = await inquiry.core_part("explain-claim", name=key)
    waiting = next(filter(None, map(cache.tasks.by_uid.get, record.pop("waiting", ()))), None)
    assumed, users = record.pop("assumed", False), record.get("pods", ())
    state = "Allocating" if assumed else "Allocated" if claim.status.allocation else "Pending"
    if "incomplete" in record and claim.status.allocation:
        record["allocated"] = [
            {"driver": each.driver, "pool": each.pool, "device": each.device, "request": each.request}
            for each in claim.status.allocation.devices.results
        ]
        clause = f"holds {plural(len(record['allocated']), 'device')}"
    elif state != "Pending":
        devices = plural(len(record.get("allocated", ())), "device")
        clause = f"{'is being given' if assumed else 'holds'} {devices}, for {plural(len(users), 'placed pod')}"
    elif "incomplete" in record:
        clause = "is not allocated"
    elif waiting:
        why = await inquiry.core_part("explain-pod", key=waiting.uid)
        record |= {part: why[part] for part in ("causes", "funnel", "devices", "suggestions") if part in why}
        clause = f"is not allocated, as its pod {waiting.name} waits: {why.get('gist', 'for its turn')}"
    else:
        clause = "is not allocated, as no pod that this scheduler is placing uses it"
    deleted = (
        f" It is stuck: {deletion(claim)}."
        if claim.metadata.deletion_timestamp and not users
        else " It is being deleted." * bool(claim.metadata.deletion_timestamp)
    )
    return record | {"name": key, "state": state, "summary": f"Claim {key} {clause}.{deleted}"}


async def _device(inquiry: Inquiry, name: str) -> Record:
    record = await inquiry.query("explain-device", {"name": name})
    holders, taints = record["holders"], ", ".join(record["taints"])
    clause = {
        "free": "is free",
        "allocated": f"is allocated to claim {', '.join(each['claim'] or 'to come' for each in holders)}",
        "shared": f"is shared by {plural(len(holders), 'claim')}",
        "reserved": "is reserved for "
        + ", ".join(f"application {app}" for each in holders for app in each["reservedFor"]),
        "overlapped": f"cannot be used while {', '.join(record['overlappedBy'])} is, as they overlap",
        "tainted": f"is idle, but only requests that tolerate {taints} can have it",
        "unusable": f"cannot be used, as {record.pop('reason')}",
    }[record["state"]]
    return record | {"summary": f"Device {record['name']} {clause}."}


async def _queue(inquiry: Inquiry, name: str) -> Record:
    record = await inquiry.query("explain-queue", {"name": name})
    if inquiry.confined:
        record |= await inquiry.query("namespace-reasons", {"queue": record["name"], "namespace": inquiry.namespace})
    status = "is draining, and takes no new applications" if record["state"] == "Draining" else "is active"
    own = f" In namespace {inquiry.namespace}:" if inquiry.confined else ""
    return record | {"summary": f"Queue {record['name']} {status}.{own}{_demand(record)}"}


KINDS: dict[str, Callable[[Inquiry, str], Awaitable[Record]]] = {
    "pod": pods.pod,
    "app": pods.application,
    "node": _node,
    "claim": _claim,
    "queue": _queue,
    "device": _device,
}
