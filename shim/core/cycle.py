"""The scheduling cycle: take the next pod group in queue order, and run the actions on it.

This is the only loop that schedules. The live core sends out what it decides. `plan`, `explain`, start estimates and
the node planner run it in a transaction that is rolled back.
"""

from collections.abc import Sequence

from shim.core.actions.action import Action, Attempt
from shim.core.actions.registry import ACTIONS
from shim.core.gangs.client_gangs import ClientGangs
from shim.core.gangs.controller import GangController
from shim.core.partition import Partition
from shim.core.queueing.requeue import Requeuer


class Cycle:
    def __init__(self, partition: Partition, actions: Sequence[type[Action]] = ACTIONS) -> None:
        self._partition = partition
        self.actions = [action(partition) for action in actions]
        self.gangs = GangController(partition)
        self._client_gangs = ClientGangs(partition)
        self._requeuer = Requeuer(partition.backlog, partition.framework, partition.amounts, partition.context)
        self.attempts = 0

    def step(self) -> int:
        """Does one piece of work and gives its cost, in pods tried. It is 0 when there is nothing to do."""
        root = self._partition.queues.root
        self.gangs.review()
        self._client_gangs.review()
        self._requeuer.requeue(root)
        for action in self.actions:
            if cost := action.resume():
                return cost
        eclass = self._partition.backlog.next(root)
        if eclass is None:
            return 0
        self.attempts += 1
        attempt = Attempt.of(eclass)
        for action in self.actions:
            action.run(attempt)
            if attempt.placed or attempt.postponed:
                break
        return attempt.cost + attempt.preparation_cost
