"""Every field that the API server knows is read, knowingly ignored, or a reason to refuse the object."""

import json

import msgspec
import pytest
from msgspec import inspect

from shim.kube import fields, kinds, objects
from shim.kube.fields import with_unknown_field
from shim.model import devices
from shim.sandbox import manifests
from tests.support.rig import Rig

# Scheduling fields that ykshim does not implement. An object that has one is refused.
REFUSED = {objects.PodSpec: "workloadRef", devices.DeviceSpec: "nodeAllocatableResourceMappings"}
# Nothing is refused for a field of a node or a status, so only this test watches over them.
IGNORED = fields.IGNORED | {
    objects.NodeSpec: "configSource externalID podCIDR podCIDRs providerID",
    objects.NodeStatus: """addresses capacity config daemonEndpoints features images nodeInfo phase runtimeHandlers
        volumesAttached volumesInUse""",
    objects.PodStatus: """ephemeralContainerStatuses hostIP hostIPs message observedGeneration podIP podIPs qosClass
        reason resize startTime volumeHealth""",
    devices.DeviceStatus: "data networkData",
    devices.DeviceCondition: "lastTransitionTime observedGeneration reason",
}
UNCHECKED = (*fields.UNCHECKED, objects.Condition, objects.ContainerStatus)


def resolved(schema, schemas):
    while ref := schema.get("$ref") or schema.get("allOf", [{}])[0].get("$ref"):
        schema = schemas[ref.rpartition("/")[2]]
    return schema


def unreviewed(info, schema, schemas, path):
    """The paths of the schema's fields that are in none of our types or lists."""
    schema = resolved(schema, schemas)
    match info:
        case inspect.StructType() if info.cls not in UNCHECKED:
            read = {field.encode_name: field.type for field in info.fields}
            listed = fields.ignored_fields(f"{IGNORED.get(info.cls, '')} {REFUSED.get(info.cls, '')}")
            for name, inner in schema["properties"].items():
                if name in read:
                    yield from unreviewed(read[name], inner, schemas, f"{path}.{name}")
                elif name not in listed:
                    yield f"{path}.{name}"
                elif listed[name]:
                    held = resolved(inner, schemas)["properties"]
                    yield from (f"{path}.{name}.{each}" for each in held if each not in listed[name])
        case inspect.UnionType():
            yield from unreviewed(info.types[0], schema, schemas, path)
        case inspect.VarTupleType():
            yield from unreviewed(info.item_type, schema["items"], schemas, path)
        case inspect.DictType():
            yield from unreviewed(info.value_type, schema["additionalProperties"], schemas, path)


async def test_every_field_of_the_servers_schema_is_accounted_for(client):
    parts = [(kind.__name__, "spec", spec) for kind, spec in fields.SPECS.items()]
    parts += [("Node", "spec", objects.NodeSpec), ("Node", "status", objects.NodeStatus)]
    parts += [("Pod", "status", objects.PodStatus), ("ResourceClaim", "status", devices.ClaimStatus)]
    roots = {kinds.BY_NAME[name].root for name, _, _ in parts}
    schemas = {}
    for root in roots:
        schemas |= json.loads(await client.get(f"/openapi/v3{root}"))["components"]["schemas"]
    found = []
    for name, part, model in parts:
        schema = schemas[f"io.k8s.api.{kinds.BY_NAME[name].group.partition('.')[0] or 'core'}.v1.{name}"]
        found += unreviewed(inspect.type_info(model), schema["properties"][part], schemas, f"{name}.{part}")
    # These two only record what is read from elsewhere.
    assert [path for path in found if not path.endswith((".requestMappings", "Statuses.resourceClaimName"))] == []


def unknown_field(manifest, model):
    raw = json.dumps(manifest).encode()
    return with_unknown_field(msgspec.json.decode(raw, type=model), raw).metadata.unknown_field


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"dnsPolicy": "None", "volumes": [{"name": "v", "configMap": {"future": 1}}]}, ""),
        ({"securityContext": {"runAsUser": 1, "future": 1}}, "spec.securityContext.future"),
        ({"securityContext": {"appArmorProfile": {"oci": {}}}}, "spec.securityContext.appArmorProfile.oci"),
        ({"containers": [{"securityContext": {"future": 1}}]}, "spec.containers[0].securityContext.future"),
        ({"volumes": [{"emptyDir": {"future": 1}}]}, "spec.volumes[0].emptyDir.future"),
        ({"volumes": [{"csi": {"driver": "d", "future": 1}}]}, "spec.volumes[0].csi.future"),
        ({"volumes": [{"projected": {"sources": [{"future": {}}]}}]}, "spec.volumes[0].projected.sources[0].future"),
        ({"workloadRef": {"name": "job"}}, "spec.workloadRef"),
        ({"affinity": {"rackAffinity": {}}}, "spec.affinity.rackAffinity"),
        ({"tolerations": [{}, {"expression": "true"}]}, "spec.tolerations[1].expression"),
        ({"future": 1, "nodeName": "n1"}, ""),
    ],
)
def test_a_pods_unknown_field_is_named(spec, expected):
    assert unknown_field(manifests.pod("p", **spec), objects.Pod) == expected


def test_a_slices_unknown_field_is_named():
    pool = manifests.gpu_slice("n1", 2)
    assert unknown_field(pool, devices.ResourceSlice) == ""
    pool["spec"]["devices"][1]["capacity"]["memory"]["future"] = 1
    assert unknown_field(pool, devices.ResourceSlice) == "spec.devices[1].capacity[...].future"


def test_such_a_pod_waits_with_the_reason_until_it_is_annotated():
    rig = Rig()
    rig.apply(manifests.node("n1"), manifests.pod("new", future=True), manifests.pod("usual"))
    assert (rig.node_of("new"), rig.node_of("usual")) == (None, "n1")
    assert "uses spec.future, which this version of ykshim does not implement" in rig.reason("new")
    assert "--ignore-field=future" in rig.reason("new")
    rig.apply(manifests.pod("new", future=True, annotations={"ykshim.io/ignore-unknown-fields": "true"}))
    assert rig.node_of("new") == "n1"


@pytest.fixture
def ignore_everywhere():
    yield fields.ignore_everywhere
    fields.ignore_everywhere([])


def test_the_admin_can_ignore_one_field_in_every_object(ignore_everywhere):
    pool = manifests.gpu_slice("n1", 1)
    pool["spec"]["devices"][0]["harmless"] = {"any": "thing"}
    defaulted = {"harmless": 1, "securityContext": {"harmless": 1}}
    assert unknown_field(manifests.pod("p", **defaulted), objects.Pod) == "spec.harmless"
    ignore_everywhere(["harmless", "affinity"])
    assert unknown_field(pool, devices.ResourceSlice) == ""
    assert unknown_field(manifests.pod("p", **defaulted), objects.Pod) == ""
    assert unknown_field(manifests.pod("p", **defaulted, affinity={"other": 1}), objects.Pod) == "spec.affinity.other"


def test_a_path_is_refused_as_a_field_to_ignore(ignore_everywhere):
    with pytest.raises(ValueError, match="not the bare name of a field"):
        ignore_everywhere(["spec.harmless"])
