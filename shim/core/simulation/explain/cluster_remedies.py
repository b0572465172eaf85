"""Changes to nodes, quotas, gangs and other pods."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from msgspec.structs import replace as changed

from shim.core.partition import Partition
from shim.core.simulation.dry_run import set_cordoned
from shim.core.simulation.explain.changes import Change, Situation, Size
from shim.core.simulation.explain.claim_remedies import fewer_within_quota
from shim.core.simulation.explain.pod_remedies import lower_request
from shim.core.simulation.query import Record
from shim.core.state.accounts import Account
from shim.core.state.asks import Ask, total_size
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Node, Readiness
from shim.core.state.pod_groups import Gang, pod_group_of, topology_of
from shim.model.resources import add_into, spell_amount
from shim.model.selectors import READINESS_TAINTS

_MAX_NAMED = 3


def uncordon(at: Situation) -> Iterator[Change]:
    if node := at.node:
        action = partial(set_cordoned, at.partition, node, False)
        yield Change("uncordon", f"uncordon node {node}", Size.CLUSTER, {"node": node.name}, None, action, node.name)


def repair(at: Situation) -> Iterator[Change]:
    if node := at.node:
        action = partial(_make_ready, at.partition, node)
        yield Change("repair", f"get node {node} ready", Size.CLUSTER, {"node": node.name}, None, action, node.name)


def free_node(at: Situation) -> Iterator[Change]:
    pods = _in_the_way(at.partition, at.member, at.node, by_devices=at.cause.claim is not None) if at.node else []
    if not (at.node and pods):
        return

    def evict() -> None:
        for ask in pods:
            if ask.node:
                at.partition.transaction.evict(ask)

    names = [repr(ask) for ask in pods]
    listed = ", ".join(names[:_MAX_NAMED]) + (f" and {len(names) - _MAX_NAMED} more" if names[_MAX_NAMED:] else "")
    text = f"free node {at.node}: end, or wait for, {listed}"
    yield Change("free-node", text, Size.DRASTIC, {"node": at.node.name, "pods": names}, None, evict, at.node.name)


def raise_quota(at: Situation) -> Iterator[Change]:
    account = _account(at)
    resource = next(name for name in account.max if account.spent(name) == at.cause)
    demand = total_size(at.members)
    for member in at.members:
        add_into(demand, at.partition.framework.devices.least_charge(member))
    room = account.room(resource)
    needed = max(demand.get(resource, 0), room + 1)
    most = account.allocated.get(resource, 0) + needed
    spelled = spell_amount(resource, most)
    yield Change(
        "raise-quota",
        f"raise the maximum {resource} of {account.title} to {spelled}",
        Size.CLUSTER,
        {**_owner(at, account), "resource": resource, "amount": spelled},
        apply=lambda: at.partition.transaction.assign(account, max={**account.max, resource: most}),
        subject=f"{account.title} {resource}",
    )
    if len(at.members) == 1:
        yield from lower_request(at, resource, room)
        yield from fewer_within_quota(at, resource, needed - room)


def raise_max_applications(at: Situation) -> Iterator[Change]:
    account = _account(at)
    most = len(account.running) + 1
    yield Change(
        "raise-max-applications",
        f"raise the maximum of running applications of {account.title} to {most}",
        Size.CLUSTER,
        {**_owner(at, account), "count": most},
        apply=partial(at.partition.transaction.assign, account, max_applications=most),
        subject=account.title,
    )


def drop_topology(at: Situation) -> Iterator[Change]:
    group = topology_of(at.member)
    if group and (topology := group.spec.topology):
        relaxed = changed(group.spec, topology=changed(topology, required=False))
        text = f"make the {topology.key} topology of task group {relaxed.name} preferred"
        action = partial(at.partition.transaction.assign, group, spec=relaxed)
        yield Change("relax-gang-topology", text, Size.POD, {"taskGroup": relaxed.name}, None, action, relaxed.name)


def smaller_gang(at: Situation, placed: int) -> Iterator[Change]:
    """`placed` of the members found a node."""
    gang = pod_group_of(at.member)
    group = gang.subgroups.get(at.member.task_group) if isinstance(gang, Gang) else None
    if group is None or (count := len(group.required) + len(group.placeholders) - len(at.members) + placed) < 1:
        return

    def shrink() -> None:
        placeholders = list(group.placeholders.items())[: max(0, count - len(group.required))]
        at.partition.transaction.assign(group, required=group.required[:count])
        at.partition.transaction.assign(group.reservation, placeholders=dict(placeholders))

    name, members = group.spec.name, count + group.succeeded
    text = f"lower minMember of task group {name} from {group.spec.min_member} to {members}"
    yield Change("lower-min-member", text, Size.POD, {"taskGroup": name, "count": members}, None, shrink, name)


def _make_ready(partition: Partition, node: Node) -> None:
    taints = tuple(taint for taint in node.facts.taints if taint.key not in READINESS_TAINTS)
    partition.transaction.describe_node(node, replace(node.facts, readiness=Readiness.READY, taints=taints))


def _in_the_way(partition: Partition, member: Ask, node: Node, *, by_devices: bool) -> list[Ask]:
    """Pods without which the node would do, of which none can be spared. Empty if there are none such."""
    framework, transaction = partition.framework, partition.transaction
    others = framework.devices.holders(member, node) if by_devices else node.asks.values()
    pods = sorted(
        (ask for ask in others if not ask.reservation), key=lambda ask: (not ask.stays, -ask.priority, ask.arrival)
    )
    places = [(ask, ask.node, ask.grants) for ask in pods if ask.node]

    def fits() -> bool:
        return framework.fit.has_room(member, node) and not isinstance(
            framework.find(member, {}, framework.only(node)), Diagnosis
        )

    with partition.transaction.dry_run():
        for ask, _, _ in places:
            transaction.evict(ask)
        if not fits():
            return []
        for place in places:
            transaction.restore(*place)
            if not fits():
                transaction.evict(place[0])
        return [ask for ask in pods if not ask.node]


def _account(at: Situation) -> Account:
    return next(account for account in at.app.accounts if account in at.cause.hints)


def _owner(at: Situation, account: Account) -> Record:
    for queue in at.app.queue.lineage:
        if queue.users.get(at.app.user) is account:
            return {"queue": queue.path, "user": at.app.user}
        if queue.groups.get(at.app.group) is account:
            return {"queue": queue.path, "group": at.app.group}
    return {"queue": next(queue.path for queue in at.app.queue.lineage if queue.account is account)}
