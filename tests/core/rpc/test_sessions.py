"""Numbered requests are applied in their order, whichever stream brings them first."""

import asyncio

import pytest

from shim.core.rpc.sessions import MAX_RESOURCE_MANAGERS, SessionEnded, Sessions
from si_proto import si_pb2


@pytest.fixture
async def sessions():
    sessions = Sessions()
    yield sessions
    sessions.end_all()


def register(sessions, rm_id="rm"):
    return sessions.register(si_pb2.RegisterResourceManagerRequest(rmID=rm_id))


def node_request(session, sequence, action):
    order = {"registration": session.core.registration, "sequence": sequence}
    return si_pb2.NodeRequest(nodes=[{"nodeID": "n1", "action": action}], order=order)


async def test_a_request_waits_for_those_before_it_and_a_repeat_is_dropped(sessions):
    session = register(sessions)
    steps = ((3, "DRAIN_TO_SCHEDULABLE"), (2, "DRAIN_NODE"), (1, "CREATE"))
    await asyncio.gather(*(session.submit(node_request(session, *step)) for step in steps))
    await session.submit(node_request(session, 2, "DRAIN_NODE"))
    assert session.core.partition.nodes.by_name["n1"].open


async def test_requests_of_an_earlier_registration_are_refused(sessions):
    earlier = register(sessions)
    waiting = asyncio.create_task(earlier.submit(node_request(earlier, 2, "CREATE")))
    await asyncio.sleep(0)
    later = register(sessions)
    with pytest.raises(SessionEnded, match="registered again"):
        await waiting
    with pytest.raises(SessionEnded, match="earlier registration"):
        await later.submit(node_request(earlier, 1, "CREATE"))


async def test_resource_managers_need_an_id_and_are_limited_in_number(sessions):
    with pytest.raises(ValueError, match="rmID"):
        register(sessions, "")
    for number in [*range(MAX_RESOURCE_MANAGERS), 0]:
        register(sessions, f"rm-{number}")
    with pytest.raises(ValueError, match="limit"):
        register(sessions, "one more")
