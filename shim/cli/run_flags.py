"""The flags of `ykshim run`, and the settings that they make. `doctor`, `provider` and `simulate` take some too."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from shim.autoscale.mcm.deletions import DeletionFormat
from shim.cli.flags import (
    SECURITY,
    FlagGroup,
    address_flag,
    as_bad_parameter,
    duration_flag,
    flag,
    pem_flag,
    size_flag,
    switch,
)
from shim.util.addresses import Address
from shim.util.errors import UserError

if TYPE_CHECKING:
    from shim.admin.exposure import Exposure
    from shim.autoscale.config import GroupsConfig
    from shim.autoscale.planner.live import Scaling
    from shim.util.tls import TlsFiles
    from si_proto.extensions_pb2 import Options

PreemptBy = Literal["eviction", "delete"]
DevicePlacement = Literal["pack", "spread"]
Auth = Literal["none", "kubernetes"]


class Ports(FlagGroup):
    core: Address | None = address_flag(None, "Address of a separate `ykshim core` to use.")
    listen: Address = address_flag("127.0.0.1:9080", "Address for the REST API, metrics, probes and dashboard.")
    visibility_listen: Address | None = address_flag(
        None, "Address for the aggregated API, which lets commands reach the scheduler through the API server."
    )
    visibility_service: str | None = flag(
        None,
        "Name of the Service for --visibility-listen. If it is given, the scheduler manages its own APIService.",
        "NAME",
    )


class Scheduling(FlagGroup, heading="Scheduling"):
    queues: Path | None = flag(
        None,
        "Read the queue configuration from this file instead of the ConfigMaps. It is reloaded when it changes.",
        "FILE",
    )
    node_selector: str | None = flag(
        None, "Schedule only onto nodes with these labels, such as pool=batch.", "SELECTOR"
    )
    preempt_by: PreemptBy = flag(
        "eviction", "Preempt pods by eviction, which respects disruption budgets, or by deletion."
    )
    gang_placeholder_pods: bool = switch(
        "Create pause pods for gang reservations, so that other schedulers and autoscalers see them.",
        "--gang-placeholder-pods",
    )
    device_placement: DevicePlacement = flag(
        "pack", "Pack devices onto few nodes, which leaves whole nodes for large claims, or spread them."
    )
    ignore_field: list[str] | None = flag(
        None,
        "Name of a field from a newer Kubernetes to ignore, instead of keeping pods pending. May be repeated.",
        "NAME",
    )
    parameter_schemas: Path | None = flag(None, "File with JSON Schemas for DRA drivers' opaque parameters.", "FILE")
    device_binding_timeout: float = duration_flag(
        "10m", "How long to wait for a device's binding conditions.", most=86_400
    )

    def core_options(self) -> "Options":
        import msgspec

        from shim.model.selectors import parse_selector
        from shim.parameter_schemas import read_parameter_schemas
        from si_proto.extensions_pb2 import Options

        options = Options(
            spread_devices=self.device_placement == "spread",
            delete_victims=self.preempt_by == "delete",
            report_gang_rooms=self.gang_placeholder_pods,
        )
        if self.node_selector:
            with as_bad_parameter("--node-selector"):
                options.node_selector = msgspec.json.encode(parse_selector(self.node_selector))
        if self.parameter_schemas:
            options.parameter_schemas = msgspec.json.encode(read_parameter_schemas(self.parameter_schemas))
        return options


class Replicas(FlagGroup, heading="High availability"):
    leader_elect: bool = switch("Elect a leader among replicas. Only the leader schedules.", "--leader-elect")
    lease_duration: float = duration_flag(
        "15s", "How long a standby waits before replacing a leader that stopped renewing.", least=2, most=3600
    )
    advertise_host: str | None = flag(
        None, "Host that other replicas use to reach this one, if it listens on all addresses.", "HOST"
    )


class Records(FlagGroup, heading="Journal and audit"):
    journal: Path | None = flag(None, "Directory in which to record every input, for `ykshim replay`.", "DIR")
    journal_size: int = size_flag("1Gi", "Maximum size of the journal.", least="1Mi")
    audit_interval: float = duration_flag(
        "10m", "How often to compare the scheduler's state with the API server; 0 for never."
    )
    usage_days: int = flag(90, "How many days of usage to keep.", "DAYS", min=1, max=3660)


class NodeGroups(FlagGroup, heading="Node groups"):
    nodes: list[str] | None = flag(
        None,
        "A MachineDeployment to scale, with its minimum and maximum size. May be repeated.",
        "MIN:MAX:NAMESPACE.NAME",
    )
    node_groups: Path | None = flag(None, "File with each group's reserved resources and DRA devices.", "FILE")
    control_kubeconfig: str | None = flag(
        None, "Kubeconfig of the cluster that has the MachineDeployments.", "FILE", show_default="the same cluster"
    )
    deletion_format: DeletionFormat = flag(
        DeletionFormat.NAMES,
        "Format of machine-controller-manager's deletion annotation: names (since v0.56) or timestamped (v0.61.3).",
    )

    def config(self) -> "GroupsConfig":
        from shim.autoscale.config import load_config

        return load_config(self.nodes or (), self.node_groups, self.control_kubeconfig, self.deletion_format)


class Autoscaling(NodeGroups, heading="Node groups"):
    scale_dry_run: bool = switch("Log scaling decisions without carrying them out.", "--scale-dry-run")
    scale_down: bool = flag(True, "Remove unneeded nodes.")
    scale_down_unneeded_time: float = duration_flag("10m", "How long a node must be unneeded before it is removed.")
    scale_down_delay_after_add: float = duration_flag("10m", "How long to wait after a scale-up before removing nodes.")
    max_nodes_total: int | None = flag(None, "Maximum number of nodes in the cluster.", "N", min=0)
    max_cores_total: int | None = flag(None, "Maximum number of CPU cores in the cluster.", "N", min=0)
    max_memory_total: int | None = size_flag(None, "Maximum memory in the cluster, such as 4Ti.")
    max_gpus_total: int | None = flag(None, "Maximum number of GPUs in the cluster.", "N", min=0)

    def scaling(self) -> "Scaling":
        from shim.autoscale.planner.live import Scaling
        from shim.autoscale.planner.policy import CORES, GPUS, MEMORY, NODES, Policy

        cores = self.max_cores_total and 1000 * self.max_cores_total
        limits = {NODES: self.max_nodes_total, CORES: cores, MEMORY: self.max_memory_total, GPUS: self.max_gpus_total}
        policy = Policy(
            dry_run=self.scale_dry_run,
            scale_down=self.scale_down,
            unneeded_time=self.scale_down_unneeded_time,
            delay_after_add=self.scale_down_delay_after_add,
            limits={name: limit for name, limit in limits.items() if limit is not None},
        )
        return Scaling(self.config(), policy)


class Security(FlagGroup, heading=SECURITY):
    tls_cert: Path | None = pem_flag("Certificate for HTTPS. It is reloaded when it changes.")
    tls_key: Path | None = pem_flag("Private key of --tls-cert.")
    visibility_tls_cert: Path | None = pem_flag("Certificate for --visibility-listen. It is reloaded when it changes.")
    visibility_tls_key: Path | None = pem_flag("Private key of --visibility-tls-cert.")
    auth: Auth = flag(
        "none", "How to authenticate HTTP requests. With kubernetes, they need a token and RBAC permissions."
    )
    allow_origin: list[str] | None = flag(
        None, "A web origin that may call the HTTP port (CORS). May be repeated.", "ORIGIN"
    )
    core_client_cert: Path | None = pem_flag("Client certificate for --core. It is reloaded when it changes.")
    core_client_key: Path | None = pem_flag("Private key of --core-client-cert.")
    core_ca: Path | None = pem_flag("CA certificates that verify --core.")
    core_insecure: bool = switch("Allow a --core on another host without TLS.", "--core-insecure")

    def exposure(self, ports: Ports, advertised_host: str) -> "Exposure":
        from shim.admin.exposure import Exposure, Visibility, parse_origin
        from shim.util.tls import TlsFiles, tls_files

        address, cert, key = ports.visibility_listen, self.visibility_tls_cert, self.visibility_tls_key
        service = ports.visibility_service or ""
        visibility = Visibility(address, TlsFiles(cert, key), service) if address and cert and key else None
        if (address or cert or key or service) and not visibility:
            raise UserError("give --visibility-listen, --visibility-tls-cert and --visibility-tls-key together")
        tls = tls_files(self.tls_cert, self.tls_key, None, mutual=False)
        origins = frozenset(map(parse_origin, self.allow_origin or ()))
        return Exposure(tls, self.auth == "kubernetes", origins, visibility, advertised_host)

    def core_tls(self, core: Address | None) -> "TlsFiles | None":
        from shim.util.tls import Flags, require_protection, tls_files

        flags = Flags("--core-client-cert", "--core-client-key", "--core-ca", "--core-insecure")
        tls = tls_files(self.core_client_cert, self.core_client_key, self.core_ca, mutual=True, flags=flags)
        if core:
            require_protection(core, tls, self.core_insecure, flags)
        elif tls:
            raise UserError(f"{flags.cert} needs --core: the embedded core is on a private socket")
        return tls
