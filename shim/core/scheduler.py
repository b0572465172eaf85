"""The scheduling pass: wake what may have been helped, take the next ask, place it or park its class."""

import msgspec

from shim.config.spec import QueueConfiguration
from shim.core.attempts import Attempts, Refused
from shim.core.gangs.handshakes import Handshakes
from shim.core.gangs.rooms import room_of
from shim.core.gangs.seating import Seating
from shim.core.intake.asks import write_allocation
from shim.core.partition import Partition
from shim.core.preemption.keeper import Keeper, search_timer
from shim.core.preemption.preemptor import Preemptor
from shim.core.preemption.recovery import restore_holds
from shim.core.preemption.shrinking import Shrinking
from shim.core.queueing.classes import EquivalenceClass
from shim.core.queueing.requeue import Requeuer, rest_timer
from shim.core.reporter import Reporter
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.nodes import Node
from shim.core.state.reservations import Holder, holder_of

# In tries of an ask. It keeps a run short while room is sought, as no decision leaves until the run ends.
SEARCH_COST = 10
# A gang that was refused after placing this many seats rests in proportion, so that it cannot take all the time.
COSTLY_TRIES = 50
REST_PER_TRY = 0.001


class Scheduler:
    """It is the partition's `Watcher`."""

    def __init__(self, partition: Partition, registration: str) -> None:
        self._partition, self._registration = partition, registration
        partition.watcher = self
        partition.backlog.on_class_closed = self._cancel_timers
        self.placing = Attempts(partition)
        self.seating = Seating(partition)
        self._handshakes = Handshakes(partition)
        self.keeper = Keeper(partition)
        self.preemptor = Preemptor(partition, self.placing.fitting, self.keeper)
        self._shrinking = Shrinking(partition, self.keeper)
        self._reporter = Reporter(partition)
        self._requeuer = Requeuer(partition, self.placing.fitting)
        self._searched_last = False
        self.sequence = 0  # of the last request applied
        self.decisions = 0
        self.attempts = 0

    def step(self) -> int:
        """Try one ask, or take a search for room a little further; the two take turns. Gives its cost, 0 if idle."""
        partition = self._partition
        self.seating.review()
        self._handshakes.review()
        self._requeuer.requeue()
        eclass = partition.backlog.next(partition.queues.root)
        self._searched_last = self.preemptor.busy and (eclass is None or not self._searched_last)
        if self._searched_last:
            self.preemptor.step()
            return SEARCH_COST
        if eclass:
            self._try(eclass)
            return 1
        return 0

    def report_waiting(self) -> None:
        self._reporter.report()
        self._report_rooms()

    def configure(self, document: QueueConfiguration, *, standing_by: bool) -> None:
        self.preemptor.reconsider_all()
        self._partition.configure(document)
        if not standing_by:
            self._shrinking.review()

    def stand_by(self) -> None:
        """Decide nothing, but let nothing pile up: a standby may be held for months."""
        self.seating.review()
        self._report_rooms()
        self._partition.hints.take()
        self._partition.backlog.settle()

    def recover(self) -> None:
        """The whole cluster has been told."""
        self.seating.review()
        restore_holds(self._partition, self.keeper)
        self._shrinking.review()

    def entered(self, ask: Ask) -> None:
        self.seating.entered(ask)
        self._handshakes.review_later(ask.app)
        if ask.app and ask.node:
            self._reporter.quota_spent(ask.app)

    def leaving(self, ask: Ask) -> None:
        self.preemptor.holder_changed(holder_of(ask))
        self.seating.left(ask)

    def gone(self, ask: Ask) -> None:
        self.keeper.gone(ask)
        self._handshakes.gone(ask)

    def regrouped(self, app: Application) -> None:
        if app.gang:
            self.seating.review_later(app)
            outdated: list[Holder] = [*app.asks] if app.gang.waiting else [app]
            for holder in outdated:
                self._close_hold(holder, served=app.gang.admitted)

    def node_leaving(self, node: Node) -> None:
        self.preemptor.interrupt()
        for ask in list(node.asks.values()):
            if hold := self._partition.holds.by_stand_in.get(ask):
                self.keeper.close(hold)

    def _report_rooms(self) -> None:
        partition = self._partition
        for app in self.seating.changed if partition.reports_rooms else ():
            partition.outbox.rooms[app.id] = room_of(partition, partition.apps.active.get(app.id, app))
        self.seating.changed.clear()

    def _try(self, eclass: EquivalenceClass) -> None:
        self.attempts += 1
        app, ask = eclass.head()
        holder = holder_of(ask)
        outcome = self.placing.attempt(app, ask)
        if isinstance(outcome, Refused):
            self._refused(eclass, app, ask, outcome)
            return
        self._close_hold(holder, served=True)
        for placed in outcome.asks:
            self._announce(app, placed)
        self.seating.placed(app, outcome.asks, outcome.replaced)
        self._handshakes.placed(app, ask)

    def _refused(self, eclass: EquivalenceClass, app: Application, ask: Ask, refusal: Refused) -> None:
        partition, misfit = self._partition, refusal.misfit
        partition.backlog.mark_unschedulable(eclass, ask, refusal.diagnosis)
        if misfit.tries >= COSTLY_TRIES:
            eclass.rests_until = partition.timers.now + misfit.tries * REST_PER_TRY
        for plugin in misfit.seat.plugins:
            plugin.refused(misfit.seat, misfit.diagnosis)
        self.preemptor.refused(eclass, ask, refusal)
        self.seating.refused(app, eclass, misfit)

    def _close_hold(self, holder: Holder, *, served: bool) -> None:
        holds = self._partition.holds.by_holder
        if holder in holds:
            self.preemptor.holder_changed(holder)
        if hold := holds.get(holder):
            self.keeper.close(hold, served=served)

    def _cancel_timers(self, eclass: EquivalenceClass) -> None:
        self._partition.timers.cancel(rest_timer(eclass))
        self._partition.timers.cancel(search_timer(eclass))

    def _announce(self, app: Application, ask: Ask) -> None:
        """The ask has been placed for good."""
        partition, node = self._partition, ask.node
        assert node
        partition.backlog.remove(app, ask)
        partition.count_allocation(app, ask, node)
        self.preemptor.placed(ask)
        self._reporter.quota_spent(app)
        if ask.stand_in:
            return
        message = write_allocation(ask, partition.qualified_name)
        if ask.revision:
            self.decisions += 1
            decision = message.decision
            decision.number, decision.registration, decision.sequence = (
                self.decisions,
                self._registration,
                self.sequence,
            )
            decision.revision, decision.node_uid = ask.revision, node.facts.uid
            for name, grant in ask.grants.items():
                decision.grants[name] = msgspec.json.encode(grant)
        partition.outbox.allocations.append(message)
