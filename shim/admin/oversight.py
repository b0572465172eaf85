"""The route of the drift audit, and the metrics of the audit and the journal."""

from collections.abc import Iterator

from aiohttp import web

from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler

FAMILIES = {
    "ykshim_audits_total": ("counter", "Drift audits that ran to their end."),
    "ykshim_drift_total": ("counter", "Differences that audits found in the cache or the core."),
    "ykshim_drift_unrepaired": ("gauge", "Differences that the latest audit could not repair."),
    "ykshim_journal_recording": ("gauge", "Whether the journal is being written."),
    "ykshim_journal_bytes": ("gauge", "The size of the journal's segments."),
}


def routes(scheduler: Scheduler) -> list[web.RouteDef]:
    async def audit(request: web.Request) -> web.Response:
        return json_reply(request, await scheduler.auditor.audit())

    return [web.post("/api/v1/audit", audit)]


def samples(scheduler: Scheduler) -> Iterator[tuple[str, dict[str, str], float]]:
    auditor, journal = scheduler.auditor, scheduler.journal
    yield "ykshim_audits_total", {}, auditor.audits
    yield "ykshim_drift_unrepaired", {}, auditor.unrepaired
    for (where, kind), count in auditor.found.items():
        yield "ykshim_drift_total", {"where": where, "kind": kind}, count
    if journal:
        yield "ykshim_journal_recording", {}, journal.recording
        yield "ykshim_journal_bytes", {}, journal.size
