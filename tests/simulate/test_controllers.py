"""The controllers that a simulation stands in for: those of disruption budgets and of JobSets."""

import pytest
import yaml

from shim.sandbox import manifests
from shim.simulate.runs import Setup, simulate_each
from shim.simulate.scenario import load_scenario
from tests.support.queues import config_map, document, queue, queued


@pytest.fixture
def simulate(tmp_path):
    def simulate(*objects):
        (path := tmp_path / "objects.yaml").write_text(yaml.safe_dump_all(objects))
        scenario = load_scenario([path], None, None)
        (run,), rows = simulate_each(scenario, [], Setup())
        assert scenario.warnings == []
        return run, rows

    return simulate


@pytest.mark.parametrize(
    ("kind", "limit", "preempted"),
    [
        ("Deployment", {"minAvailable": 3}, 1),
        ("Deployment", {"minAvailable": "30%"}, 2),
        ("Deployment", {"maxUnavailable": 3}, 3),
        ("Deployment", {"maxUnavailable": "0%"}, 0),
        ("Job", {"minAvailable": 2}, 2),
        ("Job", {"maxUnavailable": 2}, 0),  # Kubernetes finds no scale of a Job, and allows nothing
    ],
)
def test_a_budget_allows_what_its_running_pods_leave(simulate, kind, limit, preempted):
    prod = queue("prod", guaranteed={"vcore": 4}, properties={"preemption.delay": "1s"})
    spec = {"replicas": 4, "parallelism": 4, "template": queued("web", "batch")}
    selector = {"matchLabels": spec["template"]["metadata"]["labels"]}
    budget = {"spec": {"selector": selector, **limit}, "status": {"disruptionsAllowed": 1}}
    urgent = [queued(f"urgent-{index}", "prod") for index in range(4)]
    for index, each in enumerate(urgent, 1):
        each["metadata"]["annotations"] = {"ykshim.io/arrival": str(100 * index)}
    run, _ = simulate(
        config_map(document(prod, queue("batch"))),
        manifests.node("n1", cpu=4),
        {"kind": kind, "metadata": {"name": "web"}, "spec": spec},
        {"kind": "PodDisruptionBudget", "metadata": {"name": "web"}, **budget},
        *urgent,
    )
    assert run.total.preempted == preempted


def job_set(*parts, gang=False, **spec):
    annotations = {"ykshim.io/duration": "10", "ykshim.io/gang": str(gang)}
    metadata = {"name": "s", "annotations": annotations}
    return {"kind": "JobSet", "metadata": metadata, "spec": {"replicatedJobs": list(parts), **spec}}


def part(name, replicas=1, cpu=1, **after):
    pod = {"spec": manifests.pod(name, cpu=cpu)["spec"]}
    depends_on = [{"name": other, "status": status} for other, status in after.items()]
    return {"name": name, "replicas": replicas, "template": {"spec": {"template": pod}}, "dependsOn": depends_on}


def arrivals(rows):
    return [(row.pod, row.arrived, row.started) for row in rows]


@pytest.mark.parametrize("gang", [False, True])
def test_the_jobs_of_a_job_set_are_made_when_those_that_they_depend_on_are_ready_or_complete(simulate, gang):
    parts = part("a", 2), part("b", a="Complete"), part("c", b="Ready"), part("d", b="Complete", c="Complete")
    run, rows = simulate(manifests.node("n1"), job_set(*parts, gang=gang))
    assert arrivals(rows) == [
        *(("s-a-0-0", 0, 0), ("s-a-1-0", 0, 0)),
        *(("s-b-0-0", 10, 10), ("s-c-0-0", 10, 10), ("s-d-0-0", 20, 20)),
    ]
    assert run.seconds == 30


def test_in_order_each_job_waits_for_all_before_it_to_be_ready(simulate):
    given = job_set(part("a", 2, cpu=2), part("b"), startupPolicy={"startupPolicyOrder": "InOrder"})
    _, rows = simulate(manifests.node("n1", cpu=3), given)
    assert arrivals(rows) == [("s-a-0-0", 0, 0), ("s-a-1-0", 0, 10), ("s-b-0-0", 10, 10)]


def test_a_job_that_is_never_made_is_reported(simulate):
    run, _ = simulate(manifests.node("n1"), job_set(part("a", cpu=99), part("b", a="Ready")))
    assert run.unplaced[1].reason == "its Job is not made until the replicated job a is Ready"
