"""Keeps each gang's seats filled, by members or by stand-ins, and runs its timeout."""

from functools import partial

import msgspec

from shim.core.applications import Application, AppState
from shim.core.asks import Ask
from shim.core.gangs.fitting import Misfit
from shim.core.gangs.gang import Gang, Group
from shim.core.partition import Partition
from shim.core.queues.order import ask_rank
from shim.core.stand_ins import claims_like, shared_claims
from shim.core.verdicts import Verdict
from shim.model.rules import PodClaim
from shim.model.wire import APP_NAMESPACE_TAG


class Seating:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._stale: dict[Application, None] = {}

    def entered(self, ask: Ask) -> None:
        if ask.app and ask.app.gang and not ask.stand_in:
            if group := ask.app.gang.groups.get(ask.task_group):
                group.members[ask.key] = ask
            self.review_later(ask.app)

    def left(self, ask: Ask) -> None:
        if ask.app and ask.app.gang:
            if group := ask.app.gang.groups.get(ask.task_group):
                (group.stand_ins if ask.stand_in else group.members).pop(ask.key, None)
            self.review_later(ask.app)

    def review_later(self, app: Application) -> None:
        if app.gang:
            self._stale[app] = None

    def review(self) -> None:
        """Between batches, so that a pod which is only replaced by its next revision leaves no gap."""
        while self._stale:
            app = next(iter(self._stale))
            assert app.gang
            self._review(app, app.gang)
            del self._stale[app]

    def placed(self, app: Application, asks: list[Ask], replaced: Ask | None) -> None:
        """`replaced` is the stand-in, already lifted, whose room a member took."""
        gang = app.gang
        if gang is None or gang.dissolved:
            return
        if replaced:
            gang.groups[replaced.task_group].counts["replaced"] += 1
            self._partition.remove_ask(replaced)
        if gang.waiting:
            self._admit(app, gang)
        gang.started = gang.started or any(not ask.stand_in for ask in asks)

    def refused(self, app: Application, gang: Gang, misfit: Misfit) -> None:
        """The clock runs while nodes alone hold the gang back, from the moment that one member would fit."""
        timers = self._partition.timers
        if misfit.verdict.quota:
            timers.cancel(gang)
        elif gang not in timers and (misfit.placed or self._one_would_fit(app, gang)):
            timers.set(gang, gang.timeout, partial(self._time_out, app, gang))

    def _one_would_fit(self, app: Application, gang: Gang) -> bool:
        samples = {seat.task_group: seat for seat in gang.open_seats()}
        return any(not isinstance(self._partition.find(app, seat), Verdict) for seat in samples.values())

    def _review(self, app: Application, gang: Gang) -> None:
        partition = self._partition
        pods = [ask for ask in app.asks.values() if not ask.stand_in]
        running = any(ask.node and ask.stays for ask in pods)
        if gang.waiting and running:
            self._admit(app, gang)
        gang.started = gang.started or (gang.admitted and running)
        if gang.admitted and not running and (gang.started or not pods):
            self._start_over(app, gang)
        alive = running or any(ask.node is None for ask in pods)
        for group in gang.groups.values():
            self._fill(app, gang, group, alive and not gang.dissolved and app.state is not AppState.FAILING)
        keeps_room = gang.admitted and any(group.stand_ins for group in gang.groups.values())
        if keeps_room and gang not in partition.timers:
            partition.timers.set(gang, gang.timeout, partial(self._give_up_room, app, gang))
        elif not alive or (gang.admitted and not keeps_room):
            partition.timers.cancel(gang)
        if gang.waiting:
            partition.wakes.announce(gang)
        if not pods and partition.apps.active.get(app.id) is app:
            partition.apps.lost_an_ask(app)

    def _fill(self, app: Application, gang: Gang, group: Group, wanted: bool) -> None:
        members = list(group.members.values())
        # In a running gang, a member that is on its way out keeps its seat until its room is free.
        taken = sum(bool(ask.node) and (gang.admitted or ask.stays) for ask in members)
        vacant = max(0, group.size - group.succeeded - taken) if wanted else 0
        pending = sorted((ask for ask in members if ask.node is None), key=ask_rank)
        group.seated = pending[:vacant]
        for place, ask in enumerate(pending):
            self._partition.set_urgent(ask, gang.admitted and place < vacant)

        claims = _claims_to_come(group, members)
        usable = [ask for ask in group.stand_ins.values() if ask.claims == claims]
        kept = [ask for ask in usable if ask.node][:vacant]
        missing = vacant - max(len(kept), len(group.seated))
        kept += [ask for ask in usable if ask.node is None][:missing]
        keys = {ask.key for ask in kept}
        for ask in [ask for key, ask in group.stand_ins.items() if key not in keys]:
            self._remove(ask)
        for _ in range(missing - sum(ask.node is None for ask in kept)):
            self._add_stand_in(app, group, claims)
        for ask in group.stand_ins.values():
            self._partition.set_urgent(ask, gang.admitted)

    def _add_stand_in(self, app: Application, group: Group, claims: tuple[PodClaim, ...]) -> None:
        spec, first = group.spec, next(iter(app.asks.values()))
        group.made += 1
        ask = Ask(
            key=f"{app.id}/{spec.name}/{group.made}",
            resources=spec.min_resource,
            app=app,
            namespace=app.tags.get(APP_NAMESPACE_TAG, ""),
            name=f"tg-{app.id[:28]}-{spec.name[:20]}-{group.made}",
            labels=spec.labels,
            rules=spec.rules,
            rules_json=msgspec.json.encode(spec.rules),
            claims=claims,
            priority=first.priority,
            task_group=spec.name,
            placeholder=True,
            stand_in=True,
            may_preempt=first.may_preempt,
            preemptible=first.preemptible,
            created=app.submitted,
            arrival=self._partition.next_arrival(),
        )
        group.stand_ins[ask.key] = ask
        self._partition.add_ask(ask, None, {})

    def _remove(self, stand_in: Ask) -> None:
        self._partition.remove_ask(stand_in)
        self._partition.watcher.gone(stand_in)

    def _admit(self, app: Application, gang: Gang) -> None:
        gang.admitted = True
        self._change_footing(app, gang)

    def _start_over(self, app: Application, gang: Gang) -> None:
        """Nothing of it runs any more, so what is left of it must again fit as a whole."""
        gang.admitted = gang.started = False
        for group in gang.groups.values():
            group.size = group.spec.min_member
            for ask in list(group.stand_ins.values()):
                self._remove(ask)
        self._change_footing(app, gang)

    def _time_out(self, app: Application, gang: Gang) -> None:
        apps = self._partition.apps
        message = f"gang {app.id} did not fit as a whole within {gang.timeout:g} s"
        self._count_timed_out(gang)
        if gang.hard:
            apps.move(app, AppState.FAILING, message)
        else:
            gang.dissolved = True
            apps.move(app, AppState.RESUMING, message)
            apps.move(app, AppState.ACCEPTED)
            for ask in app.asks.values():
                self._partition.outbox.notice(ask, "GangScheduling", f"{message}; its pods now go one by one")
        self._change_footing(app, gang)

    def _give_up_room(self, app: Application, gang: Gang) -> None:
        self._count_timed_out(gang)
        for group in gang.groups.values():
            group.size = min(group.size, group.succeeded + len(group.members))
        self.review_later(app)

    def _count_timed_out(self, gang: Gang) -> None:
        for group in gang.groups.values():
            group.counts["timed out"] += len(group.stand_ins)

    def _change_footing(self, app: Application, gang: Gang) -> None:
        self._partition.timers.cancel(gang)
        for ask in app.asks.values():
            self._partition.backlog.refile(ask)
        self._partition.watcher.regrouped(app)


def _claims_to_come(group: Group, members: list[Ask]) -> tuple[PodClaim, ...]:
    """What a member that does not exist yet is assumed to need."""
    if members:
        return claims_like(min(members, key=lambda ask: ask.arrival), shared_claims(members))
    if group.stand_ins:
        return next(iter(group.stand_ins.values())).claims
    return (PodClaim("claim", "", group.spec.claim_template),) if group.spec.claim_template else ()
