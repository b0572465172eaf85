"""The smallest sets of changes that would let a pod run: a breadth-first search, in which each set gets a dry run."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import replace as changed

from shim.core.actions.allocate import Refused, place
from shim.core.gangs.fitting import Misfit
from shim.core.partition import Partition
from shim.core.simulation.explain.changes import Change, Situation
from shim.core.simulation.explain.cluster_remedies import smaller_gang
from shim.core.simulation.explain.filtering import Filtering
from shim.core.simulation.explain.pod_remedies import with_rules
from shim.core.simulation.explain.remedies import REMEDIES
from shim.core.simulation.query import Record, Work
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import Gang, gang_of, pod_group_of
from shim.model.rules import PodClaim
from shim.model.volumes import ClaimSource, PodVolume

MAX_SUGGESTIONS = 4
MAX_CHANGES = 4  # in one suggestion
MAX_DRY_RUNS = 32
MAX_PLACEMENTS = 400  # in all dry runs together; a gang takes one for each member
MAX_CAUSES = 4  # followed from one diagnosis, those of the closest nodes first
MAX_NODES = 4  # for one cause, among which the easiest to free is sought


class _Lead(NamedTuple):
    changes: tuple[Change, ...] = ()
    node: Node | None = None  # once the changes aim at one node, only that is tried


class Suggester:
    def __init__(self, partition: Partition, app: Application, ask: Ask, freest: list[Node]) -> None:
        """`freest` are the nodes that came closest to having the devices."""
        self._partition, self._app, self._ask, self._freest = partition, app, ask, freest
        self._leads: deque[_Lead] = deque()
        self._seen: set[frozenset[str]] = set()
        self._found: list[tuple[tuple[Change, ...], Node]] = []
        self._placements = 0

    def run(self, task_group: str, node: Node | None) -> Work[list[Record]]:
        """`task_group` is that of the member which found no node. `node` is one that only a quota keeps it from."""
        self._leads.append(_Lead((), node))
        for _ in range(MAX_DRY_RUNS):
            if not self._leads or self._placements >= MAX_PLACEMENTS or not self._still_waits():
                break
            lead = self._leads.popleft()
            if self._is_worth_trying(lead):
                with self._partition.transaction.dry_run():
                    self._try(lead, task_group)
                yield None
        self._found.sort(key=lambda found: (len(found[0]), sum(change.size for change in found[0])))
        return [
            {
                "text": ", and ".join(change.text for change in changes),
                "node": node.name,
                "changes": [change.record() for change in changes],
            }
            for changes, node in self._found[:MAX_SUGGESTIONS]
        ]

    def _still_waits(self) -> bool:
        return self._partition.asks.get(self._ask.key) is self._ask and not self._ask.node

    def _is_worth_trying(self, lead: _Lead) -> bool:
        texts = {change.text for change in lead.changes}
        if any(all(change.text in texts for change in changes) for changes, _ in self._found):
            return False
        if len(self._found) >= MAX_SUGGESTIONS and len(lead.changes) > len(self._found[-1][0]):
            return False
        return lead.node is None or self._partition.nodes.by_name.get(lead.node.name) is lead.node

    def _try(self, lead: _Lead, task_group: str) -> None:
        self._partition.reservations.lift(self._partition.reservations.of(self._ask))
        for change in lead.changes:
            if change.apply:
                change.apply()
        originals = self._edit_members(lead, task_group)
        members = list(originals)
        if not members:
            return
        self._placements += len(members)
        outcome = self._attempt(members, lead.node)
        if isinstance(outcome, Node):
            self._found += [(lead.changes, outcome)] if lead.changes else []
            return
        for cause, nodes in self._obstacles(outcome, lead.node):
            node, member = next(iter(nodes), None), outcome.member
            at = Situation(self._partition, self._app, originals[member], member, members, cause, node, nodes[1:])
            for remedy in REMEDIES.get(cause.code, ()):
                for change in remedy(at):
                    self._follow(lead, change, change.node or node)
        if outcome.placed or (len(members) > 1 and outcome.diagnosis.quota):
            for change in smaller_gang(at, outcome.placed):
                self._follow(lead, change, None)

    def _edit_members(self, lead: _Lead, task_group: str) -> dict[Ask, Ask]:
        """Each member as the changes make it, with the member as it is."""
        edits = [change.edit for change in lead.changes if change.edit]
        copies = {}
        for member in pod_group_of(self._ask).unplaced():
            copies[member] = member
            if edits and member.task_group == task_group:
                copies[member] = _copy_of(self._partition, member)
                for edit in edits:
                    copies[member] = edit(copies[member])
                self._partition.framework.track(copies[member])
        gang = pod_group_of(self._ask)
        if isinstance(gang, Gang) and (group := gang.subgroups.get(task_group)):
            required = {key: copies.get(member, member) for key, member in group.required.items()}
            unreserved = {key: copies.get(member, member) for key, member in group.unreserved.items()}
            self._partition.transaction.assign(group, required=required, unreserved=unreserved)
        return {copy: member for member, copy in copies.items()}

    def _attempt(self, members: list[Ask], node: Node | None) -> Node | Misfit:
        partition, first = self._partition, members[0]
        if node and not gang_of(self._ask):
            found = partition.find(self._app, first, partition.framework.only(node))
            return Misfit(first, found) if isinstance(found, Diagnosis) else found.node
        outcome = place(partition, pod_group_of(first), first)
        if isinstance(outcome, Refused):
            return outcome.misfit
        assert first.node
        return first.node

    def _obstacles(self, misfit: Misfit, node: Node | None) -> Iterator[tuple[Cause, list[Node]]]:
        diagnosis = misfit.diagnosis
        if diagnosis.blocker or (node and not gang_of(self._ask)):
            yield diagnosis.causes[-1], [node] if node else []
            return
        filtering = Filtering(self._partition, misfit.member)
        for cause in diagnosis.causes[::-1][:MAX_CAUSES]:
            freest = [each for each in self._freest if cause.claim is not None and filtering.removed(cause)[each.index]]
            yield cause, list(dict.fromkeys([*freest, *filtering.examples(cause, MAX_NODES)]))

    def _follow(self, lead: _Lead, change: Change, node: Node | None) -> None:
        kept = [each for each in lead.changes if (each.action, each.subject) != (change.action, change.subject)]
        changes = (*kept, change)
        identity = frozenset([*(each.text for each in changes), node.name if node else ""])
        if len(changes) <= MAX_CHANGES and identity not in self._seen:
            self._seen.add(identity)
            self._leads.append(_Lead(changes, node))


def _copy_of(partition: Partition, ask: Ask) -> Ask:
    """The plugins know one ask for each key. Under another key it owns nothing, so it names what the pod owns."""
    claims = tuple(entry._replace(template="") if _owns(partition, ask, entry) else entry for entry in ask.claims)
    copy = replace(ask, key=f"{ask.key}/changed", claims=claims, grants={}, device_charge={})
    return with_rules(copy, volumes=tuple(_named(ask, volume) for volume in ask.rules.volumes))


def _owns(partition: Partition, ask: Ask, entry: PodClaim) -> bool:
    claim = partition.framework.devices.claim(f"{ask.namespace}/{entry.claim}")
    owner = claim.metadata.controller if claim else None
    return owner is not None and owner.uid == ask.key


def _named(ask: Ask, volume: PodVolume) -> PodVolume:
    if not volume.ephemeral:
        return volume
    return changed(volume, ephemeral=None, persistent_volume_claim=ClaimSource(f"{ask.name}-{volume.name}"))
