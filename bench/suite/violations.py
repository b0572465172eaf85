"""What is wrong with a finished run, judged from the API server's objects by code that no scheduler shares."""

from collections import Counter, defaultdict

from kubernetes.utils.quantity import parse_quantity

from bench.suite.workloads import LARGE_GPU

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def violations(nodes, pods, claims=(), slices=()):
    """It knows only the rules that the workloads use."""
    nodes = {node["metadata"]["name"]: node for node in nodes}
    bound = [pod for pod in pods if pod["spec"].get("nodeName")]
    placed = [(pod, nodes[pod["spec"]["nodeName"]]["metadata"]["labels"]) for pod in bound]
    unfinished = {_job(pod) for pod in pods if not pod["spec"].get("nodeName")}
    return [
        *_overfull(nodes, bound),
        *_on_wrong_nodes(placed),
        *_badly_spread(nodes, placed, unfinished),
        *_wrong_devices(bound, claims, slices),
    ]


def _overfull(nodes, pods):
    used = Counter()
    for pod in pods:
        spec = pod["spec"]
        used[spec["nodeName"], "pods"] += 1
        for container in spec["containers"]:
            for resource, amount in container["resources"]["requests"].items():
                used[spec["nodeName"], resource] += parse_quantity(amount)
    for (node, resource), amount in used.items():
        if amount > parse_quantity(nodes[node]["status"]["allocatable"][resource]):
            yield f"{node} has too little {resource}"


def _on_wrong_nodes(placed):
    for pod, labels in placed:
        affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
        expressions = affinity["nodeSelectorTerms"][0]["matchExpressions"] if affinity else ()
        selected = pod["spec"].get("nodeSelector", {}).items() <= labels.items()
        if not selected or any((labels[it["key"]] in it["values"]) != (it["operator"] == "In") for it in expressions):
            yield f"{pod['metadata']['name']} is on a node that it does not select"


def _job(pod):
    return pod["metadata"]["labels"]["applicationId"]


def _badly_spread(nodes, placed, unfinished):
    """Each rule selects the pods of its own job. Bindings overtake each other, so a job that was cut off may lean."""
    apart, even = defaultdict(Counter), defaultdict(Counter)
    for pod, labels in placed:
        job = _job(pod)
        for term in pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, ()):
            apart[job][labels[term["topologyKey"]]] += 1
        for rule in pod["spec"].get("topologySpreadConstraints", ()):
            even[job, rule["topologyKey"], rule["maxSkew"]][labels[rule["topologyKey"]]] += 1
    yield from (f"two pods of {job} share a domain" for job, counts in apart.items() if max(counts.values()) > 1)
    domains = {key: {node["metadata"]["labels"][key] for node in nodes.values()} for key in {key for _, key, _ in even}}
    for (job, key, skew), counts in even.items():
        if job not in unfinished and max(counts.values()) - min(counts[domain] for domain in domains[key]) > skew:
            yield f"{job} is skewed over {key}"


def _wrong_devices(pods, claims, slices):
    large = {
        (each["spec"]["pool"]["name"], device["name"]): each["spec"]["nodeName"]
        for each in slices
        for device in each["spec"]["devices"]
        if device["capacity"]["memory"]["value"] == LARGE_GPU
    }
    claims = {claim["metadata"]["name"]: claim for claim in claims}
    holders = Counter(device for claim in claims.values() for device in _devices(claim))
    yield from (f"{pool}/{device} is held twice" for (pool, device), count in holders.items() if count > 1)
    for pod in pods:
        for entry in pod["spec"].get("resourceClaims", ()):
            claim = claims[entry["resourceClaimName"]]
            count = claim["spec"]["devices"]["requests"][0]["exactly"]["count"]
            reserved = [consumer["uid"] for consumer in claim["status"].get("reservedFor", ())]
            nodes = [large.get(device) for device in _devices(claim)]
            if nodes != [pod["spec"]["nodeName"]] * count or reserved != [pod["metadata"]["uid"]]:
                yield f"{pod['metadata']['name']} lacks the devices that it asked for"


def _devices(claim):
    results = claim["status"].get("allocation", {}).get("devices", {}).get("results", ())
    return [(result["pool"], result["device"]) for result in results]
