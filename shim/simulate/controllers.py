"""The controllers of disruption budgets and of JobSets, as far as scheduling depends on them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from shim.cache.gangs.controllers import JOB_SET_PREFIX
from shim.kube.objects import Pod
from shim.manifests.reading import Milestone
from shim.manifests.specs import BudgetLimits
from shim.manifests.workloads import Workload
from shim.model.budgets import BudgetStatus, PodDisruptionBudget
from shim.model.meta import KubeObject, OwnerReference

_READY, _COMPLETE = "Ready", "Complete"

_Unmade = tuple[Workload, Callable[[], None]]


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


class DisruptionController:
    """Each budget's allowance follows the pods that it covers."""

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


class JobSetController:
    """A Job is made once those that it depends on are ready or complete."""

    def __init__(self, workloads: Iterable[Workload]) -> None:
        self._behind: dict[Milestone, set[str]] = {}  # the UIDs of the Jobs that have yet to reach it
        self._waiting: defaultdict[Milestone, list[_Unmade]] = defaultdict(list)
        for workload in workloads:
            for status in (_READY, _COMPLETE):
                if milestone := _milestone(workload, status):
                    self._behind.setdefault(milestone, set()).add(workload.metadata.uid)

    def when_due(self, workload: Workload, make: Callable[[], None]) -> None:
        if awaited := next((each for each in workload.manifest.awaits if self._behind.get(each)), None):
            self._waiting[awaited].append((workload, make))
        else:
            make()

    def report(self, workload: Workload, running: int, succeeded: int) -> None:
        """Makes the Jobs that waited only for this progress."""
        for status, reached in (
            (_READY, running + succeeded >= workload.replicas),
            (_COMPLETE, succeeded >= workload.completions),
        ):
            if reached and (milestone := _milestone(workload, status)):
                self._behind[milestone].discard(workload.metadata.uid)
                for unmade in () if self._behind[milestone] else self._waiting.pop(milestone, ()):
                    self.when_due(*unmade)

    def unmade(self) -> Iterator[tuple[Workload, Milestone]]:
        return ((workload, awaited) for awaited, jobs in self._waiting.items() for workload, _ in jobs)


def _milestone(workload: Workload, status: str) -> Milestone | None:
    whole = workload.manifest.whole
    name = whole and workload.metadata.labels.get(JOB_SET_PREFIX + "replicatedjob-name")
    return Milestone(whole.uid, name, status) if whole and name else None
