"""The core's gRPC server, with health and reflection."""

import fcntl
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from shim.core.machine import Core
from shim.core.rpc import claims, queries, streams
from shim.core.rpc.sessions import MakeCore, Sessions
from shim.model.wire import MAX_MESSAGE_BYTES
from shim.util.errors import UserError
from shim.util.tls import TlsFiles, grpc_server_credentials

# Each has `add_to_server(server, sessions)` and `SERVICE_NAMES`.
SERVICES = (streams, queries, claims)

# More than a shim's HTTP port has requests open, so that queries cannot crowd out its streams.
MAX_CALLS = 512
MAX_CONNECTIONS = 256

_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second core would silently share the port
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.max_allowed_incoming_connections", MAX_CONNECTIONS),
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.keepalive_time_ms", 60_000),  # frees the calls of a client that has vanished
)


@asynccontextmanager
async def serving(address: str, tls: TlsFiles | None = None, make_core: MakeCore = Core) -> AsyncIterator[int]:
    """Serve on HOST:PORT or `unix:PATH` for the length of the block. Gives the port."""
    server = grpc.aio.server(options=_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS)
    sessions = Sessions(make_core)
    names = [name for service in SERVICES for name in service.SERVICE_NAMES]
    for service in SERVICES:
        service.add_to_server(server, sessions)
    checks = health.aio.HealthServicer()
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        port = (
            server.add_secure_port(address, grpc_server_credentials(tls)) if tls else server.add_insecure_port(address)
        )
    except RuntimeError:
        raise UserError(f"cannot listen on {address}: it is in use, or is not an address of this machine") from None
    await server.start()
    try:
        yield port
    finally:
        sessions.end_all()
        await server.stop(grace=0.5)


@asynccontextmanager
async def serving_privately(make_core: MakeCore = Core) -> AsyncIterator[str]:
    """Serve on a socket that only this user can reach. Gives its address."""
    with private_socket_path() as path:
        address = f"unix:{quote(bytes(path))}"
        async with serving(address, make_core=make_core):
            path.chmod(0o600)
            yield address


_PREFIX, _NAME = "ykshim-core-", "socket"
# A socket's whole path must fit in 104 bytes on macOS, and 108 on Linux.
_MAX_PARENT_BYTES = 72


@contextmanager
def private_socket_path() -> Iterator[Path]:
    """In a folder of mode 0700, which stays locked while in use so that a later start can tell a dead one."""
    try:
        parent = Path(tempfile.gettempdir())
        if len(bytes(parent)) > _MAX_PARENT_BYTES:
            parent = Path("/tmp")
        temporary = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise UserError(f"the embedded core needs a writable TMPDIR with a short path: {error.strerror}") from None
    _remove_dead(parent)
    with temporary as folder, _opened(Path(folder)) as descriptor:
        with suppress(OSError):  # a file system without locks only goes unswept
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Path(folder, _NAME)


def _remove_dead(parent: Path) -> None:
    """A folder with no socket yet may be that of a process which is about to lock it."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), _opened(folder) as descriptor:
            if os.fstat(descriptor).st_uid == os.geteuid():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(_NAME, dir_fd=descriptor)
                folder.rmdir()


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
