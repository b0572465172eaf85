"""PodDisruptionBudgets, and how many evictions each still allows."""

from collections.abc import Mapping
from typing import ClassVar

from shim.core.state.asks import Ask
from shim.model.budgets import KINDS, PodDisruptionBudget
from shim.model.meta import KubeObject


class Budgets:
    kinds: ClassVar[Mapping[str, type[KubeObject]]] = KINDS

    def __init__(self, honoured: bool) -> None:
        self._honoured = honoured
        self.evicted: list[Ask] = []  # by a dry run, so no budget shows it
        self._by_namespace: dict[str, dict[str, PodDisruptionBudget]] = {}

    def apply(self, key: str, kind: str, current: KubeObject | None) -> None:
        namespace = key.rpartition("/")[0]
        budgets = self._by_namespace.setdefault(namespace, {})
        budgets.pop(key, None)
        if self._honoured and isinstance(current, PodDisruptionBudget):
            budgets[key] = current
        if not budgets:
            del self._by_namespace[namespace]

    def covering(self, ask: Ask) -> list[PodDisruptionBudget]:
        """Those that the Eviction API would hold against the pod's eviction."""
        budgets = self._by_namespace.get(ask.namespace)
        if not budgets or ask.reservation or ask.starting:
            return []
        found = [each for each in budgets.values() if each.spec.selector and each.spec.selector.matches(ask.labels)]
        return [] if ask.unready and len(found) == 1 and found[0].lets_unready_pods_go else found

    def allowance(self, budget: PodDisruptionBudget, chosen: list[Ask]) -> int:
        """`chosen` are the victims whose evictions the budget may not show yet."""
        status = budget.status
        unseen = (ask for ask in (*chosen, *self.evicted) if ask.name not in status.disrupted_pods)
        return status.disruptions_allowed - sum(any(each is budget for each in self.covering(ask)) for ask in unseen)
