"""`ykshim core`."""

from typing import Annotated

import typer

from shim.addresses import LOOPBACK, Address
from shim.cli.flags import LogFormat, LogFormatFlag, LogLevelFlag, address_option

DEFAULT_LISTEN = Address(LOOPBACK, 9081)


def register(app: typer.Typer) -> None:
    app.command()(core)


def core(
    listen: Annotated[Address, address_option("Serve gRPC here.", "YKSHIM_CORE_LISTEN")] = DEFAULT_LISTEN,
    log_level: LogLevelFlag = None,
    log_format: LogFormatFlag = LogFormat.CONSOLE,
) -> None:
    """Run the scheduler core alone, for `ykshim run --core` or any client of si.v1."""
    import asyncio

    import structlog

    from shim import logs
    from shim.core.server.serve import serving
    from shim.scheduler.process import run_until_stopped

    async def serve() -> None:
        async with serving(str(listen)) as port:
            structlog.get_logger().info("listening", address=str(Address(listen.host, port)))
            await asyncio.Event().wait()

    logs.configure(log_level, as_json=log_format is LogFormat.JSON)
    run_until_stopped(serve)
