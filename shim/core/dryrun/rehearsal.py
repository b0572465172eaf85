"""Schedules what waits on a stage, in the real order, with preemption carried out at once."""

from functools import partial

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.attempts import Attempts, Placed, Refused
from shim.core.dryrun.stage import Stage
from shim.core.explain.records import victim
from shim.core.gangs.fitting import Kept
from shim.core.preemption.forecast import Forecast, forecast
from shim.core.queues.lanes import Lane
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
        self._objections: dict[Lane, str] = {}  # to preemption
        self.victims: list[Record] = []
        self.delays: dict[Ask, float] = {}  # of the asks that are placed only after others have gone

    @property
    def cut_short(self) -> bool:
        return self._work >= MAX_WORK

    def run(self) -> None:
        self._place_all(None)
        while not self.cut_short and (lane := self._next_to_preempt()):
            if plan := self._make_room(lane):
                self._take_room(lane, plan)
                self._place_all(plan.delay)

    def refusal(self, ask: Ask) -> Record:
        lane = self._stage.backlog.lane_of.get(ask)
        if not (lane and lane.verdict and lane.parked):
            return {"reason": "not tried, as the plan reached its limit of work"}
        return {"reason": lane.verdict.describe(ask), "preemption": self._objections.get(lane, "")}

    def _place_all(self, delay: float | None) -> None:
        """One pod may be what another waits for, so those refused get another try after any progress."""
        backlog = self._stage.backlog
        while self._pass(delay):
            for lane in list(backlog.lanes.values()):
                backlog.wake(lane)

    def _pass(self, delay: float | None) -> bool:
        stage, progress = self._stage, False
        while not self.cut_short:
            stage.seating.review()
            if (lane := stage.backlog.next(stage.queues.root)) is None:
                return progress
            app, ask = lane.head()
            outcome = self._attempts.attempt(app, ask)
            if isinstance(outcome, Refused):
                self._work += outcome.misfit.tries
                stage.backlog.park(lane, ask, outcome.verdict)
                lane.obstacle = outcome.misfit.verdict
            else:
                self._work += len(outcome.asks)
                self._placed(app, outcome, delay)
                progress = True
        return False

    def _placed(self, app: Application, placed: Placed, delay: float | None) -> None:
        stage = self._stage
        for ask in placed.asks:
            if ask in stage.backlog.lane_of:
                stage.backlog.remove(app, ask)
            if delay is not None:
                self.delays[ask] = delay
        stage.apps.placed(app)
        stage.backlog.usage_changed(app)
        stage.seating.placed(app, placed.asks, placed.replaced)

    def _next_to_preempt(self) -> Lane | None:
        lanes = self._stage.backlog.lanes.values()
        return next((lane for lane in lanes if lane.size and lane.parked and lane not in self._objections), None)

    def _make_room(self, lane: Lane) -> Forecast | None:
        stage = self._stage
        assert lane.obstacle
        plan = forecast(stage, self._attempts.fitting, *lane.head(), lane.obstacle)
        self._work += FAILED_SEARCH_WORK if plan.objection else SEARCH_WORK
        going = [*plan.victims, *(ask for node in plan.nodes.values() for ask in stage.departures.on(node))]
        if not going:
            self._objections[lane] = plan.objection
            return None
        self.victims += [victim(ask) for ask in plan.victims if not ask.stand_in]
        for ask in dict.fromkeys(going):
            self._evict(ask)
        return plan

    def _take_room(self, lane: Lane, plan: Forecast) -> None:
        """Each seat goes to the node that was cleared for it."""
        app, _ = lane.head()
        seats = list(plan.nodes)
        kept: Kept = {}
        for seat, node in plan.nodes.items():
            kept.setdefault(seat.task_group, []).append(node)
        self._stage.backlog.wake(lane)
        if self._attempts.fitting.fit(app, seats, kept) is None:
            self._placed(app, Placed(seats), plan.delay)

    def _evict(self, ask: Ask) -> None:
        """It stays among the departures, so that it counts against its disruption budget."""
        stage = self._stage
        if ask not in stage.departures:
            stage.departures.pencil(ask)
            stage.ledger.on_undo(partial(stage.departures.erase, ask))
        stage.ledger.suppose_evicted(ask)
