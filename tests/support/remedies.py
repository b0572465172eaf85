"""Carries out a suggested change on a rig, as a user would, from its fields alone."""

import json

import yaml

from tests.support import devices, volumes

TASK_GROUPS = "yunikorn.apache.org/task-groups"


def carry_out(rig, name, change):
    """A pod's spec cannot be edited, but the rig lets it be."""
    pod = rig.get("Pod", name)
    if change["action"] in ("lower-min-member", "relax-gang-topology"):
        _resubmit_gang(rig, pod, change)
    elif "claim" in change:
        claim = rig.get("ResourceClaim", change["claim"])
        _edit_claim(pod, claim["spec"]["devices"], change)
        rig.apply(claim, pod)
    elif _edit_pod(pod["spec"], change):
        rig.apply(pod)
    else:
        _edit_cluster(rig, change)


def _edit_pod(spec, change):
    match change:
        case {"action": "tolerate", "toleration": toleration}:
            spec.setdefault("tolerations", []).append(toleration)
        case {"action": "drop-node-selector", "key": key}:
            del spec["nodeSelector"][key]
        case {"action": "drop-affinity", "field": field}:
            del spec["affinity"][field]["requiredDuringSchedulingIgnoredDuringExecution"]
        case {"action": "relax-spread"}:
            for constraint in spec["topologySpreadConstraints"]:
                constraint["whenUnsatisfiable"] = "ScheduleAnyway"
        case {"action": "drop-host-ports"}:
            del spec["containers"][0]["ports"]
        case {"action": "lower-request", "resource": resource, "amount": amount}:
            spec["containers"][0]["resources"]["requests"][resource] = amount
        case {"action": "drop-volume", "volume": name}:
            spec["volumes"] = [volume for volume in spec["volumes"] if volume["name"] != name]
        case _:
            return False
    return True


def _edit_claim(pod, spec, change):
    request = next((each["exactly"] for each in spec["requests"] if each["name"] == change.get("request")), None)
    match change["action"]:
        case "drop-claim":
            entries = pod["spec"]["resourceClaims"]
            pod["spec"]["resourceClaims"] = [each for each in entries if each["name"] != change["claim"]]
        case "drop-constraints":
            del spec["constraints"]
        case "drop-config":
            del spec["config"]
        case "drop-device-selectors":
            del request["selectors"]
        case "tolerate-devices":
            request["tolerations"] = [change["toleration"]]
        case "lower-device-count":
            request["count"] = change["count"]


def _edit_cluster(rig, change):
    match change:
        case {"action": "uncordon", "node": name}:
            rig.apply(rig.get("Node", name) | {"spec": {}})
        case {"action": "repair", "node": name}:
            node = rig.get("Node", name)
            node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
            rig.apply(node)
        case {"action": "free-node", "pods": names}:
            for name in names:
                rig.delete("Pod", name)
        case {"action": "create", "kind": "ResourceClaim", "name": name}:
            rig.apply(devices.claim(name))
        case {"action": "create", "kind": "DeviceClass", "name": name}:
            rig.apply(devices.device_class(name))
        case {"action": "create", "kind": "PersistentVolumeClaim", "name": name}:
            rig.apply(*volumes.seen_pair(name))
        case {"action": "raise-quota" | "raise-max-applications"}:
            _raise_cap(rig, change)


def _raise_cap(rig, change):
    document = yaml.safe_load(rig.cache.reader.settings.queue_text)
    (queue,) = (
        each for each in document["partitions"][0]["queues"][0]["queues"] if f"root.{each['name']}" == change["queue"]
    )
    if "count" in change:
        queue["maxapplications"] = change["count"]
    else:
        caps = queue["limits"][0]["maxresources"] if "user" in change else queue["resources"]["max"]
        caps[change["resource"]] = change["amount"]
    rig.configure(json.dumps(document))


def _resubmit_gang(rig, pod, change):
    (group,) = json.loads(pod["metadata"]["annotations"][TASK_GROUPS])
    if "count" in change:
        group["minMember"] = change["count"]
    else:
        group["topology"]["mode"] = "Preferred"
    pod["metadata"]["annotations"][TASK_GROUPS] = json.dumps([group])
    rig.delete("Pod", pod["metadata"]["name"])
    rig.apply(pod | {"metadata": pod["metadata"] | {"uid": "resubmitted"}})
