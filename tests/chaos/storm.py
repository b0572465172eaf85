"""One seed's run: faults and churn together, then calm, then two restarts, and the checks."""

import base64
import gzip
import json
import time
from random import Random

from tests.chaos.checker import unsettled, violations
from tests.chaos.faults import Faults
from tests.chaos.fleet import Fleet
from tests.chaos.recorder import Recorder, present
from tests.chaos.state import State
from tests.chaos.workload import TOP_QUOTA, Workload, queues
from tests.support.cluster import eventually
from tests.support.proxy import Proxy

STEPS = 80
STEP_SECONDS = 0.06
SETTLE_SECONDS = 60
LOOK_SECONDS = 0.2


def run_seed(sandbox, folder, seed):
    """The broken promises, and a tally of the faults that struck. The logs are left in `folder`."""
    dice = Random(seed)
    workload = Workload(sandbox.api, dice)
    with (
        Recorder(sandbox.kubeconfig) as recorder,
        Proxy(sandbox.kubeconfig, folder) as proxy,
        Fleet(sandbox, proxy.kubeconfig, replicas=1 + seed % 2, separate_core=seed % 4 >= 2) as fleet,
    ):
        eventually(lambda: '"registered with the core"' in fleet.output(), SETTLE_SECONDS, fleet.output)
        faults = Faults(sandbox, proxy, fleet, dice)
        for injections in _plan(faults, dice, seed):
            faults.spring_the_ambush()
            fleet.tend()
            for inject in injections:
                inject()
            workload.step()
            time.sleep(STEP_SECONDS)
        proxy.heal()
        workload.restore()
        problems = _settle(sandbox.api, fleet)
        if not problems:
            eventually(lambda: fleet.tend() or _saved_queues(sandbox.api) == queues(TOP_QUOTA), SETTLE_SECONDS)
            fleet.kill()
            workload.spoil_the_configuration()
            workload.refill()
            problems = _settle(sandbox.api, fleet)
        if not problems:
            fleet.kill()
            workload.take_a_device_twice(State(present(sandbox.api)))
            problems = _settle(sandbox.api, fleet)
        history = recorder.history()
        (folder / "scheduler.log").write_text(fleet.output())
        (folder / "history.log").write_text("\n".join(map(repr, history)))
        return violations(history) + problems + fleet.crashes(), faults.tally()


def _plan(faults, dice, seed):
    """The faults of each step. Those that take seconds to get over come only in some seeds."""
    counts = {
        faults.spoil_requests: 20,
        faults.break_a_watch: 5,
        faults.hit_a_process: 2,
        faults.lay_an_ambush: 1,
        faults.mute_a_watch: seed % 3 == 2,
        faults.pause_the_api_server: seed % 5 == 3,
        faults.kill_the_api_server: seed % 7 == 6,
    }
    plan = [[] for _ in range(STEPS)]
    for fault, times in counts.items():
        for _ in range(times):
            dice.choice(plan).append(fault)
    return plan


def _saved_queues(api):
    saved = api.find("ConfigMap", "ykshim-yunikorn-last-good", "yunikorn")
    content = saved and gzip.decompress(base64.b64decode(saved["binaryData"]["configuration.json.gz"]))
    return content and json.loads(content)["data"].get("queues.yaml")


def _settle(api, fleet):
    deadline = time.monotonic() + SETTLE_SECONDS
    while (problems := unsettled(State(present(api), {"root.capped": TOP_QUOTA}))) and time.monotonic() < deadline:
        fleet.tend()
        time.sleep(LOOK_SECONDS)
    return problems
