"""The binder beside another scheduler. The rig's clock stands still, so no wait ends by itself."""

import asyncio
from unittest.mock import AsyncMock, Mock

from shim.dispatch.binder import WRITES_IN_FLIGHT, Binder
from shim.sandbox import manifests
from tests.support.preemption import member
from tests.support.rig import Rig
from tests.support.waiting import until


def on(node, name, **fields):
    return manifests.pod(name, cpu=1, nodeSelector={"kubernetes.io/hostname": node}, **fields)


async def test_pods_on_a_contested_node_go_last_and_hold_up_no_others(monkeypatch):
    monkeypatch.setattr("shim.cache.foreign_pods.QUIET_SECONDS", 1000)
    rig, client, crowd = Rig(), AsyncMock(), WRITES_IN_FLIGHT + 1
    rig.apply(manifests.node("contested", cpu=crowd), manifests.node("calm"))
    rig.apply(on("contested", "theirs", scheduler="other"), *(on("contested", f"p{n}") for n in range(crowd)))
    rig.apply(on("calm", "last"))
    binder = Binder(client, rig.cache.decisions, (), AsyncMock(), Mock())
    for task in rig.in_flight():
        binder.bind(task)

    await until(lambda: client.post.called)
    assert [call.args[1]["metadata"]["name"] for call in client.post.call_args_list] == ["last"]

    rig.watch(on("contested", "theirs", scheduler="other", nodeName="contested"))
    await until(lambda: not rig.in_flight())
    assert client.post.call_count == 1 + crowd - 1


async def test_a_gang_waits_whole_for_one_contested_node_and_is_not_broken_up(monkeypatch):
    monkeypatch.setattr("shim.cache.foreign_pods.QUIET_SECONDS", 1000)
    rig, client = Rig(), AsyncMock()
    rig.apply(manifests.node("contested", cpu=2), manifests.node("calm", cpu=2))
    rig.apply(on("contested", "theirs", scheduler="other"), *(member(f"g-{n}", "default", "g", 4) for n in range(4)))
    binder = Binder(client, rig.cache.decisions, (), AsyncMock(), Mock())
    for task in rig.in_flight():
        binder.bind(task)
    await asyncio.sleep(0)

    rig.watch(on("contested", "theirs", scheduler="other", nodeName="contested"))
    await until(lambda: not rig.in_flight())
    rig.settle()
    assert (rig.in_flight(), client.post.called, binder.quiet.is_set()) == ([], False, True)

    rig.delete("Pod", "theirs")
    for task in rig.in_flight():
        binder.bind(task)
    await until(lambda: client.post.call_count == 4)
