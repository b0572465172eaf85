"""The core's gRPC server, with health and reflection."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from shim.core.server import claims, queries, streams
from shim.core.server.sessions import Sessions
from shim.errors import UserError
from shim.model.wire import MAX_MESSAGE_BYTES

# Each has `add_to_server(server, sessions)` and `SERVICE_NAMES`.
SERVICES = (streams, queries, claims)

_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second core would silently share the port
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)


@asynccontextmanager
async def serving(address: str) -> AsyncIterator[int]:
    """Serve on HOST:PORT or `unix:PATH` for the length of the block. Gives the port."""
    server = grpc.aio.server(options=_OPTIONS)
    sessions = Sessions()
    names = [name for service in SERVICES for name in service.SERVICE_NAMES]
    for service in SERVICES:
        service.add_to_server(server, sessions)
    checks = health.aio.HealthServicer()
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise UserError(f"cannot listen on {address}: it is in use, or is not an address of this machine") from None
    await server.start()
    try:
        yield port
    finally:
        sessions.end_all()
        await server.stop(grace=0.5)
