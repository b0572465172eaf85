"""Why preemption does or does not help a waiting pod."""

from math import ceil

from shim.core.actions.allocate import Allocate
from shim.core.actions.reclaim.action import Reclaim
from shim.core.actions.reclaim.objections import bar_to_preemption, delay_left, objection
from shim.core.partition import Partition
from shim.core.simulation.dry_run import dry_run
from shim.core.simulation.explain.records import MAX_LISTED, victim
from shim.core.simulation.query import Record
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis


def preemption(partition: Partition, ask: Ask, diagnosis: Diagnosis) -> Record:
    """For a gang, `diagnosis` is that of the member which found no node."""
    own = partition.reservations.of(ask)
    if own and own.preempting:
        return _objection(f"already under way: {own.describe() if own.ready else 'victims are being sought'}")
    if bar := bar_to_preemption(partition, ask, diagnosis):
        return _objection(bar)
    with dry_run(partition, (Allocate, Reclaim)) as run:
        run.enqueue(ask)
        run.run([ask])
    if run.preemptions:
        victims = [victim(*each) for each in run.evicted_from.items()]
        text = _intent(delay_left(partition, ask), len(victims), run.preemptions[0].grounds)
        return {"text": text, "victims": victims[:MAX_LISTED]}
    if run.cut_short:
        return _objection("the search for victims is too long for a dry run")
    return _objection(objection(partition, ask, diagnosis))


def _objection(text: str) -> Record:
    return {"text": text, "victims": []}


def _intent(delay: float, pods: int, grounds: str) -> str:
    when = f"in {ceil(delay)} s, when its queue's delay is over, it" if delay > 0 else "it"
    what = f"preempt {pods} pod{'s' * (pods > 1)}" if pods else "take the capacity of pods that are leaving"
    return f"{when} will {what}: {grounds}"
