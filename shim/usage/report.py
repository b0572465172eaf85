"""The ledger, summed by one kind of name."""

from collections import defaultdict
from collections.abc import Iterable

from shim.model.resources import VCORE, kubernetes_name
from shim.model.times import rfc3339
from shim.model.usage import OTHERS, Amounts, Question, add_scaled
from shim.usage.ledger import DAY, HOUR, Key, Ledger, Totals, size

# A chart shows so many names, and sums up the rest.
MAX_SERIES = 5
MAX_HOURS_CHARTED = 72

_DEPTH = {"queue": 0, "namespace": 1, "user": 2, "app": 3}

Name = tuple[str, str]  # with the namespace, for an application


def report(ledgers: Iterable[Ledger], question: Question, now: float) -> dict[str, object]:
    """Every period that overlaps the time in question counts whole, and the reply says what time that makes."""
    since, until = min(question.since, now), min(question.until or now, now)
    periods = [
        (start, length, rows)
        for ledger in ledgers
        for (start, length), rows in ledger.periods.items()
        if min(start + length, now) > question.since and start < until
    ]
    since = min([since, *(start for start, _, _ in periods)])
    until = min(now, max([until, *(start + length for start, length, _ in periods)]))
    by_hour = until - since <= MAX_HOURS_CHARTED * HOUR and all(length == HOUR for _, length, _ in periods)
    step, depth = HOUR if by_hour else DAY, _DEPTH[question.by]
    totals: defaultdict[Name, Totals] = defaultdict(Totals)
    charted: list[tuple[int, Name, Amounts]] = []
    whole: Amounts = {}
    for start, _, rows in periods:
        for key, row in rows.items():
            if _is_wanted(key, question):
                name = (key[depth], key[1] if question.by == "app" else "")
                totals[name].add(row)
                add_scaled(whole, row.used)
                charted.append((start - start % step, name, row.used))
    names = sorted(totals, key=lambda name: (name[0] == OTHERS, -size(totals[name].used, whole), name))
    items = [_item(name, totals[name]) for name in names[: question.limit or None]]
    head = {"by": question.by, "since": rfc3339(since), "until": rfc3339(until), "total": len(names), "items": items}
    return head | ({"stepSeconds": step, "series": _series(charted, names[:MAX_SERIES])} if question.chart else {})


def _is_wanted(key: Key, question: Question) -> bool:
    queue, namespace, user, _ = key
    return (
        question.namespace in ("", namespace)
        and question.user in ("", user)
        and (not question.queue or f".{question.queue.lower()}." in f".{queue}.")
    )


def _item(name: Name, totals: Totals) -> dict[str, object]:
    return {
        "name": name[0],
        **({"namespace": name[1]} if name[1] else {}),
        "usedHours": _hours(totals.used),
        "reservedHours": _hours(totals.reserved),
        "preemptedHours": _hours(totals.preempted),
        "preemptions": totals.preemptions,
        "pods": totals.pods,
        "meanWaitSeconds": round(totals.waited / (totals.pods or 1), 3),
        "longestWaitSeconds": round(totals.longest_wait, 3),
    }


def _series(charted: list[tuple[int, Name, Amounts]], names: list[Name]) -> list[dict[str, object]]:
    series: dict[Name, dict[int, Amounts]] = {name: {} for name in names if name[0] != OTHERS}
    for start, name, amounts in charted:
        points = series[name] if name in series else series.setdefault((OTHERS, ""), {})
        add_scaled(points.setdefault(start, {}), amounts)
    return [
        {
            "name": name,
            "points": [{"time": rfc3339(time), "usedHours": _hours(points[time])} for time in sorted(points)],
        }
        for (name, _), points in series.items()
    ]


def _hours(seconds: Amounts) -> Amounts:
    """In Kubernetes' names and units: cores and bytes."""
    return {
        kubernetes_name(name): round(amount / HOUR / (1000 if name == VCORE else 1), 6)
        for name, amount in sorted(seconds.items())
        if amount
    }
