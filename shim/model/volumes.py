"""The storage objects, and the parts of a pod's volumes, that placement reads."""

from collections.abc import Iterable

from shim.model.meta import KubeObject, Slim

KINDS: dict[str, type[KubeObject]] = {}


class ClaimSource(Slim, frozen=True):
    claim_name: str = ""


class PodVolume(Slim, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None


def scheduling_volumes(volumes: Iterable[PodVolume]) -> tuple[PodVolume, ...]:
    """Those that can keep a pod off a node."""
    return tuple(volume for volume in volumes if volume.persistent_volume_claim)
