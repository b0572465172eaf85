"""The plan: what the core would do given new work, another queue configuration, or nodes to drain."""

from collections.abc import Iterator

import msgspec

from shim.config.load import InvalidConfiguration, load
from shim.config.problems import quote
from shim.config.spec import QueueConfiguration
from shim.core.actions.consolidate.moves import MoveSearch
from shim.core.actions.reclaim.objections import objection
from shim.core.intake.allocations import AllocationIntake
from shim.core.intake.applications import ApplicationIntake
from shim.core.intake.asks import read_ask
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.simulation.dry_run import MAX_COST, DryRun, dry_run, set_cordoned
from shim.core.simulation.explain.records import granted_devices, victim
from shim.core.simulation.query import Invalid, NotFound, Record, Records
from shim.core.simulation.queue_changes import queue_changes, snapshot
from shim.core.simulation.start_times import Ends, Forecast, expected_ends, places_in_line
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import AskAdded
from shim.core.state.pod_groups import Gang, Subgroup, pod_group_of, subgroup_of
from shim.model.plans import MAX_PODS, Drain, Proposal, Work
from si_proto import si_pb2
from si_proto.extensions_pb2 import GangProgress

# Why preemption would not help is worked out for so many classes.
MAX_OBJECTIONS = 20


def plan(core: Core, encoded: str) -> Records:
    """`encoded` is a Proposal as JSON. All happens in one dry run, so scheduling waits for it."""
    proposal = msgspec.json.decode(encoded, type=Proposal)
    document = None if proposal.queues is None else _load(proposal.queues)
    partition = core.partition
    yield from _prepare_selectors(partition, proposal.work)
    ends = (yield from expected_ends(partition)) if proposal.work.asks else []
    pending = len(partition.backlog.class_of)
    with dry_run(partition) as run:
        record: Record = {}
        waiting = run.enqueue_waiting(MAX_PODS)
        if document:
            before = snapshot(partition.queues)
            partition.configure(document)
            record = {"queueChanges": queue_changes(before, partition.queues), "untried": pending - len(waiting)}
        drained, refusals = _drain(partition, proposal.drains)
        broken = _broken_gangs(drained, refusals)
        new, rejected = _submit(run, proposal.work)
        run.run([*new, *drained, *(waiting if document else ())])
        refusals |= _place_foreign(partition, drained)
        outcomes = _Outcomes(run, refusals)
        pods = [outcomes.of(ask) for ask in new]
        record |= {
            "pods": pods + rejected,
            "drained": [outcomes.of(ask) for ask in drained],
            "brokenGangs": [_broken(*each) for each in broken.items()],
            "started": [outcomes.of(ask) for ask in waiting if document and ask.node and not ask.reservation],
            "victims": [victim(*each) for each in run.evicted_from.items()],
            "cutShort": run.cut_short,
        }
        left = {ask: outcome for ask, outcome in zip(new, pods, strict=True) if ask in partition.backlog.class_of}
        if proposal.consolidate:
            record |= _consolidation(partition, list(left) if new else waiting)
        if left:
            _add_expected_starts(run, ends, left)
    yield record


def _consolidation(partition: Partition, asks: list[Ask]) -> Record:
    """For the first of their jobs in line that moves would help. Any pod that could move counts, whatever its queue."""
    backlog, budget = partition.backlog, MAX_COST
    backlog.settle()
    for eclass in sorted(filter(None, dict.fromkeys(map(backlog.class_of.get, asks))), key=backlog.position):
        if budget > 0 and eclass.obstacle and eclass.obstacle.lacks_capacity:
            group = pod_group_of(eclass.head()[1])
            search = MoveSearch(partition, group, lambda _: True)
            if (found := search.run()) and found.moves:
                moves = [
                    {"name": repr(ask), "from": origin.name, "to": to.node.name} for ask, origin, to in found.moves
                ]
                return {"moves": moves, "movesFor": str(group), "helped": [repr(ask) for ask in found.places]}
            budget -= search.cost
    return {"moves": [], "movesFor": "", "helped": []}


def _add_expected_starts(run: DryRun, ends: Ends, outcomes: dict[Ask, Record]) -> None:
    """The dry run goes on in time, so this comes last."""
    positions = places_in_line(run.partition)
    for ask, outcome in outcomes.items():
        outcome["position"] = ask.app and positions.get(ask.app)
    forecast = Forecast(run, ends)
    forecast.run(outcomes)
    for ask, outcome in outcomes.items():
        outcome["start"] = forecast.record(ask)


def _prepare_selectors(partition: Partition, work: Work) -> Iterator[None]:
    """Ahead of the dry run, which cannot pause. The results are kept by what the claims ask for."""
    if not any(message.facts.claims for message in map(si_pb2.Allocation.FromString, work.asks)):
        return
    with dry_run(partition) as run:
        preparation = partition.framework.devices.preparation(_submit(run, work)[0])
    yield from preparation


def _load(text: str) -> QueueConfiguration:
    try:
        return load(text)
    except InvalidConfiguration as error:
        raise Invalid(f"the queue configuration is invalid: {error}") from None


def _drain(partition: Partition, drains: tuple[Drain, ...]) -> tuple[list[Ask], dict[Ask, str]]:
    """Each pod stands for the one that its controller would make in its place. Also gives those that cannot leave."""
    asks: list[Ask] = []
    for drain in drains:
        node = partition.nodes.by_name.get(drain.node)
        if node is None:
            raise NotFound(f"the core has no node {quote(drain.node)}")
        set_cordoned(partition, node, True)
        asks += [node.asks[key] for key in drain.pods if key in node.asks and node.asks[key].stays]
    asks = list(dict.fromkeys(asks))
    refusals = {ask: why for ask in asks if (why := _protection(partition, ask))}
    for ask in asks:
        if ask not in refusals:
            partition.transaction.evict(ask)
            if ask.app:
                partition.transaction.preserve(ask.app)
                partition.enqueue(ask.app, ask)
                partition.bus.emit(AskAdded(ask))
    return asks, refusals


def _protection(partition: Partition, ask: Ask) -> str:
    """A drain waits for each replacement, so only a budget that allows no disruption at all stops it."""
    covering = partition.budgets.covering(ask)
    if len(covering) > 1:
        return "it is under two disruption budgets, so the Eviction API refuses to evict it"
    if covering and covering[0].status.disruptions_allowed <= 0:
        return f"disruption budget {covering[0].metadata.key} does not allow its eviction"
    return ""


def _place_foreign(partition: Partition, drained: list[Ask]) -> dict[Ask, str]:
    """Other schedulers' pods have no queue, and are taken to follow the same plugins."""
    refusals = {}
    for ask in drained:
        if ask.app is None and ask.node is None:
            found = partition.framework.find(ask, {})
            if isinstance(found, Diagnosis):
                refusals[ask] = found.describe(ask)
            else:
                partition.transaction.allocate(ask, *found)
    return refusals


def _submit(run: DryRun, work: Work) -> tuple[list[Ask], list[Record]]:
    """The new asks, and the outcomes of those whose application is rejected."""
    partition = run.partition
    _create_objects(partition, work)
    rejections = _add_applications(run, work)
    asks: list[Ask] = []
    rejected: list[Record] = []
    for message in map(si_pb2.Allocation.FromString, work.asks):
        app = partition.apps.active.get(message.applicationID)
        ask = read_ask(message, app, partition.timers.now, partition.next_arrival())
        if app:
            partition.add_ask(ask, None, {})
            asks.append(ask)
        else:
            reason = f"application {message.applicationID} would be rejected: {rejections[message.applicationID]}"
            rejected.append({"name": repr(ask), "reason": reason})
    return asks, rejected


def _create_objects(partition: Partition, work: Work) -> None:
    """One that exists stays as it is."""
    devices, volumes = partition.framework.devices, partition.framework.volumes
    for claim in work.claims:
        if not devices.claim(claim.metadata.key):
            partition.transaction.create(devices, claim, "ResourceClaim")
    for template in work.templates:
        if not devices.store.template(template.metadata.key):
            partition.transaction.create(devices, template, "ResourceClaimTemplate")
    for volume_claim in work.volume_claims:
        if not volumes.claim(volume_claim.metadata.key):
            partition.transaction.create(volumes, volume_claim, "PersistentVolumeClaim")


def _add_applications(run: DryRun, work: Work) -> dict[str, str]:
    """New pods join an application that has pods, and replace one that has none. Gives the rejections."""
    partition = run.partition
    requests = [si_pb2.AddApplicationRequest.FromString(each) for each in work.applications]
    for request in requests:
        if (app := partition.apps.active.get(request.applicationID)) and not app.asks:
            partition.transaction.preserve(app)
            partition.apps.end(app)
    new = [request for request in requests if request.applicationID not in partition.apps.active]
    named = [GangProgress.FromString(each) for each in work.gangs]
    progress = [each for each in named if not _gang(partition, each.application_id, each.gang)]
    intake = ApplicationIntake(partition, AllocationIntake(partition), run.cycle.gangs)
    intake.apply(si_pb2.ApplicationRequest(new=new, progress=progress))
    names = [*((each.applicationID, "") for each in new), *((each.application_id, each.gang) for each in progress)]
    gangs = filter(None, (_gang(partition, *name) for name in dict.fromkeys(names)))
    if (members := sum(group.size for gang in gangs for group in gang.subgroups.values())) > MAX_PODS:
        raise Invalid(f"the gangs have {members:,} members, and the limit of one plan is {MAX_PODS:,}")
    return {rejection.applicationID: rejection.reason for rejection in partition.outbox.rejected_apps}


def _gang(partition: Partition, app_id: str, name: str) -> Gang | None:
    app = partition.apps.active.get(app_id)
    return app.gangs.get(name) if app else None


def _broken_gangs(drained: list[Ask], refusals: dict[Ask, str]) -> dict[Gang, list[Ask]]:
    """The running gangs that would be left below their minimum, each with the members that it would lose."""
    lost: dict[Subgroup, list[Ask]] = {}
    for ask in drained:
        if ask not in refusals and (leaf := subgroup_of(ask)) and leaf.gang.admitted:
            lost.setdefault(leaf, []).append(ask)
    broken: dict[Gang, list[Ask]] = {}
    for leaf, asks in lost.items():
        if leaf.vacant:
            broken.setdefault(leaf.gang, []).extend(asks)
    return broken


def _broken(gang: Gang, lost: list[Ask]) -> Record:
    repaired = gang.admitted and not gang.unplaced()
    return {"name": str(gang), "application": gang.app.id, "lost": list(map(repr, lost)), "repaired": repaired}


class _Outcomes:
    def __init__(self, run: DryRun, refusals: dict[Ask, str]) -> None:
        self._run, self._refusals = run, refusals
        self._objections: dict[EquivalenceClass, str] = {}

    def of(self, ask: Ask) -> Record:
        run = self._run
        record: Record = {"name": repr(ask), "queue": ask.app.queue.path if ask.app else ""}
        if ask in self._refusals:
            return record | {"reason": self._refusals[ask]} | ({"protected": True} if ask.node else {})
        if ask.node is None:
            return record | self._refusal(ask)
        record |= {"node": ask.node.name, "allocated": granted_devices(run.partition, ask)}
        return record | ({"afterSeconds": run.placed_at[ask] - run.began} if ask in run.after_preemption else {})

    def _refusal(self, ask: Ask) -> Record:
        partition = self._run.partition
        if ask in self._run.evicted_from:
            return {"reason": "it would start, and then be preempted"}
        eclass = partition.backlog.class_of.get(ask)
        if not (eclass and eclass.diagnosis and eclass.obstacle and eclass.unschedulable):
            return {"reason": "not tried, as the plan reached its limit of work"}
        if eclass not in self._objections and len(self._objections) < MAX_OBJECTIONS and not self._run.cut_short:
            self._objections[eclass] = objection(partition, ask, eclass.obstacle)
        return {"reason": eclass.diagnosis.describe(ask), "preemption": self._objections.get(eclass, "")}
