"""`ykshim run`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from shim.addresses import LOOPBACK, Address
from shim.autoscale.mcm.deletions import DeletionFormat
from shim.cli import group_flags, planner_flags
from shim.cli import security_flags as security
from shim.cli.flags import (
    DevicePlacement,
    DevicePlacementFlag,
    KubeconfigFlag,
    LogFormat,
    LogFormatFlag,
    LogLevelFlag,
    NamespaceFlag,
    SchedulerNameFlag,
    address_option,
)

DEFAULT_LISTEN = Address(LOOPBACK, 9080)


class PreemptBy(StrEnum):
    EVICTION = "eviction"
    DELETE = "delete"


def register(app: typer.Typer) -> None:
    app.command()(run)


def run(
    kubeconfig: KubeconfigFlag = None,
    scheduler_name: SchedulerNameFlag = "yunikorn",
    namespace: NamespaceFlag = "yunikorn",
    queues: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Take the queue document from this file, and follow its changes.",
            envvar="YKSHIM_QUEUES",
        ),
    ] = None,
    core: Annotated[
        Address | None, address_option("Use this `ykshim core` instead of the embedded one.", "YKSHIM_CORE")
    ] = None,
    listen: Annotated[
        Address, address_option("Serve probes, REST and metrics here.", "YKSHIM_LISTEN")
    ] = DEFAULT_LISTEN,
    device_placement: DevicePlacementFlag = DevicePlacement.PACK,
    parameter_schemas: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="JSON Schemas for drivers' opaque parameters.", envvar="YKSHIM_PARAMETER_SCHEMAS"
        ),
    ] = None,
    device_binding_timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=86_400,
            help="How long to wait for a device's binding conditions.",
            envvar="YKSHIM_DEVICE_BINDING_TIMEOUT",
        ),
    ] = 600,
    preempt_by: Annotated[
        PreemptBy,
        typer.Option(help="Evict victims within their disruption budgets, or delete them.", envvar="YKSHIM_PREEMPT_BY"),
    ] = PreemptBy.EVICTION,
    gang_placeholder_pods: Annotated[
        bool,
        typer.Option(
            "--gang-placeholder-pods",
            help="Show the room that gangs keep or lack as pause pods, for other schedulers and autoscalers.",
            envvar="YKSHIM_GANG_PLACEHOLDER_PODS",
        ),
    ] = False,
    node_selector: Annotated[
        str | None,
        typer.Option(
            metavar="SELECTOR",
            help="Use only the nodes with these labels, as in pool=batch.",
            envvar="YKSHIM_NODE_SELECTOR",
        ),
    ] = None,
    leader_elect: Annotated[
        bool, typer.Option(help="Schedule only while holding a Lease, and else stand by.", envvar="YKSHIM_LEADER_ELECT")
    ] = False,
    lease_duration: Annotated[
        int,
        typer.Option(
            metavar="SECONDS",
            min=2,
            max=3600,
            help="How long a silent leader keeps the Lease.",
            envvar="YKSHIM_LEASE_DURATION",
        ),
    ] = 15,
    journal: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Record every input here, for `ykshim replay`.", envvar="YKSHIM_JOURNAL"),
    ] = None,
    journal_size: Annotated[
        int, typer.Option(metavar="MIB", min=1, help="The most that the journal takes.", envvar="YKSHIM_JOURNAL_SIZE")
    ] = 1024,
    audit_interval: Annotated[
        int,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=31_536_000,
            help="The pause between drift audits; 0 for none.",
            envvar="YKSHIM_AUDIT_INTERVAL",
        ),
    ] = 600,
    nodes: group_flags.NodesFlag = None,
    node_groups: group_flags.NodeGroupsFlag = None,
    control_kubeconfig: group_flags.ControlKubeconfigFlag = None,
    deletion_format: group_flags.DeletionFormatFlag = DeletionFormat.NAMES,
    scale_dry_run: planner_flags.DryRunFlag = False,
    scale_down: planner_flags.ScaleDownFlag = True,
    scale_down_unneeded_time: planner_flags.UnneededTimeFlag = planner_flags.DEFAULT_WAIT,
    scale_down_delay_after_add: planner_flags.DelayAfterAddFlag = planner_flags.DEFAULT_WAIT,
    max_nodes_total: planner_flags.MaxNodesFlag = None,
    max_cores_total: planner_flags.MaxCoresFlag = None,
    max_memory_total: planner_flags.MaxMemoryFlag = None,
    max_gpus_total: planner_flags.MaxGpusFlag = None,
    tls_cert: security.TlsCertFlag = None,
    tls_key: security.TlsKeyFlag = None,
    auth: security.AuthFlag = security.Auth.NONE,
    allow_origin: security.AllowOriginFlag = None,
    core_client_cert: security.CoreClientCertFlag = None,
    core_client_key: security.CoreClientKeyFlag = None,
    core_ca: security.CoreCaFlag = None,
    core_insecure: security.CoreInsecureFlag = False,
    log_level: LogLevelFlag = None,
    log_format: LogFormatFlag = LogFormat.CONSOLE,
) -> None:
    """Schedule a cluster's pods until stopped."""
    from shim import logs
    from shim.model.selector_text import parse_selector
    from shim.scheduler import terms
    from shim.scheduler.options import RunOptions
    from shim.scheduler.process import run_until_stopped

    try:
        selector = parse_selector(node_selector) if node_selector else None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--node-selector") from None
    logs.configure(log_level, as_json=log_format is LogFormat.JSON)
    scaling = None
    if nodes:
        from shim.autoscale.config import load_config
        from shim.autoscale.planner.live import Scaling

        policy = planner_flags.policy(
            dry_run=scale_dry_run,
            scale_down=scale_down,
            unneeded_time=scale_down_unneeded_time,
            delay_after_add=scale_down_delay_after_add,
            nodes=max_nodes_total,
            cores=max_cores_total,
            memory=max_memory_total,
            gpus=max_gpus_total,
        )
        scaling = Scaling(load_config(nodes, node_groups, control_kubeconfig, deletion_format), policy)
    options = RunOptions(
        kubeconfig=kubeconfig,
        scheduler_name=scheduler_name,
        namespace=namespace,
        queues=queues,
        core=core,
        core_tls=security.core_tls(core, core_client_cert, core_client_key, core_ca, core_insecure),
        listen=listen,
        exposure=security.exposure(tls_cert, tls_key, auth, allow_origin),
        log_level=log_level,
        spread_devices=device_placement is DevicePlacement.SPREAD,
        parameter_schemas=parameter_schemas,
        device_binding_timeout=device_binding_timeout,
        delete_victims=preempt_by is PreemptBy.DELETE,
        gang_placeholder_pods=gang_placeholder_pods,
        node_selector=selector,
        leader_elect=leader_elect,
        lease_duration=lease_duration,
        scaling=scaling,
        journal=journal,
        journal_size=journal_size,
        audit_interval=audit_interval,
    )
    run_until_stopped(partial(terms.run, options))
