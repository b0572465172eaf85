"""Pods share their equal parts, and nothing else."""

import msgspec

from shim.kube.objects import Pod
from shim.kube.sharing import with_shared_parts
from shim.sandbox import manifests


def test_equal_parts_become_one_and_each_pod_stays_what_it_was():
    alike = [manifests.pod(name, labels={"job": "a"}, annotations={"job": "b"}) for name in ("p0", "p1")]
    pods = [msgspec.convert(pod, Pod) for pod in (*alike, manifests.pod("larger", cpu=2, labels={"job": "b"}))]
    first, second, _ = shared = [with_shared_parts(pod) for pod in pods]
    assert shared == pods
    assert first.spec.containers is second.spec.containers
    assert first.metadata.labels is second.metadata.labels
