"""Finds the fields of an object's spec that ykshim neither reads nor knows to be irrelevant to scheduling.

A newer Kubernetes can add a field that restricts placement, and decoding would silently drop it. So every field is
either declared in a slim type or listed here, and a test holds both against the API server's OpenAPI schema.
"""

import re
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from shim.kube import objects
from shim.model import devices, rules, selectors, volumes
from shim.model.meta import KubeObject
from shim.util.text import shorten

T = TypeVar("T", bound=KubeObject)

# Fields that have no bearing on placement, or whose effect the API server has written into a field that is read.
IGNORED: dict[type, str] = {
    objects.PodSpec: """automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers
        evictionResponders hostAliases hostIPC hostPID hostname hostnameOverride os readinessGates restartPolicy
        runtimeClassName securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace
        subdomain terminationGracePeriodSeconds""",
    objects.Container: """args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy
        securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices
        workingDir""",
    objects.Requirements: "limits",
    objects.Named: "request",
    objects.RestartRule: "exitCodes",
    objects.VolumeMount: "mountPath mountPropagation name readOnly recursiveReadOnly subPath subPathExpr",
    rules.HostPort: "containerPort name",
    volumes.PodVolume: """azureFile cephfs configMap csi downwardAPI fc flexVolume flocker gitRepo glusterfs image nfs
        photonPersistentDisk projected quobyte scaleIO secret storageos vsphereVolume""",
    selectors.Taint: "timeAdded",
    devices.SliceSpec: "partitionTypeAttribute",
    devices.TemplateSpec: "metadata",
}
# The settings of a volume's source only say how to mount it.
UNCHECKED = (
    *(volumes.AzureDisk, volumes.ClaimSource, volumes.CloudDisk, volumes.EphemeralSource, volumes.GceDisk),
    *(volumes.IscsiTarget, volumes.LocalSource, volumes.RbdImage),
)
SPECS: dict[type, type] = {
    objects.Pod: objects.PodSpec,
    devices.ResourceClaim: devices.ClaimSpec,
    devices.ResourceClaimTemplate: devices.TemplateSpec,
    devices.ResourceSlice: devices.SliceSpec,
    devices.DeviceClass: devices.ClassSpec,
}

_UNKNOWN = re.compile(r"Object contains unknown field `(?P<name>.*)` - at `\$\.(?P<path>.*)`", re.DOTALL)


def with_unknown_field(decoded: T, raw: bytes, kind: type | None = None) -> T:
    """Names the JSON's first unknown field in the metadata. A bound pod needs no decision, so it is not checked."""
    spec = SPECS.get(kind or type(decoded))
    if spec is None or (isinstance(decoded, objects.Pod) and decoded.spec.node_name):
        return decoded
    try:
        _strict_decoder(spec).decode(raw)
    except msgspec.ValidationError as error:
        if found := _UNKNOWN.fullmatch(str(error)):
            field = shorten(f"{found['path']}.{found['name']}", 200)
            return replace(decoded, metadata=replace(decoded.metadata, unknown_field=field))
    return decoded


@cache
def _strict_decoder(spec: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(msgspec.defstruct("Object", [("spec", _strict(inspect.type_info(spec)), None)]))


def _strict(info: inspect.Type) -> Any:
    """A type of the same shape that keeps no values and refuses unknown fields."""
    match info:
        case inspect.StructType() if info.cls not in UNCHECKED:
            known = dict.fromkeys(IGNORED.get(info.cls, "").split(), msgspec.Raw)
            known |= {field.encode_name: _strict(field.type) for field in info.fields}
            fields = [(name, kind, None) for name, kind in known.items()]
            return msgspec.defstruct(info.cls.__name__, fields, forbid_unknown_fields=True, gc=False) | None
        case inspect.UnionType():
            return _strict(info.types[0])
        case inspect.VarTupleType() if (item := _strict(info.item_type)) is not msgspec.Raw:
            return list[item] | None  # type: ignore[valid-type]
        case inspect.DictType() if (value := _strict(info.value_type)) is not msgspec.Raw:
            return dict[str, value] | None  # type: ignore[valid-type]
    return msgspec.Raw
