"""Fits a gang's tree of task groups to the pods that exist."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from shim.cache.gangs.source import Definition, Unusable
from shim.model.gangs import MAX_GANG_SIZE, MAX_TASK_GROUPS, TaskGroup

Counts = Mapping[str, int]  # of pods, by task group; 0 for any other name


def check(definition: Definition) -> None:
    """Raises Unusable for what the core would refuse, since its pods would then start one by one."""
    groups, leaves = list(walk(definition.root)), list(definition.root.leaves())
    if any(group.min_member < 0 for group in groups):
        raise Unusable("a minimum is negative")
    if len({leaf.name for leaf in leaves}) < len(leaves):
        raise Unusable("two of its groups have the same name")
    if len(groups) > MAX_TASK_GROUPS or max(definition.total, sum(leaf.min_member for leaf in leaves)) > MAX_GANG_SIZE:
        raise Unusable(f"a gang may have at most {MAX_TASK_GROUPS} task groups and {MAX_GANG_SIZE} members")


def least_pods(group: TaskGroup) -> int:
    return sum(sorted(map(least_pods, group.groups))[: group.min_member]) if group.groups else group.min_member


def complete_part(group: TaskGroup, present: Counts, placed: Counts) -> TaskGroup | None:
    """The group without those below it that still lack pods, or None if it lacks some itself. One that runs stays."""
    if not group.groups:
        return group if group.min_resource or placed[group.name] or present[group.name] >= group.min_member else None
    kept = tuple(part for child in group.groups if (part := complete_part(child, present, placed)))
    if len(kept) >= group.min_member:
        return replace(group, groups=kept)
    return _attainable(group) if any(placed[leaf.name] for leaf in group.leaves()) else None


def is_whole(group: TaskGroup, counts: Counts) -> bool:
    have = sum(is_whole(child, counts) for child in group.groups) if group.groups else counts[group.name]
    return have >= group.min_member


def raised(group: TaskGroup, extra: int, counts: Counts) -> tuple[TaskGroup, int]:
    """The group with minimums that ask for `extra` more of the counted pods, and how many it could not find."""
    if not group.groups:
        more = max(0, min(extra, counts[group.name] - group.min_member))
        return replace(group, min_member=group.min_member + more), extra - more
    needed, whole = group.min_member, [child for child in group.groups if is_whole(child, counts)]
    while extra > 0 and needed < len(whole):
        extra, needed = extra - least_pods(whole[needed]), needed + 1
    children = []
    for child in group.groups:
        higher, extra = raised(child, extra, counts)
        children.append(higher)
    return replace(group, min_member=needed, groups=tuple(children)), extra


def walk(group: TaskGroup) -> Iterator[TaskGroup]:
    yield group
    for child in group.groups:
        yield from walk(child)


def _attainable(group: TaskGroup) -> TaskGroup:
    """A composite group knows only those of its children that have had pods."""
    if not group.groups:
        return group
    return replace(
        group, min_member=min(group.min_member, len(group.groups)), groups=tuple(map(_attainable, group.groups))
    )
