"""Each case's headline figure as bars: the median, with a whisker from the least to the greatest."""

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bench.suite.contenders import CONTENDERS
from bench.suite.report import by_headline, short

COLOURS = dict(zip(CONTENDERS, ("#1f6feb", "#e8833a", "#b8bec6"), strict=True))
TITLES = {
    "podsPerSecond": "Draining a backlog, pods a second (more is better)",
    "p99LatencyMs": "Creation to binding at 100 pods a second, p99 in ms (less is better)",
    "p99AfterEndMs": "A pod's end to the next binding in a full cluster, p99 in ms (less is better)",
    "firstBindingSeconds": "Restart to first binding, seconds (less is better)",
    "cpuPercent": "Idle CPU, % of a core (less is better)",
}


def draw(rows, path):
    groups = by_headline(rows)
    heights = [len(alike) + 1 for alike in groups.values()]
    figure = Figure(figsize=(8, 0.22 * sum(heights) + 0.6 * len(groups) + 0.5), layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (name, alike) in zip(panels, groups.items(), strict=True):
        _panel(panel, name, alike)
    legend = [Patch(color=colour, label=name) for name, colour in COLOURS.items()]
    figure.legend(handles=legend, loc="outside upper center", ncols=len(legend), frameon=False)
    figure.savefig(path, metadata={"Date": None})


def _panel(panel, name, rows):
    cases = list(dict.fromkeys(row["case"] for row in rows))
    for position, case in enumerate(cases):
        bars = sorted((row for row in rows if row["case"] == case), key=lambda row: CONTENDERS.index(row["scheduler"]))
        for place, row in enumerate(bars):
            middle, least, most = (row["figures"][name][key] for key in ("median", "min", "max"))
            height = position + 0.28 * (place - (len(bars) - 1) / 2)
            whisker = [[middle - least], [most - middle]]
            drawn = panel.barh(height, middle, 0.26, xerr=whisker, color=COLOURS[row["scheduler"]])
            panel.bar_label(drawn, [short(middle)], padding=4, fontsize=8)
    panel.set_yticks(range(len(cases)), cases)
    panel.set_title(TITLES[name], loc="left", fontsize=10)
    if name == "p99LatencyMs":
        panel.set_xscale("log")
    panel.margins(x=0.1)
    panel.invert_yaxis()
    panel.spines[["top", "right"]].set_visible(False)
