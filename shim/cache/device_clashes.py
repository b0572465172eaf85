"""Devices that both we and another scheduler have given out, and which of our pods must go to end that."""

from collections.abc import Iterator
from dataclasses import dataclass

from shim.cache.mirror import Mirror
from shim.cache.pod_facts import created_at
from shim.cache.records import Task
from shim.cache.run_times import bound_at
from shim.cache.tasks import Tasks
from shim.model.devices import ResourceClaim
from si_proto import sync_pb2

# A pod that had its device for longer than this before the other scheduler took it is not the loser of a race.
RACE_SECONDS = 60.0


@dataclass
class _Clash:
    others: dict[str, str]  # the device, by the key of each other claim
    noticed: float | None = None


class DeviceClashes:
    """The core finds them, as it knows counters and capacities. Only the shim knows when each pod was bound."""

    def __init__(self, mirror: Mirror, tasks: Tasks) -> None:
        self._mirror, self._tasks = mirror, tasks
        self._by_claim: dict[str, _Clash] = {}

    def reported(self, clash: sync_pb2.DeviceClash) -> None:
        if clash.others:
            self._by_claim.setdefault(clash.claim, _Clash({})).others = dict(clash.others)
        else:
            self._by_claim.pop(clash.claim, None)

    def forget_sent(self) -> None:
        self._by_claim.clear()

    def losers(self, now: float) -> Iterator[tuple[Task, str]]:
        """The pods to evict, each with why. They are those of one claim for each clash, as that may be enough."""
        for key, clash in self._by_claim.items():
            clash.noticed = clash.noticed or now
            theirs = self._claim(key)
            if theirs is None or self._is_being_released(theirs) or any(task.app for task in self._users(theirs)):
                continue
            latest_safe = (self._taken_at(theirs) or clash.noticed) - RACE_SECONDS
            claims = [claim for claim in map(self._claim, clash.others) if claim]
            ours = [
                (self._taken_at(claim) or now, claim.metadata.key, claim) for claim in claims if self._is_ours(claim)
            ]
            if not ours or any(self._is_being_released(claim) for claim in claims):
                continue
            taken_at, loser, claim = max(ours)
            if taken_at >= latest_safe:
                message = f"another scheduler has also allocated device {clash.others[loser]}, to claim {key}"
                running = (
                    task for task in self._users(claim) if task.pod.spec.node_name and not task.facts.terminating
                )
                yield from ((task, message) for task in running)

    def _claim(self, key: str) -> ResourceClaim | None:
        claim = self._mirror.get(ResourceClaim.__name__, key, ResourceClaim)
        return claim if claim and claim.status.allocation else None

    def _users(self, claim: ResourceClaim) -> list[Task]:
        return [task for each in claim.status.reserved_for if (task := self._tasks.by_uid.get(each.uid))]

    def _is_ours(self, claim: ResourceClaim) -> bool:
        users = self._users(claim)
        return bool(users) and all(task.app for task in users)

    def _is_being_released(self, claim: ResourceClaim) -> bool:
        return bool(claim.status.reserved_for) and all(task.facts.terminating for task in self._users(claim))

    def _taken_at(self, claim: ResourceClaim) -> float | None:
        """Only some clusters store the time of an allocation. Elsewhere it is that of the first binding."""
        if claim.status.allocation and (stamp := claim.status.allocation.allocation_timestamp):
            return stamp.timestamp()
        bound = (task.pod for task in self._users(claim) if task.pod.spec.node_name)
        return min((bound_at(pod) or created_at(pod) for pod in bound), default=None)
