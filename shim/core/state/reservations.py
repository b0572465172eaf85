"""Capacity that is reserved for pods which cannot have it yet, or do not exist yet.

A reservation counts on its nodes through placeholders. They overcommit a node until the pods in their way have gone,
so every plugin keeps other pods off the reserved capacity without knowing of reservations.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cmp_to_key

from shim.core.state.accounts import Account
from shim.core.state.applications import Application
from shim.core.state.asks import COPY_PREFIX, Ask
from shim.core.state.events import EventBus, ReservationChanged
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import Gang, gang_of
from shim.core.state.queues import priority_lead, side_of
from shim.core.state.terminating import TerminatingPods
from shim.core.state.transaction import Transaction
from shim.model.resources import Resources, add_into
from shim.model.rules import PodClaim
from shim.util.text import listed

# A gang, or the key of a lone pod.
Holder = Gang | str


class Reason(Enum):
    MEMBERS = auto()  # members of a gang that are still to come. Nobody may borrow it
    PREEMPTION = auto()  # victims were evicted for it. Only an earlier preemptor may borrow it
    BACKFILL = auto()  # its holder was passed over. Work that outranks it, or will be gone in time, may borrow it
    NOMINATION = auto()  # another scheduler preempts for its pod. Work of a higher priority may borrow it
    MOVE = auto()  # for the replacement of a pod that is moved. Its application, or a higher priority, may use it


@dataclass(slots=True, eq=False)
class Reservation:
    holder: Holder
    reason: Reason
    app: Application | None  # none for another scheduler's pod
    priority: int = 0
    since: float = 0.0
    placeholders: dict[str, Ask] = field(default_factory=dict)  # what is reserved, and where
    ready: bool = False  # it is complete; until then the search for victims goes on
    awaited: dict[str, None] = field(default_factory=dict)  # the keys of pods that are known to be in its way
    nominees: list[str] = field(default_factory=list)
    displaced: "Reservation | None" = None  # the holder's backfill reservation, until this one is ready

    quota: dict[Account, Resources] = field(default_factory=dict)
    free_at: dict[Node | Account, float] = field(default_factory=dict)  # when each part is expected to be free
    lent_until: float = 0.0  # work that ends by then does not delay the holder
    serial: int = 0
    line: Hashable = None  # equal for holders that wait for the same thing
    rank: tuple[float, ...] = ()  # of its holder in its queue
    usage: tuple[float, ...] = ()  # for backfill: the recent usage of each queue of its lineage when it began, as ranks

    @property
    def preempting(self) -> bool:
        return self.reason is Reason.PREEMPTION

    @property
    def overcommits(self) -> bool:
        """Whether its placeholders may lie on capacity that pods still use."""
        return self.reason is not Reason.MEMBERS

    def nodes(self) -> list[Node]:
        return list(dict.fromkeys(ask.node for ask in self.placeholders.values() if ask.node))

    def describe(self) -> str:
        """For the reason why its holder's pods wait."""
        if not self.preempting:
            return f"{'capacity' if self.placeholders else 'quota'} is reserved for it"
        return f"room is being made for it on {listed(node.name for node in self.nodes())}"


class Reservations:
    """All but those for a gang's members to come, which their subgroups have."""

    def __init__(
        self, transaction: Transaction, terminating: TerminatingPods, hints: RequeueHints, bus: EventBus
    ) -> None:
        self._transaction, self._terminating, self._hints, self._bus = transaction, terminating, hints, bus
        self.by_holder: dict[Holder, Reservation] = {}
        self.lendable: dict[Reservation, None] = {}
        self.awaiting: dict[str, tuple[Reservation, ...]] = {}  # by the key of a pod that is in their way
        self.reclaimers: dict[str, None] = {}  # the keys of preemptors that took a queue below a guarantee
        self._opened = self._placeholders_made = 0

    @property
    def parts(self) -> list[Reservation]:
        return [*self.by_holder.values(), *self.lendable]

    def of(self, ask: Ask) -> Reservation | None:
        """That of a waiting ask, or of the gang that it waits with."""
        return self.by_holder.get(holder_of(ask)) if self.by_holder else None

    def awaits_replacement(self, app: Application) -> bool:
        return any(each.reason is Reason.MOVE and each.app is app for each in self.lendable)

    def open(self, ask: Ask, reason: Reason, now: float, holder: Holder | None = None) -> Reservation:
        """One that the ask has already stays in force, and comes back if the new one is closed before it is ready."""
        holder = holder or holder_of(ask)
        self._opened += 1
        reservation = Reservation(holder, reason, ask.app, ask.priority, now, serial=self._opened)
        reservation.displaced, self.by_holder[holder] = self.by_holder.get(holder), reservation
        if not reservation.preempting:
            self.lendable[reservation] = None
        return reservation

    def add_placeholder(self, reservation: Reservation, ask: Ask, shared: set[str], arrival: int) -> Ask:
        """It has no node yet. Only a preemptor's is charged to its queue, so that the quota stays reserved too."""
        # No key is used twice, as in a dry run the plugins go on knowing a placeholder that was dropped.
        self._placeholders_made += 1
        placeholder = replace(
            ask,
            key=f"{ask.key}/kept-{self._placeholders_made}",
            app=ask.app if reservation.preempting else None,
            claims=claims_like(ask, shared),
            placeholder=True,
            reservation=reservation,
            revision=0,
            arrival=arrival,
            node=None,
            grants={},
            device_charge={},
            preempted=False,
        )
        self._transaction.track(placeholder, tuple([each for each in ask.plugins if each.applies_to(placeholder)]))
        reservation.placeholders[placeholder.key] = placeholder
        return placeholder

    def promise(self, reservation: Reservation, quota: dict[Account, Resources]) -> None:
        """Replaces the quota that it reserves."""
        for account, amounts in reservation.quota.items():
            add_into(account.promised, amounts, -1)
            self._hints.announce(account)
        reservation.quota = quota
        for account, amounts in quota.items():
            add_into(account.promised, amounts)

    @contextmanager
    def without_quota_of(self, reservations: list[Reservation]) -> Iterator[None]:
        """Inside the block, the quota that they reserve is open to all."""
        promises = [promise for reservation in reservations for promise in reservation.quota.items()]
        for account, amounts in promises:
            add_into(account.promised, amounts, -1)
        try:
            yield
        finally:
            for account, amounts in promises:
                add_into(account.promised, amounts)

    def lift(self, reservation: Reservation | None) -> None:
        """In a dry run: what it reserves is free."""
        if reservation is None:
            return
        for ask in reservation.placeholders.values():
            if ask.node:
                self._transaction.deallocate(ask)
        for account in reservation.quota:
            self._transaction.preserve(account)
        self._transaction.preserve(reservation)
        self.promise(reservation, {})

    def wait_for(self, reservation: Reservation, pods: Iterable[Ask]) -> None:
        for ask in pods:
            if not ask.reservation and ask.key not in reservation.awaited:
                reservation.awaited[ask.key] = None
                self.awaiting[ask.key] = (*self.awaiting.get(ask.key, ()), reservation)

    def forget(self, reservation: Reservation, keys: Iterable[str]) -> None:
        """These pods are no longer in its way."""
        for key in [key for key in keys if key in reservation.awaited]:
            del reservation.awaited[key]
            if others := tuple(other for other in self.awaiting.pop(key) if other is not reservation):
                self.awaiting[key] = others

    def stop_waiting_for(self, key: str) -> tuple[Reservation, ...]:
        """Gives those that did."""
        waiting = self.awaiting.pop(key, ())
        for reservation in waiting:
            del reservation.awaited[key]
        return waiting

    def make_ready(self, reservation: Reservation) -> None:
        reservation.ready = True
        if reservation.displaced:
            self.close(reservation.displaced)
        self._bus.emit(ReservationChanged(reservation))

    def trim(self, reservation: Reservation, keep: int) -> None:
        while len(reservation.placeholders) > keep:
            _, placeholder = reservation.placeholders.popitem()
            if placeholder.node:
                self._terminating.refresh(placeholder.node)
                self._transaction.deallocate(placeholder)
            self._transaction.untrack(placeholder)

    def close(self, reservation: Reservation, *, served: bool = False) -> None:
        self.trim(reservation, 0)
        self.promise(reservation, {})
        self.forget(reservation, reservation.awaited)
        self.lendable.pop(reservation, None)
        current = self.by_holder[reservation.holder]
        if current is not reservation:
            current.displaced = None
        elif reservation.displaced:
            self.by_holder[reservation.holder] = reservation.displaced
        else:
            del self.by_holder[reservation.holder]
        self._bus.emit(ReservationChanged(reservation, served))

    def close_all_of(self, holder: Holder, *, served: bool = False) -> None:
        while reservation := self.by_holder.get(holder):
            self.close(reservation, served=served)

    def close_all_on(self, node: Node) -> None:
        for reservation in dict.fromkeys(ask.reservation for ask in node.asks.values()):
            if reservation and reservation.overcommits and reservation.placeholders:
                self.close(reservation)

    def lent_to(self, end: float) -> list[Reservation]:
        """Those whose holders are not delayed by work that will have ended by then."""
        return [each for each in self.lendable if end <= each.lent_until]

    def outranked_by(self, ask: Ask, own: Reservation | None) -> list[Reservation]:
        """Those whose capacity a waiting ask may use if it finds no other, although that delays their holders."""
        behind = self._behind(own) if own and not own.preempting else []
        outranked = [each for each in self.lendable if each in behind or _outranks(ask, own, each)]
        if own and own.preempting and own.ready and not own.awaited:
            # Its own victims have gone, so it need not wait for those of a later preemptor on its nodes.
            others = dict.fromkeys(ask.reservation for node in own.nodes() for ask in node.asks.values())
            outranked += [other for other in others if other and other.preempting and other.awaited]
        return outranked

    def _behind(self, own: Reservation) -> list[Reservation]:
        """Comparing pairs can go in a circle, whose holders would take each other's nodes for ever. Sorting cannot."""
        jobs = dict.fromkeys([own, *(each for each in self.lendable if each.reason is Reason.BACKFILL)])
        in_line = sorted(sorted(jobs, key=lambda each: each.serial), key=cmp_to_key(_compare))
        return in_line[in_line.index(own) + 1 :]


def used(allocated: Resources, reserved: Resources) -> dict[str, int]:
    """What is allocated to pods, and not to placeholders."""
    amounts = dict(allocated)
    add_into(amounts, reserved, -1)
    return amounts


def original_key(placeholder: Ask) -> str:
    """The key of the waiting ask that it was made for."""
    return placeholder.key.rpartition("/")[0]


def holder_of(ask: Ask) -> Holder:
    gang = gang_of(ask)
    return gang if gang and gang.waiting else ask.key


def _outranks(ask: Ask, own: Reservation | None, other: Reservation) -> bool:
    """Between two backfill reservations, `_compare` decides instead."""
    assert ask.app
    if other is own:
        return False
    if other.app is None or other.reason is Reason.MOVE:
        return ask.priority > other.priority or ask.app is other.app
    if ask.urgent:
        return True
    if own:
        return own.preempting
    return priority_lead(ask.app.queue, ask.priority, other.app.queue, other.priority) > 0


def _compare(one: Reservation, other: Reservation) -> int:
    """Negative if the first goes first."""
    assert one.app
    assert other.app
    if lead := priority_lead(one.app.queue, one.priority, other.app.queue, other.priority):
        return -lead
    ours, theirs = side_of(one.app.queue, other.app.queue), side_of(other.app.queue, one.app.queue)
    # Or a queue whose jobs get reservations one after another would have every other turn, whatever its share.
    if ours and theirs and one.usage and other.usage and one.usage[len(ours) - 1] != other.usage[len(theirs) - 1]:
        return -1 if one.usage[len(ours) - 1] < other.usage[len(theirs) - 1] else 1
    return one.serial - other.serial


def shared_claims(asks: Iterable[Ask]) -> set[str]:
    """The names of the claims that two or more of the asks use."""
    users = Counter(name for ask in asks for name in {entry.claim for entry in ask.claims} if name)
    return {name for name, count in users.items() if count > 1}


def claims_like(ask: Ask, shared: set[str]) -> tuple[PodClaim, ...]:
    """Claims of a placeholder's own with the same requests as the ask's, except that the `shared` ones stay shared."""
    return tuple(
        PodClaim(entry.name, entry.claim)
        if entry.claim in shared
        else PodClaim(entry.name, "", COPY_PREFIX + entry.claim if entry.claim else entry.template)
        for entry in ask.claims
    )
