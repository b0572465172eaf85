"""A plan as text."""

import re

from shim.cli.reports.explanation import victims
from shim.cli.reports.page import INDENT, page, some, table
from shim.cli.tables import NONE, Item

MAX_ROWS = 30


def render(plan: Item) -> str:
    return page(
        plan["summary"],
        [
            ("Cannot be known", _capped(plan.get("unknown", []))),
            ("Queue changes", _changes(plan.get("queueChanges", []), harmful=False)),
            ("Conflicts with running work", _changes(plan.get("queueChanges", []), harmful=True)),
            ("Waiting pods that would start", _placed(plan["started"])),
            ("Would move", _placed(plan["drained"])),
            ("Could not be evicted", _refused([pod for pod in plan["drained"] if pod.get("protected")])),
            ("Would find no node", _refused([pod for pod in plan["drained"] if not pod.get("protected")])),
            (
                "Gangs that would lose members",
                _capped([f"{it['name']}: {some(it['lost'])}" for it in plan["brokenGangs"]]),
            ),
            ("Would start", _placed(plan["pods"])),
            (
                "Moves",
                _capped(
                    table(
                        ["POD", "FROM", "TO"],
                        [[each["name"], each["from"], each["to"]] for each in plan.get("moves", ())],
                    )
                ),
            ),
            ("Would not start" + " without them" * bool(plan.get("moves")), _refused(plan["pods"])),
            ("Would be preempted", _capped(victims(plan["victims"]))),
            ("Notes", _capped(plan["notes"])),
        ],
    )


def _changes(changes: list[Item], *, harmful: bool) -> list[str]:
    return [f"{each['queue'] or 'the partition'}: {each['text']}" for each in changes if each["harmful"] == harmful]


def _placed(pods: list[Item]) -> list[str]:
    rows = [
        [pod["name"], pod["queue"] or NONE, pod["node"], some([each["device"] for each in pod["allocated"]]) or NONE]
        for pod in pods
        if "node" in pod
    ]
    return _capped(table(["POD", "QUEUE", "NODE", "DEVICES"], rows))


def _refused(pods: list[Item]) -> list[str]:
    """Pods whose reasons differ only in the names of their own claims are shown together."""
    groups: dict[str, list[Item]] = {}
    for pod in pods:
        if "node" not in pod:
            claims = re.escape(pod["name"].rpartition("/")[2]) + r"\b[-\w.]*"
            groups.setdefault(re.sub(claims, "", pod["reason"]), []).append(pod)
    lines = []
    for first, *rest in groups.values():
        lines += [some([pod["name"] for pod in (first, *rest)]), INDENT + first["reason"]]
        lines += [f"{INDENT}no preemption: {first['preemption']}"] if first.get("preemption") else []
        if "start" in first:
            lines.append(f"{INDENT}it would be number {first['position']} in its queue, and {first['start']['text']}")
    return _capped(lines)


def _capped(lines: list[str]) -> list[str]:
    hidden = len(lines[MAX_ROWS:])
    return [*lines[:MAX_ROWS], f"... and {hidden} more lines; -o json has them all"] if hidden else lines
