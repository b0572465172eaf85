"""`ykshim run` as a row of terms, each with its own clients, core, journal, HTTP port and Scheduler."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path

import structlog

from shim.admin import server as admin
from shim.core.machine import Core
from shim.core.rpc.serve import serving_privately
from shim.dispatch.link import open_channel
from shim.journal.recorder import Journal
from shim.journal.writer import Writer
from shim.kube.client import KubeClient, connect
from shim.kube.election import Election, LeadershipLost, lease_name
from shim.scheduler.process import first_of
from shim.scheduler.scheduler import RunOptions, Scheduler

log = structlog.get_logger()


async def run(options: RunOptions) -> None:
    options.exposure.check(options.listen)
    while True:
        try:
            await _run_one_term(options)
        except* LeadershipLost as lost:
            # What it had decided is void, so it starts afresh, as a standby.
            log.warning("no longer the leader", cause=str(first_of(LeadershipLost, lost)))


async def _run_one_term(options: RunOptions) -> None:
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context

        async def new_client() -> KubeClient:
            return await enter(await connect(options.kubeconfig))

        client, election = await new_client(), None
        if options.leader_elect:
            lease = lease_name(options.scheduler_name)
            election = Election(await new_client(), options.namespace, lease, options.lease_duration)
            client.permit = election.permit
        journal = await enter(_journal(options, options.journal)) if options.journal else None
        make_core = journal.core if journal else Core
        address = str(options.core) if options.core else await enter(serving_privately(make_core))
        channel = await enter(open_channel(address, options.core_tls))
        admin_client = await new_client() if options.exposure.needs_token or options.exposure.visibility else None
        scheduler = Scheduler(options, client, channel, election, journal)
        planner = await enter(options.scaling.attached(scheduler, client)) if options.scaling else None
        await enter(admin.serving(options.listen, scheduler, options.exposure, admin_client))
        scheduler.planner = planner
        await client.check()
        await scheduler.run()


@contextlib.asynccontextmanager
async def _journal(options: RunOptions, folder: Path) -> AsyncIterator[Journal]:
    # The cache needs a clock that never jumps, and people want the time of day.
    offset, remote = time.time() - time.monotonic(), options.core is not None
    with contextlib.closing(Writer(folder, options.journal_size)) as writer:
        flushing = asyncio.create_task(writer.run())
        try:
            yield Journal(writer, options.core_options, lambda: round(time.monotonic() + offset, 3), remote_core=remote)
        finally:
            flushing.cancel()
