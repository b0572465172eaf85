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
    """Machines that must go are named, since MCM would rather remove a registered but unhealthy one."""
    _check_count(count)
    _check_shrink(spec, count, view)
    staying = [instance for instance in view.instances() if instance.state is not InstanceState.DELETING]
    unfulfilled = [one for one in staying if one.state is InstanceState.CREATING and not one.node_name]
    registered = len(staying) - len(unfulfilled)
    target = view.deployment.spec.replicas - count
    if target < registered:
        raise ValueError(f"a target of {target} would be below its {registered} registered nodes")
    unfulfilled.sort(key=_hopelessness, reverse=True)
    surplus = min(count, max(0, len(staying) - target))
    return Change(-count, tuple(unfulfilled[:surplus]))


def delete(spec: GroupSpec, instances: Sequence[Instance], view: GroupView) -> Change:
    """An instance that is gone or on its way out has been subtracted already, or is being replaced."""
    names = {instance.name for instance in instances}
    staying = [one for one in view.instances() if one.name in names and one.state is not InstanceState.DELETING]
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
