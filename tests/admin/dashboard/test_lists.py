"""The dashboard's files and paged lists, over HTTP."""

import pytest

from shim.sandbox.manifests import node, pod


async def get(http, route, **parameters):
    async with http.get(f"/api/v1/dashboard/{route}", params=parameters) as response:
        assert response.status == 200, await response.text()
        return await response.json()


def names(listing):
    return [item["name"] for item in listing["items"]]


async def test_nodes_come_a_page_at_a_time(http, rig):
    rig.apply(*(node(f"worker-{index:02}") for index in range(60)))
    first, second = await get(http, "nodes"), await get(http, "nodes", page=2)
    assert (first["total"], len(first["items"])) == (62, 50)
    assert names(first) + names(second) == sorted(rig.cache.nodes.by_name)
    assert await get(http, "nodes", page=99) == second
    assert await get(http, "nodes", page=-1) == first


async def test_nodes_are_found_by_state_name_and_label(http, rig):
    rig.apply(node("gpu-10", labels={"zone": "East"}))
    draining = await get(http, "nodes", state="Draining")
    assert (names(draining), draining["states"]) == (["spare"], {"Healthy": 2, "Draining": 1})
    assert names(await get(http, "nodes", q="GPU-1")) == ["gpu-1", "gpu-10"]
    assert names(await get(http, "nodes", name="gpu-1")) == ["gpu-1"]
    assert names(await get(http, "nodes", q="zone=East")) == ["gpu-10"]
    assert names(await get(http, "nodes", q="zone=Eas")) == []
    assert names(await get(http, "nodes", q="zone notin (East)")) == ["gpu-1", "spare"]


async def test_a_node_counts_every_schedulers_pods_and_names_who_holds_its_devices(http):
    (found,) = (await get(http, "nodes", name="gpu-1"))["items"]
    assert found["used"]["vcore"] == 3100
    assert [
        (each["state"], [(held["claim"], held["pods"]) for held in each["holders"]])
        for each in found["devices"]["items"]
    ] == [
        *[("allocated", [("default/first", ["default/train-0"])])] * 2,
        *[("free", [])] * 2,
    ]


async def test_waiting_pods_include_those_that_the_core_never_sees(http, rig):
    rig.advance(5)
    rig.apply(pod("gated", schedulingGates=[{"name": "approval"}]))
    assert names(await get(http, "pods", waiting="true"))[-1] == "default/gated"
    assert names(await get(http, "pods", waiting="true", q="scheduling gates")) == ["default/gated"]
    (waiting,) = (await get(http, "pods", waiting="true", q="train"))["items"]
    assert (waiting["queue"], waiting["reason"]) == ("root.ml", rig.reason("train-1"))


async def test_the_lists_outlast_the_core(http, core):
    await core.stop()
    assert names(await get(http, "nodes")) == ["gpu-1", "spare"]
    assert names(await get(http, "pods", waiting="true", q="train")) == ["default/train-1"]


@pytest.mark.parametrize(("path", "status"), [("/ui/routes.py", 404), ("/api/v1/dashboard/nodes?page=two", 400)])
async def test_bad_requests_are_refused(http, path, status):
    async with http.get(path) as response:
        assert response.status == status
