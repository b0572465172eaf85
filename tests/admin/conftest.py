"""The real HTTP server and query service, over the rig's cache and core."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import aiohttp
import grpc
import pytest

from shim.admin.queries import Queries
from shim.admin.server import serving
from shim.core.rpc import queries
from shim.core.rpc.sessions import Timings
from shim.dispatch.link import open_channel
from shim.kube.client import KubeClient
from shim.sandbox.control_plane import free_port
from shim.usage.accountant import Accountant
from shim.util.addresses import LOOPBACK, Address
from tests.support.rig import Rig
from tests.support.views import QUEUES, busy_cluster


class EmptyApiServer:
    find = KubeClient.find

    def __init__(self):
        self.get = AsyncMock(return_value=b'{"items": []}')


@pytest.fixture
def rig():
    rig = Rig(QUEUES)
    rig.apply(*busy_cluster())
    return rig


@pytest.fixture
async def core(rig):
    def find(_):
        return SimpleNamespace(core=rig.core, ended="", timings=Timings(), catch_up=lambda: None)

    server = grpc.aio.server()
    queries.add_to_server(server, SimpleNamespace(find=find))
    port = server.add_insecure_port(f"{LOOPBACK}:0")
    await server.start()
    async with open_channel(f"{LOOPBACK}:{port}") as channel:
        yield SimpleNamespace(channel=channel, stop=lambda: server.stop(None))
    await server.stop(None)


@pytest.fixture
def scheduler(rig, core):
    dispatcher = SimpleNamespace(
        cache=rig.cache,
        link=SimpleNamespace(trouble=""),
        binder=SimpleNamespace(on_bound=[]),
        events=SimpleNamespace(dropped=0),
    )
    return SimpleNamespace(
        channel=core.channel,
        client=EmptyApiServer(),
        dispatcher=dispatcher,
        configuration=SimpleNamespace(problem="", rejections=0, current=None, namespace="yunikorn", queue_file=None),
        election=None,
        planner=None,
        informers=[],
        auditor=SimpleNamespace(audits=0, found={}, unrepaired=0),
        accountant=Accountant(None, Queries(core.channel, str, str), rig.cache, "yunikorn", "yunikorn", 90 * 86_400),
        journal=None,
        not_ready=lambda: "",
    )


@pytest.fixture
async def http(scheduler):
    address = Address(LOOPBACK, free_port())
    async with serving(address, scheduler), aiohttp.ClientSession(f"http://{address}") as session:
        yield session
