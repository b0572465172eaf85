"""Extended resources that a DeviceClass serves, as the claim that is made for them."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import msgspec

from shim.model.devices import Alternative, ClaimSpec, DeviceClaim, DeviceRequest, RequestMapping
from shim.model.rules import ExtendedRequest

Served = tuple[tuple[str, str], ...]  # resources, each with its class


class ExtendedClaim(NamedTuple):
    spec: ClaimSpec
    spec_json: bytes
    mappings: tuple[RequestMapping, ...]


@lru_cache(maxsize=1024)
def extended_claim(wanted: tuple[ExtendedRequest, ...], served: Served) -> ExtendedClaim:
    """One request for each container and served resource."""
    classes = dict(served)
    requests, mappings = [], []
    made: Counter[int] = Counter()
    for entry in wanted:
        if entry.resource in classes and entry.count > 0:
            name = f"container-{entry.position}-request-{made[entry.position]}"
            made[entry.position] += 1
            exactly = Alternative(device_class_name=classes[entry.resource], count=entry.count)
            requests.append(DeviceRequest(name, exactly))
            mappings.append(RequestMapping(entry.container, entry.resource, name))
    spec = ClaimSpec(DeviceClaim(tuple(requests)))
    return ExtendedClaim(spec, msgspec.json.encode(spec), tuple(mappings))
