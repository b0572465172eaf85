"""Names and small conversions that the shim and the core both use on the scheduler interface."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from google.protobuf.message import Message

from shim.model.resources import Resources
from si_proto import si_pb2, sync_pb2

Request = si_pb2.NodeRequest | si_pb2.ApplicationRequest | si_pb2.AllocationRequest | sync_pb2.SyncRequest
Response = si_pb2.NodeResponse | si_pb2.ApplicationResponse | si_pb2.AllocationResponse | sync_pb2.SyncResponse

ANONYMOUS_USER = "nobody"
COMPLETING_SECONDS = 30.0  # how long an application outlives its last pod

NAMESPACE_TAG = "kubernetes.io/meta/namespace"
POD_NAME_TAG = "kubernetes.io/meta/podName"
LABEL_TAG_PREFIX = "kubernetes.io/label/"
CREATED_TAG = "creationTime"
FOREIGN_TAG = "foreign"
REQUIRED_NODE_TAG = "yunikorn.apache.org/requiredNode"

APP_NAMESPACE_TAG = "namespace"
APP_CREATED_TAG = "yunikorn.apache.org/creationTime"
APP_FORCED_TAG = "application.create.force"
QUOTA_TAG = "namespace.resourcequota"
GUARANTEE_TAG = "namespace.resourceguaranteed"
MAX_APPS_TAG = "namespace.resourcemaxapps"
PARENT_QUEUE_TAG = "namespace.parentqueue"

MAX_MESSAGE_BYTES = 16 << 20
# A batch stays well under the 4 MiB that gRPC clients accept by default, and takes the other end only milliseconds.
BATCH_BYTES = 1 << 20
BATCH_ITEMS = 500

M = TypeVar("M", bound=Message)


def read_resources(resource: si_pb2.Resource) -> dict[str, int]:
    """In the order of their names, as a protobuf map has no order of its own."""
    amounts = resource.resources
    return {sys.intern(name): value for name in sorted(amounts) if (value := amounts[name].value)}


def write_resources(resources: Resources, into: si_pb2.Resource) -> None:
    into.SetInParent()
    amounts = into.resources
    for name, amount in resources.items():
        amounts[name].value = amount


def batches(items: Iterable[M]) -> Iterator[list[M]]:
    batch: list[M] = []
    size = 0
    for item in items:
        item_size = item.ByteSize()
        if batch and (size + item_size > BATCH_BYTES or len(batch) == BATCH_ITEMS):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item_size
    if batch:
        yield batch


# In the reason of a pod that only waits for the controller manager, as every pod with a claim template does at first.
UNMADE_CLAIM = "has not been made from its template"
