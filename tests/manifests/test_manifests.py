"""Reading manifests, and what is made of them."""

import json

import pytest

from shim.cache.pod_size import pod_size
from shim.manifests.defaults import Defaults
from shim.manifests.reading import parse, read_file
from shim.manifests.workloads import workloads
from shim.util.errors import UserError

POD = "kind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: c, resources: {limits: {cpu: 0.5, memory: 1e3}}}]}\n"
TEMPLATE = {"spec": {"containers": [{"name": "c"}]}}


def replicas(text):
    manifests = parse(text, "f.yaml", "team")
    defaults = Defaults()
    defaults.learn(manifests)
    return [each.replica(index, defaults) for each in workloads(manifests) for index in range(each.replicas)]


def controller(kind, metadata=None, **spec):
    return json.dumps({"kind": kind, "metadata": metadata or {"name": "w"}, "spec": {"template": TEMPLATE, **spec}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_people_save_it(tmp_path, encoding):
    path = tmp_path / "pod.yaml"
    path.write_bytes(f"---\n# nothing\n---\n{POD}".replace("\n", "\r\n").encode(encoding))
    ((pod, _, _),) = replicas(read_file(path)[0])
    assert (pod.metadata.key, pod_size(pod)) == ("team/p", {"vcore": 500, "memory": 1000, "pods": 1})


@pytest.mark.parametrize(
    ("kind", "spec", "count"),
    [
        ("Deployment", {}, 1),
        ("ReplicaSet", {"replicas": 3}, 3),
        ("Job", {"parallelism": 4, "completions": 2}, 2),
        ("Job", {"parallelism": 2, "completions": 9}, 2),
        ("Job", {"suspend": True}, 0),
    ],
)
def test_as_many_pods_as_would_run_at_once(kind, spec, count):
    assert len({each.pod.metadata.uid for each in replicas(controller(kind, **spec))}) == count


def test_a_stateful_set_has_its_own_names_labels_and_claims():
    claim = {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": 1024}}}}
    ((pod, _, (made,)),) = replicas(controller("StatefulSet", ordinals={"start": 4}, volumeClaimTemplates=[claim]))
    assert pod.metadata.labels["statefulset.kubernetes.io/pod-name"] == "w-4"
    assert pod.spec.volumes[0].persistent_volume_claim.claim_name == made.metadata.name == "data-w-4"
    assert made.size == 1024


def test_json_may_escape_any_character():
    notes = {"mood": "\N{ROCKET}", "path": "\\ud83d\\ude80"}
    (manifest,) = parse(json.dumps({"kind": "Pod", "metadata": {"name": "p", "annotations": notes}}), "f.json")
    assert manifest.body["metadata"]["annotations"] == notes


def test_a_dump_counts_each_pod_once():
    owner = {"ownerReferences": [{"uid": "job"}]}
    items = [json.loads(controller("Job", {"name": "w", "uid": "job"}))]
    items.append({"kind": "Pod", "metadata": {"name": "w-x", "uid": "kept", "labels": None, **owner}, **TEMPLATE})
    assert [each.pod.metadata.uid for each in replicas(json.dumps({"kind": "List", "items": items}))] == ["kept"]


def test_admission_adds_what_scheduling_reads():
    ((pod, (claim,), _),) = replicas("""
{kind: PriorityClass, metadata: {name: usual}, value: 7, globalDefault: true, preemptionPolicy: Never}
---
{kind: RuntimeClass, metadata: {name: vm}, overhead: {podFixed: {cpu: 1}}, scheduling: {nodeSelector: {vm: "yes"}}}
---
kind: LimitRange
metadata: {name: l}
spec: {limits: [{type: Container, default: {cpu: 4}, defaultRequest: {cpu: 2}}]}
---
kind: ResourceClaimTemplate
metadata: {name: t}
spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu, count: 2}}]}}}
---
kind: Pod
metadata: {generateName: p-}
spec:
  runtimeClassName: vm
  hostNetwork: true
  resources: {limits: {memory: 1Ki}}
  resourceClaims: [{name: gpu, resourceClaimTemplateName: t}]
  containers: [{name: c, ports: [{containerPort: 80}]}]
""")
    assert (pod.spec.priority, pod.spec.preemption_policy, pod.spec.node_selector) == (7, "Never", {"vm": "yes"})
    assert pod_size(pod) == {"vcore": 3000, "memory": 1024, "pods": 1}
    assert pod.spec.containers[0].ports[0].port == 80
    assert [each.effect for each in pod.spec.tolerations] == ["NoExecute"] * 2
    assert pod.status.resource_claim_statuses[0].resource_claim_name == claim.metadata.name
    assert (claim.metadata.controller.uid, claim.spec.devices.requests[0].exactly.count) == (pod.metadata.uid, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: [", "f.yaml: line 2: not valid YAML"),
        ("just words", "f.yaml:1: this is not a Kubernetes object"),
        ("kind: Pod", "Pod: metadata.name must be given"),
        (POD.replace("0.5", "2 cores"), "Pod p: spec.containers[0].resources.limits.cpu: '2 cores' is not a quantity"),
        (POD.replace("0.5", "-1"), "limits.cpu: -1 is negative"),
        ("\n---\n" + POD.replace("name: p", "name: p, labels: {v: 1}"), "f.yaml:3: Pod p: metadata.labels[...]: Exp"),
        (controller("Job", parallelism="2"), "Job w: spec.parallelism: Expected `int`, got `str`"),
        (controller("Deployment", replicas=10**6), "spec.replicas: 1000000 is not between 0 and the limit of 100,000"),
        (controller("Job", activeDeadlineSeconds=2**63), "spec.activeDeadlineSeconds: Expected `int` <="),
        (controller("Job", template={"spec": {"priority": 2**31}}), "spec.priority: Expected `int` <= 2147483647"),
        (controller("Job", template={"spec": {"containers": [{"ports": [{"hostPort": 2**40}]}]}}), "hostPort: Exp"),
        (controller("Job", template={}), "spec.template.spec.containers: a pod needs at least one"),
        ("[" * 200 + "]" * 200, "nesting is deeper than the limit"),
    ],
)
def test_an_error_names_the_file_the_object_and_the_field(text, message):
    with pytest.raises(UserError) as error:
        replicas(text)
    assert message in str(error.value)
