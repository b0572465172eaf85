"""The chart's alerts under promtool, and its Grafana dashboard against a real Prometheus that scrapes the scheduler."""

import asyncio
import json
import re
import subprocess
from contextlib import suppress
from string import Template

import aiohttp
import pytest
import yaml

from shim.admin.server import serving
from shim.sandbox.control_plane import free_port
from shim.util.addresses import LOOPBACK, Address
from tests.support import helm
from tests.support.programs import program

OURS = 'job="yunikorn-service",namespace="yunikorn"'
GPU = 'resource="nvidia.com/gpu"'
PENDING = f'yunikorn_queue_resource{{queue="root",state="pending",{GPU}}}'
# Each alert, with series that it must ignore and series that must set it off. A value is given each minute.
CASES = {
    "NotScheduling": (
        {'ykshim_ready{pod="a"}': 1, 'ykshim_leader{pod="a"}': 1},
        {
            'ykshim_ready{pod="a"}': 0,
            'ykshim_leader{pod="a"}': 1,
            'ykshim_ready{pod="b"}': 1,
            'ykshim_leader{pod="b"}': 0,
        },
    ),
    "NoStandby": ({'ykshim_ready{pod="a"}': 1, 'ykshim_ready{pod="b"}': 1}, {'ykshim_ready{pod="a"}': 1}),
    "InvalidConfiguration": ({"ykshim_configuration_valid{}": 1}, {"ykshim_configuration_valid{}": 0}),
    "LongWait": (
        {'ykshim_longest_wait_seconds{queue="a"}': "0+60"},
        {'ykshim_longest_wait_seconds{queue="a"}': "3000+60"},
    ),
    "IdleGpusWhileWorkWaits": (
        {f"ykshim_free_devices{{{GPU}}}": 0, 'ykshim_free_devices{resource="a.io/nic"}': 4, PENDING: 8},
        {f"ykshim_free_devices{{{GPU}}}": 4, PENDING: 8},
    ),
    "WatchSilent": (
        {'ykshim_watch_age_seconds{resource="pods"}': 9},
        {'ykshim_watch_age_seconds{resource="pods"}': "0+60"},
    ),
    "SlowBindings": tuple(
        {
            f'ykshim_bind_duration_seconds_bucket{{le="{le}"}}': f"0+{n}"
            for le, n in (("1", fast), ("30", 9), ("+Inf", 9))
        }
        for fast in (9, 1)
    ),
    "StuckObjects": ({'ykshim_stuck_objects{kind="node"}': 0}, {'ykshim_stuck_objects{kind="node"}': 2}),
    "Drift": ({"ykshim_drift_total{}": 3}, {"ykshim_drift_total{}": "0+1"}),
    "InvalidDevicePool": ({'ykshim_device_pools{state="ready"}': 1}, {'ykshim_device_pools{state="invalid"}': 1}),
}


@pytest.fixture(scope="module")
def rendered():
    values = {"prometheusRule": {"enabled": True}, "grafanaDashboard": {"enabled": True}}
    objects = {(each["kind"], each["metadata"]["name"]): each for each in helm.render(values)}
    dashboard = json.loads(objects["ConfigMap", "ykshim-grafana-dashboard"]["data"]["ykshim.json"])
    return objects["PrometheusRule", "ykshim-scheduler"]["spec"], dashboard


@pytest.fixture(scope="module")
def prometheus():
    return program("prometheus")


def unit_test(alert, series, fires):
    inputs = [
        {
            "series": name.replace("{", f"{{{OURS},").replace(",}", "}"),
            "values": f"{value}{'+0' * isinstance(value, int)}x45",
        }
        for name, value in series.items()
    ]
    firing = f'count(ALERTS{{alertname="Ykshim{alert}",alertstate="firing"}})'
    expected = [{"labels": "{}", "value": 1}] * fires
    return {
        "interval": "1m",
        "input_series": inputs,
        "promql_expr_test": [{"expr": firing, "eval_time": "40m", "exp_samples": expected}],
    }


def test_each_alert_fires_when_it_should_and_only_then(rendered, tmp_path):
    rules, _ = rendered
    assert [rule["alert"] for rule in rules["groups"][0]["rules"]] == [f"Ykshim{alert}" for alert in CASES]
    tests = [unit_test(alert, series, fires) for alert, both in CASES.items() for fires, series in enumerate(both)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    argv = [program("promtool"), "test", "rules", "tests.yaml"]
    result = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


async def test_every_query_of_the_dashboard_and_every_metric_of_an_alert_has_data(
    rendered, prometheus, scheduler, tmp_path
):
    rules, dashboard = rendered
    variables = {"namespace": "yunikorn", "queue": ".*", "resource": "vcore", "__rate_interval": "1m"}
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += re.findall(
        r"label_values\((.*?), \w+\)", " ".join(each["query"] for each in dashboard["templating"]["list"])
    )
    # The first two appear with the first watch and the first drift.
    queries += set(re.findall(r"\by[ku]\w+(?={)", str(rules))) - {"ykshim_watch_age_seconds", "ykshim_drift_total"}
    empty = [Template(query).substitute(variables) for query in queries]

    address, own = Address(LOOPBACK, free_port()), Address(LOOPBACK, free_port())
    target = {"targets": [str(address)], "labels": {"namespace": "yunikorn"}}
    job = {"job_name": "yunikorn-service", "scrape_interval": "1s", "static_configs": [target]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    process = await asyncio.create_subprocess_exec(
        prometheus,
        f"--web.listen-address={own}",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--log.level=error",
        cwd=tmp_path,
    )
    try:
        async with serving(address, scheduler), aiohttp.ClientSession(f"http://{own}") as http:

            async def has_data(query):
                with suppress(aiohttp.ClientError):
                    reply = await (await http.get("/api/v1/query", params={"query": query})).json()
                    assert reply["status"] == "success", (query, reply)
                    return bool(reply["data"]["result"])
                return False

            for _ in range(200):
                if not (empty := [query for query in empty if not await has_data(query)]):
                    break
                await asyncio.sleep(0.25)
    finally:
        process.kill()
        await process.wait()
    assert empty == []
