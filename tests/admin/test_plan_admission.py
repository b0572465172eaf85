"""A plan says no to pods that the API server would refuse to create."""

import json

import pytest

from shim.admin.plan.policies import POD_SECURITY_LABEL
from shim.cache.submission import USER_INFO
from shim.kube.errors import ApiError
from shim.sandbox.manifests import GPU_CLASS, gpu_claim, gpu_class, gpu_slice, namespace, node, pod
from shim.util.errors import UserError
from tests.support.insight import plan
from tests.support.rig import Rig

MAIN = {"name": "main", "image": "app"}
SIZED = {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}


@pytest.fixture
def rig():
    rig = Rig()
    rig.apply(namespace("default"), node("n1", cpu=16), gpu_class(), gpu_slice("n1", 8))
    return rig


def thing(kind, name, namespace="default", **body):
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace}, **body}


def quota(hard, used=None, namespace="default", **spec):
    status = {"used": dict.fromkeys(hard, 0) | (used or {})}
    return thing("ResourceQuota", "q", namespace, spec={"hard": hard, **spec}, status=status)


def limit_range(type="Container", **limit):
    return thing("LimitRange", "r", spec={"limits": [{"type": type, **limit}]})


def job(resources=SIZED, **spec):
    spec = {
        "schedulerName": "yunikorn",
        "restartPolicy": "Never",
        "containers": [MAIN | {"resources": resources}],
        **spec,
    }
    return thing("Job", "j", spec={"parallelism": 3, "template": {"spec": spec}})


def in_class(operator):
    return {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": ["high"]}]}


GPUS = thing("ResourceClaimTemplate", "gpus", spec={"spec": gpu_claim("gpus", 2)["spec"]})
WITH_GPUS = job(resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": "gpus"}])
SCRATCH = {"volumeClaimTemplate": {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}}
JOB_SET = thing("JobSet", "s", spec={"replicatedJobs": [{"name": "w", "replicas": 2, "template": job()}]})
KATA = thing("RuntimeClass", "kata", overhead={"podFixed": {"cpu": 6}})


@pytest.mark.parametrize(
    ("objects", "refused", "words"),
    [
        ([job(), quota({"cpu": 3})], 0, ""),
        ([job(), quota({"requests.cpu": 3}, {"requests.cpu": "500m"})], 1, "2500m of 3 would be in use"),
        ([job(), quota({"limits.cpu": 3})], 2, "too little limits.cpu"),
        ([job(), quota({"pods": 1})], 2, "too little pods"),
        ([job(), quota({"pods": 1}, namespace="other")], 0, ""),
        ([job(), quota({"count/jobs.batch": 1}, {"count/jobs.batch": 1})], 3, "too few jobs.batch"),
        ([JOB_SET, quota({"count/jobsets.jobset.x-k8s.io": 1, "count/jobs.batch": 2, "services": 1})], 0, ""),
        ([JOB_SET, quota({"count/jobsets.jobset.x-k8s.io": 0})], 6, "too few jobsets.jobset.x-k8s.io"),
        ([JOB_SET, quota({"services": 0})], 6, "too little services"),
        ([WITH_GPUS, GPUS, quota({"count/resourceclaimtemplates.resource.k8s.io": 0})], 3, "ResourceClaimTemplate"),
        ([job(), quota({"memory": "1Ti"})], 3, "requires container main to state memory"),
        ([job(), quota({"memory": "2Gi"}), limit_range(default={"memory": "1Gi"})], 1, "too little memory"),
        ([job(runtimeClassName="kata"), KATA, quota({"limits.cpu": 15})], 2, "8 more is needed"),
        ([job(), quota({"pods": 0}, scopes=["BestEffort"])], 0, ""),
        ([job({}), quota({"pods": 0}, scopes=["BestEffort"])], 3, "too little pods"),
        ([job(activeDeadlineSeconds=5), quota({"pods": 0}, scopes=["NotTerminating"])], 0, ""),
        ([job(), quota({"pods": 0}, scopeSelector=in_class("In"))], 0, ""),
        ([job(), quota({"pods": 0}, scopeSelector=in_class("NotIn"))], 3, "too little pods"),
        ([WITH_GPUS, GPUS, quota({f"{GPU_CLASS}.deviceclass.resource.k8s.io/devices": 5})], 1, "2 more is needed"),
        ([job(volumes=[{"name": "v", "ephemeral": SCRATCH}]), quota({"requests.storage": "1Gi"})], 3, "2Gi more"),
        ([job(), limit_range(min={"cpu": 1}, max={"cpu": 2}, maxLimitRequestRatio={"cpu": 2})], 0, ""),
        ([job(), limit_range(max={"cpu": 1.5})], 3, "of container main a cpu limit of at most 1.5"),
        ([job(), limit_range("Pod", min={"cpu": 2})], 3, "of the pod a cpu request of at least 2"),
        ([job(), limit_range(maxLimitRequestRatio={"cpu": 1.5})], 3, "1.5 times its request"),
        ([job({"requests": {"cpu": 2}}), limit_range(default={"cpu": 1})], 3, "more cpu than its limit of 1"),
    ],
)
def test_quotas_and_limit_ranges_refuse_pods(rig, objects, refused, words):
    answer = plan(rig, *objects)
    reasons = [each["reason"] for each in answer["pods"] if "node" not in each]
    assert (answer["yes"], len(reasons)) == (not refused, refused)
    assert all(words in reason for reason in reasons)


@pytest.mark.parametrize("bad", [quota({"cpu": "lots"}), limit_range(max={"cpu": "lots"})])
def test_a_bad_amount_is_named(rig, bad):
    with pytest.raises(UserError, match=r"spec\..*cpu: 'lots' is not a quantity"):
        plan(rig, job(), bad)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (job(containers=[{"name": "main"}]), "container main needs an image"),
        (job(containers=[{"image": "app"}]), "the container name '' must be"),
        (job(initContainers=[MAIN]), "two containers are called main"),
        (job() | thing("Job", "My_Job"), "the name 'My_Job' must be"),
        (job() | thing("Job", "j" * 64), "at most 63"),
        (job(restartPolicy=None), "restartPolicy Never or OnFailure"),
        (pod("p", cpu=1, labels={"team": "a b"}), "the label 'team' with the value 'a b'"),
    ],
)
def test_common_mistakes_are_refused_without_a_dry_run(rig, given, words):
    answer = plan(rig, given)
    assert not answer["yes"]
    assert words in answer["pods"][0]["reason"]


def test_no_pod_is_left_out_because_another_has_its_name(rig):
    with pytest.raises(UserError, match="Deployment j: a plan calls two pods j-0"):
        plan(rig, job(), job() | {"kind": "Deployment"})


def test_the_claim_for_an_extended_resource_counts_only_where_one_is_made(rig):
    rig.apply(gpu_class(extendedResourceName="example.com/gpu"))
    two = job({"limits": {"example.com/gpu": 2}})
    for hard, refused in (
        ({"requests.example.com/gpu": 6}, 0),  # which the pod and its claim are not both charged
        ({"count/resourceclaims.resource.k8s.io": 1}, 2),
        ({f"{GPU_CLASS}.deviceclass.resource.k8s.io/devices": 5}, 1),
        ({f"requests.deviceclass.resource.kubernetes.io/{GPU_CLASS}": 1}, 3),
    ):
        assert sum("node" not in each for each in plan(rig, two, quota(hard))["pods"]) == refused, hard
    rig.apply(node("n1", cpu=16, resources={"example.com/gpu": "8"}))
    assert plan(rig, two, quota({"count/resourceclaims.resource.k8s.io": 0}))["yes"]


def hook(name="h.example.com", resource="pods", **more):
    rule = {"operations": ["CREATE"], "apiGroups": ["*"], "resources": [resource]}
    return [thing("", "config", webhooks=[{"name": name, "rules": [rule], **more}])]


OURS = hook("user-info.admission.ykshim.io")
LIMITED = "partitions: [{name: default, queues: [{name: root, submitacl: '*', %s queues: [{name: default}]}]}]"
ADA = "limits: [{users: [ada], maxapplications: 1}],"
STAMPED = {"Job default/s-w-0": {"pod": pod("s-w-0-0", annotations={USER_INFO: '{"user": "bob"}'})}}
POLICY = thing("", "p", spec={"matchConstraints": {"resourceRules": hook()[0]["webhooks"][0]["rules"]}})
SECURE = {"kind": "Namespace", "metadata": {"name": "default", "labels": {POD_SECURITY_LABEL: "baseline"}}}
JUDGED = {"dryRuns": {"Job default/j": {}}}


@pytest.mark.parametrize(
    ("live", "request_", "words"),
    [
        ({}, {}, "Yes"),
        ({"resourcequotas": [quota({"cpu": 4}, {"cpu": 2})]}, {}, "No: 1 of 3"),
        ({"resourcequotas": [quota({"cpu": 9}, {"cpu": 2})]}, {"objects": [job(), quota({"cpu": 3})]}, "No: 2 of 3"),
        ({}, {"objects": [job(), quota({"cpu": 9}) | {"status": {}}]}, "has not counted its cpu yet"),
        ({}, {"objects": [job(), quota({"count/secrets": 9}) | {"status": {}}]}, "Yes"),
        ({"limitranges": [limit_range(default={"cpu": 9})]}, {"objects": [job({})]}, "No: 2 of 3"),
        ({"runtimeclasses": [KATA]}, {"objects": [job(runtimeClassName="kata")]}, "No: 1 of 3"),
        ({}, {"objects": [job(runtimeClassName="kata")]}, "there is no RuntimeClass kata"),
        ({"runtimeclasses": 403}, {"objects": [job(runtimeClassName="kata")]}, "cannot read the runtimeclasses"),
        ({"resourcequotas": 403}, JUDGED, "cannot read the resourcequotas"),
        ({}, {"objects": [pod("p", namespace="new")]}, "namespace new does not exist"),
        ({}, {"objects": [job(), SECURE], **JUDGED}, "Pod Security may refuse"),
        ({"validatingadmissionpolicies": [POLICY]}, {}, "the ValidatingAdmissionPolicy p may refuse"),
        ({"validatingadmissionpolicies": 403}, {}, "validatingadmissionpolicies that the scheduler cannot read"),
        ({"mutatingadmissionpolicies": 404}, {}, "Yes"),
        ({"mutatingwebhookconfigurations": hook(resource="jobs")}, {}, "the webhook h.example.com may refuse"),
        ({"mutatingwebhookconfigurations": hook()}, JUDGED, "Yes"),
        ({"mutatingwebhookconfigurations": hook(resource="secrets")}, {}, "Yes"),
        ({"mutatingwebhookconfigurations": hook(namespaceSelector={"matchLabels": {"a": "b"}})}, {}, "Yes"),
        ({}, {"dryRuns": {"Job default/j": {"pod": pod("j-0", cpu=8)}}}, "No: 1 of 3"),
        ({}, {"dryRuns": {"Job default/j": {"refusal": "it is Friday"}}}, "would refuse it: it is Friday"),
        ({}, {"objects": [JOB_SET], "dryRuns": STAMPED, "queues": LIMITED % ""}, "Yes"),
        ({}, {"objects": [JOB_SET], "dryRuns": STAMPED, "queues": LIMITED % ADA}, "would belong to its operator"),
        ({"mutatingwebhookconfigurations": OURS}, {"queues": LIMITED % ""}, "Yes"),
        ({"mutatingwebhookconfigurations": OURS}, {"queues": LIMITED % ADA}, "the webhook user-info"),
    ],
)
async def test_the_route_reads_the_clusters_policies_and_says_yes_only_if_it_can_judge_them(
    http, scheduler, live, request_, words
):
    def get(path):
        if isinstance(items := live.get(path.rpartition("/")[2], []), int):
            raise ApiError(items)
        return json.dumps({"items": items}).encode()

    scheduler.client.get.side_effect = get
    async with http.post("/api/v1/plan", json={"objects": [job()]} | request_) as response:
        answer = await response.json()
    assert words in str(answer)
    assert answer.get("yes", False) == (words == "Yes")
