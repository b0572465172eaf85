"""What `ykshim run` was asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shim.admin.exposure import Exposure
from shim.model.selectors import LabelSelector
from shim.util.addresses import Address
from shim.util.tls import TlsFiles

if TYPE_CHECKING:
    from shim.autoscale.planner.live import Scaling


@dataclass(frozen=True)
class RunOptions:
    kubeconfig: str | None
    scheduler_name: str
    namespace: str
    queues: Path | None
    core: Address | None
    core_tls: TlsFiles | None
    listen: Address
    exposure: Exposure
    log_level: str | None  # where none is given, the ConfigMap's `log.level` counts
    spread_devices: bool
    parameter_schemas: Path | None
    device_binding_timeout: float
    delete_victims: bool
    gang_placeholder_pods: bool
    node_selector: LabelSelector | None
    leader_elect: bool
    lease_duration: int
    scaling: "Scaling | None"
    journal: Path | None
    journal_size: int  # in bytes
    audit_interval: float
    usage_days: int
