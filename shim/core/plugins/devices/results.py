"""Picks, spelled as the allocation of a claim."""

from collections.abc import Iterator, Sequence
from uuid import NAMESPACE_URL, uuid5

from shim.core.plugins.devices.demand import Demand, Option
from shim.core.plugins.devices.device import Device
from shim.core.plugins.devices.problem import Pick
from shim.model.devices import AllocatedDevices, Allocation, ClaimSpec, Configuration, DeviceResult
from shim.model.selectors import NodeSelector, NodeSelectorTerm, Requirement

NODE_NAME_FIELD = "metadata.name"


def allocation(
    demand: Demand, claim: int, identity: str, picks: Sequence[Pick], devices: Sequence[Device], node: str
) -> Allocation:
    """For one of the demand's claims. Share IDs derive from `identity`, so equal decisions are spelled alike."""
    own = sorted(
        (pick for pick in picks if pick.option.claim == claim), key=lambda pick: (pick.option.number, pick.position)
    )
    results = tuple([_result(option, devices[position], identity) for option, position in own])
    config = tuple(_config(demand.specs[claim], list(dict.fromkeys(pick.option for pick in own))))
    return Allocation(AllocatedDevices(results, config), _node_selector([devices[at] for _, at in own], node))


def _result(option: Option, device: Device, identity: str) -> DeviceResult:
    requested = option.spec.capacity.requests if option.spec.capacity else {}
    return DeviceResult(
        option.name,
        *device.id,
        admin_access=option.spec.admin_access,
        tolerations=option.spec.tolerations,
        binding_conditions=device.spec.binding_conditions,
        binding_failure_conditions=device.spec.binding_failure_conditions,
        skip_node_operations=device.skipped_operations,
        share_id=str(uuid5(NAMESPACE_URL, f"{identity}/{option.name}/{device.id}")) if device.shareable else "",
        consumed_capacity=device.spell_share(requested) if device.shareable and not option.spec.admin_access else {},
    )


def _config(spec: ClaimSpec, chosen: list[Option]) -> Iterator[Configuration]:
    """The classes' and then the claim's, without what concerns only alternatives that were not chosen."""
    for name, device_class in {option.spec.device_class_name: option.device_class for option in chosen}.items():
        for entry in device_class.spec.config:
            requests = tuple(option.name for option in chosen if option.spec.device_class_name == name)
            yield Configuration("FromClass", requests, entry.opaque)
    for entry in spec.devices.config:
        if not entry.requests or any(name in entry.requests for each in chosen for name in (each.name, each.request)):
            yield Configuration("FromClaim", entry.requests, entry.opaque)


def _node_selector(devices: list[Device], node: str) -> NodeSelector | None:
    """The nodes that reach all of the devices."""
    terms: list[NodeSelectorTerm] = []
    for device in devices:
        reach = device.reach
        if isinstance(reach, str) or device.spec.binds_to_node or (reach and len(reach.node_selector_terms) > 1):
            return NodeSelector((NodeSelectorTerm(match_fields=(Requirement(NODE_NAME_FIELD, "In", (node,)),)),))
        terms += reach.node_selector_terms if reach else ()
    if not terms:
        return None
    expressions = dict.fromkeys(requirement for term in terms for requirement in term.match_expressions)
    fields = dict.fromkeys(requirement for term in terms for requirement in term.match_fields)
    return NodeSelector((NodeSelectorTerm(tuple(expressions), tuple(fields)),))
