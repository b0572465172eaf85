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
def extended_claim(wanted: tuple[ExtendedRequest, ...], served: Served, several_mappings: bool) -> ExtendedClaim:
    """Each container that stays gets devices of its own. An init container uses those of the containers after it."""
    made: Counter[int] = Counter()
    names = {}
    for entry in (entry for entry in wanted if entry.resource in dict(served) and entry.count > 0):
        names[entry] = f"container-{entry.position}-request-{made[entry.position]}"
        made[entry.position] += 1
    counts: dict[ExtendedRequest, int] = {}  # of the requests, each by the entry that it is named after
    uses: dict[ExtendedRequest, list[ExtendedRequest]] = {}
    for resource, _ in served:
        own = [entry for entry in names if entry.resource == resource]
        shortfalls = {}
        for entry in own:
            uses[entry], missing = [], entry.count
            later = [other for other in own if other.position > entry.position and not other.init]
            if not several_mappings:
                later = [other for other in later if other.count >= entry.count]
            for other in later if entry.init else (entry,):
                if missing > 0:
                    uses[entry].append(other)
                    counts[other] = other.count
                    missing -= other.count
            if missing > 0:
                shortfalls[entry] = missing
        # Init containers run one at a time, so one request makes up for all of them.
        if neediest := max(shortfalls, key=shortfalls.__getitem__, default=None):
            counts[neediest] = shortfalls[neediest]
            for entry in shortfalls:
                uses[entry].append(neediest)
    requests = [
        DeviceRequest(name, Alternative(device_class_name=dict(served)[entry.resource], count=counts[entry]))
        for entry, name in names.items()
        if entry in counts
    ]
    mappings = [RequestMapping(entry.container, entry.resource, names[used]) for entry in names for used in uses[entry]]
    spec = ClaimSpec(DeviceClaim(tuple(requests)))
    return ExtendedClaim(spec, msgspec.json.encode(spec), tuple(mappings))
