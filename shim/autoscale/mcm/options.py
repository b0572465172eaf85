"""A group's overrides of the scaler's options, from the annotations of its MachineDeployment."""

from collections.abc import Callable, Mapping

from shim.autoscale.groups import GroupOptions
from shim.model.durations import parse_duration

_PREFIX = "autoscaler.gardener.cloud/"


def group_options(annotations: Mapping[str, str]) -> GroupOptions:
    """A value that cannot be read, or is out of range, overrides nothing."""

    def read(name: str, parse: Callable[[str], float], most: float = float("inf")) -> float | None:
        try:
            value = parse(annotations.get(_PREFIX + name, ""))
        except ValueError:
            return None
        return value if 0 <= value <= most else None

    return GroupOptions(
        utilization_threshold=read("scale-down-utilization-threshold", float, 1),
        gpu_utilization_threshold=read("scale-down-gpu-utilization-threshold", float, 1),
        unneeded_time=read("scale-down-unneeded-time", parse_duration),
        unready_time=read("scale-down-unready-time", parse_duration),
        provision_time=read("max-node-provision-time", parse_duration),
    )
