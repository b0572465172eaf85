"""`ykshim run` as a row of terms, each with its own clients, core, journal, HTTP port and Scheduler."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import grpc
import msgspec
import structlog

from shim.admin import server as admin
from shim.core.machine import Core
from shim.core.rpc.serve import serving_privately
from shim.dispatch.link import open_channel
from shim.journal.recorder import Journal
from shim.journal.writer import Writer
from shim.kube.client import connect
from shim.kube.election import Election, LeadershipLost, lease_name
from shim.parameter_schemas import read_parameter_schemas
from shim.scheduler.options import RunOptions
from shim.scheduler.process import first_of
from shim.scheduler.scheduler import Scheduler
from si_proto.extensions_pb2 import Options

log = structlog.get_logger()


async def run(options: RunOptions) -> None:
    options.exposure.check(options.listen)
    core_options = Options(spread_devices=options.spread_devices, delete_victims=options.delete_victims)
    core_options.report_gang_rooms = options.gang_placeholder_pods
    if options.parameter_schemas:
        core_options.parameter_schemas = msgspec.json.encode(read_parameter_schemas(options.parameter_schemas))
    if options.node_selector:
        core_options.node_selector = msgspec.json.encode(options.node_selector)
    while True:
        try:
            await _run_one_term(options, core_options)
        except* LeadershipLost as lost:
            # What it had decided is void, so it starts afresh, as a standby.
            log.warning("no longer the leader", cause=str(first_of(LeadershipLost, lost)))


async def _run_one_term(options: RunOptions, core_options: Options) -> None:
    needs_admin_client = options.exposure.needs_token or options.exposure.visibility
    async with (
        await connect(options.kubeconfig) as client,
        _election(options) as election,
        _journal(options, core_options) as journal,
        _core_channel(options, journal) as channel,
        await connect(options.kubeconfig) if needs_admin_client else contextlib.nullcontext() as admin_client,
    ):
        client.permit = election.permit if election else None
        scheduler = Scheduler(options, client, channel, core_options, election, journal)
        async with (
            options.scaling.attached(scheduler, client) if options.scaling else contextlib.nullcontext() as planner,
            admin.serving(options.listen, scheduler, options.exposure, admin_client),
        ):
            scheduler.planner = planner
            await client.check()
            await scheduler.run()


@contextlib.asynccontextmanager
async def _election(options: RunOptions) -> AsyncIterator[Election | None]:
    if not options.leader_elect:
        yield None
        return
    async with await connect(options.kubeconfig) as client:
        yield Election(client, options.namespace, lease_name(options.scheduler_name), options.lease_duration)


@contextlib.asynccontextmanager
async def _journal(options: RunOptions, core_options: Options) -> AsyncIterator[Journal | None]:
    if options.journal is None:
        yield None
        return
    # The cache needs a clock that never jumps, and people want the time of day.
    offset, remote = time.time() - time.monotonic(), options.core is not None
    with contextlib.closing(Writer(options.journal, options.journal_size)) as writer:
        flushing = asyncio.create_task(writer.run())
        try:
            yield Journal(writer, core_options, lambda: round(time.monotonic() + offset, 3), remote_core=remote)
        finally:
            flushing.cancel()


@contextlib.asynccontextmanager
async def _core_channel(options: RunOptions, journal: Journal | None) -> AsyncIterator[grpc.aio.Channel]:
    async with contextlib.AsyncExitStack() as stack:
        make_core = journal.core if journal else Core
        address = str(options.core) if options.core else await stack.enter_async_context(serving_privately(make_core))
        yield await stack.enter_async_context(open_channel(address, options.core_tls))
