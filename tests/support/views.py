"""A small busy cluster, and the core's views of it as decoded JSON."""

import json
import time

import msgspec

from shim.core.views.registry import query
from shim.model.resources import DEVICES_SUFFIX
from shim.model.usage import Checkpoint
from shim.sandbox.manifests import GPU_CLASS, gpu_claim, gpu_class, gpu_slice, node, pod
from tests.support.rig import Rig

GPUS = GPU_CLASS + DEVICES_SUFFIX

QUEUES = f"""
partitions:
  - name: default
    placementrules:
      - name: provided
        filter: {{type: deny, users: [mallory, eve]}}
      - name: tag
        value: namespace
        create: true
        parent: {{name: fixed, value: root.teams}}
        filter: {{type: deny, users: ["^eve$"]}}
    queues:
      - name: root
        submitacl: '*'
        queues:
          - name: ml
            maxapplications: 5
            properties: {{preemption.delay: 90s, priority.offset: "7"}}
            resources:
              guaranteed: {{vcore: 2}}
              max: {{vcore: 4, {GPUS}: 3}}
            limits:
              - {{users: [ada], maxresources: {{vcore: 3}}}}
              - {{groups: [lab], maxapplications: 2}}
          - name: teams
            parent: true
            childtemplate:
              resources: {{max: {{memory: 1Gi}}}}
"""


def member(name, app, user="ada", queue="root.ml", **fields):
    identity = {"yunikorn.apache.org/user.info": json.dumps({"user": user, "groups": ["lab"]})}
    return pod(name, labels={"applicationId": app, "queue": queue}, annotations=identity, **fields)


def busy_cluster():
    """`train-0` runs on two GPUs, `train-1` waits for quota, `shop` has a dynamic queue and `stray` is rejected."""
    return [
        node("gpu-1"),
        node("spare", unschedulable=True),
        gpu_class(),
        gpu_slice("gpu-1", 4),
        gpu_claim("first", 2),
        gpu_claim("second", 2),
        pod("other", cpu=2, scheduler="default-scheduler", nodeName="gpu-1"),
        member("train-0", "train", cpu=1, claims=["first"]),
        member("train-1", "train", cpu=1, claims=["second"]),
        member("web", "shop", user="mallory"),
        member("lost", "stray", user="eve"),
    ]


def metered(queues):
    """A rig whose core measures usage. Reports go by the time of day, so its clock starts two hours ago."""
    rig = Rig(queues, now=time.time() // 1 - 7200)
    rig.cache.usage_checkpoint = Checkpoint()
    rig.restart_core()
    return rig


def decoded(records):
    return [json.loads(msgspec.json.encode(record)) for record in records if record is not None]


def view(rig, name, **arguments):
    return decoded(query(rig.core, name, arguments))
