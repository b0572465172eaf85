"""Runs the MCM provider behind a gRPC port."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
import structlog
from grpc_health.v1 import health, health_pb2_grpc

from shim.autoscale.config import GroupsConfig
from shim.autoscale.externalgrpc.service import handler_for
from shim.autoscale.groups import Provider
from shim.autoscale.mcm.provider import open_provider
from shim.autoscale.objects import CloudNode
from shim.autoscale.ownership import Role
from shim.kube.client import connect
from shim.kube.informer import Informer, start_all
from shim.kube.kinds import NODE, RESOURCE_SLICE
from shim.model.devices import ResourceSlice
from shim.util.addresses import Address
from shim.util.errors import UserError
from shim.util.tls import TlsFiles, grpc_server_credentials

log = structlog.get_logger()

_OPTIONS = (("grpc.so_reuseport", 0),)  # or a second provider would silently share the port
_GRACE_SECONDS = 5.0


async def run(config: GroupsConfig, kubeconfig: str | None, listen: Address, tls: TlsFiles | None) -> None:
    credentials = grpc_server_credentials(tls) if tls else None
    async with await connect(kubeconfig) as target:
        await target.check()
        async with open_provider(config, target, Role.EXTERNAL_GRPC) as provider, asyncio.TaskGroup() as tasks:
            # DaemonSets are not fed: cluster-autoscaler adds their pods to a template itself.
            informers: list[Informer[Any]] = [
                Informer(target, NODE, CloudNode, partial(provider.watched, NODE.name)),
                Informer(
                    target, RESOURCE_SLICE, ResourceSlice, partial(provider.watched, RESOURCE_SLICE.name), optional=True
                ),
            ]
            tasks.create_task(provider.run())
            await start_all(tasks, informers)
            await provider.synced()
            async with _serving(provider, listen, credentials) as port:
                for group in provider.groups.values():
                    await group.claim()
                log.info("listening", address=str(Address(listen.host, port)), groups=list(provider.groups))
                await asyncio.Event().wait()


@asynccontextmanager
async def _serving(
    provider: Provider, listen: Address, credentials: grpc.ServerCredentials | None
) -> AsyncIterator[int]:
    server = grpc.aio.server(handlers=[handler_for(provider)], options=_OPTIONS)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    try:
        port = (
            server.add_secure_port(str(listen), credentials) if credentials else server.add_insecure_port(str(listen))
        )
    except RuntimeError:
        raise UserError(f"cannot listen on {listen}: it is in use, or is not an address of this machine") from None
    await server.start()
    try:
        yield port
    finally:
        await server.stop(_GRACE_SECONDS)
