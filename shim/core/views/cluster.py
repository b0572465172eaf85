"""The cluster, its partition, its placement rules and its configuration, as YuniKorn shows them."""

from collections import Counter

from shim.config.names import is_full_path
from shim.config.spec import RuleFilter, RuleSpec
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.simulation.query import Record, Records
from shim.core.state.placement_rules import RECOVERY_QUEUE
from shim.core.views.spelling import nanoseconds, omit_empty, percentages
from shim.core.views.view import named_partition


def yunikorn_clusters(core: Core) -> Records:
    yield {
        "startTime": nanoseconds(core.started),
        "rmBuildInformation": [dict(sorted(core.request.buildInfo.items())) | {"rmId": core.request.rmID}],
        "partition": core.partition.name,
        "clusterName": "kubernetes",
    }


def yunikorn_partitions(core: Core) -> Records:
    partition = core.partition
    spec, apps = partition.queues.spec, partition.apps
    capacity, used = partition.capacity(), partition.queues.root.account.allocated
    states = Counter[str](app.state for app in apps.active.values())
    states.update(ended.state_log[-1][1] for ended in apps.ended)
    yield {
        "clusterId": partition.rm_id,
        "name": partition.name,
        "state": "Active",
        "lastStateTransitionTime": nanoseconds(core.started),
        "capacity": omit_empty(capacity=capacity, usedCapacity=used, utilization=percentages(used, capacity)),
        "nodeSortingPolicy": {"type": spec.node_sort, "resourceWeights": spec.resource_weights},
        "preemptionEnabled": spec.preemption,
        "quotaPreemptionEnabled": spec.quota_preemption,
        "applications": {str(state): count for state, count in states.items()} | {"total": states.total()},
    } | omit_empty(totalNodes=len(partition.nodes.by_name), totalContainers=_containers(partition))


def totals(core: Core) -> Records:
    partition = core.partition
    yield {"applications": len(partition.queues.root.account.running), "containers": _containers(partition)}


def yunikorn_rules(core: Core, partition: str = "") -> Records:
    yield from map(_rule, named_partition(core, partition).queues.spec.rules)
    yield {"name": "recovery", "parameters": {"queue": RECOVERY_QUEUE}}


def configuration(core: Core) -> Records:
    yield core.partition.document.source | omit_empty(extra=core.extra_config)


def _containers(partition: Partition) -> int:
    """It is asked for every minute, so it visits no pod."""
    return sum(len(app.asks) for app in partition.apps.active.values()) - len(partition.backlog.class_of)


def _rule(rule: RuleSpec) -> Record:
    parameters = {"create": str(rule.create).lower()}
    if rule.name == "fixed":
        parameters |= {"queue": rule.value, "qualified": str(is_full_path(rule.value)).lower()}
    elif rule.name == "tag":
        parameters["tagName"] = rule.value
    return omit_empty(
        name=rule.name,
        parameters=parameters,
        filter=rule.filter and _filter(rule.filter),
        parentRule=rule.parent and _rule(rule.parent),
    )


def _filter(spec: RuleFilter) -> Record:
    return omit_empty(
        type="deny" if spec.deny else "allow",
        userList=spec.users,
        groupList=spec.groups,
        userExp=spec.user_pattern,
        groupExp=spec.group_pattern,
    )


VIEWS = {
    "yunikorn.clusters": yunikorn_clusters,
    "yunikorn.partitions": yunikorn_partitions,
    "yunikorn.rules": yunikorn_rules,
    "configuration": configuration,
    "totals": totals,
}
