"""How long a gang waits to fit as a whole, and how long a running one waits for the members that it lacks."""

from collections.abc import Callable, Iterable
from functools import partial

from shim.core.gangs.fitting import Misfit
from shim.core.gangs.placeholders import time_left
from shim.core.gangs.transitions import Transitions
from shim.core.partition import Partition
from shim.core.state.applications import AppState
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.pod_groups import Gang, Subgroup
from shim.model.gangs import GangEvent, GangState

# Spark and Ray shrink on purpose, so the place of a member that was deleted is not reserved for long.
DELETED_SECONDS = 30.0


class Timeouts:
    def __init__(
        self, partition: Partition, transitions: Transitions, review_later: Callable[[Gang, Iterable[Subgroup]], None]
    ) -> None:
        self._partition, self._transitions, self._review_later = partition, transitions, review_later

    def refused(self, gang: Gang, misfit: Misfit) -> None:
        """A waiting gang's timeout runs while no quota holds it back, from the moment that one member would fit."""
        partition, timeout = self._partition, gang.timeout
        if misfit.diagnosis.quota or not timeout:
            gang.waiting_since = None
            partition.timers.cancel(gang)
            return
        if gang.waiting_since is None:
            if not (misfit.placed or self._one_would_fit(gang)):
                return
            gang.waiting_since = partition.timers.now
            outcome = "it fails" if gang.hard else "its pods go one by one"
            self._transitions.notify(gang, f"{gang} has {timeout:g} s to fit as a whole; after that {outcome}")
        if left := self._left(gang.waiting_since, timeout):
            # Then it gets one last try, which also shows whether it waits for quota by now.
            partition.timers.set(gang, left, partial(partition.hints.announce, gang))
        else:
            self._time_out(gang)

    def stop(self, gang: Gang) -> None:
        """It waits no more, so its search and the turns of its children end too."""
        gang.waiting_since = gang.search = None
        for timer in (gang, ("turn", gang), ("search", gang)):
            self._partition.timers.cancel(timer)

    def _one_would_fit(self, gang: Gang) -> bool:
        partition = self._partition
        samples = {partition.framework.signature(ask): ask for ask in gang.unplaced()}
        return any(not isinstance(partition.find(gang.app, ask), Diagnosis) for ask in samples.values())

    def _time_out(self, gang: Gang) -> None:
        apps, app = self._partition.apps, gang.app
        message = f"{gang} did not fit as a whole within {gang.timeout:g} s"
        for leaf in gang.subgroups.values():
            leaf.counts["timed out"] += len(leaf.placeholders)
        self._transitions.notify(
            gang, message + (", and has failed" if gang.hard else "; its pods now go one by one"), warning=True
        )
        self._transitions.fire(gang, GangEvent.FAIL if gang.hard else GangEvent.DISSOLVE, message)
        if gang.name and gang.hard:
            self._transitions.report(gang, failure=message)
        elif gang.hard:
            apps.move(app, AppState.FAILING, message)
        elif not gang.name:
            apps.move(app, AppState.RESUMING, message)
            apps.move(app, AppState.ACCEPTED)

    def replacement_refused(self, gang: Gang) -> None:
        if gang.must_be_whole and gang.state is GangState.RUNNING:
            self._note_break(gang)
            if not self._left(gang.broken_since, gang.repair_timeout):
                self._release(gang)

    def count_absent(self, leaf: Subgroup) -> float:
        """Gives up the members that have been waited for long enough. Gives the time until the next is, if one is."""
        gang, now = leaf.gang, self._partition.timers.now
        leaf.given_up = min(leaf.given_up, max(0, leaf.spec.min_member - leaf.succeeded - len(leaf.running)))
        pending = min(leaf.vacant, len(leaf.required) + len(leaf.surplus))
        failed = min(leaf.failed, leaf.vacant - pending)
        absent = max(0, leaf.vacant - pending - failed - (len(leaf.members) - len(leaf.live)))
        leaf.to_come = min(leaf.to_come, absent)
        deleted = absent - leaf.to_come
        leaf.deleted = [*leaf.deleted, *[now] * (deleted - len(leaf.deleted))][-deleted:] if deleted else []
        if self._transitions.standby:
            return 0.0
        patience = min(DELETED_SECONDS, gang.repair_timeout)
        if expired := sum(not self._left(time, patience) for time in leaf.deleted):
            del leaf.deleted[:expired]
            self._give_up(leaf, expired, "were deleted and not replaced")
        if leaf.to_come and not self._left(gang.admitted_at, gang.repair_timeout):
            leaf.to_come -= self._give_up(leaf, leaf.to_come, "did not come in time")
        if failed and not gang.must_be_whole and not self._left(gang.broken_since, gang.repair_timeout):
            failed -= self._give_up(leaf, failed, "failed and were not replaced in time")
        if failed or (pending and gang.must_be_whole):
            gang.short.add(leaf)
        if failed:
            self._note_break(gang)
        waits = [self._left(time, patience) for time in leaf.deleted[:1]]
        waits += [self._left(gang.admitted_at, gang.repair_timeout)] if leaf.to_come else []
        return min(waits, default=0.0)

    def _give_up(self, leaf: Subgroup, count: int, why: str) -> int:
        leaf.given_up, leaf.given_up_at = leaf.given_up + count, self._partition.timers.now
        leaf.counts["timed out"] += count
        self._transitions.notify(leaf.gang, f"{leaf.gang} no longer reserves capacity for {count} member(s) that {why}")
        return count

    def _note_break(self, gang: Gang) -> None:
        if gang.broken_since is None:
            gang.broken_since = self._partition.timers.now
            self._review_later(gang, ())

    def review_repair(self, gang: Gang) -> None:
        """The clock runs only while a member has failed or a replacement waits."""
        partition = self._partition
        if not gang.short:
            gang.broken_since = None
        elif gang.broken_since is None:
            return
        elif left := self._left(gang.broken_since, gang.repair_timeout):
            partition.timers.set(gang, left, partial(self._review_later, gang, gang.subgroups.values()))
        elif gang.must_be_whole and gang.state is GangState.RUNNING:
            # Replacements that wait get one last try.
            waiting = [ask for leaf in gang.subgroups.values() if leaf in gang.short for ask in leaf.required.values()]
            for eclass in filter(None, map(partition.backlog.class_of.get, waiting)):
                partition.backlog.requeue(eclass)
            if not waiting:
                self._release(gang)

    def _release(self, gang: Gang) -> None:
        """Its survivors stop holding what they cannot use, and it can start again elsewhere."""
        partition = self._partition
        message = f"{gang} could not be made whole again within {gang.repair_timeout:g} s"
        survivors = [ask for ask in gang.pods.values() if ask.node and ask.stays]
        self._transitions.notify(gang, f"{message}, so its {len(survivors)} remaining pod(s) are evicted", warning=True)
        partition.outbox.evict(survivors, message, partition.qualified_name)
        for ask in survivors:
            partition.transaction.assign(ask, preempted=True)
            partition.terminating.add(ask)
        self._transitions.start_over(gang, GangEvent.RELEASE, message)

    def _left(self, since: float | None, seconds: float) -> float:
        return seconds if since is None else time_left(since, seconds, self._partition.timers.now)
