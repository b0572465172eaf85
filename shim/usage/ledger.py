"""Usage by period, and within it by queue, namespace, user and application. Detail gives way to a bound on size."""

from collections.abc import Iterator

import msgspec

from shim.model.usage import OTHERS, Amounts, Reading, add_scaled
from shim.util.text import shorten

HOUR, DAY = 3600, 86_400
# Older usage is kept by the day, in UTC. The second holds for a ledger that has grown too large.
HOURLY_SECONDS, SHORT_HOURLY_SECONDS = 8 * DAY, 2 * DAY
MAX_NAME = 253
# Each step of `shrink` keeps so many names in a period.
_NAMES_KEPT = (*(round(1.5**power) for power in range(22, 3, -1)), 0)

Key = tuple[str, str, str, str]  # queue, namespace, user, application
Period = tuple[int, int]  # its start and its length


class Totals(msgspec.Struct, array_like=True):
    """The amounts are resource-seconds. The order of the fields is part of the stored format."""

    used: Amounts = {}
    reserved: Amounts = {}
    preempted: Amounts = {}
    preemptions: int = 0
    pods: int = 0  # that were placed
    waited: float = 0.0
    longest_wait: float = 0.0

    def add(self, other: "Totals") -> None:
        add_scaled(self.used, other.used)
        add_scaled(self.reserved, other.reserved)
        add_scaled(self.preempted, other.preempted)
        self.preemptions += other.preemptions
        self.pods += other.pods
        self.waited += other.waited
        self.longest_wait = max(self.longest_wait, other.longest_wait)


class Ledger:
    def __init__(self) -> None:
        self.periods: dict[Period, dict[Key, Totals]] = {}

    def __len__(self) -> int:
        return sum(map(len, self.periods.values()))

    def row(self, period: Period, key: Key) -> Totals:
        rows = self.periods.setdefault(period, {})
        if key not in rows:
            rows[key] = Totals()
        return rows[key]

    def record(self, reading: Reading) -> None:
        """Resource-seconds are spread over its time. Waits and preemptions count at its end."""
        queue, user, app = (shorten(name, MAX_NAME) for name in (reading.queue, reading.user, reading.app))
        key = (queue, reading.namespace, user, app)
        for period, part in _parts(reading.since, reading.until):
            row = self.row(period, key)
            add_scaled(row.used, reading.used, part)
            add_scaled(row.reserved, reading.reserved, part)
        waits = reading.waits
        row.add(Totals({}, {}, reading.preempted, reading.preemptions, len(waits), sum(waits), max(waits, default=0)))

    def absorb(self, other: "Ledger") -> None:
        for period, rows in other.periods.items():
            for key, totals in rows.items():
                self.row(period, key).add(totals)

    def age(self, now: float, retention: float, hourly_seconds: float = HOURLY_SECONDS) -> None:
        for start, length in list(self.periods):
            day = start - start % DAY
            if start + length <= now - retention:
                del self.periods[start, length]
            elif length < DAY and day + DAY <= now - hourly_seconds:
                for key, totals in self.periods.pop((start, length)).items():
                    self.row((day, DAY), key).add(totals)

    def shrink(self, now: float, rows: int) -> None:
        """Hours become days. Then the smallest applications, users, namespaces and queues in turn become `OTHERS`."""
        self.age(now, now, SHORT_HOURLY_SECONDS)
        for depth in (3, 2, 1, 0):
            for kept in _NAMES_KEPT:
                if len(self) <= rows:
                    return
                for period in self.periods:
                    self._fold(period, depth, kept)

    def _fold(self, period: Period, depth: int, kept: int) -> None:
        rows = self.periods[period]
        named = [key for key in rows if key[depth] != OTHERS] if len(rows) > kept else []
        if len(named) <= kept:
            return
        whole: Amounts = {}
        for totals in rows.values():
            add_scaled(whole, totals.used)
        named.sort(key=lambda key: -size(rows[key].used, whole))
        for key in named[kept:]:
            queue, namespace, user, app = (*key[:depth], *[OTHERS] * (4 - depth))
            self.row(period, (queue, namespace, user, app)).add(rows.pop(key))


def size(amounts: Amounts, whole: Amounts) -> float:
    """The largest part that they are of any resource in the whole."""
    return max((amount / whole[name] for name, amount in amounts.items() if amount), default=0.0)


def _parts(since: float, until: float) -> Iterator[tuple[Period, float]]:
    """The periods of a stretch of time, at least one, and the part of it that falls in each."""
    time = since
    while True:
        length = DAY if time < until - HOURLY_SECONDS - DAY else HOUR
        start = int(time - time % length)
        end = min(until, start + length)
        yield (start, length), (end - time) / (until - since) if until > since else 1.0
        if (time := end) >= until:
            return
