"""One copy of what the pods of a job have in common, which is most of each."""

from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from shim.kube.objects import Condition, ContainerState, Pod

REMEMBERED = 1024

V = TypeVar("V")

_encode = msgspec.msgpack.Encoder().encode


def with_shared_parts(pod: Pod) -> Pod:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    if status.conditions:
        status = replace(status, conditions=tuple(map(shared_condition, status.conditions)))
    if status.init_container_statuses and status.phase != "Failed":
        # Their end times would make every running pod's status different.
        timeless = tuple(replace(each, state=ContainerState()) for each in status.init_container_statuses)
        status = replace(status, init_container_statuses=timeless)
    return Pod(
        replace(
            meta,
            labels=_shared("labels", meta.labels),
            annotations=_shared("annotations", meta.annotations),
            owner_references=_shared("owners", meta.owner_references),
        ),
        replace(
            spec,
            containers=_shared("containers", spec.containers),
            init_containers=_shared("containers", spec.init_containers),
            affinity=_shared("affinity", spec.affinity),
            tolerations=_shared("tolerations", spec.tolerations),
        ),
        _shared("status", status),
    )


@lru_cache(REMEMBERED)
def shared_condition(condition: Condition) -> Condition:
    """Only the time of the binding is read. The other times would make every pod's status different."""
    if condition.last_transition_time is None or condition.type == "PodScheduled":
        return condition
    return shared_condition(replace(condition, last_transition_time=None))


def _shared(part: str, value: V) -> V:
    holder = _holder(part, _encode(value))
    if not holder:
        holder.append(value)
    first: V = holder[0]
    return first


@lru_cache(REMEMBERED)
def _holder(part: str, encoded: bytes) -> list[Any]:
    return []
