"""The life of a gang: it waits, is admitted, is kept whole while it runs, and times out."""

from functools import partial

from shim.core.gangs.fitting import Misfit
from shim.core.gangs.gang import Gang, group_of
from shim.core.gangs.seats import Seats, with_rules_of
from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.stand_ins import shared_claims
from shim.core.state.applications import Application, AppState
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.model.gangs import GANG_EVENT

# Pods that are created together arrive one by one. For so long, the rest are taken to have the rules of the first.
ARRIVAL_SECONDS = 1.0


class Seating:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._seats = Seats(partition)
        self._stale: dict[Application, None] = {}
        self.changed: dict[Application, None] = {}  # whose stand-ins may have; the reader clears it

    def entered(self, ask: Ask) -> None:
        if ask.app and ask.app.gang and not ask.stand_in:
            if group := ask.app.gang.groups.get(ask.task_group):
                group.members[ask.key] = ask
                if ask.app.gang.waiting and with_rules_of(ask, group.spec.rules) != group.spec.rules:
                    self._partition.timers.set(group, ARRIVAL_SECONDS, partial(self.review_later, ask.app))
            self.review_later(ask.app)

    def left(self, ask: Ask) -> None:
        if ask.app and ask.app.gang:
            if group := ask.app.gang.groups.get(ask.task_group):
                (group.stand_ins if ask.stand_in else group.members).pop(ask.key, None)
                group.unready.pop(ask.key, None)
                if group.spec.topology:
                    self._partition.hints.announce(group)
            if ask.node or not ask.stand_in:
                self.review_later(ask.app)

    def review_later(self, app: Application) -> None:
        if app.gang:
            self._stale[app] = None

    def review(self) -> None:
        """Between batches, so that a pod which is only replaced by its next revision leaves no gap."""
        while self._stale:
            app = next(iter(self._stale))
            assert app.gang
            self._review(app, app.gang)
            self.changed[app] = self._stale.pop(app)

    def placed(self, app: Application, asks: list[Ask], replaced: list[Ask]) -> None:
        """`replaced` are the stand-ins, already lifted, that made way for a member."""
        gang = app.gang
        if gang is None or gang.dissolved:
            return
        self.changed[app] = None
        gang.started = gang.started or any(not ask.stand_in for ask in asks)
        if gang.waiting:
            self._admit(app, gang)
            self._tell(app, f"gang {app.id} has room for all of its members")
        elif not asks[0].stand_in and (group := group_of(asks[0])) and (group.seated or group.stand_ins):
            group.counts["replaced"] += bool(replaced)
            for stand_in in replaced:
                self._seats.remove(stand_in)
            if len(replaced) != 1 or not group.stand_ins:
                self.review_later(app)

    def refused(self, app: Application, eclass: EquivalenceClass, misfit: Misfit) -> None:
        gang = app.gang
        if gang is None or app.state is AppState.FAILING:
            return
        self.changed[app] = None
        if gang.waiting:
            gang.scarce = misfit.scarce
            self._run_clock(app, gang, misfit)
        elif eclass.urgent and not misfit.seat.stand_in and (group := group_of(misfit.seat)):
            unready = misfit.diagnosis.blocker is not None and not misfit.diagnosis.quota
            for ask in [ask for ask in eclass if (ask.key in group.unready) != unready]:
                if unready:
                    group.unready[ask.key] = None
                else:
                    del group.unready[ask.key]
                self.review_later(app)

    def _run_clock(self, app: Application, gang: Gang, misfit: Misfit) -> None:
        """It runs while no quota holds the gang back, from the moment that one member would fit."""
        if misfit.diagnosis.quota:
            self._stop_clock(gang)
        elif gang.overdue:
            self._time_out(app, gang)
        elif gang not in self._partition.timers and (misfit.placed or self._one_would_fit(app, gang)):
            self._start_clock(app, gang)
            outcome = "it fails" if gang.hard else "its pods go one by one"
            self._tell(app, f"gang {app.id} has {gang.timeout:g} s to fit as a whole; after that {outcome}")

    def _start_clock(self, app: Application, gang: Gang) -> None:
        self._partition.timers.set(gang, gang.timeout, partial(self._run_out, app, gang))

    def _run_out(self, app: Application, gang: Gang) -> None:
        """The review gives a waiting gang one last try, which also shows whether it waits for quota by now."""
        gang.overdue = True
        self.review_later(app)

    def _stop_clock(self, gang: Gang) -> None:
        gang.overdue = False
        self._partition.timers.cancel(gang)

    def _one_would_fit(self, app: Application, gang: Gang) -> bool:
        partition = self._partition
        samples = {partition.framework.signature(seat): seat for seat in gang.open_seats()}
        return any(not isinstance(partition.find(app, seat), Diagnosis) for seat in samples.values())

    def _review(self, app: Application, gang: Gang) -> None:
        partition = self._partition
        pods = [ask for ask in app.asks.values() if not ask.stand_in]
        live = [ask for ask in pods if ask.stays]
        self._find_footing(app, gang, live)
        gang.shared &= {entry.claim for ask in pods for entry in ask.claims}
        gang.shared |= shared_claims(live)
        gang.scarce = ()
        wanted = bool(live) and not gang.dissolved and app.state is not AppState.FAILING
        for group in gang.groups.values():
            self._seats.fill(app, gang, group, wanted=wanted)
        keeps_room = any(group.stand_ins for group in gang.groups.values())
        if not wanted or (gang.admitted and not keeps_room):
            self._stop_clock(gang)
        elif gang.admitted and gang not in partition.timers:
            self._start_clock(app, gang)
        if gang.waiting:
            partition.hints.announce(gang)
        if not pods and partition.apps.active.get(app.id) is app:
            partition.apps.lost_an_ask(app)

    def _find_footing(self, app: Application, gang: Gang, live: list[Ask]) -> None:
        """A gang that is found running counts as admitted, as after a restart. One that has stopped starts over."""
        running = any(ask.node for ask in live)
        if gang.waiting and running:
            self._admit(app, gang)
        gang.started = gang.started or (gang.admitted and running)
        if gang.admitted and not running and (gang.started or not live):
            self._start_over(app, gang)
        elif gang.admitted and gang.overdue:
            self._give_up_room(app, gang)

    def _admit(self, app: Application, gang: Gang) -> None:
        gang.admitted = True
        self._change_footing(app, gang)

    def _start_over(self, app: Application, gang: Gang) -> None:
        for group in gang.groups.values():
            self._seats.clear(group)
        gang.admitted = gang.started = False
        self._change_footing(app, gang)

    def _time_out(self, app: Application, gang: Gang) -> None:
        apps = self._partition.apps
        message = f"gang {app.id} did not fit as a whole within {gang.timeout:g} s"
        for group in gang.groups.values():
            group.counts["timed out"] += len(group.stand_ins)
        if gang.hard:
            apps.move(app, AppState.FAILING, message)
            self._tell(app, f"{message}, and has failed", warning=True)
        else:
            gang.dissolved = True
            apps.move(app, AppState.RESUMING, message)
            apps.move(app, AppState.ACCEPTED)
            self._tell(app, f"{message}; its pods now go one by one", warning=True)
        self._change_footing(app, gang)

    def _give_up_room(self, app: Application, gang: Gang) -> None:
        absent = 0
        for group in gang.groups.values():
            missing = max(0, group.size - group.succeeded - len(group.members))
            group.size -= missing
            group.counts["timed out"] += missing
            absent += missing
        gang.overdue = False
        if absent:
            self._tell(app, f"gang {app.id} gives up the room of {absent} member(s) that did not come in time")

    def _change_footing(self, app: Application, gang: Gang) -> None:
        self._stop_clock(gang)
        for ask in app.asks.values():
            self._partition.backlog.reclassify(ask)
        self._partition.watcher.regrouped(app)

    def _tell(self, app: Application, message: str, *, warning: bool = False) -> None:
        """One event for the gang, on its first pod. Each pod is told on its own why it waits."""
        pods = [ask for ask in app.asks.values() if not ask.stand_in]
        first = min(pods, key=lambda ask: (not ask.originator, ask.arrival))
        self._partition.outbox.notice(first, GANG_EVENT, message, warning=warning)
