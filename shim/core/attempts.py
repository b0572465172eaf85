"""One try at placing what is next in line: an ask, or the whole gang that it waits with."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from shim.core.gangs.fitting import Fitting, Kept, Misfit
from shim.core.gangs.gang import group_of
from shim.core.partition import Partition
from shim.core.state.applications import Application, AppState
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.hints import ANY_CHANGE, room_on
from shim.core.state.reservations import holder_of

GANG_FAILED = Diagnosis(Cause("gang-failed", "its gang did not fit in time, and has failed", quota=True))


@dataclass(slots=True)
class Placed:
    asks: list[Ask]
    replaced: list[Ask] = field(default_factory=list)  # the gang's stand-ins that made way for it


@dataclass(slots=True)
class Refused:
    diagnosis: Diagnosis  # as the waiting pods are told it
    misfit: Misfit  # the seat that found no node, and its own diagnosis


class Attempts:
    """An attempt changes the ledger and nothing else, so inside a trial it is a dry run."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self.fitting = Fitting(partition)

    def attempt(self, app: Application, ask: Ask) -> Placed | Refused:
        partition = self._partition
        if app.state is AppState.FAILING:
            return Refused(GANG_FAILED, Misfit(ask, GANG_FAILED))
        if app.stock_gang and (cause := app.stock_gang.obstacle(app, ask)):
            return Refused(Diagnosis(cause), Misfit(ask, Diagnosis(cause)))
        if not (app.gang or app.stock_gang or partition.holds.soft or ask.key in partition.holds.by_holder):
            found = partition.find(app, ask)
            if isinstance(found, Diagnosis):
                return Refused(found, Misfit(ask, found))
            partition.transaction.allocate(ask, *found)
            return Placed([ask])
        return self._attempt_with_kept_room(app, ask)

    def _attempt_with_kept_room(self, app: Application, ask: Ask) -> Placed | Refused:
        partition = self._partition
        seats = seats_with(ask)
        hold = partition.holds.by_holder.get(holder_of(ask))
        yielding = partition.holds.yielding(ask, hold)
        for replaced in self._replaceable(ask):
            own = [*(hold.stand_ins if hold else ()), *replaced]
            misfit = self._fit(app, seats, own, [])
            if misfit and yielding:
                misfit = self._fit(app, seats, own, yielding)
            if misfit is None:
                return Placed(seats, replaced)
        assert misfit
        diagnosis = _gang_diagnosis(app, len(seats), misfit) if holder_of(ask) is app else misfit.diagnosis
        kept_on = tuple(room_on(other.node) for other in own if other.node)
        preamble = f"{hold.note}; " if hold and hold.ready else ""
        return Refused(replace(diagnosis, extra_hints=(*diagnosis.extra_hints, *kept_on), preamble=preamble), misfit)

    def _fit(self, app: Application, seats: list[Ask], own: list[Ask], yielding: list[Ask]) -> Misfit | None:
        """Its `own` stand-ins make way for good. Those that are `yielding` stay, overcommitting their nodes further."""
        transaction = self._partition.transaction
        kept: Kept = {seat.task_group: app.stock_gang.kept_for(seat) for seat in seats} if app.stock_gang else {}
        with transaction.checkpoint() as checkpoint:
            for stand_in in own:
                if stand_in.node:
                    kept.setdefault(stand_in.task_group, []).append(stand_in.node)
                    transaction.deallocate(stand_in)
            places = [(stand_in, stand_in.node, stand_in.grants) for stand_in in yielding if stand_in.node]
            for stand_in, _, _ in places:
                transaction.deallocate(stand_in)
            misfit = self.fitting.fit(app, seats, kept)
            if misfit is None:
                for place in places:
                    transaction.allocate(*place)
                checkpoint.keep()
        return misfit

    def _replaceable(self, ask: Ask) -> Iterator[list[Ask]]:
        """A member takes one stand-in's room. If that is not enough, all of its group's make way and look anew."""
        group = group_of(ask) if ask.urgent and not ask.stand_in else None
        placed = [other for other in group.stand_ins.values() if other.node] if group else []
        if len(placed) > 1:
            usable = self._partition.framework.could_ever(ask)
            yield [next((other for other in placed if other.node and usable[other.node.index]), placed[0])]
        yield placed


def seats_with(ask: Ask) -> list[Ask]:
    """What must be placed together with the ask. A waiting gang's other pods follow once that is done."""
    app = ask.app
    return app.gang.open_seats() if app and app.gang and app.gang.waiting else [ask]


def _gang_diagnosis(app: Application, size: int, misfit: Misfit) -> Diagnosis:
    seat, diagnosis = misfit.seat, misfit.diagnosis
    text = f"gang {app.id} needs room for {size} pods at once"
    if not diagnosis.quota:
        text += f" and found it for {misfit.placed}; for the next, of task group {seat.task_group}"
    # Another arrangement may fit after any change, so no narrower hint is safe.
    hints = (app.gang, *(diagnosis.hints if diagnosis.quota and not misfit.placed else (ANY_CHANGE,)))
    return Diagnosis(Cause("gang", f"{text}: {diagnosis.describe(seat)}", hints, quota=diagnosis.quota))
