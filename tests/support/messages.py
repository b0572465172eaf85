"""Terse builders of requests to the core, shaped as our shim shapes them, for driving it without a cache."""

import json

from shim.model.wire import (
    CREATED_TAG,
    FOREIGN_TAG,
    LABEL_TAG_PREFIX,
    NAMESPACE_TAG,
    POD_NAME_TAG,
    batches,
    write_resources,
)
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import NodeFacts

RM = "benchmark"
GIB = 2**30
NODE_SIZE = {"memory": 512 * GIB, "pods": 110, "vcore": 64_000}
DEFAULT_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for name in ("not-ready", "unreachable")
]


def queue_configuration(leaves, **fields):
    root = {"name": "root", "submitacl": "*", "queues": [{"name": f"q{index}", **fields} for index in range(leaves)]}
    return json.dumps({"partitions": [{"name": "default", "queues": [root]}]})


def node_info(index, action=si_pb2.NodeInfo.CREATE, labels=None, **facts):
    name = f"node-{index}"
    usual = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "zone": f"zone-{index % 5}"}
    info = si_pb2.NodeInfo(
        nodeID=name, action=action, facts=NodeFacts(uid=f"uid-{name}", labels=usual | (labels or {}), **facts)
    )
    write_resources(NODE_SIZE, info.schedulableResource)
    return info


def application(index, queue=0):
    user = si_pb2.UserGroupInformation(user="alice")
    return si_pb2.AddApplicationRequest(applicationID=f"app-{index}", queueName=f"root.q{queue}", ugi=user)


def ask(index, app, *, cpu=100, node=None, foreign=False, claim=None, labels=None, created=1_800_000_000, **rules):
    """With a node, it is bound already."""
    name = f"app-{app}-7d9f8b6c5d-{index}"
    message = si_pb2.Allocation(allocationKey=f"{index:08x}-6c5d-4e3f-8a7b-0123456789ab")
    write_resources({"memory": GIB // 4, "pods": 1, "vcore": cpu}, message.resourcePerAlloc)
    usual = {"app": f"app-{app}", "pod-template-hash": f"{app:010x}", "team": f"team-{app % 20}", "tier": "batch"}
    tags = message.allocationTags
    tags.update({NAMESPACE_TAG: f"team-{app % 20}", POD_NAME_TAG: name, CREATED_TAG: str(created + index // 100)})
    tags.update({LABEL_TAG_PREFIX + key: value for key, value in (usual | (labels or {})).items()})
    if foreign:
        tags[FOREIGN_TAG] = "default"
    else:
        message.applicationID = f"app-{app}"
        message.preemptionPolicy.allowPreemptSelf = message.preemptionPolicy.allowPreemptOther = True
    if node is not None:
        message.nodeID = f"node-{node}"
    if claim:
        message.facts.claims.add(name="gpu", claim=claim)
    message.facts.revision = 1
    message.facts.rules = json.dumps({"tolerations": DEFAULT_TOLERATIONS, **rules}).encode()
    return message


def node_requests(infos):
    return [si_pb2.NodeRequest(rmID=RM, nodes=batch) for batch in batches(infos)]


def application_requests(additions):
    return [si_pb2.ApplicationRequest(rmID=RM, new=batch) for batch in batches(additions)]


def ask_requests(asks):
    return [si_pb2.AllocationRequest(rmID=RM, allocations=batch) for batch in batches(asks)]


def release_request(message):
    release = si_pb2.AllocationRelease(
        applicationID=message.applicationID, allocationKey=message.allocationKey, terminationType=si_pb2.STOPPED_BY_RM
    )
    return si_pb2.AllocationRequest(rmID=RM, releases=si_pb2.AllocationReleasesRequest(allocationsToRelease=[release]))


def object_requests(manifests):
    def key(meta):
        return f"{meta['namespace']}/{meta['name']}" if "namespace" in meta else meta["name"]

    objects = (
        sync_pb2.Object(kind=each["kind"], key=key(each["metadata"]), json=json.dumps(each).encode())
        for each in manifests
    )
    return [sync_pb2.SyncRequest(rm_id=RM, objects=batch) for batch in batches(objects)]
