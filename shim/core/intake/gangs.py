"""A gang's definition and progress in an application request, and the checks that it must pass."""

import msgspec

from shim.core.gangs.controller import GangController
from shim.core.partition import Partition
from shim.core.state.client_gangs import ClientGang
from shim.core.state.placement_rules import Rejection
from shim.core.state.queues import Queue
from shim.model.gangs import (
    DEFAULT_TIMEOUT_SECONDS,
    HARD_STYLE,
    MAX_GANG_SIZE,
    MAX_GROUP_DEPTH,
    MAX_TASK_GROUPS,
    GangSpec,
    TaskGroup,
)
from shim.model.quantity import INT64_MAX
from shim.model.resources import spell_amount
from shim.model.wire import read_resources
from si_proto import si_pb2
from si_proto.extensions_pb2 import GangProgress

ROOT = "/"


def apply_progress(partition: Partition, gangs: GangController, progress: GangProgress) -> None:
    app, name = partition.apps.active.get(progress.application_id), progress.gang
    if app is None:
        return
    partition.transaction.preserve(app)
    if progress.removed:
        if name in app.gangs:
            gangs.remove(app.gangs[name])
        return
    if progress.definition:
        try:
            gangs.define(app, name, _read_spec(progress.definition), progress.saved)
        except Rejection as error:
            partition.outbox.refuse(f"gang {name or app.id} of application {app.id} stays as it was: {error}")
    if name in app.gangs:
        gangs.count_ended(app.gangs[name], progress.succeeded, progress.failed)


def read_flat_gang(request: si_pb2.AddApplicationRequest) -> GangSpec | None:
    """The gang that covers the application, if the request lists its task groups."""
    if not request.task_groups:
        return None
    try:
        groups = msgspec.json.decode(request.task_groups, type=tuple[TaskGroup, ...])
    except (ValueError, RecursionError) as error:
        raise Rejection(f"its task groups cannot be read: {error}") from None
    if not all(group.min_member > 0 and group.min_resource for group in groups):
        raise Rejection("each task group needs members and positive resources")
    root = TaskGroup(ROOT, len(groups), groups=groups)
    _check(root)
    timeout, style = -(-max(0, request.executionTimeoutMilliSeconds) // 1000), request.gangSchedulingStyle
    return GangSpec(root, "Hard" if style == HARD_STYLE else "Soft" if style else "", timeout) if groups else None


def read_client_gang(request: si_pb2.AddApplicationRequest) -> ClientGang | None:
    total = read_resources(request.placeholderAsk)
    timeout = max(0, request.executionTimeoutMilliSeconds) / 1000 or DEFAULT_TIMEOUT_SECONDS
    return (
        ClientGang(total, request.gangSchedulingStyle == HARD_STYLE, timeout)
        if total and not request.task_groups
        else None
    )


def _read_spec(definition: bytes) -> GangSpec:
    """Its root is always a group of groups, as pods that name no task group are filed under it."""
    try:
        spec = msgspec.json.decode(definition, type=GangSpec)
    except (ValueError, RecursionError) as error:
        raise Rejection(f"its definition cannot be read: {error}") from None
    _check(spec.root)
    if not 0 <= spec.timeout <= INT64_MAX:
        raise Rejection("its timeout is out of range")
    return spec if spec.root.groups else msgspec.structs.replace(spec, root=TaskGroup(ROOT, 1, groups=(spec.root,)))


def _check(root: TaskGroup) -> None:
    groups, level = [], [root]
    for _ in range(MAX_GROUP_DEPTH + 1):
        groups += level
        level = [child for group in level for child in group.groups]
    leaves = [group for group in groups if not group.groups]
    if level or len(groups) > MAX_TASK_GROUPS + 1 or sum(leaf.min_member for leaf in leaves) > MAX_GANG_SIZE:
        limits = f"{MAX_TASK_GROUPS} task groups, {MAX_GROUP_DEPTH} deep, and {MAX_GANG_SIZE} pods"
        raise Rejection(f"a gang may have at most {limits}")
    if len({leaf.name for leaf in leaves}) < len(leaves):
        raise Rejection("two task groups have the same name")
    for group in groups:
        if not 0 <= group.min_member <= (len(group.groups) or MAX_GANG_SIZE):
            raise Rejection(f"the minimum of task group {group.name} is out of range")
        if not all(0 < amount <= INT64_MAX for amount in group.min_resource.values()):
            raise Rejection(f"task group {group.name} needs positive resources")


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
