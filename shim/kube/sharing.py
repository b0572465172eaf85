"""One copy of what the pods of a job have in common, which is most of each."""

from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from shim.kube.objects import Pod

REMEMBERED = 1024

V = TypeVar("V")

_encode = msgspec.msgpack.Encoder().encode


def with_shared_parts(pod: Pod) -> Pod:
    meta, spec = pod.metadata, pod.spec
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
        _shared("status", pod.status),
    )


def _shared(part: str, value: V) -> V:
    holder = _holder(part, _encode(value))
    if not holder:
        holder.append(value)
    first: V = holder[0]
    return first


@lru_cache(REMEMBERED)
def _holder(part: str, encoded: bytes) -> list[Any]:
    return []
