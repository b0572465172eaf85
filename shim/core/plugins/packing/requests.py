"""What a pod asks of a node's devices, in one form for claims and for device plugins."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from shim.core.plugins.devices.plugin import Devices
from shim.core.state.asks import Ask
from shim.model.devices import Alternative, ClaimSpec

_ACCELERATOR = re.compile(
    r"v?gpu(\.shared)?|mig-.+|[tnix]pu|neuron(core|device)?|gaudi|i915|xe|ascend\d.*|mlu|dcu|fpga.*|accel(erator)?",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def is_accelerator_resource(name: str) -> bool:
    """Such as `nvidia.com/gpu`. Other extended resources count things like network interfaces or megabytes."""
    return bool(_ACCELERATOR.fullmatch(name.partition("/")[2]))


@lru_cache(maxsize=1024)
def is_accelerator_driver(name: str) -> bool:
    """Such as `gpu.nvidia.com`."""
    return bool(_ACCELERATOR.fullmatch(name.partition(".")[0]))


@dataclass(frozen=True, slots=True)
class Request:
    """A node that lists `resource` serves `count` of it. Any other serves the first alternative that it can."""

    resource: str = ""
    count: int = 0
    alternatives: tuple[Alternative, ...] = field(default=(), compare=False)
    alternatives_json: bytes = b""
    match_attribute: str = ""


def requests_of(ask: Ask, devices: Devices) -> tuple[Request, ...] | None:
    """None while one of its claims is unknown. A claim that is allocated for another pod asks for nothing more."""
    requests = [
        _for_resource(resource, count, device_class)
        for resource, count in ask.resources.items()
        if "/" in resource and ((device_class := devices.class_serving(resource)) or is_accelerator_resource(resource))
    ]
    for claim in dict.fromkeys(devices.store.entries(ask)) if ask.claims else ():
        if claim is None or claim.spec is None:
            return None
        if not claim.held or claim.payer is ask:
            requests += _for_claim(claim.spec_json)
    return tuple(requests)


@lru_cache(maxsize=1024)
def _for_resource(resource: str, count: int, device_class: str) -> Request:
    alternatives = (Alternative(device_class_name=device_class, count=count),) if device_class else ()
    return Request(resource, count, alternatives, msgspec.json.encode(alternatives))


@lru_cache(maxsize=1024)
def _for_claim(spec_json: bytes) -> tuple[Request, ...]:
    """Names and driver parameters are dropped, so that claims which differ only in those count as one shape."""
    claim = msgspec.json.decode(spec_json, type=ClaimSpec).devices
    requests = []
    for request in claim.requests:
        alternatives = tuple(replace(option, name="") for option in request.alternatives if not option.admin_access)
        matched = (
            constraint.match_attribute
            for constraint in claim.constraints
            if constraint.match_attribute
            and (not constraint.requests or any(name.partition("/")[0] == request.name for name in constraint.requests))
        )
        if alternatives:
            requests.append(Request("", 0, alternatives, msgspec.json.encode(alternatives), next(matched, "")))
    return tuple(requests)
