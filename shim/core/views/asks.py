"""Asks, as YuniKorn's requests and allocations."""

from shim.core.partition import Partition
from shim.core.simulation.query import Record
from shim.core.state.asks import Ask, all_tags
from shim.core.state.reservations import Reservation
from shim.core.views.demand import size_of
from shim.core.views.spelling import nanoseconds, omit_empty
from shim.model.wire import FOREIGN_TAG


def reservation_for(partition: Partition, ask: Ask) -> Reservation | None:
    reservation = None if ask.node else partition.reservations.of(ask)
    return reservation if reservation and reservation.ready else None


def request_record(partition: Partition, ask: Ask) -> Record:
    reservation, eclass = reservation_for(partition, ask), partition.backlog.class_of.get(ask)
    diagnosis = eclass.diagnosis if eclass else None
    return _owned(partition, ask) | omit_empty(
        requiredNodeId=ask.required_node,
        allocationLog=ask.reported
        and [{"message": ask.reported, "lastOccurrence": nanoseconds(ask.reported_at), "count": 1}],
        schedulingAttempted=bool(ask.reported),
        triggeredScaleUp=bool(ask.reported and diagnosis and not diagnosis.quota),  # as autoscalers see it
        triggeredPreemption=reservation and reservation.preempting,
    )


def allocation_record(partition: Partition, ask: Ask) -> Record:
    return _owned(partition, ask) | omit_empty(
        nodeId=ask.node and ask.node.name,
        allocationTime=nanoseconds(ask.placed_at),
        allocationDelay=nanoseconds(max(0.0, ask.placed_at - ask.created)),
        placeholderUsed=ask.replaced_placeholder,
        preempted=ask.preempted,
    )


def foreign_record(partition: Partition, ask: Ask) -> Record:
    return _common(partition, ask) | omit_empty(
        nodeId=ask.node and ask.node.name,
        allocationTime=nanoseconds(ask.created),
        preemptable=ask.tags.get(FOREIGN_TAG) != "static",
    )


def _owned(partition: Partition, ask: Ask) -> Record:
    return _common(partition, ask) | omit_empty(
        applicationId=ask.app and ask.app.id,
        requestTime=nanoseconds(ask.created),
        placeholder=ask.placeholder,
        taskGroupName=ask.task_group,
        originator=ask.originator,
    )


def _common(partition: Partition, ask: Ask) -> Record:
    return omit_empty(
        allocationKey=ask.key,
        allocationTags=all_tags(ask),
        resource=size_of(partition, ask),
        priority=str(ask.priority),
    )
