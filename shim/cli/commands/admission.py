"""`ykshim admission`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from shim.cli.flags import (
    KubeconfigFlag,
    LogFormat,
    LogFormatFlag,
    LogLevelFlag,
    NamespaceFlag,
    SchedulerNameFlag,
    address_option,
    option,
    pem_option,
)
from shim.util.addresses import LOOPBACK, Address

DEFAULT_LISTEN = Address(LOOPBACK, 9089)


def admission(
    kubeconfig: KubeconfigFlag = None,
    scheduler_name: SchedulerNameFlag = "yunikorn",
    namespace: NamespaceFlag = "yunikorn",
    route: Annotated[
        bool, option("Set schedulerName on the pods of other schedulers too.", "YKSHIM_ADMISSION_ROUTE")
    ] = True,
    listen: Annotated[
        Address, address_option("Address for admission reviews and probes (HTTPS).", "YKSHIM_ADMISSION_LISTEN")
    ] = DEFAULT_LISTEN,
    name: Annotated[
        str,
        option("Name of the Secret and of both webhook configurations.", "YKSHIM_ADMISSION_NAME", metavar="NAME"),
    ] = "ykshim-admission",
    tls_cert: Annotated[
        Path | None,
        pem_option(
            "Certificate to use instead of a self-signed one. It is reloaded when it changes.",
            "YKSHIM_ADMISSION_TLS_CERT",
        ),
    ] = None,
    tls_key: Annotated[Path | None, pem_option("Private key of --tls-cert.", "YKSHIM_ADMISSION_TLS_KEY")] = None,
    watch_visibility: Annotated[
        bool,
        option(
            "Delete the scheduler's APIService when it stays unavailable, so that namespaces can be deleted.",
            "YKSHIM_ADMISSION_WATCH_VISIBILITY",
        ),
    ] = False,
    log_level: LogLevelFlag = None,
    log_format: LogFormatFlag = LogFormat.CONSOLE,
) -> None:
    """Run the admission webhook, which records pods' users, routes pods and validates the queue configuration."""
    from shim.admission import webhook
    from shim.admission.reviewer import AdmissionOptions
    from shim.scheduler.process import run_until_stopped
    from shim.util import logs
    from shim.util.tls import tls_files

    logs.configure(log_level, as_json=log_format is LogFormat.JSON)
    options = AdmissionOptions(
        kubeconfig=kubeconfig,
        scheduler_name=scheduler_name,
        namespace=namespace,
        route=route,
        listen=listen,
        name=name,
        tls=tls_files(tls_cert, tls_key, None, mutual=False),
        watch_visibility=watch_visibility,
        log_level=log_level,
    )
    run_until_stopped(partial(webhook.run, options))
