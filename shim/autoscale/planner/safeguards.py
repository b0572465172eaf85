"""What keeps a node, short of the question whether its pods fit elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from shim.autoscale.objects import CloudNode, is_protected
from shim.autoscale.planner.cluster import NodeStore
from shim.autoscale.planner.policy import Policy
from shim.cache.cache import Cache
from shim.cache.pod_facts import created_at
from shim.cache.records import Load, Task
from shim.kube import kinds
from shim.kube.objects import Pod
from shim.model.budgets import PodDisruptionBudget
from shim.model.devices import DeviceResult, ResourceClaim, SliceSpec
from shim.model.resources import MEMORY, VCORE
from shim.model.scaling import EXPENDABLE_BELOW, NodeRemoval, plugin_gpus

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
EVICT_DAEMON = "cluster-autoscaler.kubernetes.io/enable-ds-eviction"
DELAY_DELETION = "delay-deletion.cluster-autoscaler.kubernetes.io/"
SYSTEM_POD_SECONDS = 3600.0

_MIRROR = "kubernetes.io/config.mirror"
_REPLICATORS = ("ReplicaSet", "ReplicationController", "Job", "StatefulSet")


class Safeguards:
    """It sees the disruption budgets as they were when it was made."""

    def __init__(self, cache: Cache, store: NodeStore, now: float) -> None:
        self._cache, self._store, self._now = cache, store, now
        self._budgets: defaultdict[str, list[PodDisruptionBudget]] = defaultdict(list)
        for budget in cache.mirror.all(kinds.DISRUPTION_BUDGET.name, PodDisruptionBudget):
            self._budgets[budget.metadata.namespace].append(budget)

    def is_busy(self, node: CloudNode, policy: Policy) -> bool:
        name = node.metadata.name
        load, record = self._cache.tasks.loads.by_node.get(name, Load()), self._cache.nodes.by_name.get(name)
        capacity = record.facts.capacity if record else {}
        if gpus := plugin_gpus(capacity):
            return (plugin_gpus(load.used) + plugin_gpus(load.occupied)) / gpus >= policy.gpu_utilization_threshold
        if slices := self._store.slices_of(node):
            return self._fullest_pool(load, slices) >= policy.gpu_utilization_threshold
        shares = (
            (load.used.get(each, 0) + load.occupied.get(each, 0)) / capacity.get(each, 1) for each in (VCORE, MEMORY)
        )
        return max(shares) >= policy.utilization_threshold

    def obstacle(self, node: CloudNode) -> str:
        if is_protected(node):
            return "it is annotated scale-down-disabled"
        for pod in pods_to_evict(self._cache, node.metadata.name):
            if not pod.metadata.deletion_timestamp and (why := pinned(pod) or self._unsafe(pod)):
                return f"pod {pod.metadata.key} {why}"
        return ""

    def removal(self, name: str) -> NodeRemoval:
        pods = [pod for pod in pods_to_evict(self._cache, name) if not pod.metadata.deletion_timestamp]
        moved = tuple(pod.metadata.uid for pod in pods if pod.spec.priority >= EXPENDABLE_BELOW)
        return NodeRemoval(name, moved, frozenset(pod.metadata.uid for pod in pods if _is_waived(pod)))

    def _unsafe(self, pod: Pod) -> str:
        if _is_waived(pod) or pod.spec.priority < EXPENDABLE_BELOW:
            return ""
        meta = pod.metadata
        if not (meta.controller and meta.controller.kind in _REPLICATORS):
            return "has no controller that is known to replace it"
        if volume := _volume_with_data(pod):
            return f"has data in the local volume {volume}"
        budgets = [
            each
            for each in self._budgets[meta.namespace]
            if each.spec.selector and each.spec.selector.matches(meta.labels)
        ]
        if spent := next((each for each in budgets if each.status.disruptions_allowed < 1), None):
            return f"is covered by the disruption budget {spent.metadata.name}, which has nothing to spare"
        if meta.namespace == "kube-system" and not budgets and self._now - created_at(pod) < SYSTEM_POD_SECONDS:
            return "is in kube-system, has no disruption budget, and is under an hour old"
        return ""

    def _fullest_pool(self, load: Load, slices: list[SliceSpec]) -> float:
        sizes: Counter[tuple[str, str]] = Counter()
        for spec in slices:
            sizes[spec.driver, spec.pool.name] += len(spec.devices)
        results = (result for task in load.tasks for result in self._allocated_to(task))
        devices = {(result.driver, result.pool, result.device) for result in results if not result.admin_access}
        used = Counter((driver, pool) for driver, pool, _ in devices)
        return max((used[pool] / size for pool, size in sizes.items() if size), default=0)

    def _allocated_to(self, task: Task) -> Iterator[DeviceResult]:
        names = [one.claim for one in task.facts.claims]
        if extended := task.pod.status.extended_resource_claim_status:
            names.append(extended.resource_claim_name)
        for name in names:
            key = f"{task.pod.metadata.namespace}/{name}"
            claim = self._cache.mirror.get(kinds.RESOURCE_CLAIM.name, key, ResourceClaim)
            if claim and claim.status.allocation:
                yield from claim.status.allocation.devices.results


def pods_to_evict(cache: Cache, node: str) -> list[Pod]:
    """The pods that have to leave before the node can, those that are being bound to it included."""
    pods = (task.pod for task in cache.tasks.loads.tasks_on(node))
    return [pod for pod in pods if not (_is_daemon(pod) or _MIRROR in pod.metadata.annotations)]


def evictable_daemons(cache: Cache, node: str, *, by_default: bool) -> list[Pod]:
    pods = (task.pod for task in cache.tasks.loads.tasks_on(node) if _is_daemon(task.pod))
    return [pod for pod in pods if pod.metadata.annotations.get(EVICT_DAEMON, str(by_default).lower()) == "true"]


def delays_deletion(node: CloudNode) -> bool:
    return any(key.startswith(DELAY_DELETION) for key in node.metadata.annotations)


def pinned(pod: Pod) -> str:
    value = pod.metadata.annotations.get(SAFE_TO_EVICT)
    return f"is annotated safe-to-evict: {value}" if value in ("false", "on-completion") else ""


def _is_waived(pod: Pod) -> bool:
    return pod.metadata.annotations.get(SAFE_TO_EVICT) == "true"


def _is_daemon(pod: Pod) -> bool:
    controller = pod.metadata.controller
    return controller is not None and controller.kind == "DaemonSet"


def _volume_with_data(pod: Pod) -> str:
    may_be_lost = [name.strip() for name in pod.metadata.annotations.get(SAFE_VOLUMES, "").split(",")]
    local = (one for one in pod.spec.volumes if one.host_path or (one.empty_dir and one.empty_dir.medium != "Memory"))
    return next((volume.name for volume in local if volume.name not in may_be_lost), "")
