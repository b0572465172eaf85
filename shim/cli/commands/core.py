"""`ykshim core`."""

from pathlib import Path
from typing import Annotated

from shim.cli.flags import LogFormat, LogFormatFlag, LogLevelFlag, address_option, pem_option, switch_option
from shim.util.addresses import LOOPBACK, Address

DEFAULT_LISTEN = Address(LOOPBACK, 9081)


def core(
    listen: Annotated[Address, address_option("Address for gRPC.", "YKSHIM_CORE_LISTEN")] = DEFAULT_LISTEN,
    tls_cert: Annotated[
        Path | None,
        pem_option("Certificate for mutual TLS. It is reloaded when it changes.", "YKSHIM_CORE_TLS_CERT"),
    ] = None,
    tls_key: Annotated[Path | None, pem_option("Private key of --tls-cert.", "YKSHIM_CORE_TLS_KEY")] = None,
    tls_ca: Annotated[Path | None, pem_option("CA certificates that verify clients.", "YKSHIM_CORE_TLS_CA")] = None,
    insecure: Annotated[
        bool, switch_option("--insecure", "Allow connections from other hosts without TLS.", "YKSHIM_CORE_INSECURE")
    ] = False,
    log_level: LogLevelFlag = None,
    log_format: LogFormatFlag = LogFormat.CONSOLE,
) -> None:
    """Run only the scheduler core, for `ykshim run --core` or another client of YuniKorn's scheduler interface."""
    import asyncio

    import structlog

    from shim.core.rpc.serve import serving
    from shim.scheduler.process import run_until_stopped
    from shim.util import logs
    from shim.util.tls import require_protection, tls_files

    tls = tls_files(tls_cert, tls_key, tls_ca, mutual=True)
    require_protection(listen, tls, insecure)

    async def serve() -> None:
        async with serving(str(listen), tls) as port:
            structlog.get_logger().info("listening", address=str(Address(listen.host, port)))
            await asyncio.Event().wait()

    logs.configure(log_level, as_json=log_format is LogFormat.JSON)
    run_until_stopped(serve)
