"""From the labels and annotations of pods and namespaces to applications."""

import json

import msgspec
import pytest

from shim.cache.submission import application_id, conflicts, submission
from shim.kube.objects import Pod

Y = "yunikorn.apache.org/"
UID = "0b5e7a52-3c1d-4f6a-9d0e-8a7b6c5d4e3f"


def pod(labels=None, annotations=None, namespace="team"):
    meta = {"name": "p", "namespace": namespace, "uid": UID, "labels": labels or {}, "annotations": annotations or {}}
    return msgspec.convert({"metadata": meta}, Pod)


def namespace_tags(**annotations):
    found = submission(pod(), {Y + name: text for name, text in annotations.items()})
    assert found.tags.pop("namespace") == "team"
    return found.tags, [message for _, message in found.warnings]


def amounts(tag):
    return {name: amount["value"] for name, amount in json.loads(tag)["resources"].items()}


@pytest.mark.parametrize(
    ("labels", "annotations", "expected"),
    [
        ({Y + "app-id": "a", "applicationId": "c"}, {Y + "app-id": "b"}, "a"),
        ({Y + "app-id": "", "applicationId": "c"}, {Y + "app-id": "b"}, "b"),
        ({"applicationId": "c", "spark-app-selector": "d"}, {}, "c"),
        ({"spark-app-selector": "d"}, {}, "d"),
        ({"applicationId": "job-uniqueautogen"}, {}, f"job-{UID}"),
        ({}, {"applicationId": "not a label"}, "yunikorn-team-autogen"),
    ],
)
def test_the_first_id_that_is_not_empty_wins(labels, annotations, expected):
    assert application_id(pod(labels, annotations).metadata, False) == expected


def test_generated_ids_fit_a_label():
    meta = pod(namespace="n" * 63).metadata
    assert application_id(meta, False) == "yunikorn-" + "n" * 54
    assert application_id(meta, True) == f"{'n' * 26}-{UID}"


@pytest.mark.parametrize(
    ("labels", "annotations", "expected"),
    [
        ({Y + "queue": "a", "queue": "c"}, {Y + "queue": "b"}, "a"),
        ({"queue": "c"}, {Y + "queue": "b"}, "b"),
        ({"queue": "c"}, {}, "c"),
        ({}, {}, ""),
    ],
)
def test_the_first_queue_that_is_not_empty_wins(labels, annotations, expected):
    assert submission(pod(labels, annotations), {}).queue == expected


def test_only_values_that_differ_conflict():
    meta = pod({Y + "app-id": "a", "applicationId": "a", Y + "queue": "x", "queue": "y"}).metadata
    assert conflicts(meta) == ["the pod names more than one queue (x, y); x is used"]


@pytest.mark.parametrize(
    ("info", "user", "groups", "warns"),
    [
        ('{"user": "ann", "groups": ["dev", "ops"]}', "ann", ("dev", "ops"), False),
        ('{"user": "ann", "groups": null, "more": 1}', "ann", (), False),
        ("", "nobody", (), False),
        ("ann", "nobody", (), True),
        ('{"user": 7}', "nobody", (), True),
        ('{"user": "\\ud800"}', "nobody", (), True),
        pytest.param('{"more": ' + "[" * 100_000, "nobody", (), True, id="deep"),
    ],
)
def test_the_user_comes_from_the_annotation(info, user, groups, warns):
    found = submission(pod(annotations={Y + "user.info": info}), {})
    assert (found.user, found.groups, bool(found.warnings)) == (user, groups, warns)


def test_namespace_annotations_become_tags():
    given = {"namespace.quota": '{"cpu": "1.5", "x.io/gpu": 2}', "namespace.guaranteed": '{"memory": "1Ki"}'}
    tags, warnings = namespace_tags(**given, **{"namespace.maxApps": "3", "parentqueue": "teams"})
    assert amounts(tags.pop("namespace.resourcequota")) == {"vcore": 1500, "x.io/gpu": 2}
    assert amounts(tags.pop("namespace.resourceguaranteed")) == {"memory": 1024}
    assert (tags, warnings) == ({"namespace.resourcemaxapps": "3", "namespace.parentqueue": "teams"}, [])


@pytest.mark.parametrize(("quota", "expected"), [("", {"vcore": 2000}), ('{"memory": "5"}', {"memory": 5})])
def test_the_older_annotations_count_only_without_a_quota(quota, expected):
    tags, _ = namespace_tags(**{"namespace.max.cpu": "2", "namespace.quota": quota})
    assert amounts(tags["namespace.resourcequota"]) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("namespace.quota", "cpu=2"),
        ("namespace.quota", '{"cpu": "two"}'),
        ("namespace.guaranteed", '{"cpu": "-1"}'),
        ("namespace.maxApps", "-1"),
    ],
)
def test_a_bad_namespace_annotation_is_named_and_ignored(name, text):
    tags, (warning,) = namespace_tags(**{name: text})
    assert tags == {}
    assert warning.startswith(f"{Y}{name} of the namespace is ignored")
