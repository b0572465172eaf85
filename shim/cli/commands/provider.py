"""`ykshim provider`."""

from functools import partial

from shim.cli.flags import GrpcPort, Installation, Logging, address_flag, with_flag_groups
from shim.cli.run_flags import NodeGroups
from shim.util.addresses import Address
from shim.util.errors import UserError


class _Port(GrpcPort, prefix="YKSHIM_PROVIDER_"):
    listen: Address = address_flag("127.0.0.1:8086", "Address for gRPC.")


@with_flag_groups
def provider(
    *, kubeconfig: str | None = Installation.kubeconfig, groups: NodeGroups, port: _Port, logging: Logging
) -> None:
    """Serve node groups to cluster-autoscaler, as its externalgrpc cloud provider."""
    from shim.autoscale.externalgrpc import server
    from shim.scheduler.process import run_until_stopped

    logging.start()
    if not groups.nodes:
        raise UserError("give at least one group, as --nodes MIN:MAX:NAMESPACE.NAME")
    run_until_stopped(partial(server.run, groups.config(), kubeconfig, port.listen, port.tls()))
