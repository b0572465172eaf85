"""Schedules what waits on a stage, in the real order, with preemption carried out at once."""

from functools import partial

from shim.core.attempts import Attempts, Placed, Refused
from shim.core.gangs.fitting import Kept
from shim.core.preemption.forecast import Forecast, forecast
from shim.core.queueing.classes import EquivalenceClass
from shim.core.simulation.explain.records import victim
from shim.core.simulation.stage import Stage
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.views.view import Record

# The work of one rehearsal, counted in seats tried.
MAX_WORK = 5000
SEARCH_WORK = 20
FAILED_SEARCH_WORK = 200


class Rehearsal:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._attempts = Attempts(stage)
        self._work = 0
        self._objections: dict[EquivalenceClass, str] = {}  # to preemption
        self.victims: list[Record] = []
        self.delays: dict[Ask, float] = {}  # of the asks that are placed only after others have gone

    @property
    def cut_short(self) -> bool:
        return self._work >= MAX_WORK

    def run(self) -> None:
        self._place_all(None)
        while not self.cut_short and (eclass := self._next_to_preempt()):
            if plan := self._make_room(eclass):
                self._take_room(eclass, plan)
                self._place_all(plan.delay)

    def refusal(self, ask: Ask) -> Record:
        eclass = self._stage.backlog.class_of.get(ask)
        if not (eclass and eclass.diagnosis and eclass.unschedulable):
            return {"reason": "not tried, as the plan reached its limit of work"}
        return {"reason": eclass.diagnosis.describe(ask), "preemption": self._objections.get(eclass, "")}

    def _place_all(self, delay: float | None) -> None:
        """One pod may be what another waits for, so those refused get another try after any progress."""
        backlog = self._stage.backlog
        while self._pass(delay):
            for eclass in list(backlog.classes.values()):
                backlog.requeue(eclass)

    def _pass(self, delay: float | None) -> bool:
        stage, progress = self._stage, False
        while not self.cut_short:
            stage.seating.review()
            if (eclass := stage.backlog.next(stage.queues.root)) is None:
                return progress
            app, ask = eclass.head()
            outcome = self._attempts.attempt(app, ask)
            if isinstance(outcome, Refused):
                self._work += outcome.misfit.tries
                stage.backlog.mark_unschedulable(eclass, ask, outcome.diagnosis)
                eclass.obstacle = outcome.misfit.diagnosis
            else:
                self._work += len(outcome.asks)
                self._placed(app, outcome, delay)
                progress = True
        return False

    def _placed(self, app: Application, placed: Placed, delay: float | None) -> None:
        stage = self._stage
        for ask in placed.asks:
            if ask in stage.backlog.class_of:
                stage.backlog.remove(app, ask)
            if delay is not None:
                self.delays[ask] = delay
        stage.apps.placed(app)
        stage.backlog.usage_changed(app)
        stage.seating.placed(app, placed.asks, placed.replaced)

    def _next_to_preempt(self) -> EquivalenceClass | None:
        classes = self._stage.backlog.classes.values()
        return next(
            (eclass for eclass in classes if eclass.size and eclass.unschedulable and eclass not in self._objections),
            None,
        )

    def _make_room(self, eclass: EquivalenceClass) -> Forecast | None:
        stage = self._stage
        assert eclass.obstacle
        plan = forecast(stage, self._attempts.fitting, *eclass.head(), eclass.obstacle)
        self._work += FAILED_SEARCH_WORK if plan.objection else SEARCH_WORK
        going = [*plan.victims, *(ask for node in plan.nodes.values() for ask in stage.departures.on(node))]
        if not going:
            self._objections[eclass] = plan.objection
            return None
        self.victims += [victim(ask) for ask in plan.victims if not ask.stand_in]
        for ask in dict.fromkeys(going):
            self._evict(ask)
        return plan

    def _take_room(self, eclass: EquivalenceClass, plan: Forecast) -> None:
        """Each seat goes to the node that was cleared for it."""
        app, _ = eclass.head()
        seats = list(plan.nodes)
        kept: Kept = {}
        for seat, node in plan.nodes.items():
            kept.setdefault(seat.task_group, []).append(node)
        self._stage.backlog.requeue(eclass)
        if self._attempts.fitting.fit(app, seats, kept) is None:
            self._placed(app, Placed(seats), plan.delay)

    def _evict(self, ask: Ask) -> None:
        """It stays among the departures, so that it counts against its disruption budget."""
        stage = self._stage
        if ask not in stage.departures:
            stage.departures.pencil(ask)
            stage.transaction.on_undo(partial(stage.departures.erase, ask))
        stage.transaction.evict(ask)
