"""For each kind of cause, `explain` names it, and each suggestion really lets the pod run."""

import ast
import json
import re
from pathlib import Path

import pytest

import shim.core
from shim.cli.reports.explanation import render
from shim.core.simulation.explain.remedies import REMEDIES
from shim.model.resources import DEVICES_SUFFIX
from shim.sandbox.manifests import node, pod
from tests.support import volumes
from tests.support.devices import DRIVER, allocated, claim, cluster, device, gpus, has, job, pool, shareable, want
from tests.support.insight import explain, fingerprint
from tests.support.remedies import TASK_GROUPS, carry_out
from tests.support.rig import Rig

QUEUES = f"""
partitions:
  - name: default
    placementrules: [{{name: provided}}]
    queues:
      - name: root
        submitacl: '*'
        queues:
          - {{name: default}}
          - {{name: capped, resources: {{max: {{vcore: 2, gpu{DEVICES_SUFFIX}: 1}}}}}}
          - {{name: limited, limits: [{{users: [nobody], maxresources: {{memory: 1Gi}}}}]}}
          - {{name: single, maxapplications: 1}}
"""
TYPED = {"apiVersion": "gpu.example.com/v1", "kind": "Config"}
SCHEMAS = json.dumps([{"driver": DRIVER, **TYPED, "schema": {"required": ["watts"]}}]).encode()
N, GPUS = node("n"), cluster(n=gpus(2, model="t4"))
WEB, DELETED = {"role": "web"}, {"deletionTimestamp": "2027-01-01T00:00:00Z"}
TAINT = {"key": "team", "value": "ml", "effect": "NoSchedule"}
PORT = [{"name": "main", "ports": [{"hostPort": 80}]}]
DISK = {"awsElasticBlockStore": {"volumeID": "vol-1"}}
DYNAMIC = volumes.storage_class("dynamic", volumes.DRIVER)
DATA = volumes.pod("p", "data")


def queued(name, queue, **fields):
    return pod(name, labels={"applicationId": name, "queue": f"root.{queue}"}, **fields)


def required(field, terms):
    return {field: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def near_web(field):
    return required(field, [{"labelSelector": {"matchLabels": WEB}, "topologyKey": volumes.HOSTNAME}])


def on_node(name):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    return required("nodeAffinity", {"nodeSelectorTerms": [term]})


def amended(manifest, **metadata):
    return manifest | {"metadata": manifest["metadata"] | metadata}


def gang(size, parameters="", **fields):
    groups = json.dumps([{"name": "w", "minMember": size, "minResource": {"cpu": "4", "memory": "64Mi"}, **fields}])
    notes = {TASK_GROUPS: groups, "yunikorn.apache.org/task-group-name": "w"}
    return queued(
        "p", "default", cpu=4, annotations=notes | {"yunikorn.apache.org/schedulingPolicyParameters": parameters}
    )


def racked(name):
    return node(name, labels={"rack": name})


def packing():
    sizes = range(20, 58, 2)
    inventory = [shareable(f"g{index}", str((sum(sizes) // 5 + 1) | 1)) for index in range(5)]
    return [*cluster(n=inventory), *job("p", *(want(memory=str(size)) for size in sizes))]


def partitions():
    parts = [device(name, draws={"chip": {"memory": 8}}) for name in "ab"]
    return [*cluster(n=[]), pool("n", parts, counters={"chip": {"memory": 8}}), *job("other"), *job("p")]


def leftover():
    owner = [{"kind": "Pod", "name": "p", "uid": "mine", "controller": True}]
    old = claim("old", ownerReferences=owner, annotations={"resource.kubernetes.io/extended-resource-claim": "true"})
    asker = pod("p", resources={"deviceclass.resource.kubernetes.io/gpu": "1"})
    return [*GPUS, allocated(old, "n", "g0"), amended(asker, uid="mine")]


def not_owned():
    asker = pod("p", resourceClaims=[{"name": "c", "resourceClaimTemplateName": "t"}])
    return [*GPUS, claim("c"), asker | {"status": {"resourceClaimStatuses": [{"name": "c", "resourceClaimName": "c"}]}}]


def close_node(rig):
    nodes = rig.core.partition.nodes
    nodes.set_open(nodes.by_name["n"], False)


# By the code, and a word where there are several cases: the actions that must be suggested, and the manifests.
CASES = {
    "queue-max": ("lower-request raise-quota", [N, queued("p", "capped", cpu=3)]),
    "queue-max devices": (
        "lower-device-count raise-quota",
        [*GPUS, claim("c", want(2)), queued("p", "capped", claims=["c"])],
    ),
    "limit-max": ("lower-request raise-quota", [N, queued("p", "limited", memory="2Gi")]),
    "max-applications": ("raise-max-applications", [N, queued("other", "single"), queued("p", "single")]),
    "unknown-field": ("", [N, pod("p", future=True)]),
    "node-feature": ("", [N, pod("p", hostNetwork=True, hostUsers=False)]),
    "node-closed": ("", [N, close_node, pod("p")]),
    "node-not-ours": ("", [N, pod("p")]),
    "node-cordoned": ("uncordon", [node("n", unschedulable=True), pod("p")]),
    "node-not-ready": ("repair", [node("n", ready=False), pod("p")]),
    "required-node": ("", [N, amended(pod("p", affinity=on_node("gone")), ownerReferences=[{"kind": "DaemonSet"}])]),
    "node-selector": ("drop-node-selector", [N, pod("p", nodeSelector={"disk": "ssd"})]),
    "node-selector and more": (
        "drop-node-selector+tolerate+lower-request",
        [node("n", taints=[TAINT]), pod("p", cpu=9, nodeSelector={"disk": "ssd"})],
    ),
    "node-affinity": ("drop-affinity", [N, pod("p", affinity=on_node("gone"))]),
    "taint": ("tolerate", [node("n", taints=[TAINT]), pod("p")]),
    "insufficient-resource": ("lower-request free-node", [N, pod("big", cpu=5), pod("small"), pod("p", cpu=4)]),
    "host-port": ("drop-host-ports free-node", [N, pod("other", containers=PORT), pod("p", containers=PORT)]),
    "topology-spread": ("relax-spread", [N, pod("p", topologySpreadConstraints=[{"topologyKey": "zone"}])]),
    "pod-affinity": ("drop-affinity", [N, pod("p", affinity=near_web("podAffinity"))]),
    "pod-anti-affinity": (
        "drop-affinity free-node",
        [N, pod("web", labels=WEB), pod("p", affinity=near_web("podAntiAffinity"))],
    ),
    "existing-anti-affinity": (
        "free-node",
        [N, pod("shy", affinity=near_web("podAntiAffinity")), pod("p", labels=WEB)],
    ),
    "gang": ("lower-min-member", [N, gang(3)]),
    "gang-topology": (
        "relax-gang-topology lower-min-member",
        [racked("a"), racked("b"), gang(3, topology={"key": "rack", "mode": "Required"})],
    ),
    "claim-missing": ("create", [*GPUS, pod("p", claims=["c"])]),
    "claim-deleting": ("drop-claim", [*GPUS, claim("c", **DELETED), pod("p", claims=["c"])]),
    "claim-not-owned": ("drop-claim", not_owned()),
    "claim-full": (
        "drop-claim",
        [*GPUS, allocated(claim("c"), "n", "g0", users=map(str, range(256))), pod("p", claims=["c"])],
    ),
    "claim-allocated-elsewhere": (
        "drop-claim",
        [*GPUS, allocated(claim("c"), "gone", "g0", users=["x"]), pod("p", claims=["c"])],
    ),
    "extended-claim-left": ("", leftover()),
    "claim-invalid": ("lower-device-count", [*GPUS, *job("p", want(33))]),
    "class-missing": ("create", [*GPUS, *job("p", want(of="tpu"))]),
    "parameters-invalid": (
        "drop-config",
        [*GPUS, claim("c", config=[{"opaque": {"driver": DRIVER, "parameters": TYPED}}]), pod("p", claims=["c"])],
    ),
    "selector-error": ("drop-device-selectors", [*GPUS, *job("p", want(1, has("absent", 1)))]),
    "no-device": ("drop-device-selectors", [*GPUS, *job("p", want(1, has("model", "h100")))]),
    "device-tainted": ("tolerate-devices", [*cluster(n=gpus(1, fields={"taints": [TAINT]})), *job("p")]),
    "devices-held": ("lower-device-count free-node", [*GPUS, *job("other"), pod("small"), *job("p", want(2))]),
    "constraint": ("drop-constraints lower-device-count", [*GPUS, *job("p", want(2), distinct="model")]),
    "counter-spent": ("free-node", partitions()),
    "capacity-spent": (
        "free-node",
        [*cluster(n=[shareable("g", "8")]), *job("other", want(memory="6")), *job("p", want(memory="6"))],
    ),
    "pool-unusable": ("", [*cluster(n=[]), pool("n", gpus(1), slices=2), *job("p", want("all"))]),
    "search-budget": ("", packing()),
    "volume-claim-missing": ("create", [N, DATA]),
    "volume-claim-deleted": ("drop-volume", [N, amended(volumes.claim("data"), **DELETED), DATA]),
    "volume-claim-not-owned": ("drop-volume", [N, volumes.claim("p-v0"), volumes.pod("p", volumes.ephemeral("x"))]),
    "volume-claim-in-use": (
        "drop-volume",
        [N, *volumes.seen_pair("data", modes=["ReadWriteOncePod"]), volumes.pod("other", "data"), DATA],
    ),
    "volume-claim-lost": ("drop-volume", [N, volumes.claim("data") | {"status": {"phase": "Lost"}}, DATA]),
    "volume-claim-unbound": ("drop-volume", [N, volumes.claim("data"), DATA]),
    "volume-missing": ("drop-volume", [N, volumes.seen_pair("data")[1], DATA]),
    "volume-node-affinity": ("drop-volume", [N, *volumes.seen_pair("data", on="gone"), DATA]),
    "volume-zone": (
        "drop-volume",
        [node("n", labels={volumes.ZONE: "a"}), *volumes.seen_pair("data", labels={volumes.ZONE: "b"}), DATA],
    ),
    "volume-unavailable": ("drop-volume", [N, volumes.storage_class("local"), volumes.claim("data"), DATA]),
    "volume-selected-node": (
        "drop-volume",
        [N, DYNAMIC, volumes.claim("data", "dynamic", annotations={volumes.SELECTED_NODE: "gone"}), DATA],
    ),
    "volume-topology": (
        "drop-volume",
        [
            N,
            DYNAMIC | {"allowedTopologies": [{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}]},
            volumes.claim("data", "dynamic"),
            DATA,
        ],
    ),
    "volume-capacity": (
        "drop-volume",
        [N, DYNAMIC, volumes.csi_driver(reports_capacity=True), volumes.claim("data", "dynamic"), DATA],
    ),
    "volume-attach-limit": (
        "free-node drop-volume",
        [N, volumes.csi_node("n", 1), *volumes.seen_pair("data"), *volumes.seen_pair("b"), volumes.pod("o", "b"), DATA],
    ),
    "volume-driver-missing": (
        "",
        [
            N,
            volumes.csi_driver(reports_capacity=False, preventPodSchedulingIfMissing=True),
            *volumes.seen_pair("data"),
            DATA,
        ],
    ),
    "disk-conflict": ("free-node drop-volume", [N, volumes.pod("other", DISK), volumes.pod("p", DISK)]),
}
NOT_AMONG_THE_CASES = {
    "quota-reserved",
    "device-quota",  # is reported as the cap of a queue or limit
    "other-node",  # comes only from a dry run on one node
    "node-leaving",  # comes only from a dry run of the scale planner
    "passed-over",  # is only a row of the candidates
    "gang-failed",  # has a test of its own, as the shim answers
}


def staged(case):
    ours = b'{"matchLabels": {"pool": "ours"}}' if case == "node-not-ours" else b""
    rig = Rig(QUEUES, parameter_schemas=SCHEMAS, node_selector=ours)
    for step in CASES[case][1]:
        step(rig) if callable(step) else rig.apply(step)
    return rig


@pytest.mark.parametrize("case", CASES)
def test_explain_names_the_cause_and_each_suggestion_lets_the_pod_run(case):
    rig, code = staged(case), case.split()[0]
    before = fingerprint(rig)
    answer = explain(rig, "pod/p")
    assert fingerprint(rig) == before
    assert rig.node_of("p") is None
    assert answer["reason"] == rig.reason("p")
    assert answer["causes"][-1]["text"].removeprefix("waiting for quota: ") in answer["summary"]
    assert code in [cause["code"] for cause in answer["causes"]]
    suggestions = answer["suggestions"]
    assert ["+".join(change["action"] for change in each["changes"]) for each in suggestions] == CASES[case][0].split()
    for suggestion in suggestions:
        assert suggestion["text"] in render(answer)
        rig = staged(case)
        for change in suggestion["changes"]:
            carry_out(rig, "p", change)
        assert rig.node_of("p") == suggestion["node"]


def test_the_pod_of_a_failed_gang_is_told_so():
    rig = Rig(QUEUES)
    rig.apply(N, gang(3, "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=5"))
    rig.advance(6)
    answer = explain(rig, "pod/p")
    assert answer["state"] == "Rejected"
    assert "did not fit as a whole within 5 s" in answer["summary"]


def codes_in(path):
    """The codes that a module gives to a cause, directly or as the first of a pair of code and text."""
    tree = ast.parse(path.read_text())
    for each in ast.walk(tree):
        match each:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments) if name in MAKERS:
                candidates = [leaf for argument in arguments[MAKERS[name] :][:1] for leaf in ast.walk(argument)]
            case ast.Tuple(elts=[first, _]) if path.parent.name == "devices" and path.stem in ("explain", "requests"):
                candidates = [first]
            case ast.Assign(targets=[ast.Name()], value=ast.Constant(value=str(text)) as value) if "-" in text:
                candidates = [value] if path.parent.name in ("devices", "state", "plugins", "gangs") else []
            case _:
                continue
        texts = (leaf.value for leaf in candidates if isinstance(leaf, ast.Constant))
        yield from (text for text in texts if re.fullmatch(r"[a-z]+(-[a-z]+)*", str(text)))


MAKERS = {"Cause": 0, "ClaimRefusal": 0, "UnmeetableError": 0, "claim_cause": 0, "_cause": 1, "_driver_cause": 0}


def test_every_code_of_the_core_has_a_case():
    codes = {code for path in Path(shim.core.__file__).parent.rglob("*.py") for code in codes_in(path)}
    assert codes == {case.split()[0] for case in CASES} | NOT_AMONG_THE_CASES
    assert set(REMEDIES) <= codes
