"""Which pods are one application, and so share a queue and a user."""

import pytest

from shim.sandbox.manifests import node, pod
from tests.support.gangs import PREFIX
from tests.support.queues import document, queue
from tests.support.rig import Rig


@pytest.fixture
def rig():
    rig = Rig(document(queue("a"), queue("b"), queue("default")))
    rig.apply(node("n1"))
    return rig


def applications(rig):
    return {name: (app.queue.path, app.user) for name, app in rig.core.partition.apps.active.items()}


def test_one_id_in_two_namespaces_is_two_applications(rig):
    for name in "ab":
        rig.apply(pod("p", namespace=f"team-{name}", labels={"applicationId": "train", "queue": name}))
    rig.apply(pod("p", labels={"applicationId": "train.team-b"}))
    assert {name: path for name, (path, _) in applications(rig).items()} == {
        "train": "root.a",
        "train.team-b": "root.b",
        "train.team-b.default": "root.default",
    }


@pytest.mark.parametrize("by_webhook", [{}, {PREFIX + "app-id": "yunikorn-default-autogen"}])
def test_pods_without_an_id_each_have_their_own_queue_and_user(rig, by_webhook):
    for number, (path, user) in enumerate([("a", "ann"), ("b", "ann"), ("b", "bob"), ("a", "ann")]):
        annotations = {PREFIX + "user.info": f'{{"user": "{user}"}}'}
        rig.apply(pod(f"p{number}", labels={"queue": path} | by_webhook, annotations=annotations))
    assert applications(rig) == {
        "yunikorn-default-autogen": ("root.a", "ann"),
        "yunikorn-default-autogen.2": ("root.b", "ann"),
        "yunikorn-default-autogen.3": ("root.b", "bob"),
    }


def test_a_run_that_follows_a_terminating_one_names_its_own_queue(rig):
    old = pod("old", labels={"applicationId": "train", "queue": "a"}, nodeName="n1")
    rig.apply(old)
    old["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    rig.apply(old, pod("new", labels={"applicationId": "train", "queue": "b"}))
    assert applications(rig) == {"train": ("root.b", "nobody")}
    assert rig.core.partition.queues.root.account.allocated["pods"] == 2


def test_each_pod_whose_queue_is_misspelt_gets_an_event_until_it_exists(rig):
    for name in ("first", "second"):
        rig.apply(pod(name, labels={"queue": "root.c"}))
    rig.configure(document(queue("c"), queue("default")))
    rig.apply(pod("third", labels={"queue": "root.c"}), pod("unnamed"))
    said = "the pod goes to queue root.default, not to the one it names: queue root.c does not exist"
    assert [each for each in rig.events if each[1] == "QueueNotUsed"] == [
        ("first", "QueueNotUsed", said),
        ("second", "QueueNotUsed", said),
    ]
    assert applications(rig)[rig.task("third").app.name][0] == "root.c"


def in_train(name, path, **fields):
    return pod(name, labels={"applicationId": "train", "queue": path}, cpu=1, **fields)


@pytest.fixture
def recovered():
    rig = Rig(document(queue("new", max={"vcore": 2})))
    rig.apply(node("n1"), in_train("runs", "old", nodeName="n1"), in_train("waits", "old"))
    return rig


def test_new_pods_of_a_recovered_application_wait_until_a_queue_takes_it(recovered):
    recovered.advance(100)
    assert recovered.node_of("waits") is None
    assert "no queue takes new pods of application train" in recovered.reason("waits")
    assert "queue root.old does not exist" in recovered.reason("waits")
    recovered.configure(document(queue("old")))
    assert (recovered.node_of("waits"), applications(recovered)["train"][0]) == ("n1", "root.old")


def test_a_recovered_application_moves_to_the_queue_that_a_new_pod_names(recovered):
    recovered.apply(in_train("lost", "elsewhere"))
    recovered.apply(in_train("moves", "new"))
    assert applications(recovered)["train"][0] == "root.new"
    assert sum(bool(task.node) for task in recovered.cache.tasks.by_key.values()) == 2


def test_a_namespaces_new_quota_holds_for_an_application_that_never_ends():
    rig = Rig()
    rig.apply(node("n1"), pod("service", cpu=1))
    rig.bind()
    quota = {PREFIX + "namespace.quota": '{"cpu": "2"}'}
    rig.apply({"kind": "Namespace", "metadata": {"name": "default", "annotations": quota}})
    rig.apply(pod("second", cpu=1), pod("third", cpu=1))
    assert (rig.node_of("second"), rig.node_of("third")) == ("n1", None)
