"""What a plan is asked about: by the user, and then by the shim of the core."""

from typing import Any

from shim.model.devices import ResourceClaim, ResourceClaimTemplate
from shim.model.meta import Slim
from shim.model.volumes import VolumeClaim

MAX_PODS = 1000  # in one plan
MAX_REQUEST_BYTES = 2 << 20


class DryRunResult(Slim, frozen=True):
    """What the API server made of a workload in a dry run."""

    pod: dict[str, Any] | None = None  # its first pod, as that would be stored
    refusal: str = ""


class Work(Slim, frozen=True):
    applications: tuple[bytes, ...] = ()  # each an AddApplicationRequest
    asks: tuple[bytes, ...] = ()  # each an Allocation
    claims: tuple[ResourceClaim, ...] = ()
    templates: tuple[ResourceClaimTemplate, ...] = ()
    volume_claims: tuple[VolumeClaim, ...] = ()
    gangs: tuple[bytes, ...] = ()  # each a GangProgress


class Drain(Slim, frozen=True):
    node: str
    pods: tuple[str, ...]  # the UIDs of those that would be evicted


class Proposal(Slim, frozen=True):
    work: Work = Work()
    queues: str | None = None
    drains: tuple[Drain, ...] = ()
    consolidate: bool = False
