"""After any order of events, the cache and the core equal ones that are rebuilt from scratch."""

import random

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from structlog.testing import capture_logs

from shim.cache import cache
from shim.sandbox import manifests
from tests.support.lagging import WATCHED, LaggingRig
from tests.support.queues import PREFIX, document, queue, queued
from tests.support.rig import Rig

QUEUES = document(queue("capped", max={"vcore": 3}), queue("free"))
NOWHERE = "nowhere"  # no such queue, so its application is rejected unless one of its pods is bound

nodes = st.sampled_from(["n0", "n1", "n2"])
pods = st.sampled_from([f"p{number}" for number in range(6)])
sizes = st.integers(1, 3)
zones = st.sampled_from(["east", "west"])
seldom = st.sampled_from([False, False, False, True])
# How many steps the parts take before the next change, and which.
lags = st.tuples(st.sampled_from([12, 0, 4, 30, 80]), st.integers(0, 1000))


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig = LaggingRig(QUEUES)
        self.rig.before_write = self.check_binding
        self.nodes, self.pods = self.rig.stored["Node"], self.rig.stored["Pod"]

    def proceed(self, lag):
        steps, seed = lag
        dice = random.Random(seed)
        for _ in range(steps):
            self.rig.move(dice)

    @initialize(lag=lags)
    def start(self, lag):
        self.rig.create(manifests.node("n0", cpu=4, labels={"zone": "east"}))
        self.rig.create(queued("p0", "free", app="free"))
        self.proceed(lag)

    @rule(name=nodes, cpu=sizes, zone=zones, cordoned=seldom, unready=seldom, anew=st.booleans(), lag=lags)
    def put_node(self, name, cpu, zone, cordoned, unready, anew, lag):
        node = manifests.node(name, cpu=2 * cpu, labels={"zone": zone}, ready=not unready, unschedulable=cordoned)
        if anew or name not in self.nodes:
            self.rig.create(node)
        else:
            node["metadata"]["uid"] = self.nodes[name]["metadata"]["uid"]
            self.rig.store(node)
        self.proceed(lag)

    @rule(name=nodes, lag=lags)
    def delete_node(self, name, lag):
        self.rig.remove("Node", name)
        self.proceed(lag)

    @rule(
        name=pods,
        cpu=sizes,
        path=st.sampled_from(["free", "free", "capped", "capped", NOWHERE]),
        zone=st.none() | zones,
        gated=seldom,
        lag=lags,
    )
    def create_pod(self, name, cpu, path, zone, gated, lag):
        selector, gates = {"zone": zone} if zone else {}, [{"name": "wait"}] * gated
        self.rig.create(queued(name, path, app=path, cpu=cpu, nodeSelector=selector, schedulingGates=gates))
        self.proceed(lag)

    @rule(name=pods, cpu=sizes, node=nodes, lag=lags)
    def create_foreign_pod(self, name, cpu, node, lag):
        self.rig.create(manifests.pod(name, cpu=cpu, scheduler="other", nodeName=node))
        self.proceed(lag)

    @rule(
        name=pods,
        change=st.sampled_from(["delete", "finish", "terminate", "relabel", "ungate", "bind", "resize"]),
        node=nodes,
        cpu=sizes,
        lag=lags,
    )
    def change_pod(self, name, change, node, cpu, lag):
        if change == "delete":
            self.rig.remove("Pod", name)
        elif pod := self.pods.get(name):
            edit(pod, change, node, cpu)
            self.rig.store(pod)
        self.proceed(lag)

    @rule(mishap=st.sampled_from([*WATCHED, "restart", "pause"]), lag=lags)
    def suffer(self, mishap, lag):
        if mishap == "restart":
            self.rig.restart_core()
        elif mishap == "pause":
            self.rig.advance(31)
        else:
            self.rig.relist(mishap)
        self.proceed(lag)

    def teardown(self):
        self.rig.catch_up()
        self.delete_starved_pods()
        fresh = Rig(QUEUES)
        fresh.apply(*self.nodes.values(), *self.pods.values())
        assert fresh.decided == []
        assert cache_view(self.rig) == cache_view(fresh)
        assert core_view(self.rig) == core_view(fresh)
        self.check_against_the_server()

    def delete_starved_pods(self):
        """What is reserved for a pod which has waited long is no part of a fresh start."""
        while holders := list(self.rig.core.partition.reservations.by_holder):
            (name,) = [name for name, pod in self.pods.items() if pod["metadata"]["uid"] == holders[0]]
            self.rig.remove("Pod", name)
            self.rig.catch_up()

    def check_binding(self, task):
        """By all that the cache has been shown or has written itself, the pod may go to that node."""
        rig = self.rig
        assert task.uid not in rig.bound_by_us
        being_written = {other.uid: other.node for other in rig.writes if rig.writes[other] is not False}
        undecided = {other.uid for other in rig.in_flight()}
        taken = 0
        for (kind, _), pod in rig.manifests.items():
            uid = pod["metadata"]["uid"]
            seen_on = None if uid in undecided else pod.get("spec", {}).get("nodeName") or rig.bound_by_us.get(uid)
            if kind == "Pod" and is_live(pod) and being_written.get(uid, seen_on) == task.node:
                taken += cpu_of(pod)
        assert suits(rig.manifests["Node", task.node], rig.manifests["Pod", task.name], taken)

    def check_against_the_server(self):
        live = [pod for pod in self.pods.values() if is_live(pod)]
        for name, node in self.nodes.items():
            taken = sum(cpu_of(pod) for pod in live if pod["spec"].get("nodeName") == name)
            assert self.rig.core.partition.nodes.by_name[name].used.get("vcore", 0) == taken * 1000
            for pod in live:
                if pod["metadata"].get("labels", {}).get(PREFIX + "app-id") == "free" and "nodeName" not in pod["spec"]:
                    assert not suits(node, pod, taken)


def edit(pod, change, node, cpu):
    meta, spec = pod["metadata"], pod["spec"]
    match change:
        case "finish":
            pod["status"] = {"phase": "Succeeded"}
        case "terminate":
            meta["deletionTimestamp"] = "2027-01-15T08:00:00Z"
        case "relabel":
            meta.setdefault("labels", {})["revision"] = str(cpu)
        case "ungate":
            spec["schedulingGates"] = []
        case "bind" if not spec.get("schedulingGates"):
            spec.setdefault("nodeName", node)
        case "resize":
            spec["containers"][0]["resources"]["requests"]["cpu"] = str(cpu)


def is_live(pod):
    return "phase" not in pod.get("status", {})


def cpu_of(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def suits(node, pod, taken):
    return (
        not pod["spec"].get("schedulingGates")
        and "deletionTimestamp" not in pod["metadata"]
        and not node["spec"].get("unschedulable")
        and node["status"]["conditions"][0]["status"] == "True"
        and pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
        and taken + cpu_of(pod) <= int(node["status"]["allocatable"]["cpu"])
    )


def cache_view(rig):
    tasks = rig.cache.tasks
    # Whether a pod with no queue waits or fails depends on whether its application once had a bound pod.
    comparable = [task for task in tasks.by_uid.values() if task.node or task.app.name != NOWHERE]
    return {
        "nodes": {name: (node.state, node.facts, node.sent) for name, node in rig.cache.nodes.by_name.items()},
        "loads": {name: (load.used, load.occupied, len(load.tasks)) for name, load in tasks.loads.by_node.items()},
        "tasks": {task.uid: (task.state, task.node, task.facts, task.sent) for task in comparable},
        "told why": {task.uid: bool(task.refusal) for task in comparable if task.state == "Scheduling"},
        "applications": {name: {task.uid for task in app.tasks} for name, app in tasks.apps.by_id.items()},
    }


def core_view(rig):
    partition = rig.core.partition
    asks = [ask for ask in partition.asks.values() if ask.node or ask.app.id != NOWHERE]
    accounts = {path: queue.account.allocated for path, queue in partition.queues.by_path.items()}
    return {
        "nodes": {name: (n.facts, n.capacity, n.open, n.used) for name, n in partition.nodes.by_name.items()},
        "asks": {ask.key: (ask.node and ask.node.name, ask.resources, ask.labels, ask.terminating) for ask in asks},
        "usage": {path: allocated for path, allocated in accounts.items() if allocated},
        "pending": [partition.queues.by_path[path].pending for path in ("root.capped", "root.free")],
    }


@pytest.mark.parametrize("pods_per_batch", [1, cache.PODS_PER_BATCH])
def test_any_order_of_events_ends_as_a_fresh_start_would(pods_per_batch, monkeypatch):
    monkeypatch.setattr(cache, "PODS_PER_BATCH", pods_per_batch)
    effort = settings(max_examples=80, stateful_step_count=30, suppress_health_check=list(HealthCheck))
    with capture_logs():
        run_state_machine_as_test(AnyOrder, settings=effort)
