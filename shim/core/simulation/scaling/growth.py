"""Which nodes the waiting pods need. Queues admit them in their order, and only what is admitted gets nodes."""

from shim.core.actions.action import Action, Attempt
from shim.core.partition import Partition
from shim.core.simulation.dry_run import dry_run
from shim.core.simulation.query import Work
from shim.core.simulation.scaling.node_plan import NodePlan
from shim.core.simulation.scaling.packing import BinPacking
from shim.core.simulation.scaling.pod_groups import GroupPlanner
from shim.core.simulation.scaling.shapes import Shapes
from shim.core.simulation.scaling.supply import NodeSupply
from shim.core.state.accounts import QuotaTally
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, total_size
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import Allocated, UsageChanging
from shim.core.state.pod_groups import Gang, pod_group_of
from shim.core.state.reservations import shared_claims
from shim.model.resources import add_into
from shim.model.scaling import EXPENDABLE_BELOW, Growth, GrowthQuestion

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


def _in_line(partition: Partition) -> list[Ask]:
    """As the cycle would place them if there were nodes for all. Those that it did not reach follow, by class."""
    with dry_run(partition, [_Admit]) as run:
        run.enqueue_waiting(MAX_ORDERED)
        partition.backlog.backfilling = {}
        for eclass in list(partition.backlog.waitlist):
            partition.backlog.requeue(eclass)
        run.settle()
    class_of = partition.backlog.class_of
    classes = dict.fromkeys([*filter(None, map(class_of.get, run.placed_at)), *run.live_classes])
    return list(dict.fromkeys([*run.placed_at, *(ask for eclass in classes for ask in eclass)]))


class GrowthPlan:
    def __init__(self, partition: Partition, question: GrowthQuestion) -> None:
        self._partition, self._question = partition, question
        self._waiting = _in_line(partition)
        self._plan = NodePlan(partition, self._waiting)
        self._supply, self._quotas = NodeSupply(dict(question.allowance)), QuotaTally()
        self._shapes = Shapes(self._plan, question.offers, shared_claims(ask for ask in self._waiting if ask.claims))
        self._groups = GroupPlanner(self._plan, self._supply, self._shapes)
        self._demand: list[Ask] = []
        self._gangs: dict[Gang, str] = {}  # why it gets no nodes; empty if it does
        self._placed: dict[Ask, None] = {}

    def make(self) -> Work[Growth]:
        plan, shapes = self._plan, self._shapes
        yield from plan.in_slices(self._waiting, self._screen)
        yield from plan.in_slices(shapes.all.values(), shapes.match)
        yield from plan.in_slices(self._demand, self._admit)
        yield from BinPacking(plan, self._supply, shapes.all.values()).pack(list(self._groups.planned.values()))
        new = {offer.group: count for offer in self._question.offers if (count := self._supply.new(offer))}
        unserved = {reason: pods for reason, pods in plan.unserved.items() if pods}
        return Growth(new, plan.served, unserved, tuple(self._groups.existing))

    def _screen(self, ask: Ask) -> None:
        """A pod that the scheduler has yet to try is left for the next plan."""
        eclass = self._partition.backlog.class_of.get(ask)
        if not (ask.app and eclass and eclass.diagnosis):
            return
        if reason := self._no_demand(ask, eclass.diagnosis):
            self._plan.refuse(reason, [ask])
        elif (
            eclass.unschedulable
            or isinstance(eclass.key, Gang)
            or isinstance(self._partition.find(ask.app, ask), Diagnosis)
        ):
            self._shapes.classify(ask)
            self._demand.append(ask)

    def _no_demand(self, ask: Ask, diagnosis: Diagnosis) -> str:
        reservation = self._partition.reservations.of(ask)
        if diagnosis.quota:
            return diagnosis.describe(ask)
        if reservation and reservation.preempting:
            return "room is being made for it by preemption"
        if ask.priority < EXPENDABLE_BELOW:
            return f"its priority is below {EXPENDABLE_BELOW}, so it is expendable"
        return "its pod-scale-up-delay has not passed" if ask.key in self._question.ignored else ""

    def _admit(self, ask: Ask) -> None:
        app, shape = ask.app, self._shapes.of.get(ask)
        if not (app and shape and self._plan.waits(ask)):
            return
        group = pod_group_of(ask)
        if isinstance(group, Gang):
            if group not in self._gangs:
                self._gangs[group] = self._plan_whole(app, group.unplaced())
            if reason := self._gangs[group]:
                self._plan.refuse(reason, [ask])
            if reason or ask in self._placed:
                return
        if not shape.entangled:
            reason = self._plan_single(app, ask)
        else:
            reason = "it follows once its gang runs" if isinstance(group, Gang) else self._plan_whole(app, [ask])
        if reason:
            self._plan.refuse(reason, [ask])

    def _plan_single(self, app: Application, ask: Ask) -> str:
        """A pod that can get no node must not use up quota."""
        shape = self._shapes.of[ask]
        if not any(map(self._supply.left, shape.offers)) and not self._groups.planned:
            return shape.hopeless or self._supply.shortage(shape.offers)
        if not shape.offers:
            return shape.hopeless
        charge = dict(ask.resources)
        add_into(charge, shape.device_charge)
        if cause := self._quotas.objection(app, charge):
            return cause.text
        self._quotas.charge(app, charge)
        shape.admitted.append(ask)
        return ""

    def _plan_whole(self, app: Application, members: list[Ask]) -> str:
        if not members or any(member not in self._shapes.of for member in members):
            return "not all of its gang counts as demand yet"
        if cause := self._quotas.objection(app, total_size(members)):
            return cause.text
        assignment = self._groups.find(members)
        if isinstance(assignment, str):
            return assignment
        if cause := self._quotas.objection(app, assignment.charge):
            return cause.text
        self._quotas.charge(app, assignment.charge)
        self._groups.adopt(assignment)
        self._placed.update(dict.fromkeys(members))
        return ""
