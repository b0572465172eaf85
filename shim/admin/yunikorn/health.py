"""The health check: the shim's own checks, and the core's."""

from aiohttp import web

from shim.admin.errors import Refusal
from shim.admin.queries import Queries, Record
from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler
from shim.cache.history import History
from shim.cache.states import NodeState


def routes(queries: Queries, scheduler: Scheduler) -> list[web.RouteDef]:
    async def healthcheck(request: web.Request) -> web.Response:
        trouble, of_core = scheduler.not_ready(), []
        try:
            of_core = await queries.all("yunikorn.health", Record)
        except Refusal as refusal:
            trouble = trouble or str(refusal)
        nodes = scheduler.dispatcher.cache.nodes.by_name.values()
        rejected = sum(node.state == NodeState.REJECTED for node in nodes)
        checks = [
            _check("Scheduling errors", "Nothing keeps the scheduler from scheduling", trouble),
            _check("Failed nodes", "The core has refused no node", f"{rejected} found" if rejected else ""),
            _check("Stuck objects", "Nothing lingers in a passing state", _stuck(scheduler.dispatcher.cache.history)),
            *of_core,
        ]
        return json_reply(request, {"Healthy": all(check["Succeeded"] for check in checks), "HealthChecks": checks})

    return [web.get("/ws/v1/scheduler/healthcheck", healthcheck)]


def _stuck(history: History) -> str:
    stuck = history.stuck()
    named = (f"{each.kind} {each.name} has been {each.state} for {each.seconds:.0f} s" for each in stuck[:3])
    return f"{len(stuck)} found: {'; '.join(named)}" if stuck else ""


def _check(name: str, description: str, fault: str) -> Record:
    return {"Name": name, "Succeeded": not fault, "Description": description, "DiagnosisMessage": fault or "None found"}
