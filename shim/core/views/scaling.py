"""The questions of the planner of node groups.

Each gives one record, or none if the request numbered `after` has yet to be applied.
"""

from shim.core.machine import Core
from shim.core.simulation.query import Records
from shim.model.scaling import EMPTYING_QUERY, GROWTH_QUERY, Emptying, EmptyingQuestion, GrowthQuestion


def growth(core: Core, question: GrowthQuestion, after: int = 0) -> Records:
    from shim.core.simulation.scaling.growth import GrowthPlan  # Most cores are never asked.

    if core.sequence >= after:
        yield (yield from GrowthPlan(core.partition, question).make())


def emptying(core: Core, question: EmptyingQuestion, after: int = 0) -> Records:
    from shim.core.simulation.scaling.emptying import obstacle

    if core.sequence < after:
        return
    obstacles = {}
    for removal in question.removals:
        obstacles[removal.node] = obstacle(core.partition, removal, question.leaving)
        yield None
    yield Emptying(obstacles)


VIEWS = {GROWTH_QUERY: growth, EMPTYING_QUERY: emptying}
