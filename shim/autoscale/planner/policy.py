"""When to grow and shrink. The defaults are cluster-autoscaler's; times are in seconds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from shim.autoscale.groups import GroupOptions

# The names of the cluster's limits. Cores are counted in thousandths, and memory in bytes.
NODES, CORES, MEMORY, GPUS = "nodes", "cores", "memory", "GPUs"


@dataclass(frozen=True)
class Policy:
    dry_run: bool = False
    scale_down: bool = True
    limits: Mapping[str, int] = field(default_factory=dict)
    delay_after_add: float = 600
    # A group can override the rest.
    utilization_threshold: float = 0.5
    gpu_utilization_threshold: float = 0.5
    unneeded_time: float = 600
    unready_time: float = 1200
    provision_time: float = 900

    def overridden(self, options: GroupOptions) -> "Policy":
        return replace(self, **{name: value for name, value in asdict(options).items() if value is not None})
