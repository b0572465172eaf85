"""`ykshim provider`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from shim.autoscale.mcm.deletions import DeletionFormat
from shim.cli.flags import (
    KubeconfigFlag,
    LogFormat,
    LogFormatFlag,
    LogLevelFlag,
    address_option,
    pem_option,
    switch_option,
)
from shim.cli.group_flags import ControlKubeconfigFlag, DeletionFormatFlag, NodeGroupsFlag, NodesFlag
from shim.util.addresses import LOOPBACK, Address
from shim.util.errors import UserError

DEFAULT_LISTEN = Address(LOOPBACK, 8086)


def provider(
    nodes: NodesFlag = None,
    node_groups: NodeGroupsFlag = None,
    control_kubeconfig: ControlKubeconfigFlag = None,
    deletion_format: DeletionFormatFlag = DeletionFormat.NAMES,
    kubeconfig: KubeconfigFlag = None,
    listen: Annotated[Address, address_option("Address for gRPC.", "YKSHIM_PROVIDER_LISTEN")] = DEFAULT_LISTEN,
    tls_cert: Annotated[
        Path | None,
        pem_option("Certificate for mutual TLS. It is reloaded when it changes.", "YKSHIM_PROVIDER_TLS_CERT"),
    ] = None,
    tls_key: Annotated[Path | None, pem_option("Private key of --tls-cert.", "YKSHIM_PROVIDER_TLS_KEY")] = None,
    tls_ca: Annotated[Path | None, pem_option("CA certificates that verify clients.", "YKSHIM_PROVIDER_TLS_CA")] = None,
    insecure: Annotated[
        bool, switch_option("--insecure", "Allow connections from other hosts without TLS.", "YKSHIM_PROVIDER_INSECURE")
    ] = False,
    log_level: LogLevelFlag = None,
    log_format: LogFormatFlag = LogFormat.CONSOLE,
) -> None:
    """Serve node groups to cluster-autoscaler, as its externalgrpc cloud provider."""
    from shim.autoscale.config import load_config
    from shim.autoscale.externalgrpc import server
    from shim.scheduler.process import run_until_stopped
    from shim.util import logs, tls

    logs.configure(log_level, as_json=log_format is LogFormat.JSON)
    if not nodes:
        raise UserError("give at least one group, as --nodes MIN:MAX:NAMESPACE.NAME")
    config = load_config(nodes, node_groups, control_kubeconfig, deletion_format)
    files = tls.tls_files(tls_cert, tls_key, tls_ca, mutual=True)
    tls.require_protection(listen, files, insecure)
    run_until_stopped(partial(server.run, config, kubeconfig, listen, files))
