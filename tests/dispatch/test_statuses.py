"""Why a pod waits, written to a real API server."""

import asyncio
from unittest.mock import Mock

import msgspec
import pytest

from shim.cache.pod_facts import pod_facts
from shim.cache.records import Refusal, Task
from shim.dispatch import statuses as statuses_module
from shim.dispatch.statuses import Statuses
from shim.kube.client import connect
from shim.kube.objects import Pod
from shim.model.wire import UNMADE_CLAIM
from shim.sandbox import manifests
from tests.support.waiting import until


@pytest.fixture
def events():
    return Mock()


@pytest.fixture
async def report(proxy, cluster, events, monkeypatch):
    """Gives a pod a reason. Of rewordings, the pace lets two through and then holds the rest for an hour."""
    monkeypatch.setattr(statuses_module, "REWORDINGS_PER_SECOND", 1 / 3600)
    monkeypatch.setattr(statuses_module, "REWORDINGS_AT_ONCE", 1)
    async with await connect(str(proxy.kubeconfig)) as client:
        statuses = Statuses(client, events)

        def report(name, reason, message):
            pod = msgspec.convert(cluster.get("Pod", name), Pod)
            statuses.report(Task(pod, pod_facts(pod, {}), None, refusal=Refusal(reason, message)))

        writing = asyncio.create_task(statuses.run())
        yield report
        writing.cancel()


async def test_rewordings_are_paced_and_a_new_reason_overtakes_them(cluster, report):
    def messages():
        conditions = [cluster.get("Pod", name)["status"].get("conditions") or [{}] for name in "abcd"]
        return [first.get("message") for first, *_ in conditions]

    for name in "abcd":
        cluster.create(manifests.pod(name))
        report(name, "Unschedulable", "0/1 nodes")
    await until(lambda: messages() == ["0/1 nodes"] * 4)
    for name in "abc":
        report(name, "Unschedulable", "0/2 nodes")
    await until(lambda: messages()[1] == "0/2 nodes")
    report("d", "SchedulingSkipped", "no quota")
    await until(lambda: messages()[3] == "no quota")
    assert messages() == ["0/2 nodes", "0/2 nodes", "0/1 nodes", "no quota"]
    assert cluster.get("Pod", "d")["status"]["conditions"][0]["observedGeneration"] == 1


async def test_a_claim_that_is_about_to_be_made_gets_a_condition_but_no_warning(cluster, report, events):
    for name, message in (("a", f"claim gpu: {UNMADE_CLAIM} one yet"), ("b", "claim gpu: template one does not exist")):
        cluster.create(manifests.pod(name))
        report(name, "Unschedulable", message)
        await asyncio.to_thread(cluster.wait_pending, name, message)
    await until(lambda: events.emit.called)
    assert [call.args[0].name for call in events.emit.call_args_list] == ["b"]
