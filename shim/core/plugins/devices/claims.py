"""Claims as the core knows them, and which of them hold which devices."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from shim.core.plugins.devices.index import Inventory
from shim.core.plugins.devices.pools import Device, DeviceId
from shim.core.state.accounts import Account
from shim.core.state.asks import Ask
from shim.core.state.hints import Hint, RequeueHints
from shim.model.devices import MAX_RESERVATIONS, Allocation, ClaimGrant, ClaimSpec, DeviceResult, ResourceClaim
from shim.model.quantity import QuantityError, nanos, spell
from shim.model.resources import Resources


class Claim:
    """Also a template, which has only a spec, and a claim that has no object yet, which copies its `source`."""

    def __init__(self, key: str, name: str, source: Claim | None = None) -> None:
        self.key, self.name, self.source = key, name, source
        self.current: ResourceClaim | None = None
        self.reserved: dict[str, None] = {}  # the UIDs in `reservedFor`
        self._spec: ClaimSpec | None = None  # it outlives the object, for those that copy it
        self._spec_json = b""
        self.unknown_field = ""  # of its spec

        self.users: dict[str, Ask] = {}  # waiting or placed
        self.copiers: dict[Ask, None] = {}
        self.placed: dict[Ask, ClaimGrant | None] = {}
        self.gone: dict[str, None] = {}  # users that a dry run assumes to be cleaned up
        self.left_at = 0.0  # when a pod that it is reserved for last went
        self.superseded = False  # the claim that it was expected to become now shows its allocation

        # These follow from the above, and are set when the claim is settled.
        self.held: Allocation | None = None
        self.payer: Ask | None = None
        self.tenants = 0  # how many different queues and users its placed pods have
        self.full = False
        self.charges: dict[tuple[DeviceId, str], Resources] = {}  # by device and share

    @property
    def hint(self) -> Hint:
        return ("claim", self.key)

    @property
    def uid(self) -> str:
        return self.current.metadata.uid if self.current else ""

    @property
    def spec(self) -> ClaimSpec | None:
        return self.source.spec if self.source else self._spec

    @property
    def spec_json(self) -> bytes:
        """Equal for equal specs, and hashable."""
        if self.source:
            return self.source.spec_json
        self._spec_json = self._spec_json or msgspec.json.encode(self._spec)
        return self._spec_json

    @property
    def has_expressions(self) -> bool:
        return b'"expression"' in self.spec_json

    @property
    def written(self) -> Allocation | None:
        return self.current.status.allocation if self.current else None

    @property
    def assumed(self) -> bool:
        return self.held is not None and self.held is not self.written

    def set_spec(self, spec: ClaimSpec | None, unknown_field: str = "") -> None:
        self._spec, self._spec_json, self.unknown_field = spec, b"", unknown_field

    def set_object(self, current: ResourceClaim | None) -> None:
        self.current = current
        self.reserved = dict.fromkeys(user.uid for user in current.status.reserved_for) if current else {}
        if current:
            self.set_spec(current.spec, current.metadata.unknown_field)

    def allocation(self) -> Allocation | None:
        """What the object shows, or else what a decision that is still being carried out relies on."""
        if self.written and not self._assumed_released():
            return self.written
        for grant in () if self.superseded else self.placed.values():
            if grant and (self.current is None or grant.uid == self.uid):
                return grant.allocation
        return None

    def accounts(self) -> dict[Account, None]:
        """Those of its placed users."""
        apps = dict.fromkeys(ask.app for ask in self.placed)
        return {account: None for app in apps if app for account in app.accounts}

    def payer_accounts(self) -> tuple[Account, ...]:
        return self.payer.app.accounts if self.payer and self.payer.app else ()

    def is_full(self) -> bool:
        if len(self.reserved) + len(self.placed) < MAX_RESERVATIONS:
            return False
        owner = self.current.metadata.controller if self.current else None
        if owner and owner.kind == "PodGroup":  # It is then reserved for the group as a whole.
            return False
        users = {**self.reserved, **{ask.key: None for ask in self.placed}}
        return sum(uid not in self.gone for uid in users) >= MAX_RESERVATIONS

    def strands(self, ask: Ask) -> bool:
        """Whether it is allocated, and for nobody else."""
        return self.written is not None and not self.placed and all(uid == ask.key for uid in self.reserved)

    def _assumed_released(self) -> bool:
        return (
            bool(self.gone)
            and all(uid in self.gone for uid in self.reserved)
            and all(grant and grant.fresh for grant in self.placed.values())
        )


def freed(device_class: str) -> Hint:
    """For a device that several nodes may reach. One that belongs to a node announces capacity on that node."""
    return ("device freed", device_class)


def held_results(allocation: Allocation | None) -> list[DeviceResult]:
    """Admin access holds nothing."""
    return [result for result in allocation.devices.results if not result.admin_access] if allocation else []


class Holdings:
    def __init__(self, inventory: Inventory, hints: RequeueHints) -> None:
        self._inventory, self._hints = inventory, hints
        self._holds: dict[DeviceId, dict[Claim, list[DeviceResult]]] = {}

    def holders(self, device: DeviceId) -> list[Claim]:
        return list(self._holds.get(device, ()))

    def share(self, holder: Claim, device: DeviceId) -> dict[str, str]:
        """What it holds of each capacity. Empty if it holds the whole device."""
        results = self._holds[device][holder]
        if len(results) == 1:
            return dict(results[0].consumed_capacity)
        shares = list(map(consumed_by, results))
        return {name: spell(sum(share.get(name, 0) for share in shares)) for name in shares[0]}

    def move(self, holder: Claim, before: Allocation | None, after: Allocation | None) -> None:
        released, taken = held_results(before), held_results(after)
        if released == taken:
            return
        touched = dict.fromkeys(map(DeviceId.of, released))
        for name in touched:
            del self._holds[name][holder]
            if not self._holds[name]:
                del self._holds[name]
            self._announce(name)
        for result in taken:
            name = DeviceId.of(result)
            self._holds.setdefault(name, {}).setdefault(holder, []).append(result)
            touched[name] = None
        for name in touched:
            self.refresh(name)

    def refresh(self, name: DeviceId) -> None:
        """Brings the published device of that name up to date with what is held of it."""
        results = [result for results in self._holds.get(name, {}).values() for result in results]
        for device in self._inventory.find(name):
            if change := bool(results) - device.in_use:
                for counter, amount in device.draws.items():
                    counter.spent += change * amount
            device.in_use = bool(results)
            device.taken = any(not (device.shareable and result.share_id) for result in results)
            device.consumed = _consumed(device, results)
            for affected in overlapping(device) if change else (device,):
                self._inventory.device_index.note_use(affected)

    def clashes(self, holder: Claim, allocation: Allocation) -> Iterator[tuple[Claim, DeviceId]]:
        """The others that hold a device, a counter or a capacity of which there is not enough for both."""
        for name in dict.fromkeys(map(DeviceId.of, held_results(allocation))):
            published = self._inventory.find(name)
            contested = [name] if self._overbooked(name, published) else []
            for counter in (counter for device in published for counter in device.draws):
                if counter.spent > counter.limit:
                    contested += [drawer.id for drawer in counter.drawers]
            for rule in (rule for device in published for rule in device.groups if not rule.admits(device)):
                contested += [member.id for member in rule.members]
            for rival in dict.fromkeys(contested):
                yield from ((other, rival) for other in self._holds.get(rival, ()) if other is not holder)

    def _overbooked(self, name: DeviceId, published: list[Device]) -> bool:
        shares = (result.share_id for results in self._holds[name].values() for result in results)
        return not all(shares) or any(
            device.taken or any(amount > device.capacity[key] for key, amount in device.consumed.items())
            for device in published
        )

    def _announce(self, name: DeviceId) -> None:
        for device in self._inventory.find(name):
            for affected in overlapping(device):
                if isinstance(affected.reach, str):
                    for node in self._inventory.device_index.nodes_of(affected.reach):
                        self._hints.announce_capacity(node)
                else:
                    for device_class in affected.classes:
                        self._hints.announce(freed(device_class))


def overlapping(device: Device) -> list[Device]:
    """The device, and those that draw on one of its counters or must be compatible with it."""
    drawers = [drawer for counter in device.draws for drawer in counter.drawers]
    return list(dict.fromkeys([device, *drawers, *[member for rule in device.groups for member in rule.members]]))


def consumed_by(result: DeviceResult) -> dict[str, int]:
    consumed = {}
    for name, text in result.consumed_capacity.items():
        with suppress(QuantityError):
            consumed[name] = max(0, nanos(text))
    return consumed


def _consumed(device: Device, results: list[DeviceResult]) -> dict[str, int]:
    if not (device.shareable and results):
        return {}
    shares = list(map(consumed_by, results))
    return {name: sum([share.get(name, 0) for share in shares]) for name in device.capacity}
