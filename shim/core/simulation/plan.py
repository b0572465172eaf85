"""The plan: what the core would do given new work, another queue document, or a node to drain."""

from itertools import islice

import msgspec

from shim.config.load import InvalidConfiguration, load
from shim.config.problems import quote
from shim.config.spec import QueueConfiguration
from shim.core.intake.allocations import AllocationIntake
from shim.core.intake.applications import ApplicationIntake
from shim.core.intake.asks import read_ask
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.simulation.explain.records import granted_devices
from shim.core.simulation.queue_changes import queue_changes
from shim.core.simulation.rehearsal import Rehearsal
from shim.core.simulation.stage import Stage
from shim.core.simulation.supposing import dry_run, suppose_cordoned, suppose_created
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.views.view import Invalid, NotFound, Record, Records
from shim.model.plans import MAX_PODS, Drain, Proposal, Work
from si_proto import si_pb2


def plan(core: Core, encoded: str) -> Records:
    """`encoded` is a Proposal as JSON. All happens in one dry run, so scheduling waits for it."""
    proposal = msgspec.json.decode(encoded, type=Proposal)
    document = None if proposal.queues is None else _load(proposal.queues)
    live = core.partition
    with dry_run(live):
        stage = Stage(live)
        record: Record = {}
        waiting: list[Ask] = []
        if document:
            stage.configure(document)
            record["queueChanges"] = queue_changes(live.queues, stage.queues)
            waiting = _enqueue_waiting(live, stage)
            record["untried"] = len(live.backlog.class_of) - len(waiting)
        drained = _drain(stage, proposal.drain) if proposal.drain else []
        new, rejected = _submit(stage, proposal.work)
        rehearsal = Rehearsal(stage)
        rehearsal.run()
        refusals = _place_foreign(stage, drained)
        record |= {
            "pods": [_outcome(stage, rehearsal, ask, {}) for ask in new] + rejected,
            "drained": [_outcome(stage, rehearsal, ask, refusals) for ask in drained],
            "started": [_outcome(stage, rehearsal, ask, {}) for ask in waiting if ask.node and not ask.stand_in],
            "victims": rehearsal.victims,
            "cutShort": rehearsal.cut_short,
        }
    yield record


def _load(text: str) -> QueueConfiguration:
    try:
        return load(text)
    except InvalidConfiguration as error:
        raise Invalid(f"the queue document is invalid: {error}") from None


def _enqueue_waiting(live: Partition, stage: Stage) -> list[Ask]:
    """The front of each class. The short classes leave their share to the long ones."""
    classes = sorted(live.backlog.classes.values(), key=lambda eclass: eclass.size)
    asks: list[Ask] = []
    for number, eclass in enumerate(classes[:MAX_PODS]):
        asks += islice(eclass, max(1, (MAX_PODS - len(asks)) // (len(classes) - number)))
    for ask in asks:
        stage.enqueue(ask)
    return asks


def _drain(stage: Stage, drain: Drain) -> list[Ask]:
    """Each pod stands for the one that its controller would make in its place."""
    node = stage.nodes.by_name.get(drain.node)
    if node is None:
        raise NotFound(f"the core has no node {quote(drain.node)}")
    suppose_cordoned(stage, node, True)
    asks = [node.asks[key] for key in drain.pods if key in node.asks and node.asks[key].stays]
    for ask in asks:
        stage.transaction.evict(ask)
        if ask.app:
            stage.enqueue(ask)
            stage.seating.review_later(ask.app)
    return asks


def _place_foreign(stage: Stage, drained: list[Ask]) -> dict[Ask, Diagnosis]:
    """Other schedulers' pods have no queue, and are taken to follow the same rules."""
    refusals = {}
    for ask in drained:
        if ask.app is None:
            found = stage.framework.find(ask, {})
            if isinstance(found, Diagnosis):
                refusals[ask] = found
            else:
                stage.transaction.allocate(ask, *found)
    return refusals


def _submit(stage: Stage, work: Work) -> tuple[list[Ask], list[Record]]:
    """The new asks, and the outcomes of those whose application is rejected."""
    _create_objects(stage, work)
    rejections = _add_applications(stage, [si_pb2.AddApplicationRequest.FromString(each) for each in work.applications])
    asks: list[Ask] = []
    rejected: list[Record] = []
    for message in map(si_pb2.Allocation.FromString, work.asks):
        app = stage.apps.active.get(message.applicationID)
        ask = read_ask(message, app, stage.timers.now, stage.next_arrival())
        if app:
            stage.add_ask(ask, None, {})
            asks.append(ask)
        else:
            reason = f"application {message.applicationID} would be rejected: {rejections[message.applicationID]}"
            rejected.append({"name": repr(ask), "reason": reason})
    return asks, rejected


def _create_objects(stage: Stage, work: Work) -> None:
    """One that exists stays as it is."""
    devices, volumes = stage.framework.devices, stage.framework.volumes
    for claim in work.claims:
        if not devices.claim(claim.metadata.key):
            suppose_created(stage, devices, "ResourceClaim", claim)
    for template in work.templates:
        if not devices.book.template(template.metadata.key):
            suppose_created(stage, devices, "ResourceClaimTemplate", template)
    for volume_claim in work.volume_claims:
        if not volumes.has_claim(volume_claim.metadata.key):
            suppose_created(stage, volumes, "PersistentVolumeClaim", volume_claim)


def _add_applications(stage: Stage, requests: list[si_pb2.AddApplicationRequest]) -> dict[str, str]:
    """New pods join an application that has pods, and replace one that has none. Gives the rejections."""
    for request in requests:
        if (app := stage.apps.active.get(request.applicationID)) and not app.asks:
            stage.borrow(app)
            stage.apps.end(app)
    new = [request for request in requests if request.applicationID not in stage.apps.active]
    ApplicationIntake(stage, AllocationIntake(stage)).apply(si_pb2.ApplicationRequest(new=new))
    gangs = (app.gang for request in new if (app := stage.apps.active.get(request.applicationID)) and app.gang)
    if (seats := sum(group.size for gang in gangs for group in gang.groups.values())) > MAX_PODS:
        raise Invalid(f"the gangs have {seats:,} members, and the limit of one plan is {MAX_PODS:,}")
    return {rejection.applicationID: rejection.reason for rejection in stage.outbox.rejected_apps}


def _outcome(stage: Stage, rehearsal: Rehearsal, ask: Ask, refusals: dict[Ask, Diagnosis]) -> Record:
    record: Record = {"name": repr(ask), "queue": ask.app.queue.path if ask.app else ""}
    if ask.node is None:
        return record | ({"reason": refusals[ask].describe(ask)} if ask in refusals else rehearsal.refusal(ask))
    record |= {"node": ask.node.name, "allocated": granted_devices(stage, ask)}
    return record | ({"afterSeconds": rehearsal.delays[ask]} if ask in rehearsal.delays else {})
