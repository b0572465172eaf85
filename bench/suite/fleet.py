"""Running pods of realistic size, put straight into etcd: through the API server they would take ten minutes."""

import asyncio
import json
import uuid

import grpc

from shim.kube import kinds
from shim.sandbox import components, manifests
from shim.util.protobuf import message_classes

JOB_SIZE, NAMESPACES = 10, 50
PUTS_PER_TRANSACTION = 100
# Each is replaced by text of the same length, which keeps the encoding of the model pod whole.
JOB, MEMBER, NODE, TEAM, TOKEN = "job-jjjjj", "member-m", "node-nnnn", "team-tt", "kube-api-access-aaaaaa"
FIRST_POD = kinds.POD.path("team-00", "job-00000-member-0")

_LAYOUT = {
    "Transaction": [("success", 2, "Operation[]")],
    "Operation": [("put", 2, "Put")],
    "Put": [("key", 1, "string"), ("value", 2, "bytes")],
}
_MESSAGES = message_classes("etcd", _LAYOUT)


async def load(arena, node_count, pod_count):
    """Returns the size of one pod's JSON."""
    await arena.create_all(manifests.node(f"node-{n:04}", cpu=64, memory="256Gi") for n in range(node_count))
    await arena.create_all(manifests.namespace(name) for name in [TEAM, *map(_team, range(NAMESPACES))])
    model, uid, json_bytes = await _encoded_model(arena)
    socket = arena.sandbox.kubeconfig.parent / components.ETCD_SOCKET
    async with grpc.aio.insecure_channel(f"unix:{socket}", [("grpc.default_authority", "etcd")]) as channel:
        commit = channel.unary_unary("/etcdserverpb.KV/Txn")
        for first in range(0, pod_count, PUTS_PER_TRANSACTION):
            transaction = _MESSAGES["Transaction"]()
            for number in range(first, min(pod_count, first + PUTS_PER_TRANSACTION)):
                put = transaction.success.add().put
                put.key, put.value = _copy(model, uid, number, node_count)
            await commit(transaction.SerializeToString())
            if first % 2000 == 0:
                await _until_cached(arena, put.key)
    await _until_cached(arena, put.key)
    return json_bytes


def _team(job):
    return f"team-{job % NAMESPACES:02}"


def _copy(model, uid, number, node_count):
    job, member = divmod(number, JOB_SIZE)
    texts = {JOB: f"job-{job:05}", MEMBER: f"member-{member}", TEAM: _team(job), TOKEN: f"kube-api-access-{number:06}"}
    texts |= {NODE: f"node-{number % node_count:04}", uid: str(uuid.uuid4())}
    for old, new in texts.items():
        model = model.replace(old.encode(), new.encode())
    return f"/registry/pods/{texts[TEAM]}/{texts[JOB]}-{texts[MEMBER]}", model


async def _until_cached(arena, key):
    """The API server's watch cache must keep up, or it would start over with a list."""
    namespace, name = key.split("/")[-2:]
    path = f"{kinds.POD.path(namespace)}?resourceVersion=0&fieldSelector=metadata.name={name}"
    while True:
        if json.loads(await arena.client.get(path))["items"]:
            return
        await asyncio.sleep(0.05)


async def _encoded_model(arena):
    """It goes through the API server once, to gain the defaults and managed fields of a real pod."""
    await arena.create(pod := _model())
    path = kinds.POD.path(TEAM, pod["metadata"]["name"])
    running = await arena.client.patch(f"{path}/status?fieldManager=kubelet", {"status": _status(pod)})
    encoded = await arena.client.get_protobuf(path)
    await arena.client.delete(path, {"gracePeriodSeconds": 0})
    return encoded, json.loads(running)["metadata"]["uid"], len(running)


def _model():
    labels = {"applicationId": JOB, "queue": "root.default", "job-name": JOB, "batch.kubernetes.io/job-name": JOB}
    labels |= {"app.kubernetes.io/name": "trainer", "app.kubernetes.io/version": "4.2.1", "team": TEAM, "index": MEMBER}
    annotations = {"prometheus.io/scrape": "true", "prometheus.io/port": "9090", "checksum/config": "5f3a" * 16}
    token = {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}
    authority = {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}}
    volumes = [
        {"name": "config", "configMap": {"name": JOB}},
        {"name": "scratch", "emptyDir": {}},
        {"name": TOKEN, "projected": {"sources": [token, authority]}},
    ]
    name = f"{JOB}-{MEMBER}"
    pod = manifests.pod(name, cpu=1, memory="4Gi", labels=labels, annotations=annotations, namespace=TEAM)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": JOB, "uid": f"{JOB}-4000-8000-0123456789abcdef"}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True, "blockOwnerDeletion": True}]
    pod["spec"] |= {"nodeName": NODE, "volumes": volumes, "restartPolicy": "Never", "serviceAccountName": "trainer"}
    pod["spec"]["containers"][0] |= {
        "image": "registry.example.com/ml/trainer:4.2.1",
        "args": ["--config=/mnt/config/train.yaml", f"--run={JOB}", "--checkpoint-every=500"],
        "env": [{"name": f"TRAINER_SETTING_{n}", "value": f"a value of ordinary length {n}"} for n in range(8)],
        "ports": [{"name": "metrics", "containerPort": 9090}],
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": 9090}},
        "volumeMounts": [{"name": volume["name"], "mountPath": f"/mnt/{volume['name']}"} for volume in volumes],
    }
    return pod


def _status(pod):
    since, (container,) = "2026-01-01T00:00:00Z", pod["spec"]["containers"]
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    running = {
        **{field: container[field] for field in ("name", "image", "resources", "volumeMounts")},
        "imageID": "registry.example.com/ml/trainer@sha256:" + "c0de" * 16,
        "containerID": "containerd://" + "ab12" * 16,
        "allocatedResources": container["resources"]["requests"],
        "state": {"running": {"startedAt": since}},
        "ready": True,
        "started": True,
    }
    return {
        "phase": "Running",
        "conditions": [{"type": each, "status": "True", "lastTransitionTime": since} for each in conditions],
        "containerStatuses": [running],
        "hostIP": "10.1.2.3",
        "podIP": "10.200.4.5",
        "startTime": since,
    }
