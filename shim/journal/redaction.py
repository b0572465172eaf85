"""Keeps secrets out of the journal, in such a way that scheduling comes to the same results.

What is withheld leaves a digest, so that a change is still a change. The digests' key is never stored, so no guess
at a secret can be checked against one.
"""

import hashlib
from operator import is_
from typing import Any

import msgspec
from msgspec.structs import replace

from shim.cache.gangs.membership import ANNOTATION_PREFIXES
from shim.cache.placeholders import PLACEHOLDER
from shim.cache.submission import PREFIX
from shim.config.configmaps import SETTINGS, Settings
from shim.core.plugins.devices.parameters import ParameterSchemas
from shim.kube.objects import Condition
from shim.kube.workloads import JobSet, JobTemplate, LeaderWorkerSet, PodTemplate
from shim.model import devices, volumes
from shim.model.meta import KubeObject, Slim
from shim.model.wire import Response
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import Options

WITHHELD = "ykshim/withheld"
_READ_PREFIXES = (PREFIX, "ykshim.io/", *ANNOTATION_PREFIXES)
_READ_ANNOTATIONS = {PLACEHOLDER, devices.EXTENDED_CLAIM_ANNOTATION, *volumes.ANNOTATIONS}
_READ_SETTINGS = {*SETTINGS, "event.trackingEnabled", "event.ringBufferCapacity"}
_SUBSTITUTE = {"apiVersion": "ykshim/v1", "kind": "Withheld"}

_encode = msgspec.json.Encoder().encode


class Redactor:
    """For one thread."""

    def __init__(self, key: bytes, options: Options) -> None:
        self._key = key
        self._schemas = ParameterSchemas(_schema_entries(options))

    def encode(self, current: KubeObject) -> msgspec.Raw:
        if current.metadata.annotations:
            annotations = self._annotations(current.metadata.annotations)
            current = replace(current, metadata=replace(current.metadata, annotations=annotations))
        text = _encode(current)
        if b'"opaque"' in text or b'"message"' in text or isinstance(current, JobSet | LeaderWorkerSet):
            text = _encode(self._masked(current))
        return msgspec.Raw(text)

    def _annotations(self, annotations: dict[str, str]) -> dict[str, str]:
        kept = {
            key: text for key, text in annotations.items() if key.startswith(_READ_PREFIXES) or key in _READ_ANNOTATIONS
        }
        if len(kept) < len(annotations):
            kept[WITHHELD] = self._digest(_encode(sorted(annotations.items())))
        return kept

    def _masked(self, value: object) -> object:
        if isinstance(value, devices.Opaque):
            return replace(value, parameters=self._parameters(value.driver, bytes(value.parameters)))
        if isinstance(value, JobTemplate | PodTemplate) and value.metadata.annotations:
            metadata = replace(value.metadata, annotations=self._annotations(value.metadata.annotations))
            value = replace(value, metadata=metadata)
        if isinstance(value, Condition | devices.DeviceCondition):
            return replace(value, message=value.message and self._digest(value.message.encode()))
        if not isinstance(value, Slim | tuple):
            return value
        parts = value if isinstance(value, tuple) else msgspec.structs.astuple(value)
        masked = tuple(map(self._masked, parts))
        # A copy of a default would be spelled out, and a pod's rules are compared as text.
        if all(map(is_, masked, parts)):
            return value
        return masked if isinstance(value, tuple) else type(value)(*masked)

    def _parameters(self, driver: str, parameters: bytes) -> msgspec.Raw:
        """The substitute passes the schemas of `redacted_options` if the parameters pass the real ones."""
        substitute = _SUBSTITUTE | {"digest": self._digest(parameters)}
        if problem := self._schemas.problem(driver, parameters):
            substitute["kind"] = f"Invalid-{self._digest(problem.encode())}"
        return msgspec.Raw(_encode(substitute))

    def _digest(self, secret: bytes) -> str:
        return hashlib.blake2b(secret, key=self._key, digest_size=8).hexdigest()


def redacted_options(options: Options) -> bytes:
    redacted = Options()
    redacted.CopyFrom(options)
    if drivers := dict.fromkeys(entry["driver"] for entry in _schema_entries(options)):
        redacted.parameter_schemas = _encode([{"driver": driver, **_SUBSTITUTE, "schema": {}} for driver in drivers])
    return redacted.SerializeToString()


def redacted_settings(settings: Settings) -> dict[str, str]:
    kept = {key: text for key, text in settings.extra.items() if key in _READ_SETTINGS}
    return kept | {settings.queue_key: settings.queue_text}


def redacted_response(response: Response) -> Response:
    """Without grants and the reasons for waiting, as either may quote a driver's parameters."""
    redacted = type(response).FromString(response.SerializeToString())
    if isinstance(redacted, si_pb2.AllocationResponse):
        for allocation in redacted.new:
            allocation.decision.ClearField("grants")
    elif isinstance(redacted, sync_pb2.SyncResponse):
        for field in ("waiting", "notices", "refused"):
            redacted.ClearField(field)
    return redacted


def _schema_entries(options: Options) -> list[dict[str, Any]]:
    return msgspec.json.decode(options.parameter_schemas or b"[]", type=list[dict[str, Any]])
