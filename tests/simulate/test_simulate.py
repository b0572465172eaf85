"""`ykshim simulate`."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from shim.demo import workloads
from shim.sandbox import manifests
from shim.sandbox.mcm import manifests as mcm
from shim.simulate.page import page
from shim.simulate.runs import Setup, simulate_each
from shim.simulate.scenario import load_scenario
from shim.simulate.table import as_csv
from shim.util.errors import UserError
from tests.support.queues import config_map, document, queue, queued

EXAMPLE = Path(__file__).parents[2] / "conf" / "examples" / "simulation"
GPU_NODES = [manifests.gpu_class(), *(manifests.node(f"n{n}", cpu=32) for n in (1, 2))]
GPU_NODES += [manifests.gpu_slice(f"n{n}", 4) for n in (1, 2)]


def timed(arrival=0, duration=None):
    times = {"ykshim.io/arrival": arrival, "ykshim.io/duration": duration}
    return {key: str(value) for key, value in times.items() if value}


@pytest.fixture
def write(tmp_path):
    def write(documents, name="objects.yaml"):
        path = tmp_path / name
        path.write_text(yaml.safe_dump_all(documents))
        return path

    return write


@pytest.fixture
def simulate(write):
    def simulate(objects, times=None, duration=None, **setup):
        scenario = load_scenario([write(objects)], times and write([times], "times.yaml"), duration)
        (run,), simulate.rows = simulate_each(scenario, [], Setup(**setup))
        return run

    return simulate


def test_waits_and_utilization_are_those_worked_out_by_hand(simulate):
    pods = [manifests.pod(f"p{n}", cpu=4, annotations=timed(n * 10, 100)) for n in range(3)]
    run = simulate([manifests.node("n1", cpu=8), *pods])
    (queue,) = run.queues
    assert (run.seconds, queue.queue, queue.finished) == (200, "root.default", 3)
    assert (queue.wait.median, queue.wait.longest) == (0, 80)
    assert queue.utilization["vcore"] == 3 * 4 * 100 / (8 * 200)


def test_a_job_makes_pods_as_others_finish_and_frees_their_devices(simulate):
    template, job = workloads.job("sweep", "any", 8, gpus=1, cpu=1)
    job["spec"]["completions"] = 20
    run = simulate([*GPU_NODES, template, job], duration=60)
    assert (run.seconds, run.total.finished, run.total.utilization["gpu"]) == (180, 20, round(20 / 24, 4))


@pytest.mark.parametrize(("spread", "fragmentation"), [(False, round(2 / 6, 4)), (True, 1)])
def test_fragmentation_is_the_share_of_free_gpus_on_partly_used_nodes(simulate, spread, fragmentation):
    run = simulate([*GPU_NODES, *workloads.job("sweep", "any", 2, gpus=1, cpu=1)], spread_devices=spread)
    assert run.total.gpu_fragmentation == fragmentation


def test_a_dump_keeps_its_running_pods_and_their_claims_until_they_end(simulate):
    held = manifests.gpu_claim("held")
    results = [{"request": "gpu", "driver": manifests.GPU_DRIVER, "pool": "n1", "device": "gpu-0"}]
    held["status"] = {"allocation": {"devices": {"results": results}}, "reservedFor": [{"uid": "old"}]}
    old = manifests.pod("old", claims=["held"], scheduler="default-scheduler", nodeName="n1")
    old["metadata"]["uid"] = "old"
    items = [manifests.node("n1"), manifests.gpu_class(), manifests.gpu_slice("n1", 1), held, old]
    items += [manifests.gpu_claim("wanted"), manifests.pod("new", claims=["wanted"], scheduler="default-scheduler")]
    dump = [{"kind": "List", "items": items}]

    assert "held by other claims" in simulate(dump).unplaced[0].reason
    run = simulate(dump, times={"version": 1, "workloads": {"default/ol*": {"duration": "5m"}}})
    assert {queue.queue: queue.wait.longest for queue in run.queues} == {"(other schedulers)": 0, "root.default": 300}


def test_a_gang_without_a_timeout_starts_whole_behind_three_hour_pods(simulate):
    """The small pods end one by one, and there are always more."""
    jobs = [(f"small-{n}", 1, timed(min(n, 16) * 600, "3h")) for n in range(48)] + [("gang", 16, timed(9300, "1h"))]
    objects = [manifests.node(f"n{n}", cpu=8) for n in (1, 2)]
    for name, size, times in jobs:
        (job,) = workloads.job(name, "any", size, gang=size > 1, cpu=1)
        objects.append(job | {"metadata": {"name": name, "annotations": times}})
    simulate(objects)
    rows = list(csv.DictReader(as_csv(simulate.rows).splitlines()))
    (started,) = {float(row["started"]) for row in rows if row["workload"] == "gang"}
    assert started - 9300 <= 3 * 3600


def test_a_hard_gang_that_never_fits_fails_at_its_timeout(simulate):
    parameters = "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=900"
    style = {"yunikorn.apache.org/schedulingPolicyParameters": parameters}
    run = simulate([manifests.node("n1"), *workloads.job("big", "any", 2, gang=True, cpu=8, annotations=style)])
    assert (run.seconds, run.total.failed) == (900, 2)


def lives(rows):
    columns = ("workload", "started", "ended", "outcome")
    return [tuple(row[column] for column in columns) for row in csv.DictReader(as_csv(rows).splitlines())]


def test_each_pod_has_a_row_and_a_name_is_never_a_formula(simulate):
    pods = [manifests.pod("=1+1", cpu=8, annotations=timed(0, 10.5)), manifests.pod("a,b\n", cpu=8)]
    simulate([manifests.node("n1", cpu=8), *pods, manifests.pod("huge", cpu=9)], until=20)
    assert sorted(lives(simulate.rows)) == [
        ("'=1+1", "0", "10.5", "finished"),
        ("a,b\\n", "10.5", "", "running"),
        ("huge", "", "", "waiting"),
    ]


def test_a_pods_time_limit_counts_from_its_start_and_a_jobs_from_its_arrival(simulate):
    limited = [manifests.pod(name, cpu=8, activeDeadlineSeconds=100) for name in ("a", "b")]
    (job,) = workloads.job("job", "any", 2, cpu=8, annotations=timed(10, 1000))
    job["spec"]["activeDeadlineSeconds"] = 290
    run = simulate([manifests.node("n1", cpu=8), *limited, job])
    assert [life[1:] for life in lives(simulate.rows)] == [
        ("0", "100", "deadline"),
        ("100", "200", "deadline"),
        ("200", "300", "deadline"),
        ("", "300", "deadline"),
    ]
    assert (run.total.pods, run.total.failed, run.total.waiting) == (4, 4, 0)


def test_gpus_held_as_extended_resources_through_dra_count(simulate):
    results = [{"request": "gpu", "driver": manifests.GPU_DRIVER, "pool": "n1", "device": "gpu-0"}]
    held = manifests.gpu_claim("held") | {"status": {"allocation": {"devices": {"results": results}}}}
    old = manifests.pod("old", resources={"nvidia.com/gpu": "1"}, nodeName="n1")
    old["status"] = {"extendedResourceClaimStatus": {"resourceClaimName": "held"}}
    new = [manifests.pod(f"new{n}", resources={"nvidia.com/gpu": "2"}) for n in range(2)]
    cluster = [manifests.node("n1"), manifests.gpu_class(extendedResourceName="nvidia.com/gpu")]
    run = simulate([*cluster, manifests.gpu_slice("n1", 4), held, old, *new], duration=60)
    assert (run.seconds, run.total.utilization["gpu"]) == (120, 0.75)


def test_it_stops_when_told(simulate):
    run = simulate([manifests.node("n1"), manifests.pod("p", annotations=timed(0, "2h"))], until=60)
    assert (run.seconds, run.total.started, run.total.finished) == (60, 1, 0)


def test_a_node_group_grows_for_the_work_and_shrinks_after_it(simulate):
    pods = [manifests.pod(f"p{n}", cpu=6, annotations=timed(0, "1h")) for n in range(5)]
    group = [mcm.machine_class("pool", cpu=16), mcm.machine_deployment("pool")]
    run = simulate([*group, *pods], nodes=["0:10:default.pool"], join_seconds=120)
    assert [sample.nodes for sample in (max(run.timeline, key=lambda each: each.nodes), run.timeline[-1])] == [3, 0]
    assert run.total.finished == 5
    assert 120 <= run.total.wait.longest <= 130


def test_one_bad_object_is_left_out_and_named(write):
    objects = [manifests.node("n1"), manifests.pod("good"), manifests.pod("bad", cpu="lots")]
    scenario = load_scenario([write(objects)], None, None)
    assert [each.workload.metadata.name for each in scenario.workloads] == ["good"]
    assert "Pod bad" in scenario.warnings[0]


def test_a_slice_for_a_misspelt_node_is_named(write):
    scenario = load_scenario([write([*GPU_NODES, manifests.gpu_slice("n3", 4), manifests.pod("p")])], None, None)
    (warning,) = scenario.warnings
    assert "the files hold no Node 'n3'" in warning


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ({"version": 2}, "only version 1"),
        ({"version": 1, "workloads": {"p": {"durration": 1}}}, "durration"),
        ({"version": 1, "workloads": {"p": {"arrival": "-5m"}}}, "Pod p: its arrival"),
    ],
)
def test_bad_times_are_refused_with_their_cause(simulate, times, cause):
    with pytest.raises(UserError, match=cause):
        simulate([manifests.pod("p")], times=times)


def test_names_stay_text_on_the_page(simulate):
    html = page([simulate([manifests.pod("<script>alert(1)")])])
    assert "<script" not in html
    assert "&lt;script&gt;" in html


def test_the_example_shows_what_a_guarantee_changes(tmp_path):
    flags = [
        "-f",
        EXAMPLE / "workloads.yaml",
        "--queues",
        EXAMPLE / "shared.yaml",
        "--queues",
        EXAMPLE / "guaranteed.yaml",
    ]
    argv = [sys.executable, "-m", "shim", "simulate", *flags, "-o", "json", "--html", tmp_path / "out.html"]
    result = subprocess.run(argv, capture_output=True, check=True)
    shared, guaranteed = (
        {queue["queue"]: queue for queue in run["queues"]} for run in json.loads(result.stdout)["runs"]
    )
    assert shared["root.batch"]["preempted"] == 0 < guaranteed["root.batch"]["preempted"]
    assert guaranteed["root.research"]["wait"]["longest"] == 30 < shared["root.research"]["wait"]["longest"]
    assert "http" not in (tmp_path / "out.html").read_text().replace("http-equiv", "")


def test_a_kind_that_is_not_simulated_is_named(write):
    objects = [manifests.node("n1"), manifests.pod("p"), {"kind": "CronJob", "metadata": {"name": "nightly"}}]
    assert load_scenario([write(objects)], None, None).warnings == ["left out: 1 CronJob"]


def test_files_without_a_node_get_a_warning(write):
    argv = [sys.executable, "-m", "shim", "simulate", "-f", write([manifests.pod("p")])]
    assert "the files hold no Node" in subprocess.run(argv, capture_output=True, text=True, check=True).stderr


def test_each_queue_s_usage_is_set_against_its_fair_share(simulate):
    halflife = {"properties": {"fairshare.halflife": "24h"}}
    queues = document(queue("a", guaranteed={"vcore": 6}), queue("b", guaranteed={"vcore": 2}), root=halflife)
    pods = [queued(f"{name}-{n}", name, cpu=8) for name in "ab" for n in range(30)]
    run = simulate([config_map(queues), manifests.node("n1", cpu=8), *pods], duration=3600, until=24 * 3600)
    shares = [(each.fair_share.resource, each.fair_share.share, each.fair_share.usage) for each in run.queues]
    assert shares == [("vcore", 0.75, 0.75), ("vcore", 0.25, 0.25)]
