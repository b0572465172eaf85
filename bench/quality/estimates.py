"""How often a waiting job starts by the time that it was given."""

import json
import tempfile
from pathlib import Path
from statistics import fmean, median

from bench.quality import waiting
from bench.quality.traces import HOUR
from shim.core.views.registry import query
from shim.simulate.scenario import load_scenario
from shim.simulate.simulation import EPOCH, Simulation
from shim.util import logs
from si_proto.extensions_pb2 import Options

ASKED_EVERY = 3 * HOUR


def measure(jobs, days, load, plugin, limits):
    """Every few hours, it lists the applications as `ykshim apps` would. Each waiting job counts each time."""
    logs.configure("warning", as_json=False, adjustable=False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "objects.json")
        path.write_text(json.dumps(waiting.objects(*waiting.sized(jobs, days, load), plugin, limits)))
        scenario = load_scenario([path], None, None)
    simulation, answers = Simulation("", scenario, scenario.settings, "yunikorn", Options()), []

    def ask():
        apps = (app for app in query(simulation.cluster.core, "apps", {}) if app and app["waitingPods"])
        answers.extend((app["id"], simulation.cluster.now - EPOCH, (app["start"] or {}).get("seconds")) for app in apps)

    simulation.repeat(ASKED_EVERY, ask)
    simulation.run(None)
    starts = {row.workload: row.started for row in simulation.rows}
    timed = [(starts[job] - asked, said) for job, asked, said in answers if said is not None]
    figures = {
        "answers": len(answers),
        "% with a time": 100 * len(timed) / max(1, len(answers)),
        "% that held": 100 * fmean([waited <= said + 1 for waited, said in timed] or [0]),
        "median wait, % of that time": 100 * median([waited / max(1, said) for waited, said in timed] or [0]),
    }
    return {"ykshim": figures}
