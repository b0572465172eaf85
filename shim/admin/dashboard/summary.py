"""What every page shows at its top: the counts, who leads, and what is wrong."""

import asyncio

from shim.admin.errors import Refusal
from shim.admin.queries import Queries
from shim.admin.sources import Scheduler
from shim.admin.workloads import is_waiting

CORE_SECONDS = 5.0
STALE_SECONDS = 15.0  # a sound watch shows a sign of life sooner


async def summary(queries: Queries, scheduler: Scheduler, namespace: str) -> dict[str, object]:
    """`namespace` is the only one that the user may see, if there is such a limit."""
    cache, election = scheduler.dispatcher.cache, scheduler.election
    waiting = [task for task in cache.tasks.by_key.values() if is_waiting(task)]
    silence = max((each.silence for each in scheduler.informers if each.served), default=0)
    return {
        "namespace": namespace,
        "leader": election.leader if election else "",
        "nodes": 0 if namespace else len(cache.nodes.by_name),
        "groups": len(scheduler.planner.report()) if scheduler.planner and not namespace else 0,
        "waitingPods": sum(namespace in ("", task.pod.metadata.namespace) for task in waiting),
        "notReady": scheduler.not_ready() or await _core_trouble(queries),
        "staleSeconds": silence if silence > STALE_SECONDS else 0,
        "configurationProblem": "" if namespace else scheduler.configuration.problem,
    }


async def _core_trouble(queries: Queries) -> str:
    """A core that hangs keeps its connection, so only a question finds it out."""
    try:
        async with asyncio.timeout(CORE_SECONDS):
            await queries.all("applied", object)
    except Refusal as error:
        return str(error)
    except TimeoutError:
        return f"the core did not answer in {CORE_SECONDS:g} s"
    return ""
