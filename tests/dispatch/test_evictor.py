"""Evictions on a real API server: what is tried again, what counts as done, and what as refused."""

from unittest.mock import Mock

import msgspec
import pytest

from shim.cache.pod_facts import pod_facts
from shim.cache.records import Task
from shim.dispatch.evictor import Evictor
from shim.dispatch.nominations import NominationWriter
from shim.kube.client import connect
from shim.kube.objects import Pod
from shim.sandbox import manifests

EVICTION = "POST .*/eviction"


@pytest.fixture
async def stays(proxy):
    """Evicts a pod, and says whether the core was told that it stays."""
    async with await connect(str(proxy.kubeconfig)) as client:

        async def evict(manifest, delete=False):
            pod, decisions = msgspec.convert(manifest, Pod), Mock()
            evictor = Evictor(client, decisions, Mock(), NominationWriter(client), delete=delete)
            await evictor.evict([Task(pod, pod_facts(pod, {}), None)], "why")
            return decisions.victims_stay.called

        yield evict


async def test_a_busy_server_is_asked_again(cluster, proxy, stays):
    busy = proxy.answer(EVICTION, 429, times=2)
    assert not await stays(cluster.create(manifests.pod("victim")))
    assert (busy.hits, cluster.find("Pod", "victim")) == (2, None)


@pytest.mark.parametrize("delete", [False, True])
async def test_a_pod_that_is_gone_or_replaced_is_no_refusal_whatever_its_name(cluster, stays, delete):
    gone = cluster.create(manifests.pod("disruption-budget"))
    cluster.delete("Pod", "disruption-budget")
    assert not await stays(gone, delete)
    successor = cluster.create(manifests.pod("disruption-budget"))
    assert not await stays(gone, delete)
    assert cluster.pod(successor) == successor


@pytest.mark.parametrize(("delete", "reason"), [(False, "EvictionByEvictionAPI"), (True, "PreemptionByScheduler")])
async def test_a_victim_is_marked_as_disrupted(cluster, stays, delete, reason):
    victim = manifests.pod("victim", nodeName="absent")
    victim["metadata"]["finalizers"] = ["example.com/keep"]
    assert not await stays(cluster.create(victim), delete)
    pod = cluster.patch("Pod", "victim", {"metadata": {"finalizers": None}})
    assert pod["metadata"]["deletionTimestamp"]
    assert [each["reason"] for each in pod["status"]["conditions"] if each["type"] == "DisruptionTarget"] == [reason]


async def test_a_budget_is_asked_only_once(cluster, proxy, stays):
    cluster.create(manifests.node("n1"))
    victim = cluster.create(manifests.pod("victim", labels={"app": "web"}, nodeName="n1"))
    cluster.wait_phase(victim, "Running")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    cluster.create({"kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec})
    cluster.eventually(lambda: cluster.get("PodDisruptionBudget", "web")["status"]["currentHealthy"] == 1)
    assert await stays(victim)
    assert proxy.count(EVICTION) == 1
