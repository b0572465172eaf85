"""Which GPUs each node has and who holds them, for utilization and fragmentation."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from shim.model.devices import Allocation, ResourceSlice


class Gpus:
    def __init__(self) -> None:
        self.capacity: Counter[str] = Counter()  # by node
        self._units: dict[tuple[str, str, str], Hashable] = {}  # the GPU that a device is, or is a part of
        self._held: dict[str, dict[str, tuple[str, list[Hashable]]]] = {}  # by node and pod: its queue and GPUs
        self._shares: dict[str, dict[str, tuple[int, float]]] = {}  # by node and queue: used and scattered
        self.used: Counter[str] = Counter()  # by queue
        # The free GPUs of nodes that are partly used, divided among the queues that use them.
        self.scattered: defaultdict[str, float] = defaultdict(float)

    def publish(self, slice_: ResourceSlice) -> None:
        """Every node-local device counts."""
        spec = slice_.spec
        self.capacity[spec.node_name] += spec.whole_devices if spec.node_name else 0
        for device in spec.devices if spec.node_name else ():
            whole = device.consumes_counters[0].counter_set if device.consumes_counters else device.name
            self._units[spec.driver, spec.pool.name, device.name] = (spec.driver, spec.pool.name, whole)

    def take(self, node: str, pod: str, queue: str, plugin: int, allocations: Iterable[Allocation]) -> None:
        results = (result for each in allocations for result in each.devices.results if not result.admin_access)
        units = [unit for result in results if (unit := self._units.get((result.driver, result.pool, result.device)))]
        if units := units + [(pod, number) for number in range(min(plugin, self.capacity[node]))]:
            self._held.setdefault(node, {})[pod] = (queue, units)
            self._recount(node)

    def give_back(self, node: str, pod: str) -> None:
        if self._held.get(node, {}).pop(pod, None):
            self._recount(node)

    def _recount(self, node: str) -> None:
        holders = {unit: queue for queue, units in reversed(self._held[node].values()) for unit in units}
        free = max(0, self.capacity[node] - len(holders))
        shares = {queue: (count, free * count / len(holders)) for queue, count in Counter(holders.values()).items()}
        for sign, amounts in ((-1, self._shares.get(node, {})), (1, shares)):
            for queue, (used, scattered) in amounts.items():
                self.used[queue] += sign * used
                self.scattered[queue] += sign * scattered
        self._shares[node] = shares
