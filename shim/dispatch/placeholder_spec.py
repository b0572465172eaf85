"""The manifest of a placeholder pod, as YuniKorn would write it."""

import re
import secrets
from typing import Any

import msgspec

from shim.cache.placeholders import PLACEHOLDER, Placeholder
from shim.cache.pod_facts import TASK_GROUP_NAME
from shim.cache.submission import APP_ID, USER_INFO
from shim.config.configmaps import Settings
from shim.kube.objects import Pod
from shim.model.gangs import TaskGroup, placeholder_prefix
from shim.model.resources import PODS, kubernetes_name, spell_amount

Manifest = dict[str, Any]


def placeholder_pod(placeholder: Placeholder, group: TaskGroup, owner: Pod, settings: Settings) -> Manifest:
    spec = _placement(group) | {
        "schedulerName": owner.spec.scheduler_name,
        "nodeName": placeholder.node,
        "priorityClassName": owner.spec.priority_class_name,
        "imagePullSecrets": msgspec.to_builtins(owner.spec.image_pull_secrets),
        "terminationGracePeriodSeconds": 0,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "securityContext": _identity(settings),
        "containers": [_container(group, settings.placeholder_image)],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": _metadata(placeholder, group, owner), "spec": spec}


def _metadata(placeholder: Placeholder, group: TaskGroup, owner: Pod) -> Manifest:
    meta = owner.metadata
    # The admission webhook lets only trusted controllers speak for a user.
    annotations = {key: value for key, value in group.annotations.items() if key != USER_INFO}
    prefix = re.sub("[^a-z0-9]", "-", placeholder_prefix(placeholder.app_id, group.name).lower())
    return {
        "name": prefix + secrets.token_hex(5),
        "namespace": meta.namespace,
        "labels": group.labels,
        "annotations": annotations | {PLACEHOLDER: "true", APP_ID: placeholder.app_id, TASK_GROUP_NAME: group.name},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}],
    }


def _placement(group: TaskGroup) -> Manifest:
    rules: Manifest = msgspec.to_builtins(group.rules)
    constraints = group.rules.topology_spread_constraints
    # The API server requires two fields that have defaults here.
    rules["topologySpreadConstraints"] = [
        {"maxSkew": each.max_skew, "whenUnsatisfiable": each.when_unsatisfiable, **msgspec.to_builtins(each)}
        for each in constraints
    ]
    return rules


def _identity(settings: Settings) -> Manifest:
    return {
        "runAsNonRoot": True,
        "runAsUser": settings.placeholder_run_as_user or None,
        "runAsGroup": settings.placeholder_run_as_group or None,
        "fsGroup": settings.placeholder_fs_group or None,
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def _container(group: TaskGroup, image: str) -> Manifest:
    amounts = {
        kubernetes_name(name): spell_amount(name, amount) for name, amount in group.min_resource.items() if name != PODS
    }
    return {
        "name": "pause",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
