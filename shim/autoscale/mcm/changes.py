"""What to write for each kind of resize, given the group as it is now. Raises ValueError with the reason not to."""

from collections.abc import Sequence
from dataclasses import dataclass

from shim.autoscale.groups import Instance, InstanceState
from shim.autoscale.mcm.view import GroupView
from shim.autoscale.specs import GroupSpec


@dataclass(frozen=True)
class Change:
    delta: int
    victims: tuple[Instance, ...] = ()
    protected: frozenset[str] = frozenset()


def increase(spec: GroupSpec, count: int, view: GroupView) -> Change:
    _check_count(count)
    status = view.status()
    if status.growth_obstacle:
        raise ValueError(status.growth_obstacle)
    if status.target_size + count > spec.max_size:
        raise ValueError(f"{status.target_size} + {count} nodes would exceed its maximum of {spec.max_size}")
    return Change(count)


def decrease(spec: GroupSpec, count: int, view: GroupView) -> Change:
    """Every machine beyond the new target is named. Left to choose, MCM may remove one that is in use."""
    _check_count(count)
    _check_shrink(spec, count, view)
    unfulfilled = [
        one
        for one in view.instances()
        if one.state is InstanceState.CREATING and not one.node_name and not view.is_protected(one)
    ]
    machines, target = len(view.counted()), view.deployment.spec.replicas - count
    if target < (kept := machines - len(unfulfilled)):
        raise ValueError(f"a target of {target} would be below its {kept} registered nodes and failed machines")
    unfulfilled.sort(key=_hopelessness, reverse=True)
    return Change(-count, tuple(unfulfilled[: min(count, max(0, machines - target))]))


def delete(spec: GroupSpec, instances: Sequence[Instance], view: GroupView) -> Change:
    """An instance that is gone or on its way out has been subtracted already, or is being replaced."""
    names = {instance.name for instance in instances}
    staying = [one for one in view.instances() if one.name in names and one.is_active]
    if staying and view.status().shrink_obstacle:
        raise ValueError(view.status().shrink_obstacle)
    protected = frozenset(instance.name for instance in staying if view.is_protected(instance))
    victims = tuple(instance for instance in staying if instance.name not in protected)
    if victims:
        _check_shrink(spec, len(victims), view)
    return Change(-len(victims), victims, protected)


def _check_count(count: int) -> None:
    if count < 1:
        raise ValueError(f"the number of nodes must be positive, not {count}")


def _check_shrink(spec: GroupSpec, count: int, view: GroupView) -> None:
    status = view.status()
    if status.shrink_obstacle:
        raise ValueError(status.shrink_obstacle)
    if status.target_size - count < spec.min_size:
        raise ValueError(f"{status.target_size} - {count} nodes would be below its minimum of {spec.min_size}")


def _hopelessness(instance: Instance) -> tuple[bool, float]:
    return instance.error is not None, instance.created.timestamp() if instance.created else 0
