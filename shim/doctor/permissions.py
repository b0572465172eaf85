"""The permissions that `ykshim run` uses, by the flag that needs them. A test holds the Helm chart to this list."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shim.admin.plan import policies
from shim.admin.visibility import front_proxy
from shim.autoscale.mcm import objects as mcm
from shim.autoscale.ownership import group_lease_name
from shim.autoscale.specs import GroupSpec
from shim.cache.cache import KINDS
from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME, last_good_name, usage_names
from shim.kube import api_service, kinds
from shim.kube.election import lease_name
from shim.model.visibility import API_SERVICE

ALWAYS = "scheduling"


class Permission(NamedTuple):
    verb: str
    group: str
    resource: str  # with its subresource after a slash
    namespace: str = ""
    name: str = ""


def spell(permissions: Iterable[Permission]) -> str:
    """As in `list/watch pods, nodes; create pods/binding`."""
    verbs_of: defaultdict[str, list[str]] = defaultdict(list)
    for verb, group, resource, namespace, name in permissions:
        parts = (f"{resource}.{group}" if group else resource, name, namespace and f"in {namespace}")
        verbs_of[" ".join(filter(None, parts))].append(verb)
    targets_of: defaultdict[str, list[str]] = defaultdict(list)
    for target, verbs in verbs_of.items():
        targets_of["/".join(verbs)].append(target)
    return "; ".join(f"{verbs} {', '.join(targets)}" for verbs, targets in targets_of.items())


def permissions_by_flag(namespace: str, scheduler_name: str) -> dict[str, list[Permission]]:
    lease = (kinds.LEASE.group, kinds.LEASE.plural, namespace)
    return {
        ALWAYS: list(_scheduling(namespace, scheduler_name)),
        "--preempt-by eviction": _each("create", "", "pods/eviction"),
        "--preempt-by delete": _each("delete", "", "pods"),
        "--gang-placeholder-pods": _each("create delete", "", "pods"),
        "--leader-elect": [*_each("create", *lease), *_each("get patch", *lease, lease_name(scheduler_name))],
        "--auth kubernetes": [
            *_each("create", "authentication.k8s.io", "tokenreviews"),
            *_each("create", "authorization.k8s.io", "subjectaccessreviews"),
        ],
        "--visibility-listen": _each("list watch", "", "configmaps", front_proxy.NAMESPACE, front_proxy.NAME),
        "--visibility-service": [
            *_each("get create patch delete", api_service.KIND.group, api_service.KIND.plural, name=API_SERVICE),
            *_each("get", api_service.OWNER_KIND.group, api_service.OWNER_KIND.plural, name=api_service.OWNER),
        ],
        "--nodes": [
            *_each("get patch", "", "nodes"),
            *_each("create", "", "pods/eviction"),
            *_each("list watch", "apps", "daemonsets"),
        ],
    }


def group_permissions(groups: Iterable[GroupSpec]) -> list[Permission]:
    """In the cluster that holds the MachineDeployments. A group whose maximum is 0 is left alone."""
    needed = []
    for group in (each for each in groups if each.max_size):
        namespace, deployment = group.namespace, mcm.MACHINE_DEPLOYMENT
        for kind in (deployment, mcm.MACHINE_SET, mcm.MACHINE, mcm.MACHINE_CLASS):
            needed += _each("list watch", kind.group, kind.plural, namespace)
        needed += _each("get patch", deployment.group, deployment.plural, namespace, group.name)
        needed += _each("list watch", "apps", "deployments", namespace, mcm.CONTROLLER_NAME)
        needed += _each("create", kinds.LEASE.group, "leases", namespace)
        needed += _each("get patch delete", kinds.LEASE.group, "leases", namespace, group_lease_name(group.name))
    return list(dict.fromkeys(needed))


def _scheduling(namespace: str, scheduler_name: str) -> Iterator[Permission]:
    for kind in (kinds.BY_NAME[name] for name in KINDS):
        yield from _each("list watch", kind.group, kind.plural)
    for kind in policies.KINDS:
        yield from _each("list", kind.group, kind.plural)
    for name in (DEFAULTS_NAME, CONFIGS_NAME):
        yield from _each("list watch", "", "configmaps", namespace, name)
    for verbs, group, resource in (
        ("get", "", "pods"),
        ("create", "", "pods/binding"),
        ("patch", "", "pods/status"),
        ("create patch", "", "events"),
        ("patch", "scheduling.k8s.io", "podgroups/status"),
        ("patch", "scheduling.k8s.io", "compositepodgroups/status"),
        ("patch", "scheduling.x-k8s.io", "podgroups/status"),
        ("patch", "scheduling.volcano.sh", "podgroups"),
        ("get patch", "", "persistentvolumes"),
        ("get patch", "", "persistentvolumeclaims"),
        ("get create patch update delete", "resource.k8s.io", "resourceclaims"),
        ("patch update", "resource.k8s.io", "resourceclaims/status"),
        ("patch update", "resource.k8s.io", "resourceclaims/binding"),
    ):
        yield from _each(verbs, group, resource)
    yield from _each("create", "", "configmaps", namespace)
    for name in (last_good_name(scheduler_name), *usage_names(scheduler_name)):
        yield from _each("get patch", "", "configmaps", namespace, name)


def _each(verbs: str, group: str, resource: str, namespace: str = "", name: str = "") -> list[Permission]:
    return [Permission(verb, group, resource, namespace, name) for verb in verbs.split()]
