"""The route of the node groups."""

from types import SimpleNamespace

from shim.model.scaling import GroupReport


async def test_times_are_rfc_3339_as_on_the_other_routes(http, scheduler):
    report = GroupReport("default.pool", 0, 9, 3, 2, 1, "Steady", "", {"spare": 60.0}, (), {}, "grew", 1.0, 1, 0, 0)
    scheduler.planner = SimpleNamespace(report=lambda: [report])
    async with http.get("/api/v1/groups") as reply:
        (group,) = (await reply.json())["items"]
    assert (group["unneeded"], group["lastDecisionTime"]) == ({"spare": "1970-01-01T00:01:00Z"}, "1970-01-01T00:00:01Z")
