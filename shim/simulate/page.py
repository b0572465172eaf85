"""The results as one HTML page that needs nothing else."""

from collections.abc import Callable, Sequence
from html import escape

from shim.model.resources import MEMORY, VCORE
from shim.model.times import spell_time
from shim.simulate import table
from shim.simulate.results import GPU, Run, Sample

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 520, 190, 48, 10, 24
_BAR, _LABEL_WIDTH, _MAX_BARS = 14, 170, 30

_STYLE = """
:root { color-scheme: light dark; --run0: #2a6fdb; --run1: #d9730d; --line: #8885; }
body { font: 15px/1.5 system-ui, sans-serif; margin: 2rem auto; max-width: 70rem; padding: 0 1rem; }
h2 { font-size: 1.1rem; margin: 1.5rem 0 .3rem; }
.charts { display: grid; gap: 0 2rem; grid-template-columns: repeat(auto-fit, minmax(min(100%, 28rem), 1fr)); }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100%; }
th, td { border-bottom: 1px solid var(--line); padding: .25rem .6rem; text-align: right; white-space: nowrap; }
th { font-size: .75rem; } th:first-child, td:first-child { text-align: left; }
svg { max-width: 36rem; width: 100%; } svg text { fill: currentColor; font-size: 11px; }
svg line { stroke: var(--line); } svg path { fill: none; stroke: currentColor; stroke-width: 1.8; }
svg rect { fill: currentColor; } .run0 { color: var(--run0); } .run1 { color: var(--run1); }
path.run1 { stroke-dasharray: 6 3; } li { overflow-wrap: anywhere; }
"""


def page(runs: Sequence[Run]) -> str:
    legend = "".join(f'<div class="run{n}">■ {escape(table.summary(run))}</div>' for n, run in enumerate(runs))
    charts = [_over_time(runs, "Waiting pods", lambda sample: sample.waiting)]
    for resource, title in ((GPU, "GPUs in use"), (VCORE, "CPU in use"), (MEMORY, "Memory in use")):
        if any(resource in run.total.utilization for run in runs):
            charts.append(_over_time(runs, title, _share_of(resource), percent=True))
    if len({sample.nodes for run in runs for sample in run.timeline}) > 1:
        charts.append(_over_time(runs, "Nodes", lambda sample: sample.nodes))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>ykshim simulation</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<style>{_STYLE}</style><h1>ykshim simulation</h1>{legend}<h2>Queues</h2>{_table(runs)}"
        f'<div class="charts">{"".join(charts)}{_waits(runs)}</div>{"".join(map(_unplaced, runs))}</html>\n'
    )


def _share_of(resource: str) -> Callable[[Sample], float]:
    return lambda sample: sample.utilization.get(resource, 0)


def _table(runs: Sequence[Run]) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(row("td", cells) for cells in table.rows(runs))
    return f'<div class="wide"><table>{row("th", table.headings(runs))}{body}</table></div>'


def _over_time(runs: Sequence[Run], title: str, value: Callable[[Sample], float], *, percent: bool = False) -> str:
    span = max(run.seconds for run in runs) or 1
    highest = max([1, *(value(sample) for run in runs for sample in run.timeline)])
    top = highest if percent else highest + highest % 2

    def x(time: float) -> str:
        return f"{_LEFT + time / span * (_WIDTH - _LEFT - 24):.1f}"

    def y(amount: float) -> str:
        return f"{_HEIGHT - _BOTTOM - amount / top * (_HEIGHT - _BOTTOM - _TOP):.1f}"

    parts = [
        f'<line x1="{x(0)}" x2="{x(span)}" y1="{y(level)}" y2="{y(level)}"/>'
        f'<text x="{_LEFT - 6}" y="{y(level)}" dy="4" text-anchor="end">{level:{".0%" if percent else ".0f"}}</text>'
        for level in (0, top / 2, top)
    ]
    parts += [
        f'<text x="{x(time)}" y="{_HEIGHT - 6}" text-anchor="middle">{spell_time(time)}</text>'
        for time in (span * quarter / 4 for quarter in range(5))
    ]
    for number, run in enumerate(runs):
        steps = "".join(f"H{x(sample.time)}V{y(value(sample))}" for sample in run.timeline)
        parts.append(f'<path class="run{number}" d="M{x(0)} {y(0)}{steps}H{x(run.seconds or span)}"/>')
    return _figure(title, _HEIGHT, parts)


def _waits(runs: Sequence[Run]) -> str:
    waits = [{queue.queue: queue.wait.p95 for queue in run.queues if queue.started} for run in runs]
    longest = {name: max(each.get(name, 0) for each in waits) for each in waits for name in each}
    names = sorted(longest, key=longest.__getitem__, reverse=True)[:_MAX_BARS]
    scale, pitch = (_WIDTH - _LABEL_WIDTH - 60) / max([1, *longest.values()]), _BAR * len(runs) + 8
    parts = []
    for line, name in enumerate(names):
        label = f'<text x="{_LABEL_WIDTH - 6}" y="{line * pitch + 11}" text-anchor="end">{escape(name[-28:])}</text>'
        parts.append(label)
        for number, wait in ((number, each[name]) for number, each in enumerate(waits) if name in each):
            top, width = line * pitch + number * _BAR, max(1, wait * scale)
            parts.append(
                f'<rect class="run{number}" x="{_LABEL_WIDTH}" y="{top}" width="{width:.1f}" height="{_BAR - 2}"/>'
                f'<text x="{_LABEL_WIDTH + width + 4:.1f}" y="{top + 10}">{spell_time(wait)}</text>'
            )
    return _figure("Wait by queue, 95th percentile", len(names) * pitch, parts)


def _figure(title: str, height: int, parts: list[str]) -> str:
    chart = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{title}">{"".join(parts)}</svg>'
    return f"<section><h2>{title}</h2>{chart}</section>"


def _unplaced(run: Run) -> str:
    items = "".join(f"<li>{escape(table.unplaced(each))}</li>" for each in run.unplaced)
    return f"<h2>Never started with {escape(run.name)}</h2><ul>{items}</ul>" if items else ""
