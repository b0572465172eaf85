"""Changes to nodes, quotas, gangs and other pods."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from msgspec.structs import replace as changed

from shim.core.actions.allocate import Refused, place
from shim.core.partition import Partition
from shim.core.plugins.topology import topologies_of
from shim.core.simulation.dry_run import set_cordoned
from shim.core.simulation.explain.changes import Change, Situation, Size
from shim.core.simulation.explain.claim_remedies import fewer_within_quota
from shim.core.simulation.explain.pod_remedies import lower_request
from shim.core.simulation.query import Record
from shim.core.state.accounts import Account
from shim.core.state.asks import Ask, total_size
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Node, Readiness
from shim.core.state.pod_groups import Gang, pod_group_of
from shim.model.resources import add_into, spell_amount
from shim.model.selectors import READINESS_TAINTS
from shim.util.text import listed

_MAX_NAMED = 3
_MAX_SEARCHED = 256  # members; each step of the search places them all


def uncordon(at: Situation) -> Iterator[Change]:
    if node := at.node:
        action = partial(set_cordoned, at.partition, node, False)
        yield Change("uncordon", f"uncordon node {node}", Size.CLUSTER, {"node": node.name}, None, action, node.name)


def repair(at: Situation) -> Iterator[Change]:
    if node := at.node:
        action = partial(_make_ready, at.partition, node)
        yield Change("repair", f"get node {node} ready", Size.CLUSTER, {"node": node.name}, None, action, node.name)


def free_node(at: Situation) -> Iterator[Change]:
    """The one on which the fewest pods are in the way."""
    node, pods = None, list[Ask]()
    for candidate in (at.node, *at.runners_up) if at.node else ():
        found = _in_the_way(at.partition, at.member, candidate, by_devices=at.cause.claim is not None)
        if found and not 0 < len(pods) <= len(found):
            node, pods = candidate, found
        if len(pods) == 1:
            break
    if node is None:
        return

    def evict() -> None:
        for ask in pods:
            if ask.node:
                at.partition.transaction.evict(ask)

    names = [repr(ask) for ask in pods]
    text = f"free node {node}: end, or wait for, {listed(names, _MAX_NAMED)}"
    yield Change("free-node", text, Size.DRASTIC, {"node": node.name, "pods": names}, None, evict, node.name, node)


def raise_quota(at: Situation) -> Iterator[Change]:
    account = _account(at)
    resource = next(name for name in account.max if account.spent(name) == at.cause)
    demand = total_size(at.members)
    for member in at.members:
        add_into(demand, at.partition.framework.devices.least_charge(member))
    remaining = account.remaining(resource)
    needed = max(demand.get(resource, 0), remaining + 1)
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
        yield from lower_request(at, resource, remaining)
        yield from fewer_within_quota(at, resource, needed - remaining)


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
    for group in topologies_of(at.member):
        if (topology := group.spec.topology) and topology.required:
            relaxed, name = changed(group.spec, topology=changed(topology, required=False)), group.spec.name
            text = (
                f"make the {topology.key} topology of {f'task group {name}' if group.parent else 'the gang'} preferred"
            )
            action = partial(at.partition.transaction.assign, group, spec=relaxed)
            yield Change("relax-gang-topology", text, Size.POD, {"taskGroup": name}, None, action, name)


def smaller_gang(at: Situation, placed: int) -> Iterator[Change]:
    """The largest that fits. If none would, the `placed` members give a size for other changes to join."""
    partition, gang = at.partition, pod_group_of(at.member)
    group = gang.subgroups.get(at.member.task_group) if isinstance(gang, Gang) else None
    if group is None:
        return
    size = len(group.required) + len(group.unreserved)

    def shrink(count: int) -> None:
        required = dict(list(group.required.items())[:count])
        unreserved = dict(list(group.unreserved.items())[: count - len(required)])
        partition.transaction.assign(group, required=required, unreserved=unreserved)

    def is_too_large(count: int) -> bool:
        with partition.transaction.dry_run():
            shrink(count)
            rest = gang.unplaced()
            return not rest or isinstance(place(partition, gang, rest[0]), Refused)

    count = bisect_left(range(1, size), True, key=is_too_large) if len(at.members) <= _MAX_SEARCHED else 0
    if (count := count or size - len(at.members) + placed) < 1 or count >= size:
        return
    name, members = group.spec.name, count + group.succeeded
    text = f"lower minMember of task group {name} from {group.spec.min_member} to {members}"
    yield Change(
        "lower-min-member", text, Size.POD, {"taskGroup": name, "count": members}, None, partial(shrink, count), name
    )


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
    places = {ask: (ask.node, ask.grants) for ask in pods if ask.node}

    def fits() -> bool:
        return framework.fit.has_capacity(member, node) and not isinstance(
            framework.find(member, {}, framework.only(node)), Diagnosis
        )

    def fewest(keeping_first: list[Ask]) -> list[Ask]:
        with transaction.dry_run():
            for ask in places:
                transaction.evict(ask)
            if not fits():
                return []
            for ask in keeping_first:
                transaction.restore(ask, *places[ask])
                if not fits():
                    transaction.evict(ask)
            return [ask for ask in places if not ask.node]

    def largeness(ask: Ask) -> float:
        shares = (amount / member.resources[name] for name, amount in ask.resources.items() if name in lacking)
        return sum(shares) + (sum(ask.device_charge.values()) if by_devices else 0)

    # Keeping the most important pods first may leave many small ones in the way, where one large one would do.
    lacking = [name for name, amount in member.resources.items() if node.free(name) < amount]
    found = fewest(list(places))
    if sum(ask.stays for ask in found) < 2:
        return found
    return min(found, fewest(sorted(places, key=largeness)), key=lambda pods: sum(ask.stays for ask in pods))


def _account(at: Situation) -> Account:
    return next(account for account in at.app.accounts if account in at.cause.hints)


def _owner(at: Situation, account: Account) -> Record:
    for queue in at.app.queue.lineage:
        if queue.users.get(at.app.user) is account:
            return {"queue": queue.path, "user": at.app.user}
        if queue.groups.get(at.app.group) is account:
            return {"queue": queue.path, "group": at.app.group}
    return {"queue": next(queue.path for queue in at.app.queue.lineage if queue.account is account)}
