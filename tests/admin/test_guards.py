"""Other sites' pages, floods, and the settings of the HTTP port."""

import contextlib
from pathlib import Path

import aiohttp
import pytest
from structlog.testing import capture_logs

from shim.admin import guards
from shim.admin.exposure import Exposure, parse_origin
from shim.admin.server import serving
from shim.sandbox.control_plane import free_port
from shim.util.addresses import LOOPBACK, Address
from shim.util.errors import UserError
from shim.util.tls import TlsFiles

READ, WRITE = "/api/v1/leader", "/ws/v1/validate-conf"
FRIEND, STRANGER = "https://ui.example", "https://other.example"


async def test_on_loopback_only_its_own_names_are_served(http):
    hosts = {"localhost:1": 200, "[::1]:1": 200, "other.example": 403, "127.0.0.1.example": 403, "[": 403, "a:b": 403}
    assert {host: (await http.get(READ, headers={"Host": host})).status for host in hosts} == hosts
    assert (await http.get("/healthz", headers={"Host": "other.example"})).status == 200


async def test_another_site_can_neither_read_nor_post(http):
    for headers, status in (
        ({}, 200),
        ({"Origin": "http://localhost:1", "Host": "localhost:1"}, 200),
        ({"Origin": FRIEND, "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "http://localhost:2", "Host": "localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ):
        assert (await http.post(WRITE, headers=headers)).status == status, headers
    assert "Access-Control-Allow-Origin" not in (await http.get(READ, headers={"Origin": STRANGER})).headers


async def test_an_allowed_origin_can(scheduler):
    address = Address(LOOPBACK, free_port())
    exposure = Exposure(origins=frozenset([FRIEND]))
    async with serving(address, scheduler, exposure), aiohttp.ClientSession(f"http://{address}") as http:
        preflight = await http.options(WRITE, headers={"Origin": FRIEND})
        assert (preflight.status, "Authorization" in preflight.headers["Access-Control-Allow-Headers"]) == (204, True)
        reply = await http.post(WRITE, headers={"Origin": FRIEND, "Sec-Fetch-Site": "cross-site", "Host": "ui.example"})
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, FRIEND)
        assert (await http.options(WRITE, headers={"Origin": STRANGER})).status == 403


async def test_every_reply_has_the_security_headers(http):
    for path in ("/healthz", "/api/v1/queues", "/absent"):
        headers = (await http.get(path)).headers
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Content-Security-Policy"].startswith("default-src 'self';")


async def test_requests_past_the_limit_are_refused_but_not_probes(http, monkeypatch):
    monkeypatch.setattr(guards, "MAX_REQUESTS", 1)
    assert [(await http.get(path)).status for path in ("/absent", READ)] == [404, 200]
    with contextlib.closing(await http.get("/ws/v1/events/stream")):
        assert "limit of 1 open requests" in (await (await http.get(READ)).json())["message"]
        assert (await http.get("/readyz")).status == 200


def test_beyond_loopback_an_open_port_is_warned_of_and_tokens_need_tls():
    everywhere = Address("0.0.0.0", 0)
    with capture_logs() as records:
        Exposure(needs_token=True).check(Address(LOOPBACK, 0))
        Exposure(TlsFiles(Path("cert"), Path("key")), needs_token=True).check(everywhere)
        Exposure().check(everywhere)
    assert [record["log_level"] for record in records] == ["warning"]
    with pytest.raises(UserError, match="in plain text"):
        Exposure(needs_token=True).check(everywhere)


def test_an_origin_is_spelt_as_browsers_send_it():
    assert parse_origin("HTTPS://UI.example:443/") == FRIEND
    for text in ("*", "null", "ui.example", "https://*.example", "https://ui.example/path", "https://[:]"):
        with pytest.raises(UserError, match="takes an origin"):
            parse_origin(text)
