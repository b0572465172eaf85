"""Why preemption does or does not help a waiting pod."""

from math import ceil

from shim.core.machine import Core
from shim.core.preemption.forecast import Forecast, forecast
from shim.core.simulation.explain.records import MAX_LISTED, victim
from shim.core.simulation.supposing import dry_run
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.views.view import Record


def preemption(core: Core, app: Application, ask: Ask, diagnosis: Diagnosis) -> Record:
    with dry_run(core.partition):
        plan = forecast(core.partition, core.scheduler.placing.fitting, app, ask, diagnosis)
    pods = [each for each in plan.victims if not each.stand_in]
    return {"text": plan.objection or _intent(plan, len(pods)), "victims": [victim(each) for each in pods[:MAX_LISTED]]}


def _intent(plan: Forecast, pods: int) -> str:
    when = f"in {ceil(plan.delay)} s, when its queue's delay is over, it" if plan.delay > 0 else "it"
    what = f"preempt {pods} pod{'s' * (pods > 1)}" if pods else "take the room of pods that are leaving"
    return f"{when} will {what}: {plan.grounds}"
