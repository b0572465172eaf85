"""A gang's tree of subgroups: how it is built, where each pod is filed, and which children count toward a minimum."""

from collections import Counter
from collections.abc import Hashable

from shim.core.partition import Partition
from shim.core.state.asks import Ask
from shim.core.state.pod_groups import Gang, Subgroup
from shim.core.state.reservations import Reason, Reservation
from shim.model.gangs import GangState, TaskGroup

# A child that gave way to a sibling gets its next turn after so long.
TURN_SECONDS = 30.0


def build(gang: Gang) -> None:
    """From its spec, with no pod filed. Leaves that it had before keep their placeholders and their counts."""
    before, gang.subgroups, gang.has_spares = gang.subgroups, {}, False

    def subgroup(spec: TaskGroup, parent: Subgroup | None) -> Subgroup:
        group = None if spec.groups else before.get(spec.name)
        group = group or Subgroup(spec, gang, Reservation(gang, Reason.MEMBERS, gang.app))
        group.spec, group.gang, group.parent, group.needed = spec, gang, parent, True
        if not spec.groups:
            gang.subgroups[spec.name] = group
        spares = len(spec.groups) > spec.min_member
        gang.has_spares |= spares
        group.children = [
            subgroup(child, group) for child in (sorted(spec.groups, key=_pods) if spares else spec.groups)
        ]
        return group

    gang.root = subgroup(gang.spec.root, None)


def _pods(spec: TaskGroup) -> int:
    return sum(leaf.min_member for leaf in spec.leaves())


def file(gang: Gang, ask: Ask) -> Subgroup | None:
    """The pod is new, or has gained or lost its node, or has begun or ceased to leave. Gives its leaf."""
    top, key = gang.top, ask.key
    if key not in top.pods:
        for entry in ask.claims:
            top.claim_users[entry.claim] += 1
            if entry.claim and ask.stays and top.claim_users[entry.claim] > 1:
                top.shared.add(entry.claim)
    leaf = top.subgroups.get(ask.task_group)
    for group in leaf.lineage if leaf else [top.root]:
        group.members[key] = ask
        group.had_several |= len(group.members) > 1
        (group.live.add if ask.stays else group.live.discard)(key)
        (group.running.add if ask.stays and ask.node else group.running.discard)(key)
    if leaf and ask.node:
        _stop_waiting(leaf, key)
    elif leaf and key not in leaf.required:
        leaf.surplus[key] = ask
    return leaf


def unfile(gang: Gang, ask: Ask) -> Subgroup | None:
    top, key = gang.top, ask.key
    for entry in ask.claims if key in top.pods else ():
        top.claim_users[entry.claim] -= 1
        if not top.claim_users[entry.claim]:
            del top.claim_users[entry.claim]
    leaf = top.subgroups.get(ask.task_group)
    for group in leaf.lineage if leaf else [top.root]:
        group.members.pop(key, None)
        group.live.discard(key)
        group.running.discard(key)
    if leaf:
        _stop_waiting(leaf, key)
    return leaf


def _stop_waiting(leaf: Subgroup, key: str) -> None:
    for waiting in (leaf.required, leaf.surplus, leaf.unready):
        waiting.pop(key, None)


def spare_gang(gang: Gang, child: Subgroup) -> Gang:
    spare = Gang(
        gang.app, gang.name, gang.spec, gang, {leaf.spec.name: leaf for leaf in child.leaves()}, has_spares=True
    )
    spare.root, spare.state, spare.reason = child, GangState.WAITING, "the rest of its gang has started"
    return spare


def rank_children(group: Subgroup) -> None:
    """Those that run count toward the minimum before those that wait."""
    if len(group.children) > group.spec.min_member:
        group.children.sort(key=lambda child: (not child.whole, not child.running, child.passed_over))


def give_way(partition: Partition, leaf: Subgroup) -> bool | None:
    """The leaf did not fit, so a different child takes the place of the one that it is in.

    False if all such children have just had their turn, and None if there are none.
    """
    now, outcome = partition.timers.now, None
    for group in leaf.lineage:
        if group is leaf.gang.root or group.parent is None:
            break
        failed, spares = _shape(partition, group), group.parent.children[group.parent.spec.min_member :]
        others = {child: None for child in spares if _shape(partition, child) != failed}
        if any(child.passed_over + TURN_SECONDS <= now for child in others):
            for child in (group, *(child for child in spares if child not in others)):
                child.passed_over = now
            return True
        outcome = False if others else outcome
    return outcome


def _shape(partition: Partition, group: Subgroup) -> Hashable:
    """Equal for groups that fit in the same places."""
    pods = Counter(map(partition.framework.signature, group.members.values()))
    specs = [(each.spec.min_member, each.spec.topology, *each.spec.min_resource.items()) for each in group.walk()]
    return frozenset(pods.items()), tuple(specs)
