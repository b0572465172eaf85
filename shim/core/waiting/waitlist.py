"""Parked lanes, by the topics that they wait on and by the room that they need."""

from collections.abc import Iterator

from shim.core.asks import Ask
from shim.core.queues.accounts import Account
from shim.core.queues.lanes import Lane
from shim.core.verdicts import Verdict
from shim.core.waiting.needs import NeedTable
from shim.core.wakes import NODE_OPENED, ROOM, Topic


class Waitlist:
    def __init__(self) -> None:
        self.needs = NeedTable()
        self.outdated: dict[Lane, None] = {}  # they still cannot run, but their verdicts may read otherwise by now
        self._lanes: dict[Topic, dict[Lane, None]] = {}
        self._topics: dict[Lane, dict[Topic, None]] = {}
        self._told_by_needs: dict[Lane, None] = {}  # nothing can help them unless it shows in `needs`

    def add(self, lane: Lane, ask: Ask, verdict: Verdict) -> None:
        topics = self._topics[lane] = dict.fromkeys(verdict.waits)
        for topic in topics:
            self._lanes.setdefault(topic, {})[lane] = None
        alone = ask.app and not (ask.app.gang or ask.app.stock_gang)
        if alone and (account := _only_account(verdict)):
            self.needs.add_for_quota(lane, ask, account)
            self._told_by_needs[lane] = None
        elif alone and verdict.also_waits == (NODE_OPENED,) and all(cause.local for cause in verdict.causes):
            self.needs.add_for_node(lane, ask)
            self._told_by_needs[lane] = None
        elif ROOM in topics:
            self.needs.add_for_node(lane, ask)

    def remove(self, lane: Lane) -> None:
        self._forget_topics(lane)
        del self._topics[lane]
        self.needs.discard(lane)
        self._told_by_needs.pop(lane, None)
        self.outdated.pop(lane, None)

    def put_off(self, lane: Lane) -> bool:
        """Whether the lane can sleep through its topics. If so it is `outdated`, and hears of them no more."""
        if lane not in self._told_by_needs:
            return False
        self._forget_topics(lane)
        self.outdated[lane] = None
        return True

    def waiting_on(self, topic: Topic) -> list[Lane]:
        return list(self._lanes.get(topic, ()))

    def __len__(self) -> int:
        return len(self._topics)

    def __iter__(self) -> Iterator[Lane]:
        return iter(list(self._topics))

    def _forget_topics(self, lane: Lane) -> None:
        topics = self._topics[lane]
        for topic in topics:
            del self._lanes[topic][lane]
            if not self._lanes[topic]:
                del self._lanes[topic]
        topics.clear()


def _only_account(verdict: Verdict) -> Account | None:
    """The account, if its own cap is all that the verdict speaks of."""
    match verdict.blocker and not verdict.also_waits and verdict.blocker.waits:
        case (Account() as account,):
            return account
    return None
