"""The explanations and the plan, as queries."""

from shim.core.simulation.explain import pods, subjects
from shim.core.simulation.plan import plan

VIEWS = {
    "explain-pod": pods.pod,
    "explain-app": subjects.application,
    "explain-node": subjects.node,
    "explain-claim": subjects.claim,
    "explain-queue": subjects.queue,
    "plan": plan,
}
