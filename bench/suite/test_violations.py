"""The benchmark's judge notices each kind of wrong result."""

import copy

import pytest

from bench.suite import workloads
from bench.suite.report import Run, summarise
from bench.suite.violations import violations


def judged(workload, node_of, devices_of=lambda name: ()):
    """The violations if each pod that `node_of` names were bound there."""
    objects = copy.deepcopy(list(workloads.WORKLOADS[workload](0.01)))
    nodes, pods, claims, slices = (
        [each for each in objects if each["kind"] == kind] for kind in ("Node", "Pod", "ResourceClaim", "ResourceSlice")
    )
    for pod in pods:
        pod["metadata"]["uid"] = name = pod["metadata"]["name"]
        pod["spec"]["nodeName"] = node_of.get(name)
    for claim in claims:
        pod = claim["metadata"]["name"].replace("claim", "job")
        results = [{"pool": node_of[pod], "device": device} for device in devices_of(pod)] if pod in node_of else []
        claim["status"] = {"allocation": {"devices": {"results": results}}, "reservedFor": [{"uid": pod}]}
    return violations(nodes, pods, claims, slices)


def job_on(job, nodes):
    return {f"job-{job}-{number}": f"node-{node}" for number, node in enumerate(nodes)}


@pytest.mark.parametrize(
    ("workload", "node_of", "expected"),
    [
        ("mixed", job_on(1, [1] * 10) | job_on(2, range(10)) | job_on(3, range(10)), []),
        ("mixed", job_on(1, [2]), ["job-1-0 is on a node that it does not select"]),
        ("mixed", job_on(2, [*range(9), 0]), [f"job-2 is skewed over {workloads.ZONE}"]),
        ("mixed", job_on(3, [4, 4]), ["two pods of job-3 share a domain"]),
        ("unique", job_on(3, [0]), []),
        ("unique", job_on(3, [3]), ["job-3-0 is on a node that it does not select"]),
    ],
)
def test_placement_rules(workload, node_of, expected):
    assert judged(workload, node_of) == expected


def test_an_overfull_node():
    nodes = list(workloads.nodes(1))
    pods = [workloads.member(0, number, cpu=33, nodeName="node-0") for number in range(2)]
    assert (violations(nodes, pods[:1]), violations(nodes, pods)) == ([], ["node-0 has too little cpu"])


@pytest.mark.parametrize(
    ("node_of", "expected"),
    [
        (job_on(1, [1, 2]), []),
        (job_on(1, [1, 1]), ["node-1/gpu-0 is held twice"]),
        (job_on(1, [4]), ["job-1-0 lacks the devices that it asked for"]),  # too small
        (job_on(0, [1]), ["job-0-0 lacks the devices that it asked for"]),  # too few
    ],
)
def test_devices(node_of, expected):
    assert judged("gpu", node_of, lambda pod: ["gpu-0"]) == expected


def test_a_summary_keeps_the_spread_and_every_violation():
    runs = [Run("plain", "ykshim", {"podsPerSecond": rate}, found) for rate, found in ((9, []), (1, ["x"]), (4, []))]
    figures = {"podsPerSecond": {"median": 4, "min": 1, "max": 9, "runs": [9, 1, 4]}}
    assert summarise(runs) == [{"case": "plain", "scheduler": "ykshim", "violations": ["x"], "figures": figures}]
