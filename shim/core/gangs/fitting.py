"""Places several asks together or not at all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shim.core.gangs.backtracking import Backtracking
from shim.core.gangs.domains import Domains
from shim.core.partition import Partition
from shim.core.plugins.framework import Confinement
from shim.core.state.accounts import over_quota
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, total_size
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Node
from shim.model.resources import add_into

Groups = dict[str, list[Ask]]
Kept = dict[str, list[Node]]  # by task group, the nodes on which room was kept


class Misfit(NamedTuple):
    seat: Ask
    diagnosis: Diagnosis
    placed: int = 0  # seats that had found a node before it
    tries: int = 1
    scarce: Sequence[Ask] = ()  # the seat and its likes, if they outnumber the places for them


class Fitting:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self.domains = Domains(partition)
        self._tries = 0

    def fit(self, app: Application, seats: list[Ask], kept: Kept) -> Misfit | None:
        """Places every seat in the ledger, or none. The largest go first, then other orders, then a search."""
        if len(seats) > 1 and (cause := over_quota(app, total_size(seats))):
            return Misfit(seats[0], Diagnosis(cause))
        self._tries = 0
        groups = self.by_group(seats)
        misfit = self._fit_groups(app, groups, kept, pack=False)
        if misfit is None or len(seats) == 1:
            return misfit
        signature = self._partition.framework.signature
        wanted = signature(misfit.seat)
        likes = [seat for seat in groups[misfit.seat.task_group] if signature(seat) == wanted]
        for other in _other_orders(groups, misfit) if len(likes) < len(seats) else ():
            if self._fit_groups(app, other, {}, pack=True) is None:
                return None
        if misfit.placed and self._backtrack(app, groups, misfit.diagnosis):
            return None
        return misfit._replace(tries=self._tries, scarce=() if self.domains.might_hold(likes) else likes)

    def by_group(self, seats: list[Ask]) -> Groups:
        capacity = self._partition.nodes.capacity

        def largeness(seat: Ask) -> tuple[int, float]:
            return len(seat.claims), max(amount / capacity.get(name, 1) for name, amount in seat.resources.items())

        groups: defaultdict[str, list[Ask]] = defaultdict(list)
        for seat in sorted(seats, key=largeness, reverse=True):
            groups[seat.task_group].append(seat)
        return groups

    def _backtrack(self, app: Application, groups: Groups, diagnosis: Diagnosis) -> bool:
        seats, nodes = [seat for seats in groups.values() for seat in seats], self._partition.nodes
        short = (
            name in nodes.capacity and amount > nodes.free(name).clip(0).sum(dtype=float)
            for name, amount in total_size(seats).items()
        )
        if diagnosis.blocker or any(short):
            return False
        search = Backtracking(self._partition, self.domains, app, seats)
        found = search.run()
        self._tries += search.tries
        return found

    def _fit_groups(self, app: Application, groups: Groups, kept: Kept, *, pack: bool) -> Misfit | None:
        with self._partition.transaction.checkpoint() as checkpoint:
            placed = 0
            for name, seats in groups.items():
                if misfit := self._fit_group(app, groups, name, kept.get(name, []), pack):
                    return misfit._replace(placed=placed + misfit.placed)
                placed += len(seats)
            checkpoint.keep()
        return None

    def _fit_group(self, app: Application, groups: Groups, name: str, kept: list[Node], pack: bool) -> Misfit | None:
        seats, closest = groups[name], None
        for domain in self.domains.choices(seats):
            with self._partition.transaction.checkpoint() as checkpoint:
                misfit = self._fit_seats(app, seats, kept, domain, pack)
                if misfit is None:
                    checkpoint.keep()
                    return None
                if closest is None or misfit.placed > closest.placed:
                    closest = self._blame_quota(app, misfit, groups)
        return closest

    def _fit_seats(
        self, app: Application, seats: list[Ask], kept: list[Node], domain: Confinement | None, pack: bool
    ) -> Misfit | None:
        partition = self._partition
        for number, seat in enumerate(seats):
            self._tries += 1
            found = None
            if number < len(kept) and (domain is None or domain[0][kept[number].index]):
                found = partition.find(app, seat, partition.framework.only(kept[number]))
            if found is None or isinstance(found, Diagnosis):
                found = partition.find(app, seat, domain, pack=pack)
            if isinstance(found, Diagnosis):
                return Misfit(seat, found, number)
            partition.transaction.allocate(seat, *found)
        return None

    def _blame_quota(self, app: Application, misfit: Misfit, groups: Groups) -> Misfit:
        """Nodes ran out first, but more of them would not help if the devices of the rest exceed a quota."""
        unplaced = [seat for seats in groups.values() for seat in seats if seat.node is None]
        if misfit.diagnosis.quota or len(unplaced) < 2 or not any(account.max for account in app.accounts):
            return misfit
        devices: dict[str, int] = {}
        counted: set[str] = set()
        for seat in unplaced:
            names = {entry.claim for entry in seat.claims if entry.claim}
            if counted.isdisjoint(names):
                add_into(devices, self._partition.framework.devices.least_charge(seat))
            counted |= names
        cause = over_quota(app, devices)
        return misfit._replace(diagnosis=Diagnosis(cause)) if cause else misfit


def _other_orders(groups: Groups, misfit: Misfit) -> Iterator[Groups]:
    """The group that failed goes first, and also last if it may need the company of the others."""
    name = misfit.seat.task_group
    failed, others = {name: groups[name]}, {other: seats for other, seats in groups.items() if other != name}
    if misfit.placed:
        yield failed | others
    if others and misfit.seat.rules.affinity.pod_affinity.required:
        yield others | failed
