"""Routing, labelling and stamping, judged by the object that the patch leads to."""

import copy

import pytest

from shim.admission.mutation import Mutation
from shim.admission.policy import ENABLE, GENERATE_APP_ID, read_policy
from shim.admission.reviews import Denied
from shim.cache.submission import APP_ID, QUEUE, application_id
from shim.config.configmaps import merge
from shim.model.meta import Metadata
from tests.support.reviews import USER_INFO, config_map, review, stamp

ADA, BOB = stamp("ada", "ml"), stamp("bob", "ops")
CONTROLLER = "system:serviceaccount:kube-system:deployment-controller"
WORKLOADS = ("Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "ReplicationController", "Job", "CronJob")


def make(kind="Pod", annotations=None, labels=None, scheduler="default-scheduler", image="app"):
    metadata = {name: value for name, value in (("annotations", annotations), ("labels", labels)) if value}
    made = {"metadata": metadata, "spec": {"schedulerName": scheduler, "containers": [{"image": image}]}}
    if kind != "Pod":
        made = {"metadata": {}, "spec": {"template": made}}
    if kind == "CronJob":
        made = {"metadata": {}, "spec": {"jobTemplate": made}}
    return {"kind": kind, **made}


def admit(new, old=None, *, settings=None, namespace_annotations=None, **details):
    policy = read_policy(merge(None, config_map(**settings or {})))
    allowed = Mutation(review(new, old, **details), policy, namespace_annotations or {}, "yunikorn").review()
    result = copy.deepcopy(new)
    for operation in allowed.patch:
        *parents, field = operation["path"].split("/")[1:]
        place = result
        for parent in parents:
            place = place[parent]
        place[field] = operation["value"]
    return result


def test_a_plain_pod_is_routed_labelled_and_stamped_once():
    admitted = admit(make(annotations={"a": "b"}, labels={"app": "yunikorn"}))
    labels = {"app": "yunikorn", APP_ID: "yunikorn-team-autogen", "applicationId": "yunikorn-team-autogen"}
    assert admitted == make(annotations={"a": "b", **ADA}, labels=labels, scheduler="yunikorn")
    assert admit(admitted) == admitted


@pytest.mark.parametrize(
    ("settings", "annotations", "routed", "labelled"),
    [
        ({"processNamespaces": "^x$, ea"}, {}, True, True),
        ({"processNamespaces": "^x$"}, {}, False, False),
        ({"processNamespaces": "team", "bypassNamespaces": "^te"}, {}, False, False),
        ({"bypassNamespaces": "team"}, {ENABLE: "true"}, True, True),
        ({}, {ENABLE: "false", GENERATE_APP_ID: "true"}, False, False),
        ({}, {ENABLE: "True"}, False, False),
        ({"labelNamespaces": "^x$"}, {}, True, False),
        ({"noLabelNamespaces": "team"}, {}, True, False),
        ({"noLabelNamespaces": "team"}, {GENERATE_APP_ID: "true"}, True, True),
        ({}, {GENERATE_APP_ID: "false"}, True, False),
        ({"bypassNamespaces": "team,(?=x)"}, {}, True, True),
    ],
)
def test_filters_and_namespace_annotations(settings, annotations, routed, labelled):
    pod = admit(make(), settings=settings, namespace_annotations=annotations)
    assert (pod["spec"]["schedulerName"] == "yunikorn") == routed
    assert ("annotations" in pod["metadata"]) == routed
    assert ("labels" in pod["metadata"]) == labelled


@pytest.mark.parametrize("kind", ["Pod", "Job"])
def test_a_bypassed_namespace_still_vouches_for_what_asks_for_the_scheduler(kind):
    assert admit(make(kind), namespace="kube-system") == make(kind)
    assert admit(make(kind, scheduler="yunikorn"), namespace="kube-system") == make(kind, ADA, scheduler="yunikorn")
    with pytest.raises(Denied):
        admit(make(kind, BOB), namespace="kube-system")


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({"spark-app-selector": "s"}, {}),
        ({"applicationId": "a"}, {}),
        ({APP_ID: "a", QUEUE: "root.q"}, {"applicationId": "a", "queue": "root.q"}),
        ({APP_ID: "a", "applicationId": "b", QUEUE: "root.q", "queue": "mail"}, {}),
    ],
)
def test_given_labels_are_kept(given, added):
    assert admit(make(labels=given))["metadata"]["labels"] == given | added


def test_an_application_id_in_an_annotation_needs_no_label():
    assert "labels" not in admit(make(annotations={APP_ID: "a"}))["metadata"]


@pytest.mark.parametrize("unique", [False, True])
@pytest.mark.parametrize("length", [4, 46, 47, 53, 54, 63])
def test_a_generated_id_is_a_valid_label_and_what_the_scheduler_would_choose(length, unique):
    namespace, uid = "n" * length, "u" * 36
    pod = admit(make(), namespace=namespace, settings={"generateUniqueAppId": str(unique)})
    labels = pod["metadata"].get("labels", {})
    assert all(len(value) <= 63 and value[-1].isalnum() for value in labels.values())
    labelled, bare = Metadata(namespace=namespace, uid=uid, labels=labels), Metadata(namespace=namespace, uid=uid)
    assert application_id(labelled, unique) == application_id(bare, unique)


@pytest.mark.parametrize("kind", ["Pod", *WORKLOADS])
@pytest.mark.parametrize("claim", [BOB, stamp("ada"), stamp("ada", "ml", "admins")])
def test_a_forged_stamp_is_refused(kind, claim):
    with pytest.raises(Denied, match="'ada' may not set"):
        admit(make(kind, claim))


@pytest.mark.parametrize(
    ("user", "settings"),
    [
        (CONTROLLER, {}),
        ("system:kube-controller-manager", {}),
        ("ada", {"systemUsers": "^ada$"}),
        ("ada", {"externalUsers": "x,^ad", "trustControllers": "false"}),
        ("ada", {"externalGroups": "^ml$"}),
        ("ada", {"bypassAuth": "true"}),
    ],
)
def test_the_trusted_may_name_another_user(user, settings):
    assert admit(make(annotations=BOB), user=user, settings=settings)["metadata"]["annotations"] == BOB


def test_controllers_can_be_distrusted():
    with pytest.raises(Denied):
        admit(make(annotations=BOB), user=CONTROLLER, settings={"trustControllers": "false"})


def test_without_authentication_nothing_is_stamped():
    assert admit(make("Job"), settings={"bypassAuth": "true"}) == make("Job")


@pytest.mark.parametrize("text", ["", "bob", "[]", '{"user": 1}', '{"x":' + "[" * 100_000])
def test_even_the_trusted_must_write_a_readable_stamp(text):
    with pytest.raises(Denied, match="must be JSON"):
        admit(make(annotations={USER_INFO: text}), user=CONTROLLER)


@pytest.mark.parametrize(("old", "new"), [(ADA, BOB), (BOB, ADA), (ADA, None), (None, ADA)])
def test_a_pod_keeps_its_stamp(old, new):
    with pytest.raises(Denied, match="cannot be changed"):
        admit(make(annotations=new), make(annotations=old))


def test_other_updates_of_a_pod_pass_untouched():
    new = make(annotations=BOB, labels={"a": "b"})
    assert admit(new, make(annotations=BOB)) == new


@pytest.mark.parametrize("kind", WORKLOADS)
def test_a_template_is_stamped_at_creation_and_no_update_restarts_it(kind):
    assert admit(make(kind)) == make(kind, ADA)
    assert admit(make(kind), make(kind)) == make(kind)
    assert admit(make(kind, BOB), make(kind, BOB)) == make(kind, BOB)
    assert admit(make(kind), make(kind, BOB)) == make(kind, BOB)
    assert admit(make(kind, ADA), make(kind, BOB)) == make(kind, ADA)
    with pytest.raises(Denied):
        admit(make(kind, BOB), make(kind, ADA))


@pytest.mark.parametrize("kind", WORKLOADS)
@pytest.mark.parametrize("change", [{"image": "miner"}, {"labels": {QUEUE: "root.ops"}}])
def test_whoever_changes_what_runs_or_its_queue_becomes_the_user_unless_trusted(kind, change):
    edited = make(kind, BOB, **change)
    assert admit(edited, make(kind, BOB)) == make(kind, ADA, **change)
    assert admit(edited, make(kind, BOB), settings={"externalUsers": "^ada$"}) == edited
    assert admit(make(kind, **change), make(kind)) == make(kind, **change)


def test_a_deployments_replica_set_is_never_changed():
    replica_set = make("ReplicaSet") | {"metadata": {"ownerReferences": [{"kind": "Deployment", "controller": True}]}}
    assert admit(replica_set, user=CONTROLLER, settings={"trustControllers": "false"}) == replica_set
    with pytest.raises(Denied, match="systemUsers"):
        admit(replica_set)


@pytest.mark.parametrize("kind", ["Service", "ReplicationController"])
def test_what_has_no_pod_template_passes(kind):
    bare = {"kind": kind, "metadata": {}, "spec": {}}
    assert admit(bare) == bare


def test_an_unreadable_object_is_refused():
    with pytest.raises(Denied, match=r"the Pod cannot be read.*labels"):
        admit(make(labels={"a": 1}))


@pytest.mark.parametrize("kind", ["Job", "Deployment"])
def test_a_controller_that_only_resizes_a_workload_does_not_become_its_user(kind):
    old = make(kind, annotations={USER_INFO: '{"user":"creator"}'})
    new = copy.deepcopy(old)
    new["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "2"}}
    assert admit(new, old) == new
