"""Usage as a table, and as CSV."""

from collections.abc import Iterator

from shim.cli.tables import NONE, Item, is_bytes, render_table, resource_label, resource_names
from shim.model.resources import VCORE, kubernetes_name
from shim.model.times import spell_time
from shim.util.text import csv_text, decimal

_STATES = ("used", "reserved", "preempted")


def render(report: Item, *, wide: bool) -> str:
    by, items = report["by"], report["items"]
    names = _resources(items, wide=wide)
    rows = [row for item in items for row in _rows(item, names, by)]
    headings = [*(["NAMESPACE"] if by == "app" else []), by.upper(), "PODS", "MEAN WAIT", "LONGEST WAIT"]
    table = render_table([*headings, "PREEMPTIONS", "RESOURCE", *(f"{state.upper()} HOURS" for state in _STATES)], rows)
    return f"From {report['since']} to {report['until']}\n\n{table}"


def as_csv(report: Item) -> str:
    """One row for each item, so that a sum over any column is right."""
    by, items = report["by"], report["items"]
    names = _resources(items, wide=True)
    amounts = [f"{name}{' GiB' * is_bytes(name)} hours {state}" for name in names for state in _STATES]
    headings = [*(["namespace"] if by == "app" else []), by, "since", "until", "pods", "mean wait seconds"]
    rows = [[*headings, "longest wait seconds", "preemptions", *amounts]]
    for item in items:
        figures = [item[key] for key in ("pods", "meanWaitSeconds", "longestWaitSeconds", "preemptions")]
        hours = [decimal(_hours(item, state, name), 6) for name in names for state in _STATES]
        rows.append([*_title(item, by), report["since"], report["until"], *figures, *hours])
    return csv_text(rows)


def _rows(item: Item, names: list[str], by: str) -> Iterator[list[str]]:
    """One for each resource."""
    waits = [spell_time(item[key]) if item["pods"] else NONE for key in ("meanWaitSeconds", "longestWaitSeconds")]
    lead = [*_title(item, by), str(item["pods"]), *waits, str(item["preemptions"])]
    held = [name for name in names if any(_hours(item, state, name) for state in _STATES)]
    for name in held:
        hours = [_hours(item, state, name) for state in _STATES]
        cells = [f"{each:,.2f}" if each >= 0.01 else "<0.01" if each else NONE for each in hours]
        yield [*lead, resource_label(name) + " (GiB)" * is_bytes(name), *cells]
        lead = [""] * len(lead)
    if not held:
        yield [*lead, *[NONE] * (1 + len(_STATES))]


def _title(item: Item, by: str) -> list[str]:
    return [item.get("namespace", ""), item["name"]] if by == "app" else [item["name"]]


def _resources(items: list[Item], *, wide: bool) -> list[str]:
    """A narrow table has GPU memory too, as that tells a small slice from a large one."""
    found = {VCORE if name == "cpu" else name: 0 for item in items for s in _STATES for name in item[f"{s}Hours"]}
    usual = resource_names([found], wide=wide)
    return [kubernetes_name(name) for name in resource_names([found], wide=True) if name in usual or "/memory" in name]


def _hours(item: Item, state: str, name: str) -> float:
    return float(item[f"{state}Hours"].get(name, 0)) / (2**30 if is_bytes(name) else 1)
