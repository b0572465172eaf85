"""Finds the fields of an object's spec that ykshim neither reads nor knows to be irrelevant to scheduling.

A newer Kubernetes can add a field that restricts placement, and decoding would silently drop it. So every field is
either declared in a slim type or listed here, and a test holds both against the API server's OpenAPI schema.
"""

import re
from collections.abc import Sequence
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
# `name(a,b)` is an object that has only such fields today, but whose next field may well ask something of the node.
_PROFILES = """appArmorProfile(localhostProfile,type) seLinuxOptions(level,role,type,user)
    windowsOptions(gmsaCredentialSpec,gmsaCredentialSpecName,hostProcess,runAsUserName)"""
IGNORED: dict[type, str] = {
    objects.PodSpec: """automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers
        evictionResponders hostAliases hostIPC hostPID hostname hostnameOverride os(name) readinessGates restartPolicy
        runtimeClassName serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
        terminationGracePeriodSeconds""",
    objects.Container: """args command env envFrom imagePullPolicy lifecycle(postStart,preStop,stopSignal) livenessProbe
        readinessProbe resizePolicy startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty
        volumeDevices workingDir""",
    objects.PodSecurityContext: f"""{_PROFILES} fsGroup fsGroupChangePolicy runAsGroup runAsNonRoot runAsUser
        seLinuxChangePolicy supplementalGroups supplementalGroupsPolicy sysctls""",
    objects.SecurityContext: f"""{_PROFILES} allowPrivilegeEscalation capabilities(add,drop) privileged procMount
        readOnlyRootFilesystem runAsGroup runAsNonRoot runAsUser""",
    objects.SeccompProfile: "localhostProfile oci(baseProfile,ref)",
    objects.Requirements: "limits",
    objects.Named: "request",
    objects.RestartRule: "exitCodes",
    objects.VolumeMount: "mountPath mountPropagation name readOnly recursiveReadOnly subPath subPathExpr",
    rules.HostPort: "containerPort name",
    volumes.PodVolume: """azureFile cephfs configMap csi(driver,fsType,nodePublishSecretRef,readOnly,volumeAttributes)
        downwardAPI fc flexVolume flocker gitRepo glusterfs image(pullPolicy,reference) nfs photonPersistentDisk quobyte
        scaleIO secret storageos vsphereVolume""",
    volumes.LocalSource: "mode path sizeLimit type",
    volumes.ClaimSource: "readOnly",
    volumes.EphemeralSource: "volumeClaimTemplate",
    volumes.ProjectedSource: "defaultMode defaultUser",
    volumes.Projection: "clusterTrustBundle configMap downwardAPI secret serviceAccountToken",
    volumes.PodCertificate: """certificateChainPath credentialBundlePath keyPath maxExpirationSeconds signerName user
        userAnnotations""",
    selectors.Taint: "timeAdded",
    devices.SliceSpec: "partitionTypeAttribute",
    devices.TemplateSpec: "metadata",
}
# Kubernetes adds nothing to its deprecated built-in volume drivers.
UNCHECKED = (volumes.AzureDisk, volumes.CloudDisk, volumes.GceDisk, volumes.IscsiTarget, volumes.RbdImage)
SPECS: dict[type, type] = {
    objects.Pod: objects.PodSpec,
    devices.ResourceClaim: devices.ClaimSpec,
    devices.ResourceClaimTemplate: devices.TemplateSpec,
    devices.ResourceSlice: devices.SliceSpec,
    devices.DeviceClass: devices.ClassSpec,
}

_UNKNOWN = re.compile(r"Object contains unknown field `(?P<name>.*)` - at `\$\.(?P<path>.*)`", re.DOTALL)
_ignored_everywhere: list[str] = []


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


def ignore_everywhere(names: Sequence[str]) -> None:
    """For the whole process, as a release may give every pod a harmless new field. Raises ValueError."""
    for name in names:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", name):
            raise ValueError(f"{name!r} is not the bare name of a field; for spec.os.flavor, give flavor")
    _ignored_everywhere[:] = names
    _strict_decoder.cache_clear()


def ignored_fields(listed: str) -> dict[str, list[str]]:
    """The names in an entry of `IGNORED`, each with the fields that it may hold. With none, it may hold any."""
    return {name: inner.split(",") if inner else [] for name, inner in re.findall(r"(\w+)(?:\((.*?)\))?", listed)}


@cache
def _strict_decoder(spec: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(msgspec.defstruct("Object", [("spec", _strict(inspect.type_info(spec)), None)]))


def _strict(info: inspect.Type) -> Any:
    """A type of the same shape that keeps no values and refuses unknown fields."""
    match info:
        case inspect.StructType() if info.cls not in UNCHECKED:
            ignored = {
                name: _object_of(dict.fromkeys(inner, msgspec.Raw)) if inner else msgspec.Raw
                for name, inner in ignored_fields(IGNORED.get(info.cls, "")).items()
            }
            return _object_of(ignored | {field.encode_name: _strict(field.type) for field in info.fields})
        case inspect.UnionType():
            return _strict(info.types[0])
        case inspect.VarTupleType() if (item := _strict(info.item_type)) is not msgspec.Raw:
            return list[item] | None  # type: ignore[valid-type]
        case inspect.DictType() if (value := _strict(info.value_type)) is not msgspec.Raw:
            return dict[str, value] | None  # type: ignore[valid-type]
    return msgspec.Raw


def _object_of(known: dict[str, Any]) -> Any:
    fields = [(name, kind, None) for name, kind in (dict.fromkeys(_ignored_everywhere, msgspec.Raw) | known).items()]
    return msgspec.defstruct("Known", fields, forbid_unknown_fields=True, gc=False) | None
