"""`ykshim core`."""

from shim.cli.flags import GrpcPort, Logging, address_flag, with_flag_groups
from shim.util.addresses import Address


class _Port(GrpcPort, prefix="YKSHIM_CORE_"):
    listen: Address = address_flag("127.0.0.1:9081", "Address for gRPC.")


@with_flag_groups
def core(port: _Port, logging: Logging) -> None:
    """Run only the scheduler core, for `ykshim run --core` or another client of YuniKorn's scheduler interface."""
    import asyncio

    import structlog

    from shim.core.rpc.serve import serving
    from shim.scheduler.process import run_until_stopped

    tls = port.tls()

    async def serve() -> None:
        async with serving(str(port.listen), tls) as bound:
            structlog.get_logger().info("listening", address=str(Address(port.listen.host, bound)))
            await asyncio.Event().wait()

    logging.start()
    run_until_stopped(serve)
