"""`ykshim run`."""

import importlib
import sys
from functools import partial
from math import ceil

from shim.cli.flags import Installation, Logging, as_bad_parameter, with_flag_groups
from shim.cli.run_flags import Autoscaling, Ports, Records, Replicas, Scheduling, Security


@with_flag_groups
def run(
    installation: Installation,
    ports: Ports,
    scheduling: Scheduling,
    replicas: Replicas,
    records: Records,
    autoscaling: Autoscaling,
    security: Security,
    logging: Logging,
) -> None:
    """Run the scheduler."""
    _import_structlog_without_rich()
    import structlog

    from shim.kube import fields
    from shim.scheduler import terms
    from shim.scheduler.process import run_until_stopped
    from shim.scheduler.scheduler import RunOptions

    with as_bad_parameter("--ignore-field"):
        fields.ignore_everywhere(scheduling.ignore_field or ())
    logging.start()
    if not autoscaling.nodes and (
        autoscaling.node_groups or autoscaling.control_kubeconfig or autoscaling.scale_dry_run
    ):
        structlog.get_logger().warning("no node group is scaled, because --nodes was not given")
    options = RunOptions(
        kubeconfig=installation.kubeconfig,
        scheduler_name=installation.scheduler_name,
        namespace=installation.namespace,
        queues=scheduling.queues,
        core_options=scheduling.core_options(),
        core=ports.core,
        core_tls=security.core_tls(ports.core),
        listen=ports.listen,
        exposure=security.exposure(ports, replicas.advertise_host or ""),
        log_level=logging.log_level,
        device_binding_timeout=scheduling.device_binding_timeout,
        leader_elect=replicas.leader_elect,
        lease_duration=ceil(replicas.lease_duration),
        scaling=autoscaling.scaling() if autoscaling.nodes else None,
        journal=records.journal,
        journal_size=records.journal_size,
        audit_interval=records.audit_interval,
        usage_days=records.usage_days,
    )
    run_until_stopped(partial(terms.run, options))


def _import_structlog_without_rich() -> None:
    """It loads rich if it can, for tracebacks that we never print, and that is a sixteenth of the start-up time."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]  # makes the import fail
        importlib.import_module("structlog")
        del sys.modules["rich"]
