"""The explanations and the plan, as queries."""

from shim.core.dryrun.plan import plan
from shim.core.explain import pods, subjects

VIEWS = {
    "explain-pod": pods.pod,
    "explain-app": subjects.application,
    "explain-node": subjects.node,
    "explain-claim": subjects.claim,
    "explain-queue": subjects.queue,
    "plan": plan,
}
