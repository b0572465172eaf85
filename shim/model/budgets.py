"""The parts of a PodDisruptionBudget that the choice of victims reads."""

from shim.model.meta import KubeObject, Slim
from shim.model.selectors import LabelSelector


class BudgetSpec(Slim, frozen=True):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(Slim, frozen=True):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, str] = {}  # by name: evicted, and already subtracted


class PodDisruptionBudget(KubeObject, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    @property
    def lets_unready_pods_go(self) -> bool:
        healthy = 0 < self.status.desired_healthy <= self.status.current_healthy
        return healthy or self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"


KINDS: dict[str, type[KubeObject]] = {"PodDisruptionBudget": PodDisruptionBudget}
