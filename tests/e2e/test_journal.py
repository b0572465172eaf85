"""A real scheduler's journal and history."""

import json
import os
import subprocess
import sys

from shim.journal import records
from shim.sandbox import manifests
from tests.support import preemption
from tests.support.journals import records_in
from tests.support.queues import config_map


def ykshim_command(*arguments):
    """In a process of its own, whose sets have another order than the scheduler's."""
    command, environment = [sys.executable, "-m", "shim", *arguments, "-o", "json"], {"PYTHONHASHSEED": "4242"}
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_gpus_gangs_and_preemption_replay_in_another_process(cluster, ykshim, tmp_path):
    queues = [preemption.queue(name, guaranteed={"vcore": 4}, preemption_delay="1s") for name in ("a", "b")]
    cluster.create(config_map(preemption.document(*queues)))
    cluster.create(manifests.gpu_class())
    for name in ("n1", "n2"):
        cluster.create(manifests.node(name, cpu=4))
        cluster.create(manifests.gpu_slice(name, 4))
    scheduler = ykshim("--journal", str(tmp_path))
    for name in (hogs := [f"hog{index}" for index in range(8)]):
        cluster.create(manifests.gpu_claim(name))
        cluster.create(preemption.pod(name, "a", claims=[name]))
    for name in hogs:
        cluster.wait_bound(name)
    for name in (members := ["w0", "w1", "w2"]):
        cluster.create(preemption.member(name, "b", "gang", 3))
    for name in members:
        cluster.wait_bound(name)
    cluster.eventually(lambda: scheduler.get("/api/v1/history/pod/default/w0").json()["items"][-1]["to"] == "Bound")
    live = ykshim_command("history", "pod/w0", "--server", scheduler.url)["items"]
    assert b"ykshim_journal_recording 1.0" in scheduler.get("/metrics").data
    assert scheduler.drift() == []
    assert scheduler.terminate() == 0

    report = ykshim_command("replay", str(tmp_path), "--history", "pod/w0")

    assert (report["divergence"], report["notes"]) == (None, [])
    assert report["decisions"] > 11
    assert records_in(tmp_path, records.Preempted)
    assert [step | {"time": ""} for step in report["history"]] == [step | {"time": ""} for step in live]


def test_scheduling_goes_on_across_the_end_of_a_segment(cluster, ykshim, tmp_path):
    cluster.create(manifests.node("n1"))
    scheduler = ykshim("--journal", str(tmp_path), "--journal-size", "1Mi")
    for name in ("before", "bulky", "after"):
        ballast = {"yunikorn.apache.org/ballast": os.urandom(120_000).hex()} if name == "bulky" else {}
        cluster.create(manifests.pod(name, annotations=ballast))
        cluster.wait_phase(name, "Running")
    cluster.eventually(lambda: cluster.patch("Node", "n1", _nudge()) and len(list(tmp_path.iterdir())) > 1)
    cluster.create(manifests.pod("last"))
    cluster.wait_bound("last")
    assert scheduler.terminate() == 0

    report = ykshim_command("replay", str(max(tmp_path.iterdir())))

    assert report["divergence"] is None
    assert report["decisions"] >= 1


def _nudge():
    return {"metadata": {"labels": {"nudge": os.urandom(4).hex()}}}
