"""Queues that come and go: templates, namespaces, clean-up and draining."""

import pytest

from shim.core.state.queue_tree import SWEEP_DELAY
from shim.model.wire import COMPLETING_SECONDS
from shim.sandbox import manifests
from tests.support.queues import PREFIX, document, queue, queued
from tests.support.rig import Rig

CREATING = [{"name": "provided", "create": True}]
BY_NAMESPACE = {"name": "tag", "value": "namespace", "create": True}


def cluster(queues=""):
    rig = Rig(queues)
    rig.apply(manifests.node("n1", cpu=100))
    return rig


def paths(rig):
    return sorted(rig.core.partition.queues.by_path)


def namespace(annotations):
    manifest = manifests.namespace("default")
    manifest["metadata"]["annotations"] = {PREFIX + name: text for name, text in annotations.items()}
    return manifest


def test_without_a_document_each_namespace_has_a_queue():
    rig = cluster()
    rig.apply(queued("x", "ignored", namespace="red"), manifests.pod("y", namespace="blue"))
    assert paths(rig) == ["root", "root.blue", "root.red"]


def test_a_dynamic_leaf_gets_the_nearest_template_and_not_its_parents_properties():
    near = {"resources": {"max": {"vcore": 1}}, "maxapplications": 4, "properties": {"priority.offset": "3"}}
    far = {"childtemplate": {"resources": {"max": {"vcore": 9}}}, "properties": {"application.sort.policy": "fair"}}
    parents = queue("p", parent=True, childtemplate=near), queue("q", parent=True)
    rig = cluster(document(*parents, root=far, placementrules=CREATING))
    rig.apply(queued("x", "p.middle.leaf"), queued("y", "q.leaf"))
    found = rig.core.partition.queues.by_path
    middle, leaf, other = found["root.p.middle"], found["root.p.middle.leaf"], found["root.q.leaf"]
    assert (leaf.account.max, leaf.account.max_applications, leaf.properties.priority_offset) == ({"vcore": 1000}, 4, 3)
    assert (middle.account.max, other.account.max, other.properties.fair) == ({}, {"vcore": 9000}, False)


def test_an_empty_dynamic_queue_is_swept_with_its_dynamic_parents():
    rig = cluster(document(queue("kept"), placementrules=CREATING))
    rig.apply(queued("x", "middle.leaf"), queued("y", "kept"), queued("z", "busy"))
    rig.delete("Pod", "x")
    rig.delete("Pod", "y")
    rig.advance(COMPLETING_SECONDS)
    assert "root.middle.leaf" in paths(rig)
    rig.advance(SWEEP_DELAY)
    assert paths(rig) == ["root", "root.busy", "root.kept"]


def test_a_dynamic_queue_that_is_used_again_in_time_stays():
    rig = cluster(document(placementrules=CREATING))
    rig.apply(queued("x", "a"))
    rig.delete("Pod", "x")
    rig.advance(COMPLETING_SECONDS)
    rig.apply(queued("y", "a"))
    rig.advance(SWEEP_DELAY)
    assert paths(rig) == ["root", "root.a"]


def test_a_dynamic_queue_keeps_its_usage_when_the_document_adopts_it():
    rig = cluster(document(placementrules=CREATING))
    rig.apply(queued("x", "a"))
    rig.configure(document(queue("a", max={"vcore": 1})))
    rig.apply(queued("y", "a"))
    assert rig.decided == ["x"]


def test_a_dropped_queue_drains():
    rig = cluster(document(queue("p", queue("a", max={"vcore": 2})), queue("idle"), queue("default")))
    rig.apply(queued("x0", "p.a", app="x"))
    rig.configure(document(queue("default")))
    assert paths(rig) == ["root", "root.default", "root.p", "root.p.a"]
    rig.apply(queued("x1", "p.a", app="x"), queued("x2", "p.a", app="x"), queued("y", "p.a"))
    assert sorted(rig.decided) == ["x0", "x1", "y"]
    assert rig.core.partition.apps.active["y"].queue.path == "root.default"
    for name in ("x2", "x1", "x0"):
        rig.delete("Pod", name)
    rig.advance(COMPLETING_SECONDS)
    assert paths(rig) == ["root", "root.default"]


def test_a_draining_queue_can_be_brought_back():
    rig = cluster(document(queue("a")))
    rig.apply(queued("x", "a"))
    rig.configure(document(queue("b")))
    rig.apply(queued("y", "a"))
    assert "queue root.a is draining" in rig.reason("y")
    rig.configure(document(queue("a")))
    rig.apply(queued("z", "a"))
    assert rig.decided == ["x", "z"]


def test_a_leaf_that_becomes_a_parent_goes_on_serving_its_applications():
    rig = cluster(document(queue("a", max={"vcore": 1})))
    rig.apply(queued("x0", "a", app="x"), queued("x1", "a", app="x"))
    rig.configure(document(queue("a", queue("b"), max={"vcore": 3})))
    rig.apply(queued("y", "a.b"), queued("z", "a.b"))
    assert rig.decided == ["x0", "x1", "y"]


@pytest.mark.parametrize("annotations", [{"namespace.quota": '{"cpu": "1"}'}, {"namespace.maxApps": "1"}])
@pytest.mark.parametrize(("managed", "expected"), [([], ["x"]), ([queue("default")], ["x", "y"])])
def test_namespace_annotations_cap_only_dynamic_queues(annotations, managed, expected):
    rig = cluster(document(*managed, placementrules=[BY_NAMESPACE]))
    rig.apply(namespace(annotations), queued("x"), queued("y"))
    assert rig.decided == expected


def test_a_raised_namespace_quota_counts_from_the_next_application():
    rig = cluster()
    rig.apply(namespace({"namespace.quota": '{"cpu": "1"}'}), queued("x"), queued("y"))
    rig.apply(namespace({"namespace.quota": '{"cpu": "3"}'}), queued("z"))
    assert rig.decided == ["x", "y", "z"]


@pytest.mark.parametrize("app", ["x", "other"])
def test_a_dropped_namespace_quota_is_gone_once_its_queue_has_been_idle(app):
    rig = cluster()
    rig.apply(namespace({"namespace.quota": '{"cpu": "1"}'}), queued("x"))
    rig.delete("Pod", "x")
    rig.apply(namespace({}), queued("large", app=app, cpu=2))
    assert rig.node_of("large")


@pytest.mark.parametrize("annotations", [{"namespace.quota": '{"cpu": "1"}'}, {"namespace.maxApps": "1"}])
def test_a_dropped_namespace_quota_is_gone_at_once(annotations):
    rig = cluster()
    rig.apply(namespace(annotations), queued("x"), queued("y"))
    rig.bind()
    assert not rig.node_of("y")
    rig.apply(namespace({}))
    assert rig.node_of("y")


def test_a_dropped_namespace_guarantee_gives_way_to_the_template():
    template = {"childtemplate": {"resources": {"guaranteed": {"vcore": 1}}}}
    rig = cluster(document(root=template, placementrules=[BY_NAMESPACE]))
    rig.apply(namespace({"namespace.guaranteed": '{"cpu": "2"}'}), queued("x"))
    rig.apply(namespace({}))
    assert rig.core.partition.queues.by_path["root.default"].guaranteed == {"vcore": 1000}


@pytest.mark.parametrize("ending", ["annotation", "pods"])
def test_in_a_shared_queue_a_quota_lasts_as_long_as_its_own_namespace_asks_for_it(ending):
    rig = cluster(document(placementrules=CREATING))
    rig.apply(namespace({"namespace.quota": '{"cpu": "1"}'}), queued("x", "shared"))
    rig.apply(queued("y", "shared", cpu=2, namespace="other"))
    assert not rig.node_of("y", "other")
    if ending == "annotation":
        rig.apply(namespace({}))
    else:
        rig.delete("Pod", "x")
        rig.advance(COMPLETING_SECONDS)
    assert rig.node_of("y", "other")


def test_a_new_cap_on_a_namespaces_applications_does_not_hold_back_one_that_runs():
    rig = Rig()
    rig.apply(manifests.node("n1", cpu=1), queued("x0", app="x"))
    rig.apply(queued("x1", app="x"), queued("y", priority=1))
    rig.apply(namespace({"namespace.maxApps": "1"}), queued("z"))
    rig.apply(manifests.node("n2"))
    assert rig.decided == ["x0", "x1"]


def test_a_namespace_names_its_parent_queue_and_its_guarantee():
    rule = BY_NAMESPACE | {"parent": {"name": "tag", "value": "namespace.parentqueue"}}
    rig = cluster(document(queue("teams", parent=True), placementrules=[rule]))
    rig.apply(namespace({"parentqueue": "teams", "namespace.guaranteed": '{"cpu": "2"}'}), queued("x"))
    assert rig.core.partition.queues.by_path["root.teams.default"].guaranteed == {"vcore": 2000}


def test_an_acl_on_any_ancestor_admits():
    rig = cluster(document(queue("p", queue("a", submitacl="ann"), adminacl=" ops"), root={"submitacl": ""}))
    rig.apply(*(queued(user, "p.a", user=user, groups=[group]) for user, group in (("ann", "x"), ("bob", "ops"))))
    rig.apply(queued("cat", "p.a", user="cat"))
    assert rig.decided == ["ann", "bob"]
    assert "ACL" in rig.reason("cat")
