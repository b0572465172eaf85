"""A gang's definition in an application request, and the checks that YuniKorn makes before it accepts one."""

import msgspec

from shim.core.state.applications import Application
from shim.core.state.placement_rules import Rejection
from shim.core.state.pod_groups import Gang, Subgroup
from shim.core.state.queues import Queue
from shim.core.state.reservations import Reason, Reservation
from shim.core.state.stock_gangs import StockGang
from shim.model.gangs import DEFAULT_TIMEOUT_SECONDS, HARD_STYLE, MAX_GANG_SIZE, TaskGroup
from shim.model.quantity import INT64_MAX
from shim.model.resources import spell_amount
from shim.model.wire import read_resources
from si_proto import si_pb2


def read_task_groups(request: si_pb2.AddApplicationRequest) -> list[TaskGroup]:
    if not request.task_groups:
        return []
    try:
        groups = msgspec.json.decode(request.task_groups, type=list[TaskGroup])
    except (ValueError, RecursionError) as error:
        raise Rejection(f"its task groups cannot be read: {error}") from None
    if sum(group.min_member for group in groups) > MAX_GANG_SIZE or not all(map(_is_sound, groups)):
        raise Rejection(
            f"each task group needs members and positive resources, and a gang at most {MAX_GANG_SIZE} pods"
        )
    return groups


def make_gang(app: Application, request: si_pb2.AddApplicationRequest, groups: list[TaskGroup]) -> Gang:
    gang = Gang(app, "", *_policy(request))
    for spec in groups:
        gang.subgroups[spec.name] = Subgroup(spec, spec.min_member, Reservation(gang, Reason.MEMBERS, app))
    return gang


def read_stock_gang(request: si_pb2.AddApplicationRequest) -> StockGang | None:
    total = read_resources(request.placeholderAsk)
    return StockGang(total, *_policy(request)) if total and not request.task_groups else None


def _policy(request: si_pb2.AddApplicationRequest) -> tuple[bool, float]:
    timeout = max(0, request.executionTimeoutMilliSeconds) / 1000 or DEFAULT_TIMEOUT_SECONDS
    return request.gangSchedulingStyle == HARD_STYLE, timeout


def _is_sound(group: TaskGroup) -> bool:
    amounts = group.min_resource.values()
    return group.min_member > 0 and bool(amounts) and all(0 < amount <= INT64_MAX for amount in amounts)


def check_admission(request: si_pb2.AddApplicationRequest, queue: Queue) -> None:
    """Raises Rejection for a gang that the queue could never run."""
    total = read_resources(request.placeholderAsk)
    if total and queue.properties.fair:
        raise Rejection(f"a gang needs a fifo queue, and {queue.path} sorts its applications by fair share")
    for above in queue.lineage:
        for name, most in above.account.max.items():
            if total.get(name, 0) > most:
                need, cap = spell_amount(name, total[name]), spell_amount(name, most)
                raise Rejection(f"the gang needs {need} {name}, and queue {above.path} allows at most {cap}")
