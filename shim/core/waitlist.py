"""Parked lanes, by the topics that they wait on."""

from collections.abc import Iterable, Iterator

from shim.core.queues.lanes import Lane
from shim.core.wakes import Topic


class Waitlist:
    def __init__(self) -> None:
        self._lanes: dict[Topic, dict[Lane, None]] = {}
        self._topics: dict[Lane, dict[Topic, None]] = {}

    def add(self, lane: Lane, topics: Iterable[Topic]) -> None:
        self._topics[lane] = dict.fromkeys(topics)
        for topic in self._topics[lane]:
            self._lanes.setdefault(topic, {})[lane] = None

    def remove(self, lane: Lane) -> None:
        for topic in self._topics.pop(lane):
            del self._lanes[topic][lane]
            if not self._lanes[topic]:
                del self._lanes[topic]

    def waiting_on(self, topic: Topic) -> list[Lane]:
        return list(self._lanes.get(topic, ()))

    def __len__(self) -> int:
        return len(self._topics)

    def __iter__(self) -> Iterator[Lane]:
        return iter(list(self._topics))
