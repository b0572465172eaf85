"""Places several asks together or not at all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shim.core.gangs.backtracking import Backtracking
from shim.core.partition import Partition
from shim.core.plugins.framework import Confinement
from shim.core.state.accounts import over_quota
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, total_size
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Node
from shim.model.resources import add_into

Groups = dict[str, list[Ask]]
Preferred = dict[str, list[Node]]  # by task group, the nodes that are tried first


class Misfit(NamedTuple):
    member: Ask
    diagnosis: Diagnosis
    placed: int = 0  # members that had found a node before it
    tries: int = 1
    scarce: Sequence[Ask] = ()  # the member and its likes, if they outnumber the places for them


class Fitting:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self.domains = partition.domains
        self._tries = 0

    def fit(self, app: Application, members: list[Ask], preferred: Preferred) -> Misfit | None:
        """Places every member in the transaction, or none. The largest go first, then other orders, then a search."""
        if len(members) > 1 and (cause := over_quota(app, total_size(members))):
            return Misfit(members[0], Diagnosis(cause))
        self._tries = 0
        groups = by_subgroup(self._partition, members)
        misfit = self._fit_groups(app, groups, preferred, pack=False)
        if misfit is None or len(members) == 1:
            return misfit
        signature = self._partition.framework.signature
        wanted = signature(misfit.member)
        likes = [member for member in groups[misfit.member.task_group] if signature(member) == wanted]
        for other in _other_orders(groups, misfit) if len(likes) < len(members) else ():
            if self._fit_groups(app, other, {}, pack=True) is None:
                return None
        if misfit.placed and self._backtrack(app, groups, misfit.diagnosis):
            return None
        return misfit._replace(tries=self._tries, scarce=() if self.domains.might_hold(likes) else likes)

    def _backtrack(self, app: Application, groups: Groups, diagnosis: Diagnosis) -> bool:
        members, nodes = [member for members in groups.values() for member in members], self._partition.nodes
        short = (
            name in nodes.capacity and amount > nodes.free(name).clip(0).sum(dtype=float)
            for name, amount in total_size(members).items()
        )
        if diagnosis.blocker or any(short):
            return False
        search = Backtracking(self._partition, self.domains, app, members)
        found = search.run()
        self._tries += search.tries
        return found

    def _fit_groups(self, app: Application, groups: Groups, preferred: Preferred, *, pack: bool) -> Misfit | None:
        with self._partition.transaction.checkpoint() as checkpoint:
            placed = 0
            for name, members in groups.items():
                if misfit := self._fit_group(app, groups, name, preferred.get(name, []), pack):
                    return misfit._replace(placed=placed + misfit.placed)
                placed += len(members)
            checkpoint.commit()
        return None

    def _fit_group(
        self, app: Application, groups: Groups, name: str, preferred: list[Node], pack: bool
    ) -> Misfit | None:
        members, closest = groups[name], None
        for domain in self.domains.choices(members):
            with self._partition.transaction.checkpoint() as checkpoint:
                misfit = self._fit_members(app, members, preferred, domain, pack)
                if misfit is None:
                    checkpoint.commit()
                    return None
                if closest is None or misfit.placed > closest.placed:
                    closest = self._blame_quota(app, misfit, groups)
        return closest

    def _fit_members(
        self, app: Application, members: list[Ask], preferred: list[Node], domain: Confinement | None, pack: bool
    ) -> Misfit | None:
        partition = self._partition
        for number, member in enumerate(members):
            self._tries += 1
            found = None
            if number < len(preferred) and (domain is None or domain[0][preferred[number].index]):
                found = partition.find(app, member, partition.framework.only(preferred[number]))
            if found is None or isinstance(found, Diagnosis):
                found = partition.find(app, member, domain, pack=pack)
            if isinstance(found, Diagnosis):
                return Misfit(member, found, number)
            partition.transaction.allocate(member, *found)
        return None

    def _blame_quota(self, app: Application, misfit: Misfit, groups: Groups) -> Misfit:
        """Nodes ran out first, but more of them would not help if the devices of the rest exceed a quota."""
        unplaced = [member for members in groups.values() for member in members if member.node is None]
        if misfit.diagnosis.quota or len(unplaced) < 2 or not any(account.max for account in app.accounts):
            return misfit
        devices: dict[str, int] = {}
        counted: set[str] = set()
        for member in unplaced:
            names = {entry.claim for entry in member.claims if entry.claim}
            if counted.isdisjoint(names):
                add_into(devices, self._partition.framework.devices.least_charge(member))
            counted |= names
        cause = over_quota(app, devices)
        return misfit._replace(diagnosis=Diagnosis(cause)) if cause else misfit


def _other_orders(groups: Groups, misfit: Misfit) -> Iterator[Groups]:
    """The group that failed goes first, and also last if it may need the company of the others."""
    name = misfit.member.task_group
    failed, others = {name: groups[name]}, {other: members for other, members in groups.items() if other != name}
    if misfit.placed:
        yield failed | others
    if others and misfit.member.rules.affinity.pod_affinity.required:
        yield others | failed


def by_subgroup(partition: Partition, members: list[Ask]) -> Groups:
    """The largest members go first."""
    capacity = partition.nodes.capacity

    def largeness(member: Ask) -> tuple[int, float]:
        return len(member.claims), max(amount / capacity.get(name, 1) for name, amount in member.resources.items())

    groups: defaultdict[str, list[Ask]] = defaultdict(list)
    for member in sorted(members, key=largeness, reverse=True):
        groups[member.task_group].append(member)
    return groups
