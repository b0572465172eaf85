"""One claim as the core knows it: the object, the pods that use it, and the allocation that counts."""

from __future__ import annotations

import msgspec

from shim.core.plugins.devices.device import DeviceId
from shim.core.state.accounts import Account
from shim.core.state.asks import Ask
from shim.core.state.hints import Hint
from shim.model.devices import MAX_RESERVATIONS, Allocation, ClaimGrant, ClaimSpec, ResourceClaim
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
        self.gone: dict[str, None] = {}  # users that a trial supposes to be cleaned up
        self.superseded = False  # the claim that it stood in for now shows its allocation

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
        if self.written and not self._supposed_released():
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

    def _supposed_released(self) -> bool:
        return (
            bool(self.gone)
            and all(uid in self.gone for uid in self.reserved)
            and all(grant and grant.fresh for grant in self.placed.values())
        )
