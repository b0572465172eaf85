"""The JobSet controller's order: a Job is made once those that it depends on are ready or complete."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from shim.cache.gangs.controllers import JOB_SET_PREFIX
from shim.manifests.reading import Milestone
from shim.manifests.workloads import Workload

_READY, _COMPLETE = "Ready", "Complete"

_Unmade = tuple[Workload, Callable[[], None]]


class JobSets:
    def __init__(self, workloads: Iterable[Workload]) -> None:
        self._behind: dict[Milestone, set[str]] = {}  # the UIDs of the Jobs that have yet to reach it
        self._waiting: defaultdict[Milestone, list[_Unmade]] = defaultdict(list)
        for workload in workloads:
            for status in (_READY, _COMPLETE):
                if milestone := _milestone(workload, status):
                    self._behind.setdefault(milestone, set()).add(workload.metadata.uid)

    def when_due(self, workload: Workload, make: Callable[[], None]) -> None:
        if awaited := next((each for each in workload.manifest.awaits if self._behind.get(each)), None):
            self._waiting[awaited].append((workload, make))
        else:
            make()

    def report(self, workload: Workload, running: int, succeeded: int) -> None:
        """Makes the Jobs that waited only for this progress."""
        for status, reached in (
            (_READY, running + succeeded >= workload.replicas),
            (_COMPLETE, succeeded >= workload.completions),
        ):
            if reached and (milestone := _milestone(workload, status)):
                self._behind[milestone].discard(workload.metadata.uid)
                for unmade in () if self._behind[milestone] else self._waiting.pop(milestone, ()):
                    self.when_due(*unmade)

    def unmade(self) -> Iterator[tuple[Workload, Milestone]]:
        return ((workload, awaited) for awaited, jobs in self._waiting.items() for workload, _ in jobs)


def _milestone(workload: Workload, status: str) -> Milestone | None:
    whole = workload.manifest.whole
    name = whole and workload.metadata.labels.get(JOB_SET_PREFIX + "replicatedjob-name")
    return Milestone(whole.uid, name, status) if whole and name else None
