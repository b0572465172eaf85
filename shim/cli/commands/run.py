"""`ykshim run`."""

import importlib
import sys
from functools import partial
from math import ceil
from typing import Any

import typer

from shim.autoscale.mcm.deletions import DeletionFormat
from shim.cli import group_flags, run_flags
from shim.cli.flags import (
    DevicePlacement,
    DevicePlacementFlag,
    KubeconfigFlag,
    LogFormat,
    LogFormatFlag,
    LogLevelFlag,
    NamespaceFlag,
    SchedulerNameFlag,
)
from shim.cli.run_flags import PreemptBy
from shim.util.addresses import LOOPBACK, Address

DEFAULT_LISTEN = Address(LOOPBACK, 9080)
# Defaults as a user would spell them. The flags' parsers read them.
_TEN_MINUTES: Any = "10m"
_LEASE_DURATION: Any = "15s"
_JOURNAL_SIZE: Any = "1Gi"


def run(
    kubeconfig: KubeconfigFlag = None,
    scheduler_name: SchedulerNameFlag = "yunikorn",
    namespace: NamespaceFlag = "yunikorn",
    core: run_flags.CoreFlag = None,
    listen: run_flags.ListenFlag = DEFAULT_LISTEN,
    visibility_listen: run_flags.VisibilityListenFlag = None,
    visibility_service: run_flags.VisibilityServiceFlag = None,
    queues: run_flags.QueuesFlag = None,
    node_selector: run_flags.NodeSelectorFlag = None,
    preempt_by: run_flags.PreemptByFlag = PreemptBy.EVICTION,
    gang_placeholder_pods: run_flags.GangPlaceholderPodsFlag = False,
    device_placement: DevicePlacementFlag = DevicePlacement.PACK,
    ignore_field: run_flags.IgnoreFieldFlag = None,
    parameter_schemas: run_flags.ParameterSchemasFlag = None,
    device_binding_timeout: run_flags.DeviceBindingTimeoutFlag = _TEN_MINUTES,
    leader_elect: run_flags.LeaderElectFlag = False,
    lease_duration: run_flags.LeaseDurationFlag = _LEASE_DURATION,
    advertise_host: run_flags.AdvertiseHostFlag = None,
    journal: run_flags.JournalFlag = None,
    journal_size: run_flags.JournalSizeFlag = _JOURNAL_SIZE,
    audit_interval: run_flags.AuditIntervalFlag = _TEN_MINUTES,
    usage_days: run_flags.UsageDaysFlag = 90,
    nodes: group_flags.NodesFlag = None,
    node_groups: group_flags.NodeGroupsFlag = None,
    control_kubeconfig: group_flags.ControlKubeconfigFlag = None,
    deletion_format: group_flags.DeletionFormatFlag = DeletionFormat.NAMES,
    scale_dry_run: group_flags.DryRunFlag = False,
    scale_down: group_flags.ScaleDownFlag = True,
    scale_down_unneeded_time: group_flags.UnneededTimeFlag = _TEN_MINUTES,
    scale_down_delay_after_add: group_flags.DelayAfterAddFlag = _TEN_MINUTES,
    max_nodes_total: group_flags.MaxNodesFlag = None,
    max_cores_total: group_flags.MaxCoresFlag = None,
    max_memory_total: group_flags.MaxMemoryFlag = None,
    max_gpus_total: group_flags.MaxGpusFlag = None,
    tls_cert: run_flags.TlsCertFlag = None,
    tls_key: run_flags.TlsKeyFlag = None,
    visibility_tls_cert: run_flags.VisibilityTlsCertFlag = None,
    visibility_tls_key: run_flags.VisibilityTlsKeyFlag = None,
    auth: run_flags.AuthFlag = run_flags.Auth.NONE,
    allow_origin: run_flags.AllowOriginFlag = None,
    core_client_cert: run_flags.CoreClientCertFlag = None,
    core_client_key: run_flags.CoreClientKeyFlag = None,
    core_ca: run_flags.CoreCaFlag = None,
    core_insecure: run_flags.CoreInsecureFlag = False,
    log_level: LogLevelFlag = None,
    log_format: LogFormatFlag = LogFormat.CONSOLE,
) -> None:
    """Run the scheduler."""
    _import_structlog_without_rich()
    import structlog

    from shim.kube import fields
    from shim.model.selector_text import parse_selector
    from shim.scheduler import terms
    from shim.scheduler.options import RunOptions
    from shim.scheduler.process import run_until_stopped
    from shim.util import logs

    try:
        selector = parse_selector(node_selector) if node_selector else None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="'--node-selector'") from None
    try:
        fields.ignore_everywhere(ignore_field or ())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="'--ignore-field'") from None
    logs.configure(log_level, as_json=log_format is LogFormat.JSON)
    scaling = None
    if nodes:
        from shim.autoscale.config import load_config
        from shim.autoscale.planner.live import Scaling
        from shim.autoscale.planner.policy import Policy

        policy = Policy(
            dry_run=scale_dry_run,
            scale_down=scale_down,
            unneeded_time=scale_down_unneeded_time,
            delay_after_add=scale_down_delay_after_add,
            limits=group_flags.limits(max_nodes_total, max_cores_total, max_memory_total, max_gpus_total),
        )
        scaling = Scaling(load_config(nodes, node_groups, control_kubeconfig, deletion_format), policy)
    elif node_groups or control_kubeconfig or scale_dry_run:
        structlog.get_logger().warning("no node group is scaled, because --nodes was not given")
    visibility = run_flags.visibility(visibility_listen, visibility_tls_cert, visibility_tls_key, visibility_service)
    options = RunOptions(
        kubeconfig=kubeconfig,
        scheduler_name=scheduler_name,
        namespace=namespace,
        queues=queues,
        core=core,
        core_tls=run_flags.core_tls(core, core_client_cert, core_client_key, core_ca, core_insecure),
        listen=listen,
        exposure=run_flags.exposure(tls_cert, tls_key, auth, allow_origin, visibility, advertise_host),
        log_level=log_level,
        spread_devices=device_placement is DevicePlacement.SPREAD,
        parameter_schemas=parameter_schemas,
        device_binding_timeout=device_binding_timeout,
        delete_victims=preempt_by is PreemptBy.DELETE,
        gang_placeholder_pods=gang_placeholder_pods,
        node_selector=selector,
        leader_elect=leader_elect,
        lease_duration=ceil(lease_duration),
        scaling=scaling,
        journal=journal,
        journal_size=journal_size,
        audit_interval=audit_interval,
        usage_days=usage_days,
    )
    run_until_stopped(partial(terms.run, options))


def _import_structlog_without_rich() -> None:
    """It loads rich if it can, for tracebacks that we never print, and that is a sixteenth of the start-up time."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]  # makes the import fail
        importlib.import_module("structlog")
        del sys.modules["rich"]
