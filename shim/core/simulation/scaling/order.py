"""The order in which the cycle would place the waiting pods if there were nodes for all."""

from shim.core.actions.action import Action, Attempt
from shim.core.partition import Partition
from shim.core.simulation.dry_run import dry_run
from shim.core.state.asks import Ask
from shim.core.state.events import Allocated, UsageChanging
from shim.model.resources import add_into

# The dry run cannot pause, so it takes only so many from the fronts of the classes.
MAX_ORDERED = 1000


class _Admit(Action):
    """Charges a pod group to its queues, which moves them back in line, and gives it no nodes."""

    def run(self, attempt: Attempt) -> None:
        partition, app = self.partition, attempt.group.app
        partition.bus.emit(UsageChanging(app))
        for ask in dict.fromkeys([attempt.ask, *attempt.group.unplaced()]):
            partition.dequeue(app, ask)
            for usage in (app.allocated, *(account.allocated for account in app.accounts)):
                add_into(usage, ask.resources)
                add_into(usage, partition.framework.devices.least_charge(ask))
            partition.bus.emit(Allocated(ask))


def in_line(partition: Partition) -> list[Ask]:
    """The pods that the dry run did not reach follow, in the order of their classes."""
    with dry_run(partition, [_Admit]) as run:
        run.enqueue_waiting(MAX_ORDERED)
        partition.backlog.backfilling = {}
        for eclass in list(partition.backlog.waitlist):
            partition.backlog.requeue(eclass)
        run.settle()
    class_of = partition.backlog.class_of
    classes = dict.fromkeys([*filter(None, map(class_of.get, run.placed_at)), *run.live_classes])
    return list(dict.fromkeys([*run.placed_at, *(ask for eclass in classes for ask in eclass)]))
