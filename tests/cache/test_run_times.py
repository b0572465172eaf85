"""What the core is sent of how long a pod will run."""

import msgspec
import pytest

from shim.cache.pod_facts import pod_facts, write_ask
from shim.cache.run_times import TIME_LIMIT, time_limit_mistake
from shim.kube.objects import Pod
from shim.kube.sharing import with_shared_parts
from shim.sandbox import manifests
from tests.support.rig import Rig


def pod(name="p", *, owner=None, image="trainer:1", annotations=None, conditions=(), **spec):
    owners = [{"kind": owner[0], "name": owner[1], "controller": True}] if owner else []
    metadata = {"name": name, "ownerReferences": owners, "annotations": annotations or {}}
    body = {"metadata": metadata, "spec": {"containers": [{"image": image}], **spec}}
    return with_shared_parts(msgspec.convert(body | {"status": {"conditions": conditions}}, Pod))


def sent(given):
    return write_ask(given, pod_facts(given, {}), "app").facts


@pytest.mark.parametrize(
    ("deadline", "annotation", "limit"),
    [(0, None, 0), (60, None, 60), (0, "1h30m", 5400), (60, "30s", 30), (60, "2m", 60), (0, "90", 90), (0, "1ms", 1)],
)
def test_the_time_limit_is_the_smaller_of_those_stated(deadline, annotation, limit):
    given = pod(activeDeadlineSeconds=deadline, annotations=annotation and {TIME_LIMIT: annotation})
    assert (sent(given).time_limit, time_limit_mistake(given)) == (limit, "")


@pytest.mark.parametrize("text", ["", "soon", "-5m", "0", "nan", "1e99", "2 days"])
def test_a_limit_that_cannot_be_read_is_no_limit_and_is_named(text):
    given = pod(annotations={TIME_LIMIT: text})
    assert sent(given).time_limit == 0
    rig = Rig()
    rig.apply(manifests.pod("p", annotations={TIME_LIMIT: text}))
    assert [repr(text) in message for _, reason, message in rig.events if reason == "TimeLimitIgnored"] == [True]


@pytest.mark.parametrize(("status", "node", "started"), [("True", "n1", 1_800_000_000), ("False", "", 0)])
def test_a_pod_started_when_it_was_bound(status, node, started):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2027-02-01T00:00:00Z"}
    scheduled = {"type": "PodScheduled", "status": status, "lastTransitionTime": "2027-01-15T08:00:00Z"}
    assert sent(pod(nodeName=node, conditions=[ready, scheduled])).started == started


def test_only_the_pods_of_services_are_endless():
    owners = [("ReplicaSet", "a"), ("StatefulSet", "a"), ("DaemonSet", "a"), ("Job", "a"), None]
    assert [sent(pod(owner=owner, restartPolicy="Always")).endless for owner in owners] == [True] * 3 + [False] * 2


def test_runs_of_one_workload_are_of_one_kind():
    runs = [
        [pod(owner=("Job", "nightly-29345670")), pod(owner=("Job", "nightly-29347110"))],
        [pod(owner=("Job", "nightly-29345670"), image="other:1")],
        [pod(owner=("Job", "train-7b-x7k2p")), pod(owner=("Job", "train-7b-bqzzw")), pod(owner=("Job", "train-7b"))],
        [pod(owner=("Job", "train-70b-x7k2p"))],
        [pod(owner=("Pod", "pi-8f3a1c92d04be771-driver")), pod(owner=("Pod", "pi-0be4d2c1a9f35e60-driver"))],
        [pod("pi-8f3a1c92d04be771-driver")],
        [pod("sweep-1"), pod("sweep-22")],
    ]
    kinds = [{sent(each).workload_kind for each in alike} for alike in runs]
    assert [len(each) for each in kinds] == [1] * len(runs)
    assert len(set().union(*kinds)) == len(runs)
