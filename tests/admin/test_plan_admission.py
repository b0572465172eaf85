"""A plan says no to pods that the API server would refuse to create."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from typer.testing import CliRunner

from shim.cli.main import app
from shim.sandbox.manifests import GPU_CLASS, gpu_claim, gpu_class, gpu_slice, node, pod
from shim.util.errors import UserError
from tests.support.insight import plan
from tests.support.rig import Rig

SIZED = {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}


@pytest.fixture
def rig():
    rig = Rig()
    rig.apply(node("n1", cpu=16), gpu_class(), gpu_slice("n1", 8))
    return rig


def thing(kind, name, namespace="default", **body):
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace}, **body}


def quota(hard, used=None, namespace="default", **spec):
    status = {"used": dict.fromkeys(hard, 0) | (used or {})}
    return thing("ResourceQuota", "q", namespace, spec={"hard": hard, **spec}, status=status)


def limit_range(type="Container", **limit):
    return thing("LimitRange", "r", spec={"limits": [{"type": type, **limit}]})


def job(resources=SIZED, **spec):
    spec = {"schedulerName": "yunikorn", "containers": [{"name": "main", "resources": resources}], **spec}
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
        ([job(), quota({"count/jobs.batch": 1}, {"count/jobs.batch": 1})], 3, "too little count/jobs.batch"),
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


@pytest.fixture
async def cluster(tmp_path):
    """The replies of an API server by the end of their path, and a kubeconfig for it."""
    replies = {"resourcequotas": [], "limitranges": []}

    async def answer(request):
        reply = replies.get(request.path.rpartition("/")[2], 404)
        if isinstance(reply, int):
            return web.json_response({"kind": "Status", "code": reply, "message": "no"}, status=reply)
        return web.json_response({"kind": "List", "items": reply} if isinstance(reply, list) else reply)

    application = web.Application()
    application.router.add_get("/{path:.*}", answer)
    async with TestServer(application) as server:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": str(server.make_url(""))}}],
            "users": [{"name": "u", "user": {}}],
        }
        (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
        yield replies, path


@pytest.mark.parametrize(
    ("live", "given", "code", "words"),
    [
        ({}, [job()], 0, "all 3 pods would start"),
        ({"resourcequotas": [quota({"pods": 5})]}, [JOB_SET], 1, "1 of 6 pods would not start"),
        ({"resourcequotas": [quota({"cpu": 4}, {"cpu": 2})]}, [job()], 1, "1 of 3 pods would not start"),
        ({"resourcequotas": [quota({"cpu": 9}, {"cpu": 2})]}, [job(), quota({"cpu": 3})], 1, "2 of 3 pods would not"),
        ({"limitranges": [limit_range(default={"cpu": 9})]}, [job({})], 1, "2 of 3 pods would not start"),
        ({"kata": KATA}, [job(runtimeClassName="kata")], 1, "1 of 3 pods would not start"),
        ({}, [job(runtimeClassName="kata")], 2, "there is no RuntimeClass kata"),
        ({"kata": 403}, [job(runtimeClassName="kata")], 0, "ignores RuntimeClass kata: you may not read"),
        (None, [pod("p")], 0, "ignores the ResourceQuotas of namespace default and the LimitRanges"),
    ],
)
async def test_the_command_reads_them_from_the_cluster_or_says_that_it_has_not(http, cluster, live, given, code, words):
    replies, kubeconfig = cluster
    replies |= live or {}
    async with http.get("/healthz") as response:
        arguments = ["plan", "-f", "-", "--server", str(response.url.origin())]
    arguments += [] if live is None else ["--kubeconfig", str(kubeconfig)]
    result = await asyncio.to_thread(CliRunner().invoke, app, arguments, input=json.dumps(given))
    assert (result.exit_code, words in result.output) == (code, True), result.output
    assert ("ignores" in result.output) == ("ignores" in words)
