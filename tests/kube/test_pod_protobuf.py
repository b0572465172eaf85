"""A pod from a long list, which comes as protobuf, equals the same pod as JSON."""

import asyncio

import msgspec
import pytest
from msgspec.structs import fields

from shim.cache.node_features import needed_features
from shim.kube import paging
from shim.kube.framing import GarbledError
from shim.kube.informer import Informer
from shim.kube.kinds import POD
from shim.kube.objects import Pod
from shim.kube.pod_protobuf import read_pod
from shim.kube.protobuf import MAGIC
from shim.sandbox import manifests
from shim.sandbox.api import AdminError
from tests.support.waiting import until

REQUIRED, PREFERRED = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred"))
EXPRESSIONS = {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["gold", "silver"]}]}
SELECTOR = {"matchLabels": {"team": "ml"}, **EXPRESSIONS}
NODE_TERM = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n1"]}], **EXPRESSIONS}
POD_TERM = {"topologyKey": "zone", "labelSelector": SELECTOR, "namespaces": ["a"], "namespaceSelector": EXPRESSIONS}
POD_TERM |= {"matchLabelKeys": ["job"], "mismatchLabelKeys": ["rival"]}
VOLUMES = {
    "awsElasticBlockStore": {"volumeID": "aws"},
    "gcePersistentDisk": {"pdName": "gce", "readOnly": True},
    "azureDisk": {"diskName": "d", "diskURI": "https://example.com/d.vhd"},
    "cinder": {"volumeID": "cinder"},
    "portworxVolume": {"volumeID": "portworx"},
    "persistentVolumeClaim": {"claimName": "data"},
    "ephemeral": {
        "volumeClaimTemplate": {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": 1}}}}
    },
    "iscsi": {"targetPortal": "10.0.0.1", "iqn": "iqn.2001-04.com.example:disk", "lun": 1, "readOnly": True},
    "rbd": {"monitors": ["m1", "m2"], "pool": "pool", "image": "image", "readOnly": True},
    "hostPath": {"path": "/tmp"},
    "emptyDir": {"medium": "Memory"},
    "configMap": {"name": "settings"},
    "csi": {"driver": "d", "readOnly": True, "fsType": "xfs", "volumeAttributes": {"a": "b"}},
    "projected": {"sources": [{"secret": {"name": "key"}}, {"configMap": {"name": "settings"}}]},
}
PROFILES = {
    "seccompProfile": {"type": "Localhost", "localhostProfile": "mine"},
    "appArmorProfile": {"type": "Localhost", "localhostProfile": "mine"},
    "seLinuxOptions": {"level": "s0"},
    "windowsOptions": {"hostProcess": False},
    "runAsGroup": 1,
}

# No server keeps all of these: 1.34 has none, and the last ones belong to different releases.
NEWER_FIELDS = {
    *("PodSpec.scheduling_group", "SchedulingGroup.pod_group_name"),
    *("VolumeMount.bind_mount_options", "PodStatus.allocated_resources", "PodStatus.resources"),
    *("PodStatus.node_allocatable_resource_claim_statuses", "PodStatus.extra_node_allocatable_resources"),
    *("PodSpec.pod_network", "Container.host_cgroup_namespace", "SecurityContext.cgroup_options"),
    *("Projection.pod_certificate", "Metadata.unknown_field", "PodRequirements.claims"),
}


def pod_with_everything(name):
    pod = manifests.pod(name, claims=["gpu"], labels={"job": "a", "empty": ""}, annotations={"note": "zwölf\n"})
    pod["spec"]["containers"][0]["resources"]["limits"] = {"example.com/gpu": "1"}
    owner = {"apiVersion": "v1", "kind": "Unknown", "name": "owner", "uid": "owner-uid", "controller": True}
    pod["metadata"] |= {"ownerReferences": [owner], "finalizers": ["example.com/hold"]}
    spec = pod["spec"]
    spec["containers"][0]["ports"] = [{"containerPort": 53, "hostPort": 54, "protocol": "UDP", "hostIP": "10.0.0.2"}]
    spec["resourceClaims"].append({"name": "made", "resourceClaimTemplateName": "template"})
    restart = {"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}
    mount = {"name": "emptydir", "mountPath": "/scratch"}
    spec["containers"][0] |= {"restartPolicy": "Never", "restartPolicyRules": [restart], "volumeMounts": [mount]}
    spec["containers"][0]["securityContext"] = {"capabilities": {"add": ["KILL"], "drop": ["ALL"]}, **PROFILES}
    spec["containers"][0]["lifecycle"] = {"preStop": {"sleep": {"seconds": 1}}}
    spread = {"topologyKey": "zone", "maxSkew": 2, "labelSelector": SELECTOR, "matchLabelKeys": ["job"]}
    spec |= {
        "initContainers": [{"name": "sidecar", "image": "sidecar", "restartPolicy": "Always"}],
        "resources": {"requests": {"cpu": "1500m"}, "limits": {"cpu": "2"}},
        "securityContext": {"seLinuxChangePolicy": "Recursive", **PROFILES},
        "activeDeadlineSeconds": 600,
        "runtimeClassName": "heavy",
        "priorityClassName": "low",
        "schedulingGates": [{"name": "gate"}],
        "imagePullSecrets": [{"name": "pull"}],
        "nodeSelector": {"rack": "7"},
        "affinity": {
            "nodeAffinity": {
                REQUIRED: {"nodeSelectorTerms": [NODE_TERM]},
                PREFERRED: [{"weight": 3, "preference": EXPRESSIONS}],
            },
            "podAffinity": {REQUIRED: [POD_TERM]},
            "podAntiAffinity": {PREFERRED: [{"weight": 4, "podAffinityTerm": POD_TERM}]},
        },
        "tolerations": [{"key": "k", "operator": "Equal", "value": "v", "effect": "NoExecute", "tolerationSeconds": 0}],
        "topologySpreadConstraints": [
            spread | {"whenUnsatisfiable": "DoNotSchedule", "minDomains": 3, "nodeAffinityPolicy": "Ignore"},
            spread | {"whenUnsatisfiable": "ScheduleAnyway", "nodeTaintsPolicy": "Honor"},
        ],
        "volumes": [{"name": kind.lower(), kind: source} for kind, source in VOLUMES.items()],
    }
    status = {"name": "main", "resources": {"requests": {"cpu": "2"}}, "allocatedResources": {"cpu": "3"}}
    mapping = {"containerName": "main", "resourceName": "example.com/gpu", "requestName": "request"}
    since = {"lastTransitionTime": "2026-01-02T03:04:05Z"}
    pod["status"] = {
        "nominatedNodeName": "n2",
        "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Why", "message": "because", **since}],
        "containerStatuses": [
            status | {"state": {"terminated": {"exitCode": 1, "finishedAt": "2026-01-02T04:00:00Z"}}}
        ],
        "initContainerStatuses": [status | {"name": "sidecar"}],
        "resourceClaimStatuses": [{"name": "made", "resourceClaimName": "made-1"}],
        "extendedResourceClaimStatus": {"resourceClaimName": "extended", "requestMappings": [mapping]},
    }
    return pod


def fields_by_use(value, used, seen):
    """Gathers each field of each slim type that occurs, and those that have other than their default somewhere."""
    for item in value if isinstance(value, tuple) else (value,):
        for field in fields(item) if isinstance(item, msgspec.Struct) else ():
            inner, name = getattr(item, field.name), f"{type(item).__name__}.{field.name}"
            seen.add(name)
            if inner not in (field.default, {}):
                used.add(name)
            fields_by_use(inner, used, seen)


def is_admitted(cluster, pod):
    """The server learns of a new priority class through a watch of its own."""
    try:
        return cluster.create(pod)
    except AdminError as error:
        if error.status != 403:
            raise
        return None


async def test_every_field_reads_the_same_in_both_encodings(client, cluster):
    cluster.create({"kind": "PriorityClass", "metadata": {"name": "low"}, "value": -5, "preemptionPolicy": "Never"})
    heavy = {"handler": "heavy", "overhead": {"podFixed": {"memory": "1Mi"}}}
    cluster.create({"kind": "RuntimeClass", "metadata": {"name": "heavy"}, **heavy})
    cluster.eventually(lambda: is_admitted(cluster, pod_with_everything("everything")))
    if cluster.is_at_least(36):
        resized = {"allocatedResources": {"cpu": "3"}, "resources": {"requests": {"cpu": "2"}}}
        cluster.patch_status("Pod", "everything", resized)
    cluster.create(manifests.pod("leaving", nodeName="n1", hostNetwork=True))
    cluster.create(manifests.pod("isolated", hostUsers=False))
    cluster.patch("Pod", "leaving", {"metadata": {"finalizers": ["example.com/hold"]}})
    cluster.delete("Pod", "leaving")

    page = paging.pod_page(await client.get_protobuf(POD.path("default")))
    from_protobuf = [page.decode(item) for item in page.items]
    exactly = f"{POD.path('default')}?resourceVersion={page.version}&resourceVersionMatch=Exact"
    assert from_protobuf == [
        msgspec.json.decode(item, type=Pod) for item in paging.json_page(await client.get(exactly)).items
    ]
    used, seen = set(), set()
    fields_by_use(tuple(from_protobuf), used, seen)
    assert seen - used <= NEWER_FIELDS


async def test_a_long_list_is_whole_and_its_pods_share_their_parts(client, cluster, proxy, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 1)
    monkeypatch.setattr(paging, "MAX_GROWTH", 3)
    created = [cluster.create(manifests.pod(f"p{number}", labels={"job": "a"})) for number in range(6)]
    lost = proxy.drop_reply("GET .*continue=")
    pods = {}
    informer = Informer(client, POD, Pod, pods.__setitem__)
    running = asyncio.create_task(informer.run())
    await until(informer.synced.is_set)
    running.cancel()
    assert list(pods.values()) == [msgspec.convert(pod, Pod) for pod in created]
    assert (lost.hits, proxy.count("GET .*limit=3&continue=")) == (1, 3)
    assert pods["default/p1"].spec.containers is pods["default/p5"].spec.containers
    assert pods["default/p1"].metadata.labels is pods["default/p5"].metadata.labels


def nested(*numbers, holding=b""):
    """Short protobuf messages, each the field with that number in the one before."""
    for number in reversed(numbers):
        tag = number << 3 | 2
        holding = bytes([tag] if tag < 128 else [tag & 127 | 128, tag >> 7]) + bytes([len(holding)]) + holding
    return holding


@pytest.mark.parametrize(
    ("feature", "encoded"),
    [
        ("NetworkIsolatedPods", nested(2, 45, holding=b"Isolated")),
        ("PerPodPIDLimit", nested(2, 40, 1, 1, holding=b"pids")),
        ("CgroupNamespacesSupport", nested(2, 2, holding=b"\xd0\x01\x00")),
        ("CgroupOptions", nested(2, 20, 15, 13, 1, holding=b"ReadWrite")),
        ("SecurityProfileOCI", nested(2, 14, 10, holding=nested(1, holding=b"OCI") + nested(3, 1))),
        ("SecurityProfileOCI", nested(2, 2, 15, 11, 1, holding=b"OCI")),
        ("PodCertificateMLDSA", nested(2, 1, 2, 26, 1, 6, 2, holding=b"MLDSA44")),
    ],
)
def test_the_fields_of_1_38_that_need_a_node_feature_are_read(feature, encoded):
    assert needed_features(read_pod(encoded).spec) == (feature,)


@pytest.mark.parametrize("numbers", [(99,), (22, 6), (14, 14), (2, 15, 14), (2, 15, 12, 3), (1, 2, 26, 1, 7)])
def test_an_unknown_field_is_noticed_at_any_depth_until_the_pod_is_bound(numbers):
    with pytest.raises(paging.UnknownFieldError):
        read_pod(nested(2, *numbers))
    assert read_pod(nested(2, holding=nested(*numbers) + nested(10, holding=b"n1"))).spec.node_name == "n1"


async def test_a_list_with_an_unknown_field_is_read_again_as_json(client, cluster, proxy, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 1)
    created = [cluster.create(manifests.pod(f"p{number}")) for number in range(3)]
    page = nested(2, holding=nested(1, 2, holding=b"1") + nested(2, 2, 99))
    newer = proxy.answer("GET .*continue=", 200, body=MAGIC + page)
    pods = {}
    informer = Informer(client, POD, Pod, pods.__setitem__)
    running = asyncio.create_task(informer.run())
    await until(informer.synced.is_set)
    running.cancel()
    assert (newer.hits, list(pods.values())) == (1, [msgspec.convert(pod, Pod) for pod in created])


@pytest.mark.parametrize("reply", [b"<html>", MAGIC, MAGIC + b"\x12\x7fshort"])
def test_a_reply_that_is_no_list_is_not_taken_for_an_empty_one(reply):
    with pytest.raises(GarbledError):
        paging.pod_page(reply)


def test_an_item_that_is_cut_short_is_not_taken_for_a_pod():
    with pytest.raises(GarbledError):
        read_pod(b"\x0a\x7fshort")
