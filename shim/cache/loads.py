"""What runs on each node. It is kept by the node's name, so it needs neither the node to exist nor to last."""

from dataclasses import dataclass, field

from shim.cache.records import Task, View
from shim.model.resources import add_into


@dataclass(slots=True)
class Load:
    used: dict[str, int] = field(default_factory=dict)  # by our pods, those being bound included
    occupied: dict[str, int] = field(default_factory=dict)  # by other schedulers' pods
    tasks: dict[Task, None] = field(default_factory=dict)
    # When a pod that we did not place last arrived, and when one that repels others did.
    arrival_at: int = 0
    repellent_at: int = 0


class Loads:
    def __init__(self) -> None:
        self.by_node: dict[str, Load] = {}

    def count(self, task: Task, sequence: int) -> None:
        """Bring the task's share in line with its node and size."""
        before = task.counted
        now = View(task.facts, task.node) if task.node else None
        if now == before:
            return
        if now:
            load = self.by_node.get(now.node) or self.by_node.setdefault(now.node, Load())
            add_into(load.used if task.app else load.occupied, now.facts.size)
            load.tasks[task] = None
            if not task.decision and not (before and before.node == now.node):
                load.arrival_at = sequence
                load.repellent_at = sequence if now.facts.repels else load.repellent_at
        if before:
            load = self.by_node[before.node]
            add_into(load.used if task.app else load.occupied, before.facts.size, -1)
            if before.node != task.node:
                del load.tasks[task]
            if not load.tasks:
                del self.by_node[before.node]
        task.counted = now

    def forget_told(self) -> None:
        """A new core numbers from the start, and hears of every pod before it decides."""
        for load in self.by_node.values():
            load.arrival_at = load.repellent_at = 0

    def tasks_on(self, node: str) -> list[Task]:
        load = self.by_node.get(node)
        return list(load.tasks) if load else []
