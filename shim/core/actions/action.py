"""What an action is. To add one, subclass `Action` in a module of its own and list it in `registry.py`."""

from dataclasses import dataclass

from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.pod_groups import PodGroup, pod_group_of


@dataclass(slots=True)
class Attempt:
    """One turn of a pod group. Each action sees what those before it made of it."""

    eclass: EquivalenceClass
    ask: Ask  # the first of the class
    group: PodGroup
    placed: bool = False
    postponed: bool = False  # it cannot be tried yet, and is not refused either
    obstacle: Diagnosis | None = None  # why the first member that found no node did not
    cost: int = 1
    preparation_cost: int = 0

    @classmethod
    def of(cls, eclass: EquivalenceClass) -> "Attempt":
        ask = eclass.head()[1]
        return cls(eclass, ask, pod_group_of(ask))


class Action:
    """A dry run makes actions of its own, so whatever must outlast one belongs in the partition.

    An action changes the state through `partition.transaction`, and hears of other changes on `partition.bus`.
    """

    def __init__(self, partition: Partition) -> None:
        self.partition = partition

    def run(self, attempt: Attempt) -> None:
        """It is the group's turn, and no earlier action has placed it."""

    def resume(self) -> int:
        """Before each turn: does a little of any work that it put off, and gives the cost. 0 lets the turn go ahead."""
        return 0
