"""The PodGroups of Kubernetes, of scheduler-plugins and of Volcano, and Kueue's groups of plain pods."""

from collections import defaultdict
from collections.abc import Collection

from shim.cache.gangs.source import (
    KUEUE,
    MEMBERS,
    REQUIRED_TOPOLOGY,
    Definition,
    GangId,
    Membership,
    Objects,
    Source,
    Unusable,
    reserved_group,
    stated_size,
    topology_of,
)
from shim.cache.submission import group_queue
from shim.kube import kinds
from shim.kube.objects import Pod, PriorityClass
from shim.kube.workloads import CoschedulingPodGroup, NetworkTopology, PodGroup, VolcanoPodGroup, VolcanoSpec
from shim.model.gangs import MAX_GROUP_DEPTH, TaskGroup, Topology

COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
VOLCANO_GROUP = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
VOLCANO_TASK = "volcano.sh/task-spec"
KUEUE_GROUP, KUEUE_SIZE = KUEUE + "pod-group-name", KUEUE + "pod-group-total-count"
KUEUE_FAST_ADMISSION = KUEUE + "pod-group-fast-admission"


def in_pod_group(pod: Pod, objects: Objects) -> Membership | None:
    name = pod.spec.scheduling_group.pod_group_name
    if not name:
        return None
    namespace = pod.metadata.namespace
    try:
        lineage = pod_group_lineage(name, objects)
    except Unusable:
        return Membership(GangId(POD_GROUP, namespace, name), name, name)
    own, top = lineage[0], lineage[-1]
    # The children of a composite group that asks for nothing are gangs of their own.
    root = next((each for each in reversed(lineage) if _binds_its_children(each)), own)
    return Membership(
        GangId(POD_GROUP if root is own else COMPOSITE_POD_GROUP, namespace, root.metadata.name),
        name,
        top.metadata.name,
        group_queue(*(each.metadata for each in lineage)),
        top.spec.priority if top.spec.priority or top.spec.priority_class_name else None,
        top.spec.preemption_policy == "Never",
        tuple(entry.name for entry in pod.spec.resource_claims if entry in own.spec.resource_claims),
    )


def pod_group_lineage(name: str, objects: Objects) -> list[PodGroup]:
    """The PodGroup, and then each CompositePodGroup above it. Raises Unusable."""
    lineage = [objects.require(kinds.POD_GROUP, name, PodGroup)]
    while parent := lineage[-1].spec.parent_composite_pod_group_name:
        if len(lineage) == MAX_GROUP_DEPTH:
            raise Unusable(f"the parents of PodGroup {name} form a cycle, or more than {MAX_GROUP_DEPTH} levels")
        lineage.append(objects.require(kinds.COMPOSITE_POD_GROUP, parent, PodGroup))
    return lineage


def _binds_its_children(group: PodGroup) -> bool:
    return bool(group.spec.scheduling_policy.gang or _topology(group) or group.spec.disrupted_together)


def _topology(group: PodGroup) -> Topology | None:
    stated = group.spec.scheduling_constraints.topology
    return Topology(stated[0].key) if stated else topology_of(group.metadata)


def _leaf(group: PodGroup) -> TaskGroup:
    gang = group.spec.scheduling_policy.gang
    return TaskGroup(group.metadata.name, gang.min_count if gang else 0, topology=_topology(group))


def _define_pod_group(name: str, objects: Objects, _: Pod, __: Collection[str]) -> Definition:
    group = pod_group_lineage(name, objects)[0]
    return Definition(_leaf(group), evict_singly=not group.spec.disrupted_together)


def _define_composite(name: str, objects: Objects, _: Pod, leaves: Collection[str]) -> Definition:
    root = objects.require(kinds.COMPOSITE_POD_GROUP, name, PodGroup)
    pod_groups: defaultdict[str, list[PodGroup]] = defaultdict(list)  # by the name of their parent
    composites: defaultdict[str, dict[str, PodGroup]] = defaultdict(dict)
    together = root.spec.disrupted_together
    for leaf in sorted(leaves):
        if objects.get(kinds.POD_GROUP, leaf, PodGroup):
            own, *above = lineage = pod_group_lineage(leaf, objects)
            together |= any(each.spec.disrupted_together for each in lineage)
            pod_groups[own.spec.parent_composite_pod_group_name].append(own)
            for each in above:
                composites[each.spec.parent_composite_pod_group_name][each.metadata.name] = each

    def tree(group: PodGroup) -> TaskGroup:
        key, gang = group.metadata.name, group.spec.scheduling_policy.gang
        children = (*map(tree, composites[key].values()), *map(_leaf, pod_groups[key]))
        return TaskGroup(f"{key}/", gang.min_group_count if gang else 0, topology=_topology(group), groups=children)

    return Definition(tree(root), evict_singly=not together)


def in_coscheduling_group(pod: Pod, objects: Objects) -> Membership | None:
    name = pod.metadata.labels.get(COSCHEDULING_GROUP)
    if not name:
        return None
    group = objects.get(kinds.COSCHEDULING_POD_GROUP, name, CoschedulingPodGroup)
    queue = group_queue(group.metadata) if group else ""
    return Membership(GangId(COSCHEDULING, pod.metadata.namespace, name), MEMBERS, name, queue)


def _define_coscheduling(name: str, objects: Objects, pod: Pod, _: Collection[str]) -> Definition:
    group = objects.require(kinds.COSCHEDULING_POD_GROUP, name, CoschedulingPodGroup)
    return Definition(TaskGroup(MEMBERS, group.spec.min_member, topology=topology_of(group.metadata, pod.metadata)))


def in_volcano_group(pod: Pod, objects: Objects) -> Membership | None:
    annotations = pod.metadata.annotations
    name = annotations.get(VOLCANO_GROUP[0]) or annotations.get(VOLCANO_GROUP[1])
    if not name:
        return None
    gang = GangId(VOLCANO, pod.metadata.namespace, name)
    group = objects.get(kinds.VOLCANO_POD_GROUP, name, VolcanoPodGroup)
    if group is None:
        return Membership(gang, MEMBERS, name)
    spec = group.spec
    # The API server fills in `default` where the user has named no queue.
    queue = group_queue(group.metadata) or ("" if spec.queue == "default" else spec.queue)
    priority = objects.get(kinds.PRIORITY_CLASS, spec.priority_class_name, PriorityClass)
    return Membership(gang, _volcano_leaf(pod, spec), name, queue, priority.value if priority else None)


def _volcano_leaf(pod: Pod, spec: VolcanoSpec) -> str:
    labels = pod.metadata.labels
    for policy in spec.sub_group_policy:
        selected = policy.label_selector is None or policy.label_selector.matches(labels)
        if selected and all(key in labels for key in policy.match_label_keys):
            return f"{policy.name}/{','.join(labels[key] for key in policy.match_label_keys)}"
    task = pod.metadata.annotations.get(VOLCANO_TASK) or labels.get(VOLCANO_TASK, "")
    return task if task in _task_minimums(spec) else MEMBERS


def _task_minimums(spec: VolcanoSpec) -> dict[str, int]:
    """As in Volcano, they count only if `minMember` covers them all. Subgroups replace them."""
    apply = not spec.sub_group_policy and spec.min_member >= sum(spec.min_task_member.values())
    return spec.min_task_member if apply else {}


def _define_volcano(name: str, objects: Objects, pod: Pod, leaves: Collection[str]) -> Definition:
    group = objects.require(kinds.VOLCANO_POD_GROUP, name, VolcanoPodGroup)
    spec, topology = group.spec, topology_of(group.metadata, pod.metadata)
    _check_network_topology(spec.network_topology, topology, REQUIRED_TOPOLOGY)
    minimums = _task_minimums(spec)
    if not (minimums or spec.sub_group_policy):
        return Definition(TaskGroup(MEMBERS, spec.min_member, topology=topology))
    groups = [TaskGroup(task, size) for task, size in ({MEMBERS: 0} | minimums).items()]
    for policy in spec.sub_group_policy:
        annotation = f"{REQUIRED_TOPOLOGY}.{policy.name}"
        within = Topology(key) if (key := group.metadata.annotations.get(annotation)) else None
        _check_network_topology(policy.network_topology, within, annotation)
        own = sorted(leaf for leaf in leaves if leaf.startswith(f"{policy.name}/")) or [f"{policy.name}/"]
        subgroups = tuple(TaskGroup(leaf, policy.sub_group_size, topology=within) for leaf in own)
        groups.append(TaskGroup(f"{policy.name}//", policy.min_sub_groups, groups=subgroups))
    return Definition(TaskGroup("/", len(groups), topology=topology, groups=tuple(groups)), total=spec.min_member)


def _check_network_topology(stated: NetworkTopology | None, known: Topology | None, annotation: str) -> None:
    if stated and stated.mode == "hard" and known is None:
        raise Unusable(
            "its networkTopology refers to Volcano's HyperNodes, which ykshim does not read; "
            f"give the PodGroup the annotation {annotation} with the node label of that tier"
        )


def in_kueue_group(pod: Pod, _: Objects) -> Membership | None:
    meta = pod.metadata
    name = meta.annotations.get(KUEUE_GROUP) or meta.labels.get(KUEUE_GROUP)
    return Membership(GangId(KUEUE_PODS, meta.namespace, name), MEMBERS, name) if name else None


def _define_kueue(_: str, __: Objects, pod: Pod, ___: Collection[str]) -> Definition:
    size, topology = stated_size(pod, KUEUE_SIZE), topology_of(pod.metadata)
    # Kueue sets this on the pods of a StatefulSet, which may be made one after another.
    one_by_one = pod.metadata.annotations.get(KUEUE_FAST_ADMISSION) == "true"
    return Definition(
        reserved_group(pod, MEMBERS, size, topology) if one_by_one else TaskGroup(MEMBERS, size, topology=topology)
    )


POD_GROUP = Source(kinds.POD_GROUP.name, _define_pod_group)
COMPOSITE_POD_GROUP = Source(kinds.COMPOSITE_POD_GROUP.name, _define_composite)
COSCHEDULING = Source(kinds.COSCHEDULING_POD_GROUP.name, _define_coscheduling)
VOLCANO = Source(kinds.VOLCANO_POD_GROUP.name, _define_volcano)
KUEUE_PODS = Source("pod group", _define_kueue)
