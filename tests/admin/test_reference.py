"""The reference lists the routes, fields and metrics that are served, and no others."""

import re
from collections import Counter
from fnmatch import fnmatchcase
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from shim.admin import metrics, server
from shim.admission import webhook
from shim.model.scaling import GroupReport
from tests.support.reference import assert_generated, names, rows, spans, table
from tests.support.views import QUEUES, busy_cluster, metered

INTERNAL = ("/ui/", "/api/v1/dashboard/")
LISTINGS = [names(path)[0] for path, _ in rows("http-api.md", "Listings")]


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
        for title in ("Routes", "Listings", "YuniKorn's routes")
        for cell, _ in rows("http-api.md", title)
        for path in names(cell)
    }
    routes = [*server.application(scheduler).router.routes(), *webhook.application(Mock(), str).router.routes()]
    served = {(route.method, route.resource.canonical) for route in routes if route.method != "HEAD"}
    assert documented == {(method, path) for method, path in served if not path.startswith(INTERNAL)}


async def test_the_fields_of_listings(http):
    body = []
    for path in LISTINGS:
        async with http.get(path) as reply:
            items = (await reply.json())["items"]
        assert {frozenset(item) for item in items} == {frozenset(items[0])}
        body.append((spans([path]), spans(items[0])))
    assert_generated("http-api.md", table(("Route", "Fields"), body))


async def test_metrics(http, rig):
    rig.delete("Node", "spare")  # a transition to count
    rig.advance(60)  # and some usage
    async with http.get("/metrics") as reply:
        families = list(text_string_to_metric_families(await reply.text()))
    served = {}
    for family in families:
        name = family.name + "_total" * (family.type == "counter")
        if name.startswith("y") and not name.endswith("seconds_created"):
            pattern = next((each for each in metrics.FAMILIES if fnmatchcase(name, each)), name)
            labels = sorted({label for sample in family.samples for label in sample.labels} - {"le"})
            served[pattern] = (spans([pattern]), family.type, spans(labels), family.documentation)
    assert set(metrics.FAMILIES) <= set(served)
    assert_generated("metrics.md", table(("Metric", "Type", "Labels", "Meaning"), sorted(served.values())))
