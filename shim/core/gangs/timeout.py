"""The timeout of a gang that waits."""

from functools import partial

from shim.core.gangs.fitting import Misfit
from shim.core.gangs.placeholders import time_left
from shim.core.gangs.transitions import Transitions
from shim.core.partition import Partition
from shim.core.state.applications import AppState
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.pod_groups import Gang
from shim.model.gangs import GangEvent


class Timeout:
    def __init__(self, partition: Partition, transitions: Transitions) -> None:
        self._partition, self._transitions = partition, transitions

    def refused(self, gang: Gang, misfit: Misfit) -> None:
        """It runs while no quota holds the gang back, from the moment that one member would fit."""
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
        if left := time_left(gang.waiting_since, timeout, partition.timers.now):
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
