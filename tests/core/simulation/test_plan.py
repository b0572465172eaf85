"""A plan changes nothing, and a real submission agrees with it."""

import json
import random

import pytest

from shim.core.simulation.query import Invalid
from shim.model.resources import DEVICES_SUFFIX
from shim.sandbox.manifests import GPU_CLASS, gpu_claim, gpu_class, gpu_slice, node, pod
from shim.util.errors import UserError
from tests.support.insight import explain, fingerprint, plan
from tests.support.rig import Rig

QUEUES = f"""
partitions:
  - name: default
    placementrules:
      - {{name: provided, create: true}}
    queues:
      - name: root
        submitacl: '*'
        queues:
          - {{name: prod, resources: {{guaranteed: {{vcore: 8}}}}, properties: {{preemption.delay: 1s}}}}
          - {{name: batch}}
          - {{name: small, resources: {{max: {{vcore: 2, {GPU_CLASS}{DEVICES_SUFFIX}: 1}}}}}}
          - {{name: single, maxapplications: 1}}
"""


def member(name, queue="batch", app=None, **fields):
    return pod(name, labels={"applicationId": app or name, "queue": f"root.{queue}", "name": name}, **fields)


def gang(name, size, pods, queue="batch", cpu=2):
    groups = json.dumps([{"name": "w", "minMember": size, "minResource": {"cpu": str(cpu), "memory": "64Mi"}}])
    notes = {"yunikorn.apache.org/task-groups": groups, "yunikorn.apache.org/task-group-name": "w"}
    return [member(f"{name}-{number}", queue, name, cpu=cpu, annotations=notes) for number in pods]


def owned(manifest, kind="ReplicaSet"):
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": "owner", "uid": "owner", "controller": True}]
    return manifest


def cluster():
    rig = Rig(QUEUES)
    rig.apply(node("a"), node("b"), gpu_class(), gpu_slice("a", 2), gpu_slice("b", 4))
    rig.apply(gpu_claim("held"), owned(member("old-0", app="old", cpu=3, claims=["held"])))
    rig.apply(owned(member("old-1", app="old", cpu=3, nodeName="b")))
    rig.apply(*gang("spark", 2, [0], cpu=1), member("huge", cpu=99))
    return rig


def dry(rig, *objects, **request):
    before = fingerprint(rig)
    answer = plan(rig, *objects, **request)
    assert fingerprint(rig) == before
    return answer


def devices_of(rig, name):
    claims = rig.grants(name).get("devices", {}).get("claims", ())
    return [result["device"] for claim in claims for result in claim["allocation"]["devices"]["results"]]


NEAR_LEADER = {"labelSelector": {"matchLabels": {"name": "leader"}}, "topologyKey": "kubernetes.io/hostname"}
AFFINITY = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [NEAR_LEADER]}}
SUBMISSIONS = {
    "plain": (True, [member("p"), member("q", cpu=2)]),
    "too much": (False, [member(f"p{number}", app="p", cpu=3) for number in range(4)]),
    "devices": (True, [gpu_claim("c", 3), member("p", claims=["c"]), gpu_claim("d"), member("q", claims=["d"])]),
    "too many devices": (False, [gpu_claim("c", 5), member("p", claims=["c"])]),
    "a shared claim": (True, [gpu_claim("c", 2), member("p", claims=["c"]), member("q", claims=["c"])]),
    "a live claim": (True, [gpu_claim("held"), member("p", claims=["held"])]),
    "quota": (False, [member(f"p{number}", "small", "p", cpu=1) for number in range(3)]),
    "device quota": (False, [gpu_claim("c", 2), member("p", "small", claims=["c"])]),
    "a cap on applications": (False, [member("p", "single"), member("q", "single")]),
    "a new queue": (True, [member("p", "fresh")]),
    "a rejection": (False, [member("p", "batch.below")]),
    "a live application": (True, [member("p", "small", "old", cpu=3)]),
    "a gang": (True, gang("g", 3, range(3))),
    "a gang to come": (True, gang("g", 3, [0])),
    "a gang too large": (False, gang("g", 5, range(2))),
    "a live gang's reservation": (True, [member("fill", cpu=4), *gang("spark", 2, [1], cpu=1)]),
    "a pod that waits for a later one": (True, [member("p", affinity=AFFINITY), member("leader")]),
    "a gate": (False, [member("p", schedulingGates=[{"name": "hold"}])]),
}


@pytest.mark.parametrize("case", SUBMISSIONS)
def test_a_real_submission_agrees_with_its_plan(case):
    yes, manifests = SUBMISSIONS[case]
    rig = cluster()
    answer = dry(rig, *manifests)
    rig.apply(*manifests)
    assert answer["yes"] is yes
    assert len(answer["pods"]) == sum(manifest["kind"] == "Pod" for manifest in manifests)
    for planned in answer["pods"]:
        assert planned.get("node") == rig.node_of(planned["name"])
        assert [each["device"] for each in planned.get("allocated", ())] == devices_of(rig, planned["name"])
        assert rig.reason(planned["name"]).replace("was rej", "would be rej") in planned.get("reason", "")


@pytest.mark.parametrize(
    "work", [[member(f"p{n}", "prod", "p", cpu=4) for n in range(2)], gang("g", 2, range(2), "prod", 4)]
)
def test_the_planned_victims_are_the_real_ones(work):
    rig = Rig(QUEUES)
    rig.apply(node("a"), node("b"), *(member(f"low-{number}", cpu=2) for number in range(8)))
    rig.bind()
    answer = dry(rig, *work)
    rig.apply(*work)
    rig.advance(2)
    rig.advance(11)
    assert answer["yes"]
    assert "4 pods would be preempted" in answer["summary"]
    assert sorted(victim["name"] for victim in answer["victims"]) == sorted(f"default/{name}" for name in rig.evicted)
    for name in rig.evicted:
        rig.delete("Pod", name)
    assert {each["name"]: each["node"] for each in answer["pods"]} == {
        each["name"]: rig.node_of(each["name"]) for each in answer["pods"]
    }


def test_a_refusal_says_why_preemption_does_not_help():
    (planned,) = dry(cluster(), member("p", cpu=8))["pods"]
    assert planned["preemption"] == "queue root.batch has no guarantee"


def test_a_job_gets_claims_from_a_template_and_its_priority_from_the_cluster():
    rig = cluster()
    rig.apply({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9})
    claim = gpu_claim("two", 2)
    template = {**claim, "kind": "ResourceClaimTemplate", "spec": {"spec": claim["spec"]}}
    worker = member("x", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "two"}], priorityClassName="high")
    worker["spec"]["restartPolicy"] = "Never"
    job = {"kind": "Job", "metadata": {"name": "job"}, "spec": {"parallelism": 3, "template": worker}}
    answer = dry(rig, template, job)
    assert [len(each.get("allocated", ())) for each in answer["pods"]] == [2, 2, 0]
    assert answer["summary"] == "No: 1 of 3 pods would not start."


@pytest.mark.parametrize(("mode", "known"), [("WaitForFirstConsumer", True), ("Immediate", False)])
def test_a_stateful_set_gets_volumes_of_the_default_class(mode, known):
    rig = cluster()
    marked = {"name": "disk", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    spec = {"replicas": 2, "template": member("x"), "volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    stateful_set = {"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}
    assert dry(rig, stateful_set)["pods"][0]["reason"] == "volume claim data-db-0: not bound yet"
    rig.apply({"kind": "StorageClass", "metadata": marked, "provisioner": "csi", "volumeBindingMode": mode})
    answer = dry(rig, stateful_set)
    assert (answer["yes"], bool(answer["unknown"])) == (known, not known)


def test_a_drain_moves_pods_with_their_devices_and_leaves_daemons():
    rig = Rig(QUEUES)
    rig.apply(node("a"), gpu_class(), gpu_slice("a", 1), gpu_claim("c"), owned(member("gpu", claims=["c"])))
    rig.apply(owned(member("daemon"), "DaemonSet"), pod("foreign", cpu=5, scheduler="other", nodeName="a"))
    rig.apply(node("b", cpu=4))
    answer = dry(rig, drain="a")
    assert answer["summary"] == "No: all 2 pods on a would find no other node."
    assert answer["notes"] == ["pod default/foreign has no controller, so nothing would make it again"]
    rig.apply(node("b"), gpu_slice("b", 1))
    answer = dry(rig, drain="a")
    assert answer["yes"]
    assert [(each["node"], [device["pool"] for device in each["allocated"]]) for each in answer["drained"]] == [
        ("b", ["b"]),
        ("b", []),
    ]


def test_work_that_waits_for_a_drained_pod_to_end_leaves_no_trace():
    rig = Rig(QUEUES)
    rig.apply(node("a"), gpu_class(), gpu_slice("a", 1), gpu_claim("c"))
    rig.apply(owned(member("gpu", claims=["c"], activeDeadlineSeconds=600)))
    rig.apply(node("b"), gpu_slice("b", 1))
    answer = dry(rig, gpu_claim("d"), member("next", app="next", claims=["d"]), drain="a")
    assert ([each["node"] for each in answer["drained"]], answer["yes"]) == (["b"], False)


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_drain_of_a_gangs_node_leaves_no_trace(name):
    assert dry(cluster(), drain=name)["drained"]


def test_a_higher_quota_starts_the_pods_that_the_plan_names():
    rig = cluster()
    rig.apply(*(member(f"p{number}", "small", "p", cpu=1) for number in range(5)))
    raised = QUEUES.replace("vcore: 2", "vcore: 4")
    answer = dry(rig, queues=raised)
    rig.decided.clear()
    rig.configure(raised)
    assert answer["yes"]
    assert answer["queueChanges"] == [{"queue": "root.small", "text": "max vcore: 2 -> 4", "harmful": False}]
    assert [(each["name"], each["node"]) for each in answer["started"]] == [
        (f"default/{name}", rig.node_of(name)) for name in rig.decided
    ]


@pytest.mark.parametrize(
    ("old", "new", "harm"),
    [
        ("{name: batch}", "{name: batch, resources: {max: {vcore: 1}}}", "queue root.batch uses 8 vcore, above"),
        ("{name: batch}", "{name: batch, maxapplications: 1}", "runs 2 applications, above"),
        ("{name: batch}", "{name: other}", "is dropped, and drains its 3 application(s)"),
        ("submitacl: '*'", "submitacl: ada", "new work like 3 of its applications would be rejected"),
    ],
)
def test_a_configuration_that_harms_running_work_is_a_no(old, new, harm):
    answer = dry(cluster(), queues=QUEUES.replace(old, new))
    assert not answer["yes"]
    assert any(harm in change["text"] and change["harmful"] for change in answer["queueChanges"])


def test_a_limit_with_another_description_is_no_change():
    queues = QUEUES.replace("{name: batch}", "{name: batch, limits: [{limit: old, users: [ada], maxapplications: 1}]}")
    assert not plan(Rig(queues), queues=queues.replace("limit: old", "limit: new")).get("queueChanges")
    assert plan(Rig(queues), queues=queues.replace("[ada]", "[bob]"))["queueChanges"]


def test_work_is_planned_under_the_new_configuration():
    rig, work = cluster(), member("p", "small", cpu=3)
    assert not dry(rig, work)["yes"]
    assert dry(rig, work, queues=QUEUES.replace("vcore: 2", "vcore: 4"))["yes"]


def deployment(replicas):
    return {"kind": "Deployment", "metadata": {"name": "d"}, "spec": {"replicas": replicas, "template": member("x")}}


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([], "nothing to plan"),
        ([deployment(0)], "Deployment default/d makes no pods"),
        ([deployment(1001)], "1,001 pods, and the limit of one plan is 1,000"),
        (gang("g", 1001, [0]), "1,001 members, and the limit of one plan is 1,000"),
        ([member("p"), member("p")], "Pod p: it is there more than once"),
        ([member("p", nodeName="a")], "spec.nodeName is set"),
        ([member("p", priorityClassName="nope")], "there is no PriorityClass nope"),
    ],
)
def test_what_cannot_be_planned_is_refused_and_leaves_no_trace(objects, message):
    rig = cluster()
    before = fingerprint(rig)
    with pytest.raises((UserError, Invalid), match=message):
        plan(rig, *objects)
    assert fingerprint(rig) == before


def history(seed, *, curious):
    rig, dice, names = cluster(), random.Random(seed), []
    for step in range(16):
        name, queue = f"p{step}", dice.choice(["batch", "batch", "prod", "small", "single", "fresh"])
        work = dice.choice(
            [
                [member(name, queue, dice.choice([name, queue]), cpu=dice.randint(1, 4))],
                [gpu_claim(name, dice.randint(1, 3)), member(name, queue, claims=[name])],
                gang(name, 2, range(dice.randint(1, 2)), queue, 1),
            ]
        )
        if curious:
            dry(rig, *work)
            dry(rig, drain="ab"[step % 2], queues=QUEUES.replace("vcore: 2", "vcore: 9"))
        rig.apply(*work)
        names += [manifest["metadata"]["name"] for manifest in work if manifest["kind"] == "Pod"]
        before = curious and fingerprint(rig)
        for name in names[-3:] if curious else ():
            explain(rig, f"pod/{name}")
        assert before == (curious and fingerprint(rig))
        rig.bind()
        rig.advance(dice.choice([0, 2, 12]))
        if dice.random() < 0.4:
            rig.delete("Pod", names.pop(dice.randrange(len(names))))
    return rig.decided, rig.evicted, rig.events, [(rig.node_of(name), rig.reason(name)) for name in names]


@pytest.mark.parametrize("seed", range(2))
def test_plans_and_explanations_change_no_later_decision(seed):
    assert history(seed, curious=True) == history(seed, curious=False)
