"""Which of the pods that lack nodes their quotas would admit. An autoscaler must buy nodes for those alone."""

from dataclasses import replace

from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.accounts import QuotaTally, is_capped, over_quota
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.pod_groups import Gang, pod_group_of


class WithinQuota:
    """Pods are counted one by one, and gangs whole. Between two counts, a new pod gets what the last one left."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._tally = QuotaTally()
        self._within: dict[Ask | Gang, None] = {}
        self._classes: dict[EquivalenceClass, None] = {}  # that have been asked about

    def __bool__(self) -> bool:
        return bool(self._classes)

    def __contains__(self, eclass: EquivalenceClass) -> bool:
        """False for the class of a gang that is beyond its quota."""
        return eclass not in self._classes or not isinstance(eclass.key, Gang) or eclass.key in self._within

    def objection(self, eclass: EquivalenceClass, ask: Ask) -> Cause | None:
        if not (ask.app and is_capped(ask.app)):
            return None
        self._classes[eclass] = None
        group = pod_group_of(ask)
        unit = group if isinstance(group, Gang) else ask
        if unit in self._within:
            return None
        demand = self._partition.amounts.least_demand(group.unplaced())
        if cause := self._tally.objection(ask.app, demand):
            alone = over_quota(ask.app, demand)
            return alone or replace(cause, text=f"{cause.text}, counting the pods that wait ahead of it")
        self._tally.charge(ask.app, demand)
        self._within[unit] = None
        return None

    def recount(self) -> tuple[list[Ask], int]:
        """In queue order. Gives the pods whose answer has changed, and how many were counted."""
        backlog, before = self._partition.backlog, self._within
        backlog.settle()
        classes = [each for each in self._classes if each.size and each.diagnosis and not each.diagnosis.quota]
        self._tally, self._within, self._classes = QuotaTally(), {}, {}
        for eclass in sorted(classes, key=backlog.position):
            for ask in eclass:
                if self.objection(eclass, ask) or isinstance(eclass.key, Gang):
                    break
        changed = [each for each in {**before, **self._within} if (each in before) != (each in self._within)]
        pods = [ask for each in changed for ask in (each.pods.values() if isinstance(each, Gang) else [each])]
        return pods, len(classes) + len(self._within)
