"""Queue documents, and pods that name a queue."""

import json

from shim.sandbox import manifests

PREFIX = "yunikorn.apache.org/"


def queue(name, *children, max=None, guaranteed=None, **fields):
    resources = {key: value for key, value in (("max", max), ("guaranteed", guaranteed)) if value}
    return {"name": name, "queues": list(children), "resources": resources, **fields}


def document(*children, root=None, **partition):
    """`root` has fields of the root queue, to which everyone may submit unless they say otherwise."""
    top = queue("root", *children, **{"submitacl": "*", **(root or {})})
    return json.dumps({"partitions": [{"name": "default", "queues": [top], **partition}]})


def config_map(queues, name="yunikorn-configs"):
    metadata = {"name": name, "namespace": "yunikorn"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"queues.yaml": queues}}


def queued(name, path="", *, app=None, user=None, groups=(), cpu=1, **fields):
    """A pod for the queue `root.<path>`, by default in an application of its own."""
    labels = {PREFIX + "app-id": app or name} | ({PREFIX + "queue": f"root.{path}"} if path else {})
    annotations = {PREFIX + "user.info": json.dumps({"user": user, "groups": list(groups)})} if user else {}
    return manifests.pod(name, cpu=cpu, labels=labels, annotations=annotations, **fields)
