"""What became of the members of a gang's current run. A gang that is restarted must not count those of the last."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from shim.cache.gangs.controllers import run_of
from shim.cache.pod_facts import created_at
from shim.cache.run_times import bound_at
from shim.kube.objects import Pod
from shim.model.meta import OwnerReference


class Success(NamedTuple):
    task_group: str
    run: str
    controller: str  # its name


class Run:
    def __init__(self) -> None:
        self.failed: Counter[str] = Counter()  # by task group: lost, and not replaced yet
        self._ids: set[str] = set()  # what `run_of` gives for its pods; a gang may have several controllers
        self._controllers: set[str] = set()  # their UIDs
        self._successes: dict[str, Success] = {}  # by the pod's name
        self._seen: Counter[str] = Counter()  # the same, by task group
        self._collected: Counter[str] = Counter()  # successes whose pods were gone before this process saw them
        self._by_jobs: Counter[str] = Counter()  # successes as a Job counts them

    @property
    def succeeded(self) -> Counter[str]:
        return (self._seen + self._collected) | self._by_jobs

    def goes_on_with(self, pod: Pod, *, unfinished: bool) -> bool:
        """Whether a pod that comes when no other is left is a retry. Without a controller, that is a guess."""
        run = run_of(pod)
        return run in self._ids and pod.metadata.name not in self._successes and (bool(run) or unfinished)

    def join(self, pod: Pod, task_group: str, job_successes: int) -> None:
        run, owner = run_of(pod), pod.metadata.controller or OwnerReference()
        self._forget(pod.metadata.name)
        if owner.uid not in self._controllers and not pod.spec.node_name:
            self._hand_over(task_group, run, owner.name)
        self._ids.add(run)
        self._controllers.add(owner.uid)
        self._by_jobs[task_group] = max(self._by_jobs[task_group], job_successes)
        self.failed[task_group] = max(0, self.failed[task_group] - 1)

    def succeed(self, pod: Pod, task_group: str) -> None:
        owner = pod.metadata.controller or OwnerReference()
        self._forget(pod.metadata.name)
        self._successes[pod.metadata.name] = Success(task_group, run_of(pod), owner.name)
        self._seen[task_group] += 1

    def restore(self, succeeded: dict[str, int], failed: dict[str, int]) -> None:
        self._collected |= Counter(succeeded) - self._seen
        self.failed |= Counter(failed)

    def includes(self, ended: Pod, running_since: int | None) -> bool:
        """For a pod that had ended when first seen. The oldest member that runs was created at `running_since`."""
        run = run_of(ended)
        return (bool(run) and run in self._ids) or (running_since is not None and running_since <= started_at(ended))

    def retries(self, ended: Collection[Pod]) -> bool:
        """Whether all its pods come from the controllers of these."""
        return self._ids <= set(map(run_of, ended))

    def _hand_over(self, task_group: str, run: str, controller: str) -> None:
        """A new controller does the task group's work again, even while pods of the old one still run."""
        for name, success in list(self._successes.items()):
            if success.task_group == task_group and (success.run != run or success.controller == controller):
                self._forget(name)
        if run not in self._ids:
            del self._collected[task_group], self._by_jobs[task_group]

    def _forget(self, name: str) -> None:
        if success := self._successes.pop(name, None):
            self._seen[success.task_group] -= 1


def started_at(pod: Pod) -> int:
    return max(bound_at(pod), created_at(pod))
