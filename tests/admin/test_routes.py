"""The routes, as an HTTP client meets them."""

import asyncio
import io
import json

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from shim.config.load import MAX_SIZE
from shim.core.rpc import queries
from shim.sandbox.manifests import node
from tests.support.views import GPUS, QUEUES, member, view

P = "/ws/v1/partition/default"


async def get(http, path, **options):
    async with http.get(path, **options) as response:
        assert response.status == 200, await response.text()
        return await response.json()


async def scrape(http):
    async with http.get("/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


async def test_each_route_reaches_its_view(http):
    assert (await get(http, "/ws/v1/clusters"))[0]["clusterName"] == "kubernetes"
    assert (await get(http, "/ws/v1/partitions"))[0]["applications"] == {"Running": 2, "Rejected": 1, "total": 3}
    assert (await get(http, "/ws/v1/scheduler/node-utilizations"))[0]["clusterId"] == "mycluster"
    assert (await get(http, "/ws/v1/scheduler/healthcheck"))["Healthy"]
    assert len(await get(http, f"{P}/placementrules")) == 3
    assert "children" in await get(http, f"{P}/queues")
    assert "children" in await get(http, f"{P}/queue/root?subtree")
    assert "children" not in await get(http, f"{P}/queue/root")
    assert [await get(http, f"{P}/node/{name}") for name in ("gpu-1", "spare")] == await get(http, f"{P}/nodes")
    train = await get(http, f"{P}/application/train")
    assert await get(http, f"{P}/queue/root.ml/application/train") == train
    assert await get(http, f"{P}/queue/root.ml/applications") == [train]
    assert await get(http, f"{P}/queue/root.ml/applications/active?status=new") == []
    assert await get(http, f"{P}/usage/user/ada") in await get(http, f"{P}/usage/users")
    assert [await get(http, f"{P}/usage/group/lab")] == await get(http, f"{P}/usage/groups")
    assert (await get(http, "/ws/v1/history/containers"))[0]["totalContainers"] == "2"
    assert (await get(http, "/ws/v1/history/apps"))[0]["totalApplications"] == "2"
    dump = await get(http, "/ws/v1/fullstatedump")
    assert (len(dump["applications"]), len(dump["nodes"][0]["nodesInfo"])) == (3, 2)
    cached = dump["rmDiagnostics"]["cache"]
    assert (cached["nodes"]["spare"]["state"], cached["pods"]["default/train-0"]["nodeName"]) == ("Draining", "gpu-1")


async def test_errors_have_yunikorns_statuses_and_texts(http):
    errors = {
        "/ws/v1/partition/other/nodes": (404, "Partition not found"),
        f"{P}/queue/root.absent": (404, "Queue not found"),
        f"{P}/queue/root.a%20b/applications": (400, "invalid queue name, max 64 characters"),
        f"{P}/node/a%2Fb%FF": (404, "Node not found"),
        f"{P}/queue/root.teams/application/train": (404, "Application not found"),
        f"{P}/applications/x": (400, "Only following application states are allowed: active, rejected, completed"),
        f"{P}/queue/root.ml/applications/rejected": (400, "Only following application states are allowed: active"),
        f"{P}/applications/active?status=x": (400, "Only following active statuses are allowed: "),
        f"{P}/usage/user/1": (400, "Invalid user name"),
        f"{P}/usage/user/bob": (404, "User not found"),
        f"{P}/usage/group/1": (400, "Invalid group name"),
        f"{P}/usage/group/x": (404, "Group not found"),
        "/ws/v1/events/batch?count=0": (400, '0 is not a valid value for "count"'),
        "/ws/v1/events/batch?start=-1": (400, 'strconv.ParseUint: parsing "-1": invalid syntax'),
        f"/ws/v1/events/stream?count={2**64}": (400, "strconv.ParseUint"),
        "/ws/v1/validate-conf": (405, "Method Not Allowed"),
        "/api/v1/devices?node=absent": (404, "there is no node 'absent'"),
        "/api/v1/apps?queue=root.team": (404, "there is no queue 'root.team'"),
    }
    for path, (status, text) in errors.items():
        async with http.get(path) as response:
            body = await response.json()
        assert (response.status, body["status_code"], body["description"]) == (status, status, body["message"]), path
        assert body["message"].startswith(text)


async def test_records_arrive_whole_however_they_are_cut(http, rig, monkeypatch):
    monkeypatch.setattr(queries, "BATCH_BYTES", 100)
    monkeypatch.setattr(queries, "SLICE_SECONDS", 0)
    assert await get(http, f"{P}/nodes") == view(rig, "yunikorn.nodes")


@pytest.mark.parametrize(("accepted", "used"), [("br, GZIP;q=0.5", "gzip"), ("gzip;q=0", None), ("identity", None)])
async def test_gzip_is_used_when_accepted_and_no_origin_is_allowed(http, accepted, used):
    for path in (f"{P}/nodes", f"{P}/queues"):
        async with http.get(path, headers={"Accept-Encoding": accepted, "Origin": "http://localhost"}) as response:
            assert await response.json()
        assert response.headers.get("Content-Encoding") == used
        assert "Access-Control-Allow-Origin" not in response.headers


async def test_the_configuration_is_yaml_or_json_with_go_names(http):
    async with http.get("/ws/v1/config") as response:
        plain = yaml.safe_load(await response.text())
    named = await get(http, "/ws/v1/config", headers={"Accept": "application/json"})
    assert plain["checksum"] == named["Checksum"]
    assert plain["partitions"][0]["queues"][0]["submitacl"] == named["Partitions"][0]["Queues"][0]["SubmitACL"] == "*"
    assert named["Partitions"][0]["Queues"][0]["Queues"][0]["Resources"]["Max"] == {"vcore": "4", GPUS: "3"}


async def test_validation_answers_200_either_way(http):
    async def validate(body):
        async with http.post("/ws/v1/validate-conf", data=io.BytesIO(body)) as response:
            assert response.status == 200
            return await response.json()

    plain = await validate(QUEUES.encode())
    assert (plain["allowed"], plain["checksumMatch"]) == (True, False)
    for stated, matches in ((plain["checksum"], True), ("0A" * 32, False)):
        assert (await validate(f"{QUEUES}checksum: {stated}".encode()))["checksumMatch"] is matches
    assert (await validate(b" " * (MAX_SIZE // 2)))["allowed"]
    for body, reason in ((b"partitons: []", "partitons"), (b"\xff", "UTF"), (b" " * (MAX_SIZE + 1), "3 MiB")):
        outcome = await validate(body)
        assert not outcome["allowed"]
        assert reason in outcome["reason"]


async def test_the_event_settings_are_honoured(http, rig):
    rig.core.extra_config.update({"event.RESTResponseSize": "2", "event.maxStreamsPerHost": "1"})
    assert len((await get(http, "/ws/v1/events/batch?count=50"))["EventRecords"]) == 2
    async with http.get("/ws/v1/events/stream") as first, http.get("/ws/v1/events/stream") as second:
        assert (first.status, second.status) == (200, 503)
    rig.core.partition.events.resize(0)
    async with http.get("/ws/v1/events/batch") as response:
        assert (response.status, (await response.json())["message"]) == (500, "Event tracking is disabled")


async def test_a_stream_gives_the_past_then_the_new_and_ends_with_the_core(http, rig):
    batch = await get(http, "/ws/v1/events/batch")
    async with asyncio.timeout(30), http.get("/ws/v1/events/stream?count=1") as stream:
        assert json.loads(await stream.content.readline()) == {"InstanceUUID": batch["InstanceUUID"]}
        assert json.loads(await stream.content.readline()) == batch["EventRecords"][-1]
        rig.apply(node("late", cpu=1))
        added = json.loads(await stream.content.readline())
        assert (added["type"], added["objectID"], added["eventChangeType"]) == (3, "late", 2)
        assert added["resource"]["resources"]["vcore"] == {"value": 1000}
        rig.restart_core()
        last = json.loads((await stream.read()).splitlines()[-1])
    assert last["message"] == "Event stream was closed by the producer"


async def test_a_stream_of_more_than_is_kept_starts_at_the_oldest_and_ends_at_a_gap(http, rig):
    rig.core.partition.events.resize(2)
    async with asyncio.timeout(30), http.get("/ws/v1/events/stream?count=1000") as stream:
        _, *records = [json.loads(await stream.content.readline()) for _ in range(3)]
        assert records == view(rig, "yunikorn.events", count=2, or_oldest=True)[0]["EventRecords"]
        rig.apply(node("a"), node("b"))
        assert json.loads(await stream.read())["message"] == "Event stream was closed by the producer"


async def test_the_stacks_show_what_each_task_awaits(http):
    async with http.get("/ws/v1/stack") as response:
        assert "History.record" in await response.text()


async def test_metrics_have_yunikorns_names_and_ours(http, rig):
    rig.apply(node("late"), member("a", "a", "mallory", namespace="x-y"))
    samples = await scrape(http)
    expected = {
        ("yunikorn_scheduler_container_allocation_attempt_total", "allocated"): 3,
        ("yunikorn_scheduler_application_submission_total", "rejected"): 1,
        ("yunikorn_scheduler_application_total", "running"): 3,
        ("yunikorn_scheduler_node", "draining"): 1,
        ("yunikorn_scheduler_vcore_node_usage_total", "[0,10%]"): 2,
        ("yunikorn_scheduler_scheduling_latency_milliseconds_count",): 0,
        ("yunikorn_queue_resource", "root.ml", GPUS, "pending"): 2,
        ("yunikorn_queue_app", "root.ml", "running"): 1,
        ("yunikorn_root_teams_x_y_queue_container", "allocated"): 1,
        ("yunikorn_queue_app_total", "root.ml", "completed"): 0,
        ("ykshim_nodes", "Healthy"): 2,
        ("ykshim_transitions_total", "NodeAccepted", "node"): 1,
        ("ykshim_core_up",): 1,
    }
    assert {key: samples.get(key) for key in expected} == expected


async def test_fragmentation_agrees_in_every_view(http):
    gpus = [each["gpus"] for each in (await get(http, "/api/v1/nodes"))["items"]]
    assert gpus == [{"total": 4, "free": 2, "stranded": 0, "largestPod": 2, "wholeFree": False}, None]
    figures, samples = await get(http, "/api/v1/fragmentation"), await scrape(http)
    assert (figures["freeGpus"], figures["largestJob"]) == (2, {"pods": 1, "gpusPerPod": 2})
    assert (samples["ykshim_free_gpus",], samples["ykshim_largest_job_gpus_per_pod",]) == (2, 2)


async def test_what_the_shim_knows_is_served_while_the_core_is_away(http, core):
    assert (await get(http, "/api/v1/nodes"))["items"][0]["used"][GPUS] == 2
    await core.stop()
    samples = await scrape(http)
    assert (samples["ykshim_core_up",], samples["ykshim_nodes", "Draining"]) == (0, 1)
    assert [each["state"] for each in (await get(http, "/api/v1/nodes"))["items"]] == ["Healthy", "Draining"]
    assert not (await get(http, "/ws/v1/scheduler/healthcheck"))["Healthy"]
    async with http.get(f"{P}/nodes") as response:
        assert response.status == 503


async def test_fields_that_yunikorn_always_writes_are_there(http, rig):
    async def get(path):
        async with http.get(f"/ws/v1/{path}", headers={"Accept": "application/json"}) as reply:
            return await reply.json()

    (partition,) = (await get("config"))["Partitions"]
    assert (partition["Preemption"], partition["NodeSortPolicy"]) == ({}, {"Type": ""})
    assert partition["Queues"][0] | {"Queues": None} == {
        "Name": "root",
        "Parent": True,
        "SubmitACL": "*",
        "Queues": None,
        "Resources": {},
        "ChildTemplate": {"Resources": {}},
    }
    assert (await get("partition/default/node/gpu-1"))["attributes"]["si/node-partition"] == "[mycluster]default"
    assert (await get("partition/default/applications/rejected"))[0]["startTime"] == -62_135_596_800_000
    (request,) = (await get("partition/default/application/train"))["requests"]
    assert request["allocationLog"][0]["lastOccurrence"] == rig.now * 10**9
    rig.bind()
    rig.advance(60)
    rig.delete("Pod", "train-0")
    history = (await get("partition/default/application/train"))["resourceHistory"]
    assert history["resourceUsage"]["UNKNOWN"]["vcore"] == 60_000
