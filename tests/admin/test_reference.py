"""The reference lists the routes, fields and metrics that are served, and no others."""

import re
from collections import Counter
from fnmatch import fnmatchcase
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from shim.admin import server
from shim.admission import webhook
from shim.model.scaling import GroupReport
from tests.support.reference import listed, names, rows
from tests.support.views import QUEUES, busy_cluster, metered

INTERNAL = ("/ui/", "/api/v1/dashboard/")
LISTINGS = {names(row[0])[0]: names(row[1]) for row in rows("Routes") if len(row) == 3}


@pytest.fixture
def rig():
    rig = metered(QUEUES)
    rig.apply(*busy_cluster())
    return rig


@pytest.fixture
def scheduler(scheduler):
    """With everything on that has routes or metrics."""
    group = GroupReport("default.pool", 0, 9, 3, 2, 1, "Steady", "", {}, (), {}, "", None, 1, 0, 0)
    scheduler.planner = SimpleNamespace(report=lambda: [group], round_seconds=0.1)
    scheduler.journal = SimpleNamespace(recording=True, size=1)
    scheduler.auditor.found = Counter([("cache", "Pod")])
    scheduler.informers = [SimpleNamespace(served=True, silence=1.0, kind=SimpleNamespace(plural="pods"))]
    return scheduler


def test_routes(scheduler):
    documented = {
        ("POST" if cell.startswith("POST") else "GET", re.sub("^P/", "/ws/v1/partition/{partition}/", path))
        for cell, *_ in rows("Routes")
        for path in names(cell)
    }
    routes = [*server.application(scheduler).router.routes(), *webhook.application(Mock(), str).router.routes()]
    served = {(route.method, route.resource.canonical) for route in routes if route.method != "HEAD"}
    assert documented == {(method, path) for method, path in served if not path.startswith(INTERNAL)}


@pytest.mark.parametrize("path", LISTINGS)
async def test_the_fields_of_a_listing(http, path):
    async with http.get(path) as reply:
        assert {frozenset(item) for item in (await reply.json())["items"]} == {frozenset(LISTINGS[path])}


async def test_metrics(http, rig):
    rig.delete("Node", "spare")  # a transition to count
    async with http.get("/metrics") as reply:
        served = re.findall(r"^# TYPE (y\w+)(?<!seconds_created) ", await reply.text(), flags=re.MULTILINE)
    patterns = [re.sub(r"<\w+>", "*", name) for name in listed("Metrics")]
    assert [name for name in served if not any(fnmatchcase(name, each) for each in patterns)] == []
    assert [each for each in patterns if not any(fnmatchcase(name, each) for name in served)] == []
