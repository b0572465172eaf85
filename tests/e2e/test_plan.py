"""A plan agrees with the API server's admission, for whoever asks, and changes nothing."""

import json

import urllib3
import yaml
from typer.testing import CliRunner

from shim.cli.main import app
from shim.kube import kinds
from shim.sandbox import manifests
from shim.sandbox.api import AdminError
from tests.support import pod_groups

REFUSE_LARGE = {
    "matchConstraints": {
        "resourceRules": [
            {"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]}
        ]
    },
    "validations": [{"expression": "object.spec.parallelism < 3", "message": "too many pods"}],
}


def job(pods=1, **spec):
    template = {"spec": manifests.pod("-", restartPolicy="Never", **spec)["spec"]}
    return {"kind": "Job", "metadata": {"name": "j"}, "spec": {"parallelism": pods, "template": template}}


def user(sandbox, cluster, role):
    metadata = {"name": role, "namespace": "team"}
    cluster.create({"kind": "ServiceAccount", "metadata": metadata})
    binding = {"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "ServiceAccount", **metadata}]}
    cluster.create({"kind": "RoleBinding", "metadata": metadata, **binding})
    return sandbox.kubeconfig_for(role, "team")


def test_it_says_yes_only_to_what_the_api_server_admits(sandbox, cluster, ykshim):
    def plan(kubeconfig, *objects):
        arguments = ["plan", "-f", "-", "-n", "team", "--server", scheduler.url, "--kubeconfig", str(kubeconfig)]
        result = CliRunner().invoke(app, arguments, input=yaml.safe_dump_all(objects), catch_exceptions=False)
        return result.exit_code, result.output

    def is_refused(manifest):
        try:
            cluster.request("POST", f"{kinds.JOB.path('team')}?dryRun=All", {"apiVersion": "batch/v1", **manifest})
        except AdminError:
            return True
        return False

    pod_groups.install(cluster, kinds.JOB_SET)
    cluster.create(manifests.node("n1"))
    cluster.create(manifests.namespace("team", labels={"pod-security.kubernetes.io/enforce": "baseline"}))
    hard = {"pods": "4", "count/jobs.batch": "9"}
    cluster.create({"kind": "ResourceQuota", "metadata": {"name": "q", "namespace": "team"}, "spec": {"hard": hard}})
    cluster.create({"kind": "ValidatingAdmissionPolicy", "metadata": {"name": "small"}, "spec": REFUSE_LARGE})
    binding = {"policyName": "small", "validationActions": ["Deny"]}
    cluster.create({"kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "small"}, "spec": binding})
    editor, viewer, admin = user(sandbox, cluster, "edit"), user(sandbox, cluster, "view"), sandbox.kubeconfig
    scheduler = ykshim()
    cluster.eventually(lambda: cluster.get("ResourceQuota", "q", "team")["status"].get("used") and is_refused(job(3)))
    before = cluster.get("ResourceQuota", "q", "team")

    mounted = job()["spec"]["template"] | {"metadata": {"labels": {"a": "b"}}}
    mounted["spec"]["restartPolicy"] = "Always"
    mounted["spec"]["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    disk = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": mounted}
    spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": disk}]
    stateful_set = {"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}

    def job_set(part):
        parts = [{"name": "w", "replicas": 2, "template": {"spec": part["spec"]}}]
        return {"kind": "JobSet", "metadata": {"name": "s"}, "spec": {"replicatedJobs": parts}}

    urgent = {"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 5}
    for kubeconfig, objects, code, words in (
        (editor, [job(2)], 0, "Yes: all 2 pods"),
        (editor, [manifests.pod("p", namespace="team")], 0, "Yes: the pod"),
        (editor, [job(3)], 1, "too many pods"),
        (editor, [job(hostPID=True)], 1, "violates PodSecurity"),
        (editor, [job(nodeSelektor={})], 1, "unknown field"),
        (editor, [stateful_set], 1, "data-db-0: not bound yet"),
        (admin, [job_set(job(2))], 0, "Yes: all 4 pods"),
        (admin, [job_set(job(3))], 1, "too little pods"),
        (admin, [job_set(job(hostPID=True))], 1, "violates PodSecurity"),
        (admin, [urgent, job(priorityClassName="urgent")], 3, "no dry run was possible"),
        (viewer, [job(2)], 3, "Pod Security, the ValidatingAdmissionPolicy small may refuse"),
        (viewer, [job(5)], 1, "too little pods"),
    ):
        status, output = plan(kubeconfig, *objects)
        assert (status, words in output) == (code, True), output

    assert plan(editor, stateful_set | {"apiVersion": "apps/v1?"})[0] == 2

    body = json.dumps({"objects": [job(2)], "namespace": "team"})
    answer = urllib3.request("POST", f"{scheduler.url}/api/v1/plan", body=body).json()
    assert (answer["yes"], len(answer["unknown"])) == (False, 1)
    assert cluster.get("ResourceQuota", "q", "team") == before
    assert [cluster.list(kind, "team") for kind in ("Pod", "Job", "StatefulSet", "JobSet")] == [[]] * 4
    assert not cluster.find("PriorityClass", "urgent")

    cluster.create(job(0) | {"metadata": {"name": "j", "namespace": "team"}})
    assert plan(editor, job(2))[0] == 0
    status, output = plan(editor, job(2, cpu=2))
    assert (status, "exists already" in output, "immutable" in output) == (1, True, True), output
    assert cluster.get("Job", "j", "team")["spec"]["parallelism"] == 0
