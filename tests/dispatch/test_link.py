"""The shim works only with a core that honours all that it may send."""

import asyncio

import pytest

from shim.core.rpc.serve import serving_privately
from shim.dispatch.link import Link, open_channel
from shim.model.capabilities import capabilities
from shim.util.errors import UserError
from tests.support.rig import Rig


@pytest.mark.parametrize("lacking", ["rules.tolerations.operator", "AskFacts.time_limit", "objects.DeviceTaintRule"])
async def test_what_an_older_core_lacks_is_refused_by_name(monkeypatch, lacking):
    monkeypatch.setattr("shim.core.rpc.streams.capabilities", lambda: [n for n in capabilities() if n != lacking])
    rig = Rig()
    async with serving_privately() as address, open_channel(address) as channel, asyncio.timeout(10):
        with pytest.raises(UserError, match=f"the core does not support {lacking}; upgrade"):
            await Link(channel, rig.cache, asyncio.Event(), rig.options).run()
