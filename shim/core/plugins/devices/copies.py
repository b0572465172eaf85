"""At most how many times each node could serve one demand, by counting devices and not by searching."""

import numpy as np

from shim.core.plugins.candidates import Counts
from shim.core.plugins.devices.bits import union
from shim.core.plugins.devices.problem import Problem
from shim.core.plugins.devices.survey import Survey
from shim.core.state.nodes import Mask, NodeTable
from shim.model.gangs import MAX_GANG_SIZE


def copies_on(survey: Survey, among: Mask, nodes: NodeTable) -> Counts:
    """Unbounded on the other nodes. Those that share a search are counted once."""
    reading = survey.read(among, ())
    copies = np.where(among, 0, MAX_GANG_SIZE)
    fitting = np.flatnonzero(among & reading.fits())
    _, samples, alike = np.unique(reading.outcome()[fitting], return_index=True, return_inverse=True)
    sites = (survey.site(nodes.at(index)) for index in fitting[samples].tolist())
    copies[fitting] = np.array([_most(Problem(survey.demand, site, (), spread=False)) for site in sites])[alike]
    return copies


def _most(problem: Problem) -> int:
    """Each request bounds it, and so do all together. One that can share or only watch a device uses nothing up."""
    uses = []
    for request in problem.demand.requests:
        needs = [problem.needs[option] for option in request]
        mask = union(need.mask for need in needs)
        if not (mask & problem.shareable or any(option.spec.admin_access for option in request)):
            uses.append((mask, min(need.missing for need in needs)))
    if uses:
        uses.append((union(mask for mask, _ in uses), sum(count for _, count in uses)))
    return min((mask.bit_count() // count for mask, count in uses), default=MAX_GANG_SIZE)
