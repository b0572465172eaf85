"""How reviews are remembered, limited and survived. Their meaning is tested against the API server, end to end."""

import asyncio
import json

import aiohttp
import pytest
from freezegun import freeze_time
from structlog.testing import capture_logs

from shim.admin import access
from shim.admin.exposure import Exposure
from shim.admin.server import serving
from shim.kube.errors import ApiError
from shim.sandbox.control_plane import free_port
from shim.util.addresses import LOOPBACK, Address
from tests.support.waiting import until


class Reviewer:
    def __init__(self):
        self.tokens, self.valid, self.broken = [], True, False
        self.answering = asyncio.Event()
        self.answering.set()

    async def post(self, _, body):
        if token := body["spec"].get("token"):
            self.tokens.append(token)
        await self.answering.wait()
        if self.broken:
            raise ApiError(500, message=f"cannot review {token}")
        return json.dumps({"status": {"authenticated": self.valid, "allowed": True}}).encode()


@pytest.fixture
def reviewer():
    return Reviewer()


@pytest.fixture
async def http(scheduler, reviewer):
    address, exposure = Address(LOOPBACK, free_port()), Exposure(needs_token=True)
    async with serving(address, scheduler, exposure, reviewer), aiohttp.ClientSession(f"http://{address}") as session:
        yield session


@pytest.fixture
def ask(http):
    async def ask(token):
        async with http.get("/api/v1/leader", headers={"Authorization": f"Bearer {token}"}) as reply:
            assert token not in await reply.text()
            return reply.status

    return ask


async def test_a_stream_ends_when_its_token_is_revoked(http, reviewer, monkeypatch):
    monkeypatch.setattr(access, "RECHECK_SECONDS", 0.01)
    monkeypatch.setattr(access, "YES_SECONDS", 0.01)
    async with http.get("/ws/v1/events/stream", headers={"Authorization": "Bearer t"}) as stream:
        await until(lambda: len(reviewer.tokens) > 2)
        assert b"InstanceUUID" in await stream.content.readline()
        reviewer.valid = False
        with pytest.raises(aiohttp.ClientPayloadError):
            await stream.read()


async def test_answers_are_remembered_briefly(ask, reviewer):
    with freeze_time(real_asyncio=True) as clock:
        assert await ask("planted") == 200
        reviewer.valid = False
        assert await ask("planted") == 200
        clock.tick(access.YES_SECONDS + 1)
        assert await ask("planted") == 401
        reviewer.valid = True
        assert await ask("planted") == 401
        clock.tick(access.NO_SECONDS + 1)
        assert await ask("planted") == 200


@pytest.fixture
def short_memory(monkeypatch):
    monkeypatch.setattr(access, "MAX_REMEMBERED", 2)


async def test_the_least_recently_used_answer_is_forgotten(short_memory, ask, reviewer):
    for token in ("t1", "t2", "t1", "t3", "t1", "t2"):
        await ask(token)
    assert reviewer.tokens == ["t1", "t2", "t3", "t2"]


async def test_equal_reviews_are_shared_and_others_limited(ask, reviewer, monkeypatch):
    monkeypatch.setattr(access, "MAX_REVIEWS", 1)
    reviewer.answering.clear()
    waiting = asyncio.gather(ask("t1"), ask("t1"))
    await until(lambda: reviewer.tokens)
    assert await ask("t2") == 503
    reviewer.answering.set()
    assert (await waiting, reviewer.tokens) == ([200, 200], ["t1"])


async def test_a_failed_review_admits_nobody_and_is_neither_remembered_nor_quoted(ask, reviewer):
    reviewer.broken = True
    with capture_logs() as records:
        assert await ask("planted") == 503
    assert "planted" not in str(records)
    reviewer.broken = False
    assert await ask("planted") == 200
