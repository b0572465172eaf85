"""The explanations and the plan, as queries."""

from shim.core.machine import Core
from shim.core.simulation.explain import pods, records, subjects
from shim.core.simulation.plan import plan
from shim.core.simulation.query import Records
from shim.model.wire import APP_NAMESPACE_TAG


def namespace_reasons(core: Core, queue: str, namespace: str) -> Records:
    """Why one namespace's pods wait in a queue. Other pods' reasons would name their claims, users and selectors."""
    waiting = (
        (eclass, *records.pods_in(eclass, app))
        for eclass in core.partition.backlog.classes.values()
        for app in eclass.asks
        if app.tags.get(APP_NAMESPACE_TAG) == namespace and f"{app.queue.path}.".startswith(f"{queue}.")
    )
    yield {"reasons": records.reasons(waiting)}


VIEWS = {
    "namespace-reasons": namespace_reasons,
    "explain-pod": pods.pod,
    "explain-app": subjects.application,
    "explain-node": subjects.node,
    "explain-claim": subjects.claim,
    "explain-queue": subjects.queue,
    "plan": plan,
}
