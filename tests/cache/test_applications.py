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
