"""`ykshim admission`."""

from functools import partial
from pathlib import Path

from shim.cli.flags import FlagGroup, Installation, Logging, address_flag, flag, pem_flag, switch, with_flag_groups
from shim.util.addresses import Address


class _Webhook(FlagGroup, prefix="YKSHIM_ADMISSION_"):
    route: bool = flag(True, "Set schedulerName on the pods of other schedulers too.")
    listen: Address = address_flag("127.0.0.1:9089", "Address for admission reviews and probes (HTTPS).")
    name: str = flag("ykshim-admission", "Name of the Secret and of both webhook configurations.", "NAME")
    watch_visibility: bool = switch(
        "Delete the scheduler's APIService when it stays unavailable, so that namespaces can be deleted.",
        "--watch-visibility",
    )
    tls_cert: Path | None = pem_flag("Certificate to use instead of a self-signed one. It is reloaded when it changes.")
    tls_key: Path | None = pem_flag("Private key of --tls-cert.")


@with_flag_groups
def admission(installation: Installation, own: _Webhook, logging: Logging) -> None:
    """Run the admission webhook, which records pods' users, routes pods and validates the queue configuration."""
    from shim.admission import webhook
    from shim.admission.reviewer import AdmissionOptions
    from shim.scheduler.process import run_until_stopped
    from shim.util.tls import tls_files

    logging.start()
    options = AdmissionOptions(
        kubeconfig=installation.kubeconfig,
        scheduler_name=installation.scheduler_name,
        namespace=installation.namespace,
        route=own.route,
        listen=own.listen,
        name=own.name,
        tls=tls_files(own.tls_cert, own.tls_key, None, mutual=False),
        watch_visibility=own.watch_visibility,
        log_level=logging.log_level,
    )
    run_until_stopped(partial(webhook.run, options))
