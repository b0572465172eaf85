"""The disruption controller: each budget's allowance follows the pods that it covers."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from shim.kube.objects import Pod
from shim.manifests.specs import BudgetLimits
from shim.model.budgets import BudgetStatus, PodDisruptionBudget
from shim.model.meta import KubeObject, OwnerReference


@dataclass(eq=False)
class _Budget:
    stored: PodDisruptionBudget
    limits: BudgetLimits
    pods: dict[str, Pod] = field(default_factory=dict)
    healthy: int = 0
    counts: Counter[OwnerReference] = field(default_factory=Counter)
    scales: Counter[OwnerReference] = field(default_factory=Counter)  # the most pods that each controller has had

    def count(self, pod: Pod, times: int) -> None:
        ready = pod.condition("Ready")
        runs = bool(pod.spec.node_name) and not pod.metadata.deletion_timestamp
        self.healthy += times * (runs and (ready is None or ready.status == "True"))
        if owner := pod.metadata.controller:
            self.counts[owner] += times
            self.scales[owner] = max(self.scales[owner], self.counts[owner])

    def status(self) -> BudgetStatus:
        least, most = self.limits.min_available, self.limits.max_unavailable
        if isinstance(least, int):
            desired = least
        else:
            scales = {owner: scale for owner, scale in self.scales.items() if self.counts[owner]}
            # Kubernetes allows nothing where it cannot tell how many pods there should be, and a Job has no scale.
            if not scales or any(owner.kind == "Job" for owner in scales):
                return BudgetStatus(current_healthy=self.healthy)
            expected = sum(scales.values())
            desired = _scaled(least, expected) if least else max(0, expected - _scaled(most or 0, expected))
        return BudgetStatus(max(0, self.healthy - desired), self.healthy, desired)


class Budgets:
    def __init__(self, limits: Mapping[str, BudgetLimits]) -> None:
        """A budget that states no limit keeps the status that it was given."""
        self._limits = {key: each for key, each in limits.items() if each != BudgetLimits()}
        self._by_namespace: dict[str, dict[str, _Budget]] = {}
        self._stale: dict[_Budget, None] = {}

    def watched(self, kind: str, key: str, current: KubeObject | None) -> None:
        """Budgets come before pods."""
        namespace = key.partition("/")[0]
        if isinstance(current, PodDisruptionBudget) and key in self._limits:
            self._by_namespace.setdefault(namespace, {}).setdefault(key, _Budget(current, self._limits[key]))
        for budget in self._by_namespace.get(namespace, {}).values() if kind == "Pod" else ():
            selector = budget.stored.spec.selector
            if before := budget.pods.pop(key, None):
                budget.count(before, -1)
                self._stale[budget] = None
            if isinstance(current, Pod) and selector and selector.matches(current.metadata.labels):
                budget.pods[key] = current
                budget.count(current, 1)
                self._stale[budget] = None

    def changed(self) -> Iterator[PodDisruptionBudget]:
        while self._stale:
            budget, _ = self._stale.popitem()
            if (status := budget.status()) != budget.stored.status:
                budget.stored = replace(budget.stored, status=status)
                yield budget.stored


def _scaled(amount: int | str, total: int) -> int:
    """A percentage is rounded up."""
    return amount if isinstance(amount, int) else -(-int(amount.removesuffix("%")) * total // 100)
