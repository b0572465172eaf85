"""Node groups, in the API and in explanations."""

from collections.abc import Mapping

import msgspec
from aiohttp import web

from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler
from shim.model.scaling import GroupReport
from shim.model.times import rfc3339


def routes(scheduler: Scheduler) -> list[web.RouteDef]:
    async def groups(request: web.Request) -> web.Response:
        reports = scheduler.planner.report() if scheduler.planner else []
        return json_reply(request, {"items": [_item(report) for report in reports]})

    return [web.get("/api/v1/groups", groups)]


def _item(report: GroupReport) -> dict[str, object]:
    return {
        **msgspec.to_builtins(report),
        "unneeded": {node: rfc3339(since) for node, since in report.unneeded.items()},
        "lastDecisionTime": None if report.last_decision_time is None else rfc3339(report.last_decision_time),
    }


def explanation(scheduler: Scheduler, subject: Mapping[str, object]) -> dict[str, str]:
    """What the planner adds to the explanation of a waiting pod, or of a node that it could remove."""
    planner, name, text = scheduler.planner, str(subject["name"]), ""
    if planner and (subject["kind"], subject["state"]) == ("pod", "Waiting"):
        task = scheduler.dispatcher.cache.tasks.by_key.get(name)
        text = planner.outlook(task.uid) if task else ""
    elif planner and subject["kind"] == "node":
        text = "".join(_prospect(report, name) for report in planner.report())
    return {"nodeGroups": text} if text else {}


def _prospect(report: GroupReport, node: str) -> str:
    if node in report.draining:
        return f"it is being drained, to leave group {report.id}"
    if node in report.unneeded:
        return f"it is unneeded, and will leave group {report.id} if it stays so"
    return f"it stays in group {report.id}: {report.kept[node]}" if node in report.kept else ""
