"""The parts of a PodDisruptionBudget that the choice of victims reads."""

from shim.model.meta import KubeObject, Slim
from shim.model.selectors import LabelSelector


class BudgetSpec(Slim, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Slim, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}  # by name: evicted, and already subtracted


class PodDisruptionBudget(KubeObject, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


KINDS: dict[str, type[KubeObject]] = {"PodDisruptionBudget": PodDisruptionBudget}
