"""Which nodes the waiting pods need. Queues admit them in their order, and only what is admitted gets nodes."""

from shim.core.attempts import seats_with
from shim.core.partition import Partition
from shim.core.queueing.order import app_rank, ask_rank
from shim.core.simulation.scaling.packing import Packing
from shim.core.simulation.scaling.quotas import Quotas
from shim.core.simulation.scaling.shapes import Shapes
from shim.core.simulation.scaling.sketch import Sketch
from shim.core.simulation.scaling.supply import Supply
from shim.core.simulation.scaling.wholes import Wholes
from shim.core.stand_ins import shared_claims
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, total_size
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.reservations import holder_of
from shim.core.views.view import Work
from shim.model.scaling import EXPENDABLE_BELOW, Growth, GrowthQuestion
from shim.util.ranking import Rank


class GrowthPlan:
    def __init__(self, partition: Partition, question: GrowthQuestion) -> None:
        self._partition, self._question = partition, question
        self._waiting = list(partition.backlog.class_of)
        self._sketch, self._supply, self._quotas = Sketch(partition), Supply(dict(question.allowance)), Quotas()
        self._shapes = Shapes(self._sketch, question.offers, shared_claims(ask for ask in self._waiting if ask.claims))
        self._wholes = Wholes(self._sketch, self._supply, self._shapes)
        self._ranks: dict[Ask, Rank] = {}
        self._gangs: dict[Application, str] = {}  # why it gets no nodes; empty if it does
        self._seated: dict[Ask, None] = {}

    def make(self) -> Work[Growth]:
        sketch, shapes = self._sketch, self._shapes
        yield from sketch.in_slices(self._waiting, self._screen)
        yield from sketch.in_slices(shapes.all.values(), shapes.match)
        yield from sketch.in_slices(sorted(self._ranks, key=self._ranks.__getitem__), self._admit)
        yield from Packing(sketch, self._supply, shapes.all.values()).pack(list(self._wholes.planned.values()))
        new = {offer.group: count for offer in self._question.offers if (count := self._supply.new(offer))}
        unserved = {reason: pods for reason, pods in sketch.unserved.items() if pods}
        return Growth(new, sketch.served, unserved, tuple(self._wholes.existing))

    def _screen(self, ask: Ask) -> None:
        """A pod that the scheduler has yet to try is left for the next plan."""
        eclass = self._partition.backlog.class_of.get(ask)
        if not (ask.app and eclass and eclass.diagnosis):
            return
        if reason := self._no_demand(ask, eclass.diagnosis):
            self._sketch.refuse(reason, [ask])
        elif (
            eclass.unschedulable
            or holder_of(ask) is ask.app
            or isinstance(self._partition.find(ask.app, ask), Diagnosis)
        ):
            self._shapes.classify(ask)
            self._ranks[ask] = (not ask.urgent, *app_rank(ask.app, ask.priority), *ask_rank(ask))

    def _no_demand(self, ask: Ask, diagnosis: Diagnosis) -> str:
        hold = self._partition.holds.by_holder.get(holder_of(ask))
        if diagnosis.quota:
            return diagnosis.describe(ask)
        if hold and hold.firm:
            return "room is being made for it by preemption"
        if ask.priority < EXPENDABLE_BELOW:
            return f"its priority is below {EXPENDABLE_BELOW}, so it is expendable"
        return "its pod-scale-up-delay has not passed" if ask.key in self._question.ignored else ""

    def _admit(self, ask: Ask) -> None:
        app, shape = ask.app, self._shapes.of.get(ask)
        if not (app and shape and self._sketch.waits(ask)):
            return
        if holder_of(ask) is app:
            if app not in self._gangs:
                self._gangs[app] = self._plan_whole(app, seats_with(ask))
            if reason := self._gangs[app]:
                self._sketch.refuse(reason, [ask])
            if reason or ask in self._seated:
                return
        if not shape.entangled:
            reason = self._plan_single(app, ask)
        else:
            reason = "it follows once its gang runs" if holder_of(ask) is app else self._plan_whole(app, [ask])
        if reason:
            self._sketch.refuse(reason, [ask])

    def _plan_single(self, app: Application, ask: Ask) -> str:
        """A pod that can get no node must not use up quota."""
        shape = self._shapes.of[ask]
        if not any(map(self._supply.left, shape.offers)) and not self._wholes.planned:
            return shape.hopeless or self._supply.shortage(shape.offers)
        if not shape.offers:
            return shape.hopeless
        charge = {**ask.resources, **shape.device_charge}
        if cause := self._quotas.objection(app, charge):
            return cause.text
        self._quotas.charge(app, charge)
        shape.admitted.append(ask)
        return ""

    def _plan_whole(self, app: Application, seats: list[Ask]) -> str:
        if not seats or any(seat not in self._shapes.of for seat in seats):
            return "not all of its gang counts as demand yet"
        if cause := self._quotas.objection(app, total_size(seats)):
            return cause.text
        seated = self._wholes.find(app, seats)
        if isinstance(seated, str):
            return seated
        if cause := self._quotas.objection(app, seated.charge):
            return cause.text
        self._quotas.charge(app, seated.charge)
        self._wholes.adopt(seated)
        self._seated.update(dict.fromkeys(seats))
        return ""
