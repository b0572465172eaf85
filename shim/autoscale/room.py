"""How much of a new node is left for workloads."""

from collections.abc import Iterable, Mapping

from shim.autoscale.objects import DaemonSet
from shim.cache.pod_size import pod_size
from shim.kube.objects import PodSpec, Quantities
from shim.model.quantity import nanos, spell
from shim.model.resources import add_into, kubernetes_name, spell_amount
from shim.model.selectors import Labels, Taint, tolerated


def less(amounts: Quantities, taken: Mapping[str, str]) -> Quantities:
    """Nothing falls below zero."""
    return amounts | {
        name: spell(max(0, nanos(amounts[name]) - nanos(amount))) for name, amount in taken.items() if name in amounts
    }


def at_most(amounts: Quantities, limits: Quantities) -> Quantities:
    return {name: min(amount, limits.get(name, amount), key=nanos) for name, amount in amounts.items()}


def daemon_requests(daemon_sets: Iterable[DaemonSet], labels: Labels, taints: Iterable[Taint]) -> Quantities:
    """The sum over the DaemonSets that would run on a node with these labels and taints."""
    barring = [taint for taint in taints if taint.effect != "PreferNoSchedule"]
    total: dict[str, int] = {}
    for daemon_set in daemon_sets:
        pod = daemon_set.spec.template
        if _lands(pod.spec, labels, barring):
            add_into(total, pod_size(pod))
    return {kubernetes_name(name): spell_amount(name, amount) for name, amount in total.items()}


def _lands(pod: PodSpec, labels: Labels, taints: list[Taint]) -> bool:
    required = pod.affinity.node_affinity.required
    return (
        not pod.node_name
        and pod.node_selector.items() <= labels.items()
        and (required is None or required.matches("", labels))
        and all(tolerated(taint, pod.tolerations) for taint in taints)
    )
